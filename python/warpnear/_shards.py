"""The tasks of `warpnear.dask`. None changes its arguments, so Dask may run any of them again."""

from typing import Any, TypeAlias

import numpy as np

from . import _native
from ._arrays import Rows
from ._files import load
from ._filter import Filter
from ._ivf import IvfIndex
from ._libraries import library_of
from ._results import Neighbors
from ._types import Array, Metric

Shard: TypeAlias = tuple[IvfIndex, ...]
"""Indexes of one training, each over twice as long as the next, so an append seldom copies a long one."""


def restore(file: bytes, device: str) -> IvfIndex:
    return IvfIndex(_native.Index.from_bytes(device, file))


def train(sample: Array, device: str, options: dict[str, Any]) -> bytes:
    """A card that is to hold a shard can usually hold the sample, which spares fetching it for each round."""
    rows = Rows(sample, "rows").capsule
    try:
        return _native.Index.train_ivf(device, rows, {**options, "copies_rows": True}).to_bytes()
    except MemoryError:
        return _native.Index.train_ivf(device, rows, options).to_bytes()


def encode(model: bytes, device: str, rows: Array, ids: Array | slice) -> tuple[bytes, list[int]]:
    """A block of rows as an index file, which is compact and in host memory, and the rows that it skipped."""
    index = restore(model, device)
    report = index.add(rows, np.arange(ids.start, ids.stop) if isinstance(ids, slice) else ids)
    return index._native.to_bytes(), report.skipped


def extend(shard: Shard, model: bytes, device: str, *blocks: tuple[bytes, list[int]]) -> Shard:
    kept, newest = list(shard), restore(model, device)
    for file, _ in blocks:
        newest.merge(restore(file, device))
    while kept and len(kept[-1]) <= 2 * len(newest):
        older = kept.pop().to(device)
        older.merge(newest)
        newest = older
    return (*kept, newest)


def search(
    shard: Shard, queries: Array, k: int, probes: int | None, filter: Filter | None
) -> list[Neighbors]:
    return [on_host(index.search(queries, k, probes=probes, filter=filter)) for index in shard]


def on_host(found: Neighbors) -> Neighbors:
    return Neighbors(*(library_of(array.__class__).to_numpy(array) for array in found))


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
        if not isinstance(index, IvfIndex) or len(index) != rows:
            raise ValueError(
                f"{path}: this is not the shard of {rows} rows that was saved; restore it from a copy"
            )
        shard.append(index)
    return tuple(shard)
