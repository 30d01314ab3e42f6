"""A sharded index against a single one."""

import json
import multiprocessing
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.array
import numpy as np
import pytest
from distributed import Client, LocalCluster, Status, wait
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
    with (
        # On a busy machine, the cluster would give up on a killed worker before it is back.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "10m"}),
        LocalCluster(
            n_workers=2, threads_per_worker=1, scheduler_kwargs={"dashboard": False}, **local
        ) as cluster,
    ):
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


def from_file(path, rows):
    """Rows that are read anew each time Dask needs them."""
    np.save(path, rows)
    read = dask.delayed(lambda start: np.load(path)[start : start + 500])
    shape = (500, rows.shape[1])
    return dask.array.concatenate(
        [dask.array.from_delayed(read(start), shape, rows.dtype) for start in range(0, len(rows), 500)]
    )


@pytest.fixture
def threads(tmp_path):
    """A client whose workers are threads, which start and stop in no time."""
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "processes": False}
    # Without a dashboard, a scheduler still opens the usual port, which the other cluster has.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    settings = {
        "distributed.scheduler.work-stealing-interval": "10ms",
        "distributed.worker.memory.pause": False,
        "temporary-directory": str(tmp_path),
    }
    with (
        dask.config.set(settings),
        LocalCluster(n_workers=2, threads_per_worker=1, scheduler_kwargs=scheduler, **local) as cluster,
        Client(cluster) as client,
    ):
        yield client


def stop_every_worker(client):
    """They close without handing over what they hold."""
    for worker in list(client.cluster.workers.values()):
        client.sync(worker.close)
    client.cluster.scale(0)
    until(lambda: not client.nthreads() and not client.cluster.workers)


def until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def within_a_minute(call):
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(call).result(60)
    finally:
        pool.shutdown(wait=False)


def fetched_keys(client):
    logs = [worker.transfer_incoming_log for worker in client.cluster.workers.values()]
    return {key for log in logs for entry in log for key in entry["keys"]}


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
    for options in [{"probes": 3}, {"filter": Filter.allow([5, 700, 2_001])}]:
        assert_same(sharded.search(queries, 5, **options), single.search(queries, 5, **options))
    lazy = sharded.search(dask.array.from_array(queries, chunks=(15, 16)), 5)
    assert_same(dask.compute(*lazy), single.search(queries, 5))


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


@pytest.mark.parametrize("version", [1, 2])
def test_a_folder_of_each_version_loads(client, version):
    index, rows = (
        ShardedIndex.load(Path(__file__).parent / f"fixtures/v{version}-shards"),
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


def test_a_loaded_index_outlasts_the_killing_of_every_worker(client, data, tmp_path):
    base, queries = data
    ShardedIndex.build(chunked(base)).save(tmp_path)
    index = ShardedIndex.load(tmp_path)
    for process in client.run(os.getpid).values():
        os.kill(process, signal.SIGKILL)
    assert_same(within_a_minute(lambda: index.search(queries, 5)), IvfIndex.build(base).search(queries, 5))


def test_a_lost_shard_comes_back_from_its_save_and_what_was_added_since(threads, data, tmp_path):
    base, queries = data
    single, index = IvfIndex.build(base), ShardedIndex.build(from_file(tmp_path / "rows.npy", base))
    index.save(tmp_path / "shards")
    np.save(tmp_path / "rows.npy", base[::-1])
    assert index.add(queries * 0.9) == single.add(queries * 0.9)
    lazy = index.search(dask.array.from_array(queries, chunks=(15, 16)), 5)
    stop_every_worker(threads)
    threads.cluster.scale(2)
    assert_same(within_a_minute(lambda: index.search(queries, 5)), single.search(queries, 5))
    assert_same(within_a_minute(lambda: threads.compute(tuple(lazy), sync=True)), single.search(queries, 5))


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
    expected, built = IvfIndex.build(base).search(queries, 5), ShardedIndex.build(chunked(base))
    ShardedIndex.build(chunked(base)).save(tmp_path / "shards")
    loaded = ShardedIndex.load(tmp_path / "shards")
    stop_every_worker(threads)
    searches = [threads.compute(tuple(index.search(chunked(queries), 5))) for index in (built, loaded)]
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
    assert_same(saved.search(queries, 5), IvfIndex.build(base).search(queries, 5))
    assert saved.add(queries) == AddReport(40, 0, [])
    with pytest.raises(RuntimeError, match="not saved"):
        unsaved.search(queries, 5)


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
    for change in [lambda: index.save(tmp_path / "shards"), lambda: index.add(chunked(base))]:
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


def test_a_save_reaches_the_disk_before_it_replaces_the_last(client, data, tmp_path, monkeypatch):
    index, folder, steps = ShardedIndex.build(chunked(data[0])), tmp_path / "new" / "shards", []

    def record(call, describe):
        def recorded(first, *others, **options):
            steps.append(describe(first))
            return call(first, *others, **options)

        return recorded

    def synced(descriptor):
        paths = [tmp_path, *tmp_path.rglob("*")]
        [path] = [path for path in paths if os.path.samestat(path.stat(), os.fstat(descriptor))]
        return path if path.is_dir() else path.suffix

    monkeypatch.setattr(os, "fsync", record(os.fsync, synced))
    monkeypatch.setattr(Path, "replace", record(Path.replace, lambda _: "replace"))
    monkeypatch.setattr(Path, "unlink", record(Path.unlink, lambda _: "delete"))
    index.save(folder)
    assert steps == [folder.parent, tmp_path, ".json", folder, "replace", folder]
    steps.clear()
    index.save(folder)
    assert steps == [".json", folder, "replace", folder, "delete", "delete", "delete"]


def test_a_save_that_is_cut_short_leaves_the_last_and_the_next_clears_up(client, data, tmp_path, monkeypatch):
    index = ShardedIndex.build(chunked(data[0]))
    index.save(tmp_path)
    index.add(data[1])

    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", stop)
        index.save(tmp_path)
    earlier = ShardedIndex.load(tmp_path)
    assert len(earlier) == 2_000
    index.save(tmp_path)
    manifest = json.loads((tmp_path / "shards.json").read_text())
    names = {"shards.json", manifest["model"], *(name for files in manifest["shards"] for name, _ in files)}
    # The files of its two shards last as long as it does.
    assert len({path.name for path in tmp_path.iterdir()} - names) == 2
    del earlier
    assert {path.name for path in tmp_path.iterdir()} == names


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


def test_a_folder_of_version_1_takes_ids_that_it_has_already(client):
    index, rows = (
        ShardedIndex.load(Path(__file__).parent / "fixtures/v1-shards"),
        np.arange(60).reshape(20, 3) + 9,
    )
    index.add(rows, range(20))
    assert (len(index), index.search(rows, 1).ids.ravel().tolist()) == (40, list(range(20)))


def test_a_folder_of_version_1_numbers_on_from_its_highest_id(client, data, tmp_path):
    ShardedIndex.build(chunked(data[0]), np.arange(2_000) + 500, shards=9).save(tmp_path)
    fields = json.loads((tmp_path / "shards.json").read_text())
    old = {"version": 1, "next_id": 2_000, "model": fields["model"], "shards": fields["shards"]}
    (tmp_path / "shards.json").write_text(json.dumps(old))
    assert ShardedIndex.load(tmp_path).next_id == 2_500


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
        assert_same(index.search(queries, 5), single.search(queries, 5))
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
