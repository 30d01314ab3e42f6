"""Each kind of index."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
import warpnear
from reference import assert_same, nearest, recall
from warpnear import AddReport, CagraIndex, Filter, FlatIndex, IvfIndex

THOROUGH = {FlatIndex: {}, IvfIndex: {"probes": 1_000}, CagraIndex: {"width": 500}}


@pytest.fixture(params=THOROUGH)
def kind(request):
    return request.param


def search(index, queries, k, **options):
    return index.search(queries, k, **THOROUGH[type(index)], **options)


def test_an_index_follows_its_changes(kind, data):
    base, queries = data
    index = kind.build(base[:1_500], metric="cosine")
    assert index.add(base[1_500:]) == AddReport(500, 0, [])
    assert (len(index), index.dim, index.metric, index.next_id) == (2_000, 16, "cosine", 2_000)
    assert_same(search(index, queries, 5), nearest(base, queries, 5, "cosine"))
    ids, found = nearest(base[::9], queries, 5, "cosine")
    assert_same(search(index, queries, 5, filter=Filter.allow(range(0, 2_000, 9))), (ids * 9, found))

    assert index.remove(range(1_900, 3_000)) == 100
    assert index.upsert([*queries[:2], np.full(16, np.inf)], [7, 2**40, 8]) == AddReport(2, 1, [2])
    np.testing.assert_array_equal(index.reconstruct([2**40, 8]), [queries[1], base[8]])
    rows, names = np.vstack([base[:1_900], queries[1]]), np.r_[:1_900, 2**40]
    rows[7] = queries[0]
    ids, found = nearest(rows, queries, 5, "cosine")
    assert_same(search(index, queries, 5), (names[ids], found))


def test_an_index_knows_its_ids_and_searches_by_radius(kind, data):
    base, queries = data
    index = kind.build(base, 5 * np.arange(2_000))
    index.remove([5])
    assert sorted(index.ids) == [0, *range(10, 10_000, 5)]
    assert all(id in index for id in [0, np.int32(10)])
    assert not any(id in index for id in [5, 11, -1, 2**70])
    offsets, ids, _ = index.range_search(queries, 14.0, **THOROUGH[kind])
    inside = ((queries[:, None] - base) ** 2).sum(2) <= 14
    inside[:, 1] = False
    assert len(ids) > 40
    for query, expected in enumerate(inside):
        assert sorted(ids[offsets[query] : offsets[query + 1]]) == list(5 * np.flatnonzero(expected))


def test_a_flat_index_starts_empty_and_is_what_faiss_s_flat_files_load_as(data, tmp_path):
    base, queries = data
    index = FlatIndex.build(np.empty((0, 16)), metric="ip")
    assert (len(index), len(index.ids), index.search(queries, 2).ids.max()) == (0, 0, -1)
    index.add(base, np.arange(2_000) + 7)
    index.export_faiss(tmp_path / "a.faiss")
    ids, products = nearest(base, queries, 5, "ip")
    assert_same(FlatIndex.load(tmp_path / "a.faiss").search(queries, 5), (ids + 7, products))
    with pytest.raises(AttributeError, match="exact"):
        index.nprobe = 8


def test_copies_are_equal_and_independent(kind, data, tmp_path):
    base, queries = data
    index = kind.build(base, np.arange(2_000)[::-1])
    index.save(tmp_path / "a.index")
    copies = [
        warpnear.load(tmp_path / "a.index"),
        kind.load(tmp_path / "a.index"),
        pickle.loads(pickle.dumps(index)),
        copy.copy(index),
        index.to("cpu"),
    ]
    expected = search(index, queries, 5)
    index.remove(expected.ids.ravel())
    for other in copies:
        assert type(other) is kind
        assert_same(search(other, queries, 5), expected)


@pytest.mark.parametrize("version", [1, 2])
def test_pickles_of_each_release_load(version):
    rows, ivf, cagra, quantizer, allowed = pickle.loads(
        (Path(__file__).parent / f"fixtures/v{version}.pickle").read_bytes()
    )
    assert ivf.probes == {1: None, 2: 4}[version]
    ids, found = nearest(rows[::2], rows, 3)
    for index in [ivf, cagra]:
        assert_same(search(index, rows, 3, filter=allowed), (2 * ids, found))
    np.testing.assert_allclose(quantizer.decode(quantizer.encode(rows)), rows, atol=0.004)


def test_probes_are_kept_by_files_copies_and_old_pickles(data, tmp_path):
    base, queries = data
    index = IvfIndex.build(base, lists=200)
    index.probes = 2
    index.save(tmp_path / "a.index")
    # Format version 1 has them beside the file.
    old = IvfIndex.__new__(IvfIndex)
    old.__setstate__({**IvfIndex.build(base, lists=200).__getstate__(), "probes": 2})
    for other in [warpnear.load(tmp_path / "a.index"), index.to(index.device), copy.copy(index), old]:
        assert other.probes == 2
        assert_same(other.search(queries, 5), index.search(queries, 5, probes=2))
    with pytest.raises(ValueError, match="probes"):
        index.probes = 0


def test_a_faiss_file_keeps_its_probes_and_tells_what_is_lost(data, tmp_path):
    base, queries = data
    index = IvfIndex.build(base, lists=30, codec="sq6")
    index.export_faiss(tmp_path / "a.faiss", probes=2)
    loaded = pickle.loads(pickle.dumps(warpnear.load(tmp_path / "a.faiss")))
    assert (loaded.lists, loaded.codec, loaded.probes) == (30, "sq6", 2)
    assert_same(loaded.search(queries, 5), index.search(queries, 5, probes=2))

    graph = CagraIndex.build(base)
    graph.export_faiss(tmp_path / "b.faiss")
    loaded = warpnear.load(tmp_path / "b.faiss")
    assert isinstance(loaded, CagraIndex)
    assert_same(loaded.search(queries, 5, width=8), graph.search(queries, 5, width=8))

    # The five settings of a graph come just before its rows.
    file = bytearray((tmp_path / "b.faiss").read_bytes())
    file[file.rindex(b"IxF2") - 12] = 200
    (tmp_path / "b.faiss").write_bytes(file)
    with pytest.warns(UserWarning, match="efConstruction of 200"):
        warpnear.load(tmp_path / "b.faiss")


def test_tuned_options_reach_the_recall(data):
    base, queries = data
    truth, index = nearest(base, queries, 10)[0], IvfIndex.build(base, codec="pq4x4")
    best = index.tune(base, queries, 0.9).best
    found = index.search(queries, 10, probes=best.effort, refine=base, oversample=best.oversample)
    assert recall(found.ids, truth) == pytest.approx(best.recall) and best.recall >= 0.9
    assert not index.tune(base, queries, 0.9, refine=False).reached

    graph = CagraIndex.build(base, degree=12)
    assert recall(graph.search(queries, 10, width=graph.tune(queries, 0.97).best.effort).ids, truth) >= 0.97


def test_merged_indexes_hold_both_parts(data):
    base, queries = data
    index = IvfIndex.train(base)
    other = index.to("cpu")
    index.add(base[:700])
    other.add(base[700:], range(700, 2_000))
    index.merge(other)
    for ours, exact in zip(
        index.range_search(queries, 15, probes=99), warpnear.range_search(*data, 15), strict=True
    ):
        np.testing.assert_allclose(ours, exact, rtol=1e-5)
    with pytest.raises(ValueError, match="itself"):
        index.merge(index)
    with pytest.raises(TypeError, match="only an IvfIndex"):
        index.merge(base)


@pytest.mark.parametrize("id_storage", ["device64", "device32", "host"])
def test_each_id_storage_keeps_ids(data, id_storage):
    ids = np.arange(2_000) + (2**31 if id_storage == "device32" else 2**40)
    index = pickle.loads(pickle.dumps(IvfIndex.build(data[0], ids, id_storage=id_storage)))
    assert index.id_storage == id_storage
    rows, distances = nearest(*data, 5)
    assert_same(search(index, data[1], 5), (ids[rows], distances))


def test_small_id_storages_refuse_what_they_cannot_keep(data):
    with pytest.raises(ValueError, match="32-bit"):
        IvfIndex.build(data[0], np.arange(2_000) + 2**32, id_storage="device32")
    index = IvfIndex.build(data[0], lists=1, id_storage="none")
    assert_same(search(index, data[1], 5), nearest(*data, 5))
    with pytest.raises(ValueError, match="no ids"):
        index.remove([0])
    with pytest.raises(ValueError, match="use one of device64, device32, host, none"):
        IvfIndex.train(data[0], id_storage="int32")


def test_compacting_frees_removed_rows(data):
    index = CagraIndex.build(data[0])
    index.remove(range(1_800, 2_000))
    assert index.removed == 200
    index.compact()
    assert index.removed == 0
    assert_same(search(index, data[1], 5), nearest(data[0][:1_800], data[1], 5))


def test_a_graph_may_keep_its_rows_on_the_host(data):
    index = pickle.loads(pickle.dumps(CagraIndex.build(data[0], originals="host")))
    assert (index.originals, CagraIndex.build(data[0]).originals) == ("host", "device")
    assert_same(search(index, data[1], 5), nearest(*data, 5))
    with pytest.raises(ValueError, match="use host or device"):
        CagraIndex.build(data[0], originals="disk")


def test_more_queries_than_one_batch(data):
    queries = np.tile(data[1], (2_000, 1))
    index = IvfIndex.build(data[0][:50], lists=1)
    np.testing.assert_array_equal(
        index.search(queries, 1).ids, np.tile(index.search(data[1], 1).ids, (2_000, 1))
    )


def test_failures_are_ordinary_and_change_nothing(kind, data, tmp_path):
    index = kind.build(data[0][:100])
    with pytest.raises(ValueError, match="row 1 is -1"):
        index.add(data[1][:2], [5, -1])
    with pytest.raises(ValueError, match="1 ids for 2 rows"):
        index.add(data[1][:2], [5])
    assert (len(index), index.next_id) == (100, 100)
    with pytest.raises(FileNotFoundError, match="missing"):
        warpnear.load(tmp_path / "missing")
    index.save(path := tmp_path / "a.index")
    with pytest.raises(ValueError, match=f"read it with {kind.__name__}.load"):
        (IvfIndex if kind is CagraIndex else CagraIndex).load(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match="a.index.*cut short"):
        warpnear.load(path)
