"""A sharded index against a single one."""

import os
import signal
from pathlib import Path

import dask.array
import numpy as np
import pytest
from distributed import Client, LocalCluster
from reference import assert_same, nearest, recall
from warpnear import AddReport, Filter, IvfIndex
from warpnear.dask import ShardedIndex


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "local_directory": str(tmp_path_factory.mktemp("dask")),
    }
    with LocalCluster(
        n_workers=2, threads_per_worker=1, scheduler_kwargs={"dashboard": False}, **local
    ) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2, timeout=120)
        yield client


def chunked(rows):
    return dask.array.from_array(rows, chunks=(300, 5))


def kill_a_worker(client, index):
    """Kills the process that holds the first shard. Its nanny starts an empty one."""
    [[worker]] = client.who_has(index._shards[:1]).values()
    os.kill(client.run(os.getpid, workers=[worker])[worker], signal.SIGKILL)


@pytest.mark.parametrize(("metric", "codec"), [("l2", "flat"), ("ip", "sq8"), ("cosine", "pq8x6")])
def test_shards_give_the_results_of_a_single_index(client, data, metric, codec):
    base, queries = data
    options = {"metric": metric, "codec": codec, "lists": 20}
    single, sharded = IvfIndex.build(base, **options), ShardedIndex.build(chunked(base), **options)
    assert sorted(sharded.shard_lengths) == [900, 1_100]
    assert len({worker for holders in client.who_has(sharded._shards).values() for worker in holders}) == 2
    for more in [queries * 0.9, np.vstack([queries[:9] * 0.8, np.full((1, 16), np.nan, "f4")]), base + 1]:
        assert sharded.add(chunked(more)) == single.add(more)
    assert sharded.add(queries * 0.7, 2**40 + np.arange(40)) == single.add(
        queries * 0.7, 2**40 + np.arange(40)
    )
    assert (len(sharded), sharded.next_id) == (len(single), single.next_id)
    for options in [{"probes": 3}, {"filter": Filter.allow([5, 700, 2_001])}]:
        assert_same(sharded.search(queries, 5, **options), single.search(queries, 5, **options))
    lazy = sharded.search(dask.array.from_array(queries, chunks=(15, 16)), 5)
    assert_same(dask.compute(*lazy), single.search(queries, 5))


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


def test_a_save_replaces_the_last_and_a_damaged_one_is_an_error(client, data, tmp_path):
    base, queries = data
    index = ShardedIndex.build(chunked(base), shards=9)
    (tmp_path / "notes.txt").touch()
    index.save(tmp_path)
    index.add(queries)
    index.save(tmp_path)
    assert len(list(tmp_path.iterdir())) == 9 + 3
    loaded = ShardedIndex.load(tmp_path)
    assert (loaded.shard_lengths, loaded.next_id) == (index.shard_lengths, 2_040)
    assert_same(loaded.search(queries, 5), index.search(queries, 5))

    next(tmp_path.glob("*-3-0.index")).unlink()
    with pytest.raises(FileNotFoundError):
        ShardedIndex.load(tmp_path)
    (tmp_path / "shards.json").write_text('{"version": 1, "next_id": 0, "model": "notes.txt", "shards": []}')
    with pytest.raises(ValueError, match="shards.json is damaged"):
        index.save(tmp_path)


def test_a_folder_of_version_1_loads(client):
    index, rows = (
        ShardedIndex.load(Path(__file__).parent / "fixtures/v1-shards"),
        np.sin(np.arange(60) ** 2).reshape(20, 3),
    )
    assert (index.shard_lengths, index.next_id) == ([10, 10], 20)
    assert_same(index.search(rows, 3), nearest(rows, rows, 3))


def test_a_killed_worker_changes_no_result(client, data, tmp_path):
    base, queries = data
    single, built = IvfIndex.build(base), ShardedIndex.build(chunked(base))
    built.save(tmp_path)
    loaded = ShardedIndex.load(tmp_path)
    for index in [single, built, loaded]:
        index.add(queries * 0.9)
    loaded.save(tmp_path)
    kill_a_worker(client, built)
    for index in [built, loaded]:
        assert_same(index.search(queries, 5), single.search(queries, 5))


def test_a_shard_that_cannot_be_made_again_is_an_error(client, data, tmp_path):
    ShardedIndex.build(chunked(data[0])).save(tmp_path)
    index = ShardedIndex.load(tmp_path)
    for path in tmp_path.glob("*-0.index"):
        path.unlink()
    kill_a_worker(client, index)
    with pytest.raises(FileNotFoundError):
        index.search(data[1], 5)
