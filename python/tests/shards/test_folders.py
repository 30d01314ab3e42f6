"""Saving and loading folders of shards."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from dask_helpers import chunked
from reference import assert_same, nearest
from warpnear.dask import ShardedIndex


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
        ShardedIndex.load(Path(__file__).parents[1] / f"fixtures/v{version}-shards"),
        np.sin(np.arange(60) ** 2).reshape(20, 3),
    )
    assert (index.shard_lengths, index.next_id) == ([10, 10], 20)
    assert_same(index.search(rows, 3), nearest(rows, rows, 3))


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


def test_a_folder_of_version_1_takes_ids_that_it_has_already(client):
    index, rows = (
        ShardedIndex.load(Path(__file__).parents[1] / "fixtures/v1-shards"),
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
