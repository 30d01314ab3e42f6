"""An IVF index in shards on a Dask cluster, for collections that outgrow one machine."""

import math
import operator
import pathlib
import threading
import uuid
from typing import Any

import dask
import dask.array
import distributed
import numpy as np
from distributed import Client, Future, get_client, wait

from . import _manifest, _shards
from ._arrays import count
from ._attributes import KnownAttributes
from ._chunks import HIGHEST_ID, ids_of_chunks, in_row_chunks, starts_of
from ._cluster import Cluster, Held, settle
from ._filter import Filter
from ._ivf import IvfIndex, ivf_options
from ._manifest import Claim, Manifest
from ._non_finite import QUERIES, STORED, TRAINING
from ._results import AddReport, Neighbors
from ._types import Array, IdStorage, Metric, Originals, Path

__all__ = ["ShardedIndex"]

# What training uses at most: for each list, and for a codec.
_SAMPLE_ROWS_PER_LIST = 256
_LEAST_SAMPLE_ROWS = 100_000


class ShardedIndex(KnownAttributes):
    """Shards with the same centroids and codec, which they keep as they grow.

    With `probes`, a search finds what one `IvfIndex` would. For a recall, each shard measures itself.

    Each shard is a Dask future that stays on its worker. If that is lost, the shard is made again from the
    files of the last `save` or `load`, and the arrays that were added since. If those are gone or have
    changed, calls raise an error.
    """

    _settings = IvfIndex._settings
    _advice = IvfIndex._advice

    probes: int | None
    """How many lists a search reads unless it is told, as in `IvfIndex`. `save` keeps it."""

    def __init__(
        self,
        trained: IvfIndex,
        *,
        shards: int | None = None,
        device: str = "auto",
        client: Client | None = None,
    ) -> None:
        """An empty index with the centroids, codec and `probes` of `trained`, which must be empty too.

        By default there is a shard for each worker. Each worker reads `device` for itself.
        """
        if not isinstance(trained, IvfIndex) or len(trained):
            raise ValueError(f"{trained!r} is not an empty IvfIndex; make one with IvfIndex.train")
        if trained.id_storage == "none":
            raise ValueError("the results of shards cannot be merged without ids; choose another id_storage")
        self._cluster = Cluster(client or get_client(), device)
        self._next_id = self._offered = trained.next_id
        shards = len(self._cluster.workers()) if shards is None else count(shards, "shards")
        if shards == 0:
            raise ValueError("there would be no shards; wait for the cluster's workers, or set `shards`")
        # The client keeps the model: trained again on another kind of device, it might differ.
        self._empty = trained.to("cpu")
        self._empty._native.keep_lists()
        # Shards have no `probes` of their own, which would stand in for None.
        self.probes, self._empty.probes = trained.probes, None
        self._model: Future | None = None
        self._shards: list[Held] = [()] * shards
        self._lengths = [0] * shards
        # The save that holds all the rows, if one does.
        self._saved: tuple[pathlib.Path, Manifest] | None = None
        self._claims: list[Claim] = []
        self._changing = threading.RLock()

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
        originals: Originals | None = None,
        seed: int = 0,
        shards: int | None = None,
        device: str = "auto",
        client: Client | None = None,
    ) -> "ShardedIndex":
        """An empty index. One worker trains it as `IvfIndex.train` does, on a sample of `rows`."""
        client, rows = client or get_client(), in_row_chunks(rows, "rows")
        options = ivf_options(metric, lists, codec, residual, id_storage, originals, seed)
        trained, ignored, sampled = _train(client, rows, device, options)
        (TRAINING if sampled == len(rows) else TRAINING._replace(name="sampled rows")).warn(ignored, sampled)
        return cls(trained, shards=shards, device=device, client=client)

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
        originals: Originals | None = None,
        seed: int = 0,
        shards: int | None = None,
        device: str = "auto",
        client: Client | None = None,
    ) -> "ShardedIndex":
        """`train` and then `add`, on the same rows. It warns with the count of any that `add` skips."""
        client, rows = client or get_client(), in_row_chunks(rows, "rows")
        options = ivf_options(metric, lists, codec, residual, id_storage, originals, seed)
        index = cls(_train(client, rows, device, options)[0], shards=shards, device=device, client=client)
        STORED.warn(len(index.add(rows, ids).skipped), len(rows))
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
        """The id that `add` gives next: past all the rows ever offered, and the highest id among them."""
        return self._next_id

    def add(self, rows: dask.array.Array, ids: Array | None = None) -> AddReport:
        """Like `IvfIndex.add`. Each chunk of rows goes to the shortest shard. A failure adds none."""
        client, device, rows = self._cluster.client, self._cluster.device, in_row_chunks(rows, "rows")
        sizes, chunks = rows.chunks[0], rows.to_delayed().ravel()
        with self._changing:
            shards, lengths, owners = list(self._held()), list(self._lengths), []
            for size in sizes:
                owners.append(lengths.index(min(lengths)))
                lengths[owners[-1]] += size
            if self._model is None or self._model.cancelled():
                self._model = client.submit(bytes, self._empty._native.to_bytes(), pure=False)
            named = zip(chunks, ids_of_chunks(sizes, ids, self._next_id), strict=True)
            encode = dask.delayed(_shards.encode)
            encoded = client.compute([encode(self._model, device, *chunk) for chunk in named])
            receipts = client.gather(client.map(operator.itemgetter(1), encoded))

            homes = self._cluster.homes(shards)
            for number in set(owners):
                own = [chunk for chunk, owner in enumerate(owners) if owner == number]
                checksums = [receipts[chunk].checksum for chunk in own]
                task = (_shards.extend, shards[number], self._model, device, checksums)
                shards[number] = self._cluster.make(homes[number], *task, *[encoded[chunk] for chunk in own])
            del encoded
            settle(shards)

            skipped = []
            for owner, start, receipt in zip(owners, starts_of(sizes), receipts, strict=True):
                lengths[owner] -= len(receipt.skipped)
                skipped += [start + row for row in receipt.skipped]
            self._offered += len(rows)
            self._number_past([receipt.highest_id for receipt in receipts])
            self._shards, self._lengths, self._saved = shards, lengths, None
        return AddReport(len(rows) - len(skipped), 0, skipped)

    def search(
        self,
        queries: Array,
        k: int,
        *,
        recall: float | None = None,
        probes: int | None = None,
        filter: Filter | None = None,
    ) -> Neighbors:
        """Like `IvfIndex.search`. Results are NumPy arrays, or lazy Dask arrays if the queries are one."""
        client = self._cluster.client
        effort = _shards.Effort(self.probes if probes is None and recall is None else probes, recall)
        shards: list[Any] = [shard for shard in self._held() if shard != ()] or [(self._empty,)]
        if not isinstance(queries, dask.array.Array):
            parts = [
                client.submit(_shards.search, shard, queries, k, effort, filter, pure=False)
                for shard in shards
            ]
            merged = _shards.merge(self.metric, k, *client.gather(parts))
            QUERIES.warn(*_shards.count_non_finite(queries, merged))
            return merged
        queries, k, ids, distances = in_row_chunks(queries, "queries"), count(k, "k"), [], []
        for size, chunk in zip(queries.chunks[0], queries.to_delayed().ravel(), strict=True):
            parts = [dask.delayed(_shards.search)(shard, chunk, k, effort, filter) for shard in shards]
            found = dask.delayed(_merge_and_warn)(self.metric, k, chunk, *parts)
            ids.append(dask.array.from_delayed(found[0], (size, k), np.int64))
            distances.append(dask.array.from_delayed(found[1], (size, k), np.float32))
        return Neighbors(dask.array.concatenate(ids), dask.array.concatenate(distances))

    def save(self, folder: Path) -> None:
        """Writes the index into a folder that the client and every worker see under this path.

        The index that was there is replaced in one step, and its files are deleted. From then on a lost shard
        comes back from this folder, and the arrays that were added may change.
        """
        client, folder, stem = self._cluster.client, pathlib.Path(folder).resolve(), uuid.uuid4().hex
        probes = None if self.probes is None else count(self.probes, "probes")
        with self._changing:
            shards = self._held()
            _manifest.prepare(folder)
            try:
                self._empty.save(folder / f"{stem}-model.index")
                saving = [
                    client.submit(_shards.save, shard or (self._empty,), str(folder / f"{stem}-{number}"))
                    for number, shard in enumerate(shards)
                ]
                wait(saving)
                files = [
                    [(pathlib.Path(path).name, rows) for path, rows in saved]
                    for saved in client.gather(saving)
                ]
                del saving
                manifest = Manifest(self._next_id, self._offered, f"{stem}-model.index", files, probes)
                draft = manifest.draft(folder)
            except Exception:
                for path in folder.glob(f"{stem}-*"):
                    path.unlink()
                raise
            _manifest.publish(draft)
            self._rest_on(folder, manifest, shards)
            manifest.delete_other_files(folder)

    @classmethod
    def load(cls, folder: Path, *, device: str = "auto", client: Client | None = None) -> "ShardedIndex":
        """Reads what `save` wrote, onto a cluster of any size."""
        client, folder = client or get_client(), pathlib.Path(folder).resolve()
        manifest = Manifest.read(folder)
        [trained] = _shards.read([(str(folder / manifest.model), 0)], "cpu")
        index = cls(trained, shards=len(manifest.shards), device=device, client=client)
        index._rest_on(folder, manifest, index._shards)
        index._lengths = [sum(rows for _, rows in files) for files in manifest.shards]
        index._next_id, index._offered, index.probes = manifest.next_id, manifest.offered, manifest.probes
        if manifest.version == 1:
            index._number_past(client.gather(client.map(_shards.highest_id, index._shards)))
        return index

    def _number_past(self, ids: list[int]) -> None:
        self._next_id = min(max(self._next_id, self._offered, max(ids) + 1), HIGHEST_ID)

    def _rest_on(self, folder: pathlib.Path, manifest: Manifest, shards: list[Held]) -> None:
        claims = Claim.on_shards(folder, manifest)
        self._shards = self._cluster.read(folder, manifest, shards)
        self._saved, self._claims = (folder, manifest), claims

    def _held(self) -> list[Held]:
        """The shards, read again if Dask has given up on one, as it does on all in `Client.restart`."""
        if not _has_any(shards := self._shards, "cancelled", "error"):
            return shards
        with self._changing:
            if self._saved and _has_any(self._shards, "cancelled", "error"):
                kept = [() if _has_any([shard], "cancelled", "error") else shard for shard in self._shards]
                self._rest_on(*self._saved, kept)
            if _has_any(self._shards, "cancelled"):
                raise RuntimeError(
                    "the cluster has restarted or closed, and the index had rows that were not saved; "
                    "load the last save, or build it again"
                )
            return self._shards

    def __repr__(self) -> str:
        return f"<ShardedIndex of {len(self)} rows of {self.dim} dimensions in {len(self._shards)} shards>"


def _has_any(shards: list[Held], *statuses: str) -> bool:
    return any(isinstance(shard, Future) and shard.status in statuses for shard in shards)


def _train(client: Client, rows: Any, device: str, options: dict[str, Any]) -> tuple[IvfIndex, int, int]:
    """An empty index, how many rows of its sample were not finite, and how many it had."""
    lists = math.isqrt(len(rows)) if options["lists"] is None else options["lists"]
    if (size := max(_SAMPLE_ROWS_PER_LIST * lists, _LEAST_SAMPLE_ROWS)) < len(rows):
        sample = np.sort(np.random.default_rng(options["seed"]).choice(len(rows), size, replace=False))
        rows, options = rows[sample], {**options, "lists": lists}
    model, ignored = client.compute(dask.delayed(_shards.train)(rows, device, options)).result()
    return _shards.restore(model, "cpu"), ignored, len(rows)


def _merge_and_warn(metric: Metric, k: int, queries: Array, *parts: list[Neighbors]) -> Neighbors:
    found = _shards.merge(metric, k, *parts)
    not_finite, rows = _shards.count_non_finite(queries, found)
    if not_finite:
        # Unlike Python's own, this warning reaches the client.
        distributed.warn(QUERIES.message(not_finite, rows), RuntimeWarning)
    return found
