"""An IVF index in shards on a Dask cluster, for collections that outgrow one machine."""

import math
import operator
import pathlib
import uuid
from typing import Any

import dask
import dask.array
import numpy as np
from distributed import Client, Future, get_client, wait

from . import _manifest, _shards
from ._arrays import count
from ._filter import Filter
from ._ivf import IvfIndex, ivf_options
from ._manifest import Manifest
from ._results import AddReport, Neighbors
from ._types import Array, IdStorage, Metric, Path

__all__ = ["ShardedIndex"]

# What training uses at most: for each list, and for a codec.
_SAMPLE_ROWS_PER_LIST = 256
_LEAST_SAMPLE_ROWS = 100_000


class ShardedIndex:
    """Shards with the same centroids and codec, so a search finds what a single `IvfIndex` would.

    Each shard is a Dask future. If its worker is lost, Dask makes it again on another, from the arrays that
    were added or the files that were loaded; so leave those unchanged. If it cannot, calls raise its error.
    """

    def __init__(
        self,
        trained: IvfIndex,
        *,
        shards: int | None = None,
        device: str = "auto",
        client: Client | None = None,
    ) -> None:
        """An empty index with the centroids and codec of `trained`, which must be empty too.

        By default there is a shard for each worker. Each worker reads `device` for itself.
        """
        if not isinstance(trained, IvfIndex) or len(trained):
            raise ValueError(f"{trained!r} is not an empty IvfIndex; make one with IvfIndex.train")
        if trained.id_storage == "none":
            raise ValueError("the results of shards cannot be merged without ids; choose another id_storage")
        self._client, self._device, self._next_id = client or get_client(), device, trained.next_id
        shards = len(_workers(self._client)) if shards is None else count(shards, "shards")
        if shards == 0:
            raise ValueError("there would be no shards; wait for the cluster's workers, or set `shards`")
        # The client keeps the model: trained again on another kind of device, it might differ.
        self._empty = trained.to("cpu")
        self._model = self._client.submit(bytes, self._empty._native.to_bytes())
        self._shards: list[Future | tuple[()]] = [()] * shards
        self._lengths = [0] * shards
        self._source: pathlib.Path | None = None

    @classmethod
    def train(
        cls,
        rows: dask.array.Array,
        *,
        metric: Metric = "l2",
        lists: int | None = None,
        codec: str = "flat",
        residual: bool | None = None,
        id_storage: IdStorage = "device64",
        seed: int = 0,
        shards: int | None = None,
        device: str = "auto",
        client: Client | None = None,
    ) -> "ShardedIndex":
        """An empty index. One worker trains it as `IvfIndex.train` does, on a sample of `rows`."""
        client, rows = client or get_client(), _in_row_blocks(rows, "rows")
        wanted = math.isqrt(len(rows)) if lists is None else lists
        if (size := max(_SAMPLE_ROWS_PER_LIST * wanted, _LEAST_SAMPLE_ROWS)) < len(rows):
            sample = np.sort(np.random.default_rng(seed).choice(len(rows), size, replace=False))
            rows, lists = rows[sample], wanted
        options = ivf_options(metric, lists, codec, residual, id_storage, seed)
        model = client.compute(dask.delayed(_shards.train)(rows, device, options)).result()
        return cls(_shards.restore(model, "cpu"), shards=shards, device=device, client=client)

    @classmethod
    def build(
        cls,
        rows: dask.array.Array,
        ids: Array | None = None,
        *,
        metric: Metric = "l2",
        lists: int | None = None,
        codec: str = "flat",
        residual: bool | None = None,
        id_storage: IdStorage = "device64",
        seed: int = 0,
        shards: int | None = None,
        device: str = "auto",
        client: Client | None = None,
    ) -> "ShardedIndex":
        """`train` and then `add`, on the same rows."""
        index = cls.train(
            rows,
            metric=metric,
            lists=lists,
            codec=codec,
            residual=residual,
            id_storage=id_storage,
            seed=seed,
            shards=shards,
            device=device,
            client=client,
        )
        index.add(rows, ids)
        return index

    def __len__(self) -> int:
        return sum(self._lengths)

    @property
    def shard_lengths(self) -> list[int]:
        return list(self._lengths)

    @property
    def dim(self) -> int:
        return self._empty.dim

    @property
    def metric(self) -> Metric:
        return self._empty.metric

    @property
    def next_id(self) -> int:
        return self._next_id

    def add(self, rows: dask.array.Array, ids: Array | None = None) -> AddReport:
        """Like `IvfIndex.add`. Each chunk of rows goes to the shortest shard. A failure adds none."""
        rows = _in_row_blocks(rows, "rows")
        sizes, blocks = rows.chunks[0], rows.to_delayed().ravel()
        starts = np.cumsum([0, *sizes[:-1]]).tolist()
        if ids is None:
            names = [
                slice(self._next_id + start, self._next_id + start + size)
                for start, size in zip(starts, sizes, strict=True)
            ]
        elif (ids := _sized(ids)).shape == (len(rows),):
            names = ids.rechunk((sizes,)).to_delayed()
        else:
            raise ValueError(f"the ids have the shape {ids.shape} for {len(rows)} rows; supply one for each")

        lengths, owners, encode = list(self._lengths), [], dask.delayed(_shards.encode)
        for size in sizes:
            owners.append(lengths.index(min(lengths)))
            lengths[owners[-1]] += size
        tasks = [encode(self._model, self._device, *block) for block in zip(blocks, names, strict=True)]
        encoded = self._client.compute(tasks)
        shards, workers = list(self._shards), _workers(self._client)
        for number in set(owners):
            own = [block for block, owner in zip(encoded, owners, strict=True) if owner == number]
            shards[number] = self._place(
                workers, number, _shards.extend, shards[number], self._model, self._device, *own
            )
        left_out = self._client.gather(self._client.map(operator.itemgetter(1), encoded))
        del encoded, own
        _settle(shards)

        for owner, positions in zip(owners, left_out, strict=True):
            lengths[owner] -= len(positions)
        skipped = [
            start + row for start, positions in zip(starts, left_out, strict=True) for row in positions
        ]
        self._shards, self._lengths, self._next_id = shards, lengths, self._next_id + len(rows)
        return AddReport(len(rows) - len(skipped), 0, skipped)

    def search(
        self, queries: Array, k: int, *, probes: int | None = None, filter: Filter | None = None
    ) -> Neighbors:
        """Like `IvfIndex.search`. Results are NumPy arrays, or lazy Dask arrays if the queries are one."""
        probes = self._empty.probes if probes is None else probes
        shards: list[Any] = [shard for shard in self._shards if shard != ()] or [(self._empty,)]
        if not isinstance(queries, dask.array.Array):
            submit = self._client.submit
            parts = [
                submit(_shards.search, shard, queries, k, probes, filter, pure=False) for shard in shards
            ]
            return _shards.merge(self.metric, k, *self._client.gather(parts))
        queries, k, ids, distances = _in_row_blocks(queries, "queries"), count(k, "k"), [], []
        for size, block in zip(queries.chunks[0], queries.to_delayed().ravel(), strict=True):
            parts = [dask.delayed(_shards.search)(shard, block, k, probes, filter) for shard in shards]
            found = dask.delayed(_shards.merge)(self.metric, k, *parts)
            ids.append(dask.array.from_delayed(found[0], (size, k), np.int64))
            distances.append(dask.array.from_delayed(found[1], (size, k), np.float32))
        return Neighbors(dask.array.concatenate(ids), dask.array.concatenate(distances))

    def save(self, folder: Path) -> None:
        """Writes the index into a folder that the client and every worker see under this path.

        The index that was there is replaced in one step, and its files are deleted.
        """
        folder, stem = pathlib.Path(folder).resolve(), uuid.uuid4().hex
        folder.mkdir(parents=True, exist_ok=True)
        stale = Manifest.read(folder).names() if (folder / _manifest.NAME).exists() else set()
        shards = [shard if isinstance(shard, Future) else (self._empty,) for shard in self._shards]
        saving = [
            self._client.submit(_shards.save, shard, str(folder / f"{stem}-{number}"))
            for number, shard in enumerate(shards)
        ]
        try:
            self._empty.save(folder / f"{stem}-model.index")
            wait(saving)
            files = [
                [(pathlib.Path(path).name, rows) for path, rows in saved]
                for saved in self._client.gather(saving)
            ]
            manifest = Manifest(self._next_id, f"{stem}-model.index", files)
            for name in manifest.names():
                if not (folder / name).exists():
                    raise FileNotFoundError(
                        f"a worker saved {folder / name} elsewhere; use a shared file system"
                    )
        except Exception:
            for path in folder.glob(f"{stem}-*"):
                path.unlink()
            raise
        manifest.publish(folder)
        if self._source == folder:
            # A lost shard can no longer be made from the old files.
            self._read(folder, manifest)
        for name in stale:
            (folder / name).unlink(missing_ok=True)

    @classmethod
    def load(cls, folder: Path, *, device: str = "auto", client: Client | None = None) -> "ShardedIndex":
        """Reads what `save` wrote, onto a cluster of any size."""
        folder = pathlib.Path(folder).resolve()
        manifest = Manifest.read(folder)
        [trained] = _shards.read([(str(folder / manifest.model), 0)], "cpu")
        index = cls(trained, shards=len(manifest.shards), device=device, client=client)
        index._read(folder, manifest)
        return index

    def _read(self, folder: pathlib.Path, manifest: Manifest) -> None:
        workers = _workers(self._client)
        paths = ([(str(folder / name), rows) for name, rows in files] for files in manifest.shards)
        self._shards = [
            self._place(workers, number, _shards.read, files, self._device)
            for number, files in enumerate(paths)
        ]
        self._lengths = [sum(rows for _, rows in files) for files in manifest.shards]
        self._next_id, self._source = manifest.next_id, folder
        _settle(self._shards)

    def _place(self, workers: list[str], number: int, *task: Any) -> Future:
        """Makes a shard on its own worker, or on another if that one is lost."""
        home = [workers[number % len(workers)]] if workers else None
        future: Future = self._client.submit(*task, pure=False, workers=home, allow_other_workers=bool(home))
        return future

    def __repr__(self) -> str:
        return f"<ShardedIndex of {len(self)} rows of {self.dim} dimensions in {len(self._shards)} shards>"


def _workers(client: Client) -> list[str]:
    return sorted(client.nthreads())


def _sized(array: Array) -> Any:
    """A Dask array whose chunks have known sizes, as those from a data frame do not."""
    array = dask.array.asarray(array)
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _in_row_blocks(rows: Array, what: str) -> Any:
    rows = _sized(rows)
    if rows.ndim != 2:
        raise ValueError(f"the {what} have the shape {rows.shape}; give them a row each, on two axes")
    return rows.rechunk({1: -1})


def _settle(shards: list[Future | tuple[()]]) -> None:
    """Waits for the shards, and raises the error of one that failed, without fetching any."""
    futures = [shard for shard in shards if isinstance(shard, Future)]
    wait(futures)
    for future in futures:
        if future.status == "error":
            future.result()
