"""Shards stay on their workers, and come back when those are lost."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import dask.array
import numpy as np
import pytest
from dask_helpers import chunked, until
from distributed import Status, wait
from reference import assert_same
from warpnear import AddReport, FlatIndex, IvfIndex
from warpnear.dask import ShardedIndex


def kill_a_worker(client, index):
    """Kills the process that holds the first shard. Its nanny starts an empty one."""
    [[worker]] = client.who_has(index._shards[:1]).values()
    os.kill(client.run(os.getpid, workers=[worker])[worker], signal.SIGKILL)


def from_file(path, rows):
    """Rows that are read anew each time Dask needs them."""
    np.save(path, rows)
    read = dask.delayed(lambda start: np.load(path)[start : start + 500])
    shape = (500, rows.shape[1])
    return dask.array.concatenate(
        [dask.array.from_delayed(read(start), shape, rows.dtype) for start in range(0, len(rows), 500)]
    )


def stop_every_worker(client):
    """They close without handing over what they hold."""
    for worker in list(client.cluster.workers.values()):
        client.sync(worker.close)
    client.cluster.scale(0)
    until(lambda: not client.nthreads() and not client.cluster.workers)


def within_a_minute(call):
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(call).result(60)
    finally:
        pool.shutdown(wait=False)


def fetched_keys(client):
    logs = [worker.transfer_incoming_log for worker in client.cluster.workers.values()]
    return {key for log in logs for entry in log for key in entry["keys"]}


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
        assert_same(index.search(queries, 5, probes=8), single.search(queries, 5, probes=8))


def test_a_shard_that_cannot_be_made_again_is_an_error(client, data, tmp_path):
    ShardedIndex.build(chunked(data[0])).save(tmp_path)
    index = ShardedIndex.load(tmp_path)
    for path in tmp_path.glob("*-0.index"):
        path.unlink()
    kill_a_worker(client, index)
    with pytest.raises(FileNotFoundError):
        index.search(data[1], 5)


def test_a_loaded_index_outlasts_the_killing_of_every_worker(client, data, tmp_path):
    base, queries = data
    ShardedIndex.build(chunked(base)).save(tmp_path)
    index = ShardedIndex.load(tmp_path)
    for process in client.run(os.getpid).values():
        os.kill(process, signal.SIGKILL)
    assert_same(
        within_a_minute(lambda: index.search(queries, 5, probes=8)),
        IvfIndex.build(base).search(queries, 5, probes=8),
    )


def test_a_lost_shard_comes_back_from_its_save_and_what_was_added_since(threads, data, tmp_path):
    base, queries = data
    single, index = IvfIndex.build(base), ShardedIndex.build(from_file(tmp_path / "rows.npy", base))
    index.save(tmp_path / "shards")
    np.save(tmp_path / "rows.npy", base[::-1])
    assert index.add(queries * 0.9) == single.add(queries * 0.9)
    lazy = index.search(dask.array.from_array(queries, chunks=(15, 16)), 5, probes=8)
    stop_every_worker(threads)
    threads.cluster.scale(2)
    assert_same(
        within_a_minute(lambda: index.search(queries, 5, probes=8)), single.search(queries, 5, probes=8)
    )
    assert_same(
        within_a_minute(lambda: threads.compute(tuple(lazy), sync=True)), single.search(queries, 5, probes=8)
    )


def test_a_lost_graph_comes_back_with_the_changes_since_its_save(threads, data, tmp_path):
    base, queries = data
    single, index = FlatIndex.build(base[:600]), ShardedIndex.build(chunked(base[:600]), kind="cagra")
    index.save(tmp_path / "shards")
    gone = np.arange(0, 600, 3)
    assert index.remove(gone) == single.remove(gone)
    assert index.upsert(queries, np.arange(40) * 10) == single.upsert(queries, np.arange(40) * 10)
    gone += 1
    stop_every_worker(threads)
    threads.cluster.scale(2)
    assert_same(within_a_minute(lambda: index.search(queries, 5, recall=1)), single.search(queries, 5))


@pytest.mark.parametrize("changed", ["rows", "ids"])
def test_a_lost_shard_whose_source_has_changed_is_an_error(threads, data, tmp_path, changed):
    sources = {"rows": data[0].copy(), "ids": np.arange(2_000)[:, None]}
    rows, ids = (from_file(tmp_path / f"{name}.npy", values) for name, values in sources.items())
    index = ShardedIndex.build(rows, ids[:, 0])
    sources[changed][1_234, 0] += 1
    np.save(tmp_path / f"{changed}.npy", sources[changed])
    stop_every_worker(threads)
    threads.cluster.scale(2)
    for call in [lambda: index.search(data[1], 5), lambda: index.save(tmp_path / "shards")]:
        with pytest.raises(ValueError, match="have changed since"):
            within_a_minute(call)
    assert not list((tmp_path / "shards").iterdir())


def test_a_search_outlasts_the_restart_of_every_worker(threads, data, tmp_path):
    base, queries = data
    expected, built = IvfIndex.build(base).search(queries, 5, probes=8), ShardedIndex.build(chunked(base))
    ShardedIndex.build(chunked(base)).save(tmp_path / "shards")
    loaded = ShardedIndex.load(tmp_path / "shards")
    stop_every_worker(threads)
    searches = [
        threads.compute(tuple(index.search(chunked(queries), 5, probes=8))) for index in (built, loaded)
    ]
    threads.cluster.scale(2)
    for search in searches:
        wait(search, 60)
        assert_same(threads.gather(search), expected)
    assert loaded.add(queries) == AddReport(40, 0, [])


def test_a_saved_index_outlasts_the_restart_of_its_cluster(threads, data, tmp_path):
    base, queries = data
    saved, unsaved = ShardedIndex.build(chunked(base)), ShardedIndex.build(chunked(base))
    saved.save(tmp_path / "shards")
    stop_every_worker(threads)
    threads.restart()
    until(lambda: saved._shards[0].cancelled())
    threads.cluster.scale(2)
    assert_same(saved.search(queries, 5, probes=8), IvfIndex.build(base).search(queries, 5, probes=8))
    assert saved.add(queries) == AddReport(40, 0, [])
    with pytest.raises(RuntimeError, match="not saved"):
        unsaved.search(queries, 5, probes=8)


def test_no_shard_moves(threads, data, tmp_path):
    base, queries = data
    index = ShardedIndex.build(chunked(base))
    homes = [threads.who_has([shard])[shard.key] for shard in index._shards]
    expected = index.search(queries, 5)
    # While one worker is busy, the other would like to take its searches.
    busy = threads.submit(time.sleep, 0.5, workers=homes[0])
    with ThreadPoolExecutor(8) as pool:
        for found in pool.map(lambda _: index.search(queries, 5), range(24)):
            assert_same(found, expected)
    assert_same(dask.compute(*index.search(dask.array.from_array(queries, chunks=(2, 16)), 5)), expected)
    busy.result()
    changes = [lambda: index.remove([1, 300]), lambda: index.upsert(queries, np.arange(40) * 30)]
    for change in [lambda: index.save(tmp_path / "shards"), lambda: index.add(chunked(base)), *changes]:
        shards = {shard.key for shard in index._shards}
        change()
        assert not shards & fetched_keys(threads)
    assert [threads.who_has([shard])[shard.key] for shard in index._shards] == homes


def test_searches_follow_a_shard_from_a_retired_worker(threads, data):
    index = ShardedIndex.build(chunked(data[0]))
    expected = index.search(data[1], 5)
    threads.retire_workers(list(threads.who_has(index._shards[:1])[index._shards[0].key]))
    assert_same(within_a_minute(lambda: index.search(data[1], 5)), expected)


def test_work_that_waits_for_a_paused_worker_goes_elsewhere_once_that_is_lost(threads, data, tmp_path):
    built, scheduler = ShardedIndex.build(chunked(data[0])), threads.cluster.scheduler
    built.save(tmp_path / "shards")
    expected, worker = built.search(data[1], 5), threads.cluster.workers[0]
    worker.loop.add_callback(setattr, worker, "status", Status.paused)
    until(lambda: len(scheduler.running) == 1)
    pool = ThreadPoolExecutor(2)
    search = pool.submit(built.search, data[1], 5)
    load = pool.submit(ShardedIndex.load, tmp_path / "shards", client=threads)
    pool.shutdown(wait=False)
    until(lambda: len(scheduler.unrunnable) == 2)
    threads.sync(worker.close)
    assert_same(search.result(60), expected)
    assert_same(load.result(60).search(data[1], 5), expected)
