"""Making shards on a Dask cluster."""

import functools
import os
import pathlib
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from distributed import Client, Future, get_worker, wait

from . import _shards
from ._manifest import Manifest
from ._placement import Placement, shard_key

Held: TypeAlias = Future | tuple[()]
"""A shard on a worker, or one without rows that none holds yet."""


class Cluster:
    """A client, and the device on which its workers keep their shards."""

    def __init__(self, client: Client, device: str) -> None:
        self._client, self._process, self.device = client, os.getpid(), device
        client.register_plugin(Placement())

    @property
    def client(self) -> Client:
        if os.getpid() != self._process:
            raise RuntimeError(
                "a forked child cannot use its parent's Dask client, whose thread it lacks; "
                "make a Client in the child, and load the index there"
            )
        return self._client

    def workers(self) -> list[str]:
        return sorted(self.client.nthreads())

    def homes(self, shards: Sequence[Held]) -> list[str | None]:
        """The worker of each shard. Those that have none are dealt out to the workers with the fewest."""
        held = [shard for shard in shards if isinstance(shard, Future)]
        holders = self.client.who_has(held) if held else {}
        homes = [
            min(holders.get(shard.key, ()), default=None) if isinstance(shard, Future) else None
            for shard in shards
        ]
        loads = {worker: homes.count(worker) for worker in self.workers()}
        for number, home in enumerate(homes):
            if home is None and loads:
                homes[number] = emptiest = min(loads, key=loads.__getitem__)
                loads[emptiest] += 1
        return homes

    def make(self, home: str | None, *task: Any) -> Future:
        """Makes a shard on this worker, or on another if that one is lost."""
        future: Future = self.client.submit(*task, key=shard_key(), workers=home)
        return future

    def without(self, shards: Sequence[Held], ids: Any) -> list[Held]:
        """The shards less the rows with these ids, each where it was."""
        # A task of their own sends the ids once, and has them again for a shard that is lost.
        gone = self.client.submit(np.asarray, ids, pure=False)
        return [
            self.make(home, _shards.remove, shard, gone, self.device) if isinstance(shard, Future) else shard
            for shard, home in zip(shards, self.homes(shards), strict=True)
        ]

    def lengths(self, shards: Sequence[Held]) -> list[int]:
        """Waits for the shards, and counts their rows."""
        settle(shards)
        lengths: list[int] = self.client.gather(self.client.map(_shards.length, shards, pure=False))
        return lengths

    def read(self, folder: pathlib.Path, manifest: Manifest, saved: Sequence[Held]) -> list[Held]:
        """The folder's shards, which come back from its files if they are lost.

        Those of the `saved` shards that a worker holds stay where they are, and are not read.
        """
        shards: list[Held] = []
        for files, shard, home in zip(manifest.shards, saved, self.homes(saved), strict=True):
            paths = [(str(folder / name), rows) for name, rows in files]
            key = shard.key if isinstance(shard, Future) else None
            shards.append(self.make(home, functools.partial(_take_or_read, key, paths, self.device)))
        settle(shards)
        return shards


def _take_or_read(key: Any, files: list[tuple[str, int]], device: str) -> _shards.Shard:
    """The shard is not an argument, or Dask would make it again from its sources before this task."""
    held: Any = get_worker().data.get(key)
    return held or _shards.read(files, device)


def settle(shards: Sequence[Held]) -> None:
    """Waits for the shards, and raises the error of one that failed, without fetching any."""
    futures = [shard for shard in shards if isinstance(shard, Future)]
    wait(futures)
    for future in futures:
        if future.status == "error":
            future.result()
