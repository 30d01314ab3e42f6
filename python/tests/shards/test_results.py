"""A sharded index against a single one."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import dask.array
import numpy as np
import pytest
from dask_helpers import chunked, until
from reference import assert_same, nearest, recall
from warpnear import AddReport, Filter, IvfIndex
from warpnear.dask import ShardedIndex


@pytest.mark.parametrize(("metric", "codec"), [("l2", "flat"), ("ip", "sq8"), ("cosine", "pq8x6")])
def test_shards_give_the_results_of_a_single_index(client, data, metric, codec):
    base, queries = data
    options = {"metric": metric, "codec": codec, "lists": 20}
    single, sharded = IvfIndex.build(base, **options), ShardedIndex.build(chunked(base), **options)
    assert sorted(sharded.shard_lengths) == [900, 1_100]
    assert len({worker for holders in client.who_has(sharded._shards).values() for worker in holders}) == 2
    for more in [queries * 0.9, np.vstack([queries[:9] * 0.8, np.full((1, 16), np.nan, "f4")]), base / 2]:
        assert sharded.add(chunked(more)) == single.add(more)
    assert sharded.add(queries * 0.7, 2**40 + np.arange(40)) == single.add(
        queries * 0.7, 2**40 + np.arange(40)
    )
    assert (len(sharded), sharded.next_id) == (len(single), single.next_id) == (4_089, 2**40 + 40)
    for options in [{"probes": 3}, {"recall": 1}, {"filter": Filter.allow([5, 700, 2_001])}]:
        assert_same(sharded.search(queries, 5, **options), single.search(queries, 5, **options))
    lazy = sharded.search(dask.array.from_array(queries, chunks=(15, 16)), 5, probes=8)
    assert_same(dask.compute(*lazy), single.search(queries, 5, probes=8))


@pytest.mark.parametrize("options", [{}, {"codec": "pq4x4", "originals": "host"}])
def test_shards_reach_a_recall_and_keep_their_lists(client, options):
    vectors = np.random.default_rng(1).normal(size=(12_400, 16)).astype("f4")
    base, queries = vectors[400:], vectors[:400]
    index = ShardedIndex(IvfIndex.train(base[:900], **options))
    index.add(dask.array.from_array(base, chunks=(3_000, 16)))
    index.probes, truth = 1, nearest(base, queries, 10)[0]
    assert recall(index.search(queries, 10).ids, truth) < 0.5
    for named in (0.9, 0.99):
        assert recall(index.search(queries, 10, recall=named).ids, truth) >= named - 0.02
    assert {part.lists for shard in client.gather(index._shards) for part in shard} == {30}
    with pytest.raises(ValueError, match="too few rows"):
        ShardedIndex(IvfIndex.train(base[:0], **options))


def test_the_shards_ranges_follow_rows_that_drift(client, data):
    base, queries = data
    index, rows = ShardedIndex.build(chunked(base), codec="sq8", lists=20), np.vstack([base, 3 * base])
    index.add(chunked(3 * base))
    assert recall(index.search(3 * queries, 5, probes=20).ids, nearest(rows, 3 * queries, 5)[0]) > 0.95


def test_rows_that_tie_come_in_the_order_of_their_ids(client, data):
    index = ShardedIndex.build(chunked(np.tile(data[0][:300], (6, 1))))
    np.testing.assert_array_equal(
        index.search(data[0][:9], 4).ids, np.arange(9)[:, None] + 300 * np.arange(4)
    )


def test_training_samples_a_large_array(client):
    rows = dask.array.random.default_rng(0).random((120_000, 2), dtype="f4", chunks=(25_000, 2))
    rows = rows[rows[:, 0] > 0.1]
    index, base = ShardedIndex.build(rows, lists=16, shards=3), rows.compute()
    assert len(index) == len(base) > 100_000
    assert recall(index.search(base[:20], 5, probes=4).ids, nearest(base, base[:20], 5)[0]) == 1


def test_shards_keep_the_id_storage_and_probes_of_their_model(client, data):
    base, queries = data
    with pytest.raises(ValueError, match="without ids"):
        ShardedIndex.train(chunked(base), id_storage="none")
    with pytest.raises(ValueError, match="32-bit"):
        ShardedIndex.build(chunked(base), np.arange(2_000) + 2**32, id_storage="device32")
    single = IvfIndex.train(base)
    single.probes = 1
    sharded = ShardedIndex(single)
    assert sharded.add(chunked(base)) == single.add(base)
    assert_same(sharded.search(queries, 5), single.search(queries, 5))


def test_a_failed_append_adds_nothing(client, data):
    with pytest.raises(ValueError, match="not an empty IvfIndex"):
        ShardedIndex(IvfIndex.build(data[1]))
    index = ShardedIndex(IvfIndex.train(data[0]), shards=3)
    assert (index.search(data[1], 2).ids == -1).all()
    with pytest.raises(ValueError, match="is -1"):
        index.add(chunked(data[0]), np.r_[:1_999, -1])
    with pytest.raises(ValueError, match="5 dimensions"):
        index.search(data[1][:, :5], 2)
    assert index.add(data[1]) == AddReport(40, 0, [])
    assert index.search(data[1], 1).ids.ravel().tolist() == list(range(40))


def test_ids_that_are_made_up_are_no_other_rows(client, data, tmp_path):
    base, queries = data
    index = ShardedIndex.build(chunked(base[:600]), np.arange(600) + 1, lists=1)
    index.add(queries[:1])
    index.add([[np.nan] * 16, queries[1]])
    index.add(queries[2:3], [-7])
    index.save(tmp_path)
    index = ShardedIndex.load(tmp_path)
    index.add(queries[3:4])
    assert index.search(queries[:4], 1).ids.ravel().tolist() == [601, 603, -7, 604]

    index.add(queries[4:5], [2**63 - 3])
    index.add(queries[5:6])
    assert index.search(queries[5:6], 1).ids == [[2**63 - 2]]
    with pytest.raises(ValueError, match="supply their ids"):
        index.add(queries[6:7])


def test_ids_that_are_given_twice_stay_as_given(client, data):
    index = ShardedIndex.build(data[1], range(40), shards=1)
    index.add(data[1] + 50, range(40))
    assert index.search(data[1] + 50, 1).ids.ravel().tolist() == list(range(40))


def test_appends_from_several_threads_lose_no_row(client, data):
    index = ShardedIndex(IvfIndex.train(data[0]))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(index.add, np.split(data[1], 4)))
    assert sorted(index.search(data[1], 1).ids.ravel()) == list(range(40))


def test_probes_is_a_setting_that_is_saved(client, data, tmp_path):
    base, queries = data
    single = IvfIndex.train(base)
    single.probes = 1
    index = ShardedIndex(single)
    assert index.add(chunked(base)) == single.add(base)
    for probes in [1, 2, None]:
        if probes != 1:
            index.probes = single.probes = probes
        index.save(tmp_path)
        index = ShardedIndex.load(tmp_path)
        assert index.probes == probes
        expected = single.search(queries, 5) if probes else index.search(queries, 5, recall=0.95)
        assert_same(index.search(queries, 5), expected)
    for name in ["nprobe", "probs", "width"]:
        with pytest.raises(AttributeError, match=f"`{name}`.*`probes`"):
            setattr(index, name, 64)


def test_rows_that_are_left_out_are_counted_once(client, data):
    rows = data[0].copy()
    rows[[3, 700, 1_999], 2] = np.nan, np.inf, -np.inf
    for make in [ShardedIndex.train, ShardedIndex.build]:
        with pytest.warns(RuntimeWarning, match="3 of 2000 rows") as caught:
            index = make(chunked(rows))
        assert [warning.filename for warning in caught] == [__file__]
    assert len(index) == 1_997
    with pytest.warns(RuntimeWarning, match="1 of 5 queries") as caught:
        index.search(rows[:5], 2)
    assert len(caught) == 1
    with pytest.warns(RuntimeWarning, match="1 of 5 queries") as caught:
        index.search(chunked(rows[:5]), 2).ids.compute()
        until(lambda: len(caught))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_an_error(client, data):
    index = ShardedIndex.build(data[1])

    def search():
        with pytest.raises(RuntimeError, match="forked child"):
            index.search(data[1], 1)
        os._exit(0)

    child = multiprocessing.get_context("fork").Process(target=search, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
