"""Shards of each kind, as they change."""

import dask.array
import numpy as np
import pytest
from dask_helpers import chunked
from reference import assert_same, nearest, recall
from warpnear import AddReport, CagraIndex, Filter, FlatIndex
from warpnear.dask import ShardedIndex


@pytest.mark.parametrize("kind", ["flat", "ivf", "cagra"])
def test_changes_leave_the_rows_that_a_dictionary_has(threads, data, tmp_path, kind):
    base, queries = data
    index, held = ShardedIndex.build(chunked(base[:900]), kind=kind), dict(enumerate(base[:900]))

    def check():
        places, distances = nearest(np.array(list(held.values())), queries, 5)
        assert len(index) == len(held)
        assert_same(index.search(queries, 5, recall=1), (np.array(list(held))[places], distances))

    assert index.remove(dask.array.arange(250, 350, chunks=30)) == 100
    assert index.remove([-5, 300]) == 0
    held = {id: row for id, row in held.items() if not 250 <= id < 350}
    check()

    # Ids that are new, held, repeated within a chunk and across chunks, and on rows that are skipped.
    rows, ids = base[900:1_600].copy(), np.r_[700:1_000, 700, 700, 990:1_387, 5]
    rows[[302, 699], 0] = np.nan
    before = len(held)
    held |= {id: row for id, row in zip(ids, rows, strict=True) if np.isfinite(row).all()}
    assert index.upsert(chunked(rows), ids) == AddReport(698, before + 698 - len(held), [302, 699])
    check()

    index.save(tmp_path)
    index = ShardedIndex.load(tmp_path)
    assert index.add(chunked(base[1_600:])) == AddReport(400, 0, [])
    held |= dict(enumerate(base[1_600:], 1_600))
    check()

    assert index.remove(list(held)) == len(held)
    index.save(tmp_path)
    index = ShardedIndex.load(tmp_path)
    assert (index.search(queries, 2).ids == -1).all()
    index.add(queries)
    assert index.search(queries, 1).ids.ravel().tolist() == list(range(2_000, 2_040))


def test_graphs_reach_a_recall_or_take_a_width(threads):
    vectors = np.random.default_rng(1).normal(size=(6_200, 16)).astype("f4")
    base, queries = vectors[200:], vectors[:200]
    index = ShardedIndex.build(dask.array.from_array(base, chunks=(1_000, 16)), kind="cagra", degree=8)
    assert [[(len(part), part.degree) for part in shard] for shard in threads.gather(index._shards)] == [
        [(3_000, 8)]
    ] * 2
    truth = nearest(base, queries, 10)[0]
    assert recall(index.search(queries, 10, width=10).ids, truth) < 0.9
    assert recall(index.search(queries, 10, recall=0.98).ids, truth) >= 0.96
    assert set(index.search(queries, 3, filter=Filter.allow([5, 1_500, 4_000])).ids.ravel()) == {
        5,
        1_500,
        4_000,
    }


@pytest.mark.parametrize("kind", [FlatIndex, CagraIndex])
def test_packed_bits_keep_their_type_and_ids_may_repeat(threads, kind):
    bits = np.random.default_rng(1).integers(256, size=(400, 5), dtype="u1")
    index = ShardedIndex(kind.build(bits[:0], metric="hamming"), shards=1)
    for part in np.split(bits, 4):
        index.add(part, range(100))
    ids, distances = index.search(bits, 1)
    assert (ids.ravel().tolist(), distances.max()) == (list(range(100)) * 4, 0)
    assert index.remove([7]) == 4


def test_a_failed_change_changes_nothing(threads, data):
    base, queries = data
    index = ShardedIndex.build(chunked(base[:600].astype("f2")), kind="flat")
    expected = index.search(queries, 5)
    for rows, cause in [(queries, "f16"), (queries[:, :5].astype("f2"), "5 dimensions")]:
        with pytest.raises(ValueError, match=cause):
            index.upsert(rows, range(40))
    with pytest.raises(TypeError, match="mask"):
        index.remove(np.ones(600, bool))
    assert (len(index), index.next_id) == (600, 600)
    assert_same(index.search(queries, 5), expected)


def test_another_kinds_options_are_refused(threads, data):
    for kind, name, value in [("flat", "codec", "sq8"), ("cagra", "lists", 4), ("ivf", "degree", 8)]:
        with pytest.raises(ValueError, match=f"no `{name}`"):
            ShardedIndex.train(data[1], kind=kind, **{name: value})
    index = ShardedIndex.build(data[1], kind="cagra")
    with pytest.raises(AttributeError, match="`width`"):
        index.probes = 4
    with pytest.raises(ValueError, match="probes"):
        index.search(data[1], 1, probes=4)
