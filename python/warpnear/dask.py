"""An index in shards on a Dask cluster, for collections that outgrow one machine."""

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

from . import _manifest, _shard_model, _shards
from ._arrays import Integers, count
from ._attributes import KnownAttributes
from ._chunks import HIGHEST_ID, ids_of_chunks, in_row_chunks, outdated_ids, starts_of
from ._cluster import Cluster, Held
from ._files import AnyKind
from ._filter import Filter
from ._ivf import IvfIndex
from ._manifest import Claim, Manifest
from ._non_finite import QUERIES, STORED, TRAINING
from ._results import AddReport, Neighbors
from ._shard_model import Kind, Options
from ._types import Array, IdStorage, Metric, Originals, Path

__all__ = ["ShardedIndex"]


class ShardedIndex(KnownAttributes):
    """Shards of one kind of index. IVF shards share their centroids and codec, and keep them as they grow.

    Flat shards, and IVF shards with `probes`, find what one index would. For a recall, each measures itself.

    Each shard is a Dask future that stays on its worker. If that is lost, the shard is made again from the
    files of the last `save` or `load`, and the changes since. If those are gone or have
    changed, calls raise an error.
    """

    _settings = IvfIndex._settings
    _advice = IvfIndex._advice

    def __init__(
        self,
        trained: AnyKind,
        *,
        shards: int | None = None,
        device: str = "auto",
        client: Client | None = None,
    ) -> None:
        """An empty index with the kind, the training and the settings of `trained`, which must be empty too.

        By default there is a shard for each worker. Each worker reads `device` for itself.
        """
        if not isinstance(trained, AnyKind) or len(trained):
            raise ValueError(
                f"{trained!r} is not an empty IvfIndex, FlatIndex or CagraIndex; "
                "make one with IvfIndex.train, or build one of no rows"
            )
        if isinstance(trained, IvfIndex) and trained.id_storage == "none":
            raise ValueError("the results of shards cannot be merged without ids; choose another id_storage")
        self._cluster = Cluster(client or get_client(), device)
        self._next_id = self._offered = trained.next_id
        shards = len(self._cluster.workers()) if shards is None else count(shards, "shards")
        if shards == 0:
            raise ValueError("there would be no shards; wait for the cluster's workers, or set `shards`")
        # The client keeps the model: trained again on another kind of device, it might differ.
        self._empty = trained.to("cpu")
        self._probes: int | None = None
        if isinstance(self._empty, IvfIndex):
            self._empty._native.keep_lists()
            # Shards have no `probes` of their own, which would stand in for None.
            self._probes, self._empty.probes = self._empty.probes, None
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
        kind: Kind = "ivf",
        metric: Metric = "l2",
        lists: int | None = None,
        codec: str = "flat",
        residual: bool | None = None,
        id_storage: IdStorage = "device64",
        originals: Originals | None = None,
        degree: int | None = None,
        intermediate_degree: int | None = None,
        seed: int = 0,
        shards: int | None = None,
        device: str = "auto",
        client: Client | None = None,
    ) -> "ShardedIndex":
        """An empty index for rows like these, with the options of its `kind`'s own class.

        For `ivf`, one worker trains it as `IvfIndex.train` does, on a sample of `rows`.
        """
        client, rows = client or get_client(), in_row_chunks(rows, "rows")
        options = Options(
            metric, lists, codec, residual, id_storage, originals, degree, intermediate_degree, seed
        )
        trained, ignored, sampled = _shard_model.make(client, rows, device, kind, options)
        (TRAINING if sampled == len(rows) else TRAINING._replace(name="sampled rows")).warn(ignored, sampled)
        return cls(trained, shards=shards, device=device, client=client)

    @classmethod
    def build(
        cls,
        rows: dask.array.Array,
        ids: Array | None = None,
        *,
        kind: Kind = "ivf",
        metric: Metric = "l2",
        lists: int | None = None,
        codec: str = "flat",
        residual: bool | None = None,
        id_storage: IdStorage = "device64",
        originals: Originals | None = None,
        degree: int | None = None,
        intermediate_degree: int | None = None,
        seed: int = 0,
        shards: int | None = None,
        device: str = "auto",
        client: Client | None = None,
    ) -> "ShardedIndex":
        """`train` and then `add`, on the same rows. It warns with the count of any that `add` skips."""
        client, rows = client or get_client(), in_row_chunks(rows, "rows")
        options = Options(
            metric, lists, codec, residual, id_storage, originals, degree, intermediate_degree, seed
        )
        trained, _, _ = _shard_model.make(client, rows, device, kind, options)
        index = cls(trained, shards=shards, device=device, client=client)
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
    def probes(self) -> int | None:
        """How many lists a search reads unless it is told, as in `IvfIndex`. `save` keeps it."""
        return self._probes

    @probes.setter
    def probes(self, probes: int | None) -> None:
        if probes is not None and not isinstance(self._empty, IvfIndex):
            raise AttributeError(self._empty._refusal("probes"))
        self._probes = probes

    @property
    def next_id(self) -> int:
        """The id that `add` gives next: past all the rows ever offered, and the highest id among them."""
        return self._next_id

    def add(self, rows: dask.array.Array, ids: Array | None = None) -> AddReport:
        """Like `Index.add`. Each chunk of rows goes to the shortest shard. A failure adds none."""
        return self._insert(rows, ids, replaces=False)

    def upsert(self, rows: dask.array.Array, ids: Array) -> AddReport:
        """Like `add`, in place of the rows of any shard that have these ids."""
        if ids is None:
            raise TypeError("upsert needs an id for each row; to have them numbered, use add")
        return self._insert(rows, ids, replaces=True)

    def remove(self, ids: Array) -> int:
        """Removes every row that has one of these ids, or none if it fails, and returns their number."""
        ids = Integers(ids.compute() if dask.is_dask_collection(ids) else ids).copy()
        with self._changing:
            shards = self._cluster.without(self._held(), ids)
            lengths = self._cluster.lengths(shards)
            if removed := len(self) - sum(lengths):
                self._shards, self._lengths, self._saved = shards, lengths, None
        return removed

    def _insert(self, rows: dask.array.Array, ids: Array | None, replaces: bool) -> AddReport:
        client, device, rows = self._cluster.client, self._cluster.device, in_row_chunks(rows, "rows")
        sizes, chunks = rows.chunks[0], rows.to_delayed().ravel()
        with self._changing:
            shards, lengths, owners = list(self._held()), list(self._lengths), []
            if self._model is None or self._model.cancelled():
                self._model = client.submit(bytes, self._empty._native.to_bytes(), pure=False)
            named = zip(chunks, ids_of_chunks(sizes, ids, self._next_id), strict=True)
            encode = dask.delayed(_shards.encode)
            encoded = client.compute([encode(self._model, device, *chunk, replaces) for chunk in named])
            receipts = client.gather(client.map(operator.itemgetter(1), encoded))

            outdated: list[Any] = [()] * len(sizes)
            if replaces:
                distinct, outdated = outdated_ids([receipt.ids for receipt in receipts])
                shards = self._cluster.without(shards, distinct)
                lengths = self._cluster.lengths(shards)
            for size in sizes:
                owners.append(lengths.index(min(lengths)))
                lengths[owners[-1]] += size
            homes = self._cluster.homes(shards)
            for number in set(owners):
                own = [chunk for chunk, owner in enumerate(owners) if owner == number]
                terms = [(receipts[chunk].checksum, outdated[chunk]) for chunk in own]
                task = (_shards.extend, shards[number], self._model, device, terms)
                shards[number] = self._cluster.make(homes[number], *task, *[encoded[chunk] for chunk in own])
            del encoded
            lengths = self._cluster.lengths(shards)

            each = zip(starts_of(sizes), receipts, strict=True)
            skipped = [start + row for start, receipt in each for row in receipt.skipped]
            added = len(rows) - len(skipped)
            report = AddReport(added, len(self) + added - sum(lengths), skipped)
            self._offered += len(rows)
            self._number_past([receipt.highest_id for receipt in receipts])
            self._shards, self._lengths, self._saved = shards, lengths, None
        return report

    def search(
        self,
        queries: Array,
        k: int,
        *,
        recall: float | None = None,
        probes: int | None = None,
        width: int | None = None,
        filter: Filter | None = None,
    ) -> Neighbors:
        """Like its kind's `search`. Results are NumPy arrays, or lazy Dask arrays if the queries are one."""
        client = self._cluster.client
        probes = self.probes if probes is None and recall is None else probes
        effort = _shards.Effort(
            None if probes is None else count(probes, "probes"),
            None if width is None else count(width, "width"),
            recall,
        )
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
                    "the cluster has restarted or closed, and the index had changes that were not saved; "
                    "load the last save, or build it again"
                )
            return self._shards

    def __repr__(self) -> str:
        return f"<ShardedIndex of {len(self)} rows of {self.dim} dimensions in {len(self._shards)} shards>"


def _has_any(shards: list[Held], *statuses: str) -> bool:
    return any(isinstance(shard, Future) and shard.status in statuses for shard in shards)


def _merge_and_warn(metric: Metric, k: int, queries: Array, *parts: list[Neighbors]) -> Neighbors:
    found = _shards.merge(metric, k, *parts)
    not_finite, rows = _shards.count_non_finite(queries, found)
    if not_finite:
        # Unlike Python's own, this warning reaches the client.
        distributed.warn(QUERIES.message(not_finite, rows), RuntimeWarning)
    return found
