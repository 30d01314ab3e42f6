"""The tasks of `warpnear.dask`. None changes its arguments, so Dask may run any of them again."""

import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from . import _native
from ._arrays import Integers, Rows, neighbors
from ._cagra import CagraIndex
from ._collection import Collection
from ._files import AnyKind, load, of_its_kind
from ._filter import Filter, native_filter
from ._flat import FlatIndex
from ._ivf import IvfIndex
from ._libraries import library_of
from ._results import Neighbors
from ._types import Array, Metric

_CHECKSUM_BYTES = 16 << 20

Shard: TypeAlias = tuple[AnyKind, ...]
"""Indexes of one model, each made over twice as long as the next, so an append seldom copies a long one."""


@dataclass(frozen=True)
class Receipt:
    """What the client learns of a chunk of rows."""

    skipped: list[int]
    highest_id: int
    checksum: int
    """Of the rows and their ids. Their codes would not do, as those may differ between kinds of device."""
    ids: Any
    """Those that it holds, if they are to replace others."""


class Effort(NamedTuple):
    """How hard a search looks."""

    probes: int | None
    width: int | None
    recall: float | None


def restore(file: bytes, device: str) -> AnyKind:
    return of_its_kind(_native.Index.from_bytes(device, file))


def train(sample: Array, device: str, options: dict[str, Any]) -> tuple[bytes, int]:
    """An empty index as a file, and how many rows of the sample are not finite."""
    rows = Rows(sample, "rows").capsule
    try:
        # A card that is to hold a shard can usually hold the sample, which spares fetching it for each round.
        index = _native.Index.train_ivf(device, rows, {**options, "copies_rows": True})
    except MemoryError:
        index = _native.Index.train_ivf(device, rows, options)
    return index.to_bytes(), _native.count_non_finite(rows)[0]


def encode(
    model: bytes, device: str, rows: Array, ids: Array | slice, replaces: bool
) -> tuple[bytes, Receipt]:
    """A chunk of rows as an index file, which is compact and in host memory."""
    index, host = restore(model, device), _as_numpy(rows)
    if isinstance(index, IvfIndex):
        # A chunk is only merged. With probes of its own, it is written without measuring its recall.
        index.probes = 1
    else:
        index, rows = FlatIndex.build(host[:0], metric=index.metric, device="cpu"), host
    ids = Integers(np.arange(ids.start, ids.stop, dtype=np.int64) if isinstance(ids, slice) else ids).copy()
    pieces = np.array_split(host, host.nbytes // _CHECKSUM_BYTES + 1)
    # On one thread, the checksum would take longer than a card takes to encode the rows.
    with ThreadPoolExecutor() as pool:
        checksums = pool.map(_checksum, [ids, *pieces])
        skipped = (index.upsert if replaces else index.add)(rows, ids).skipped
        checksum = _checksum(list(checksums))
    receipt = Receipt(skipped, int(ids.max(initial=-1)), checksum, index.ids if replaces else None)
    return index._native.to_bytes(), receipt


def _checksum(values: Any) -> int:
    return zlib.crc32(np.ravel(values).view(np.uint8).data)


def extend(
    shard: Shard, model: bytes, device: str, terms: list[tuple[int, Any]], *chunks: tuple[bytes, Receipt]
) -> Shard:
    """`terms` are each chunk's checksum when it was added, and its ids that later chunks have too."""
    if [receipt.checksum for _, receipt in chunks] != [checksum for checksum, _ in terms]:
        raise ValueError(
            "a shard was lost with its worker, and the rows or ids that were added to it have changed since; "
            "load the last save, or build the index again"
        )
    kept, newest = list(shard), restore(model, device)
    # A graph is best built of all its rows at once, so those are gathered first.
    gathered: AnyKind | None = None if isinstance(newest, CagraIndex) else newest
    for (file, _), (_, outdated) in zip(chunks, terms, strict=True):
        chunk = restore(file, device if isinstance(newest, IvfIndex) else "cpu")
        if len(outdated):
            chunk.remove(outdated)
        if gathered is None:
            gathered = chunk
        else:
            gathered._native.merge(chunk._native)
    if gathered is not None and gathered is not newest:
        newest._native.merge(gathered._native)
    while kept and len(kept[-1]) <= 2 * len(newest):
        older = kept.pop().to(device)
        try:
            older._native.merge(newest._native)
        except ValueError:
            # A file of version 1 does not say who chose its ids, so equal ones are refused. Apart, both stay.
            return (*kept, older, newest)
        newest = older
    return (*kept, newest)


def remove(shard: Shard, ids: Any, device: str) -> Shard:
    """Only the indexes that have one of the ids are copied. One stays even if all are empty."""
    changed = []
    for index in shard:
        if np.isin(index.ids, ids).any():
            index = index.to(device)
            index.remove(ids)
        changed.append(index)
    return tuple(filter(len, changed)) or tuple(changed[:1])


def length(shard: Shard) -> int:
    return sum(map(len, shard))


def search(shard: Shard, queries: Array, k: int, effort: Effort, filter: Filter | None) -> list[Neighbors]:
    """It leaves to its caller to warn of queries that are not finite, once for all the shards."""
    return [on_host(neighbors(_search_quietly, queries, k, index, effort, filter)) for index in shard]


def _search_quietly(
    queries: object, room: tuple[object, object], index: AnyKind, effort: Effort, filter: Filter | None
) -> None:
    index._native.search(
        queries, room, None, (effort.probes, effort.width, None, native_filter(filter), effort.recall)
    )


def on_host(found: Neighbors) -> Neighbors:
    return Neighbors(*map(_as_numpy, found))


def _as_numpy(array: Array) -> Any:
    library = library_of(array.__class__)
    return library.to_numpy(library.adopt(array))


def count_non_finite(queries: Array, found: Neighbors) -> tuple[int, int]:
    """How many of the queries are not finite, and how many there are."""
    if not (found.ids[:, :1] == -1).any():
        return 0, len(found.ids)
    return int((~np.isfinite(_as_numpy(queries))).any(1).sum()), len(found.ids)


def highest_id(shard: Shard) -> int:
    return max(index.next_id for index in shard) - 1


def merge(metric: Metric, k: int, *parts: list[Neighbors]) -> Neighbors:
    """The best `k` of every shard's results. Ties go to the lower id."""
    results = [found for part in parts for found in part]
    ids, distances = (np.hstack(arrays) for arrays in zip(*results, strict=True))
    keys = -distances if metric == "ip" else distances
    order = np.argsort(keys)
    # A sort by several keys takes four times as long, so only queries with a tie get one.
    best = np.take_along_axis(keys, order[:, : k + 1], 1)
    tied = (best[:, 1:] == best[:, :-1]).any(1)
    order[tied] = np.lexsort((ids[tied], keys[tied], ids[tied] == -1))
    return Neighbors(*(np.take_along_axis(array, order[:, :k], 1) for array in (ids, distances)))


def save(shard: Shard, stem: str) -> list[tuple[str, int]]:
    """Writes a file for each index, and returns their paths and lengths."""
    files = [(f"{stem}-{number}.index", len(index)) for number, index in enumerate(shard)]
    for index, (path, _) in zip(shard, files, strict=True):
        index.save(path)
    return files


def read(files: list[tuple[str, int]], device: str) -> Shard:
    shard = []
    for path, rows in files:
        index = load(path, device=device)
        if isinstance(index, Collection) or len(index) != rows:
            raise ValueError(
                f"{path}: this is not the shard of {rows} rows that was saved; restore it from a copy"
            )
        shard.append(index)
    return tuple(shard)
