"""Exact indexes, of floats and of bits."""

from typing import Any

import numpy as np

from .. import FlatIndex, _native
from .._arrays import Integers, neighbors
from .._results import Neighbors
from .._types import Array
from ._leaf import Leaf
from ._settings import METRIC_INNER_PRODUCT, METRIC_L2, ShapeError, metric_name
from ._wire import Header, Pieces, Reader, damaged, pack


class IndexFlat(Leaf):
    def __init__(self, d: int, metric: int = METRIC_L2) -> None:
        super().__init__(d, metric)

    @property
    def code_size(self) -> int:
        return 4 * self._d

    def _empty(self) -> FlatIndex:
        rows = np.empty((0, self._d), np.float32)
        return FlatIndex.build(rows, metric=metric_name(self._metric), device=self._device)

    def _refine(self, queries: Any, candidates: Any, k: int) -> Neighbors:
        if self._gone.size:
            self._replace(self._renumbered(np.ones(self._ntotal, bool)), self._ntotal)
        engine = self._engine()
        # Rows that were skipped have no place in the engine.
        ids = None if len(engine) == self._ntotal else np.append(np.sort(engine.ids), -1)
        if ids is not None:
            places = np.full(self._ntotal + 1, -1)
            places[ids[:-1]] = np.arange(len(engine))
            candidates = places[candidates]
        offered = Integers(candidates, "candidates", axes=2).capsule
        found = neighbors(_native.refine_among, queries, k, engine._native, offered)
        return found if ids is None else Neighbors(ids[found.ids], found.distances)

    def _model(self) -> object:
        return "flat", self._d, self._metric

    def _write(self) -> Pieces:
        yield flat_opening(self._d, self._ntotal, self._metric)
        yield from self._row_pieces()

    @classmethod
    def _read(cls, file: Reader) -> "IndexFlat":
        start, _, (d, ntotal, _, metric) = file.place, file.tag(), file.header()
        kinds = {METRIC_L2: IndexFlatL2, METRIC_INNER_PRODUCT: IndexFlatIP}
        index = kinds[metric](d) if metric in kinds else IndexFlat(d, metric)
        file.array("f4")
        index._held, index._ntotal = index._import(file.since(start)), ntotal
        return index


class IndexFlatL2(IndexFlat):
    def __init__(self, d: int) -> None:
        super().__init__(d, METRIC_L2)


class IndexFlatIP(IndexFlat):
    def __init__(self, d: int) -> None:
        super().__init__(d, METRIC_INNER_PRODUCT)


def flat_opening(d: int, ntotal: int, metric: int) -> bytes:
    """All of a flat index's bytes but its rows."""
    tag = {METRIC_L2: b"IxF2", METRIC_INNER_PRODUCT: b"IxFI"}.get(metric, b"IxFl")
    return Header(d, ntotal, True, metric).pack(tag) + pack("Q", ntotal * d)


class IndexBinaryFlat(Leaf):
    """Rows of `d` bits, packed in uint8. A search counts the bits that differ, as int32."""

    _element = np.uint8

    def __init__(self, d: int) -> None:
        super().__init__(d, METRIC_L2)
        if d % 8:
            raise RuntimeError(f"d is {d}, but must be a multiple of 8; pad the rows with zero bits")

    @property
    def code_size(self) -> int:
        return self._d // 8

    def _rows(self, x: Array, keeps_wide: bool = False) -> Any:
        rows = np.asarray(x)
        if rows.dtype != np.uint8:
            raise TypeError(f"the vectors are of type {rows.dtype}; pack their bits with numpy.packbits")
        if rows.shape[1:] != (self.code_size,):
            raise ShapeError(f"the vectors have the shape {rows.shape}, but must have (n, {self.code_size})")
        return rows

    def _padded(self, distances: Any) -> Any:
        return np.minimum(distances, 2**31 - 1, dtype=np.float64).astype(np.int32)

    def _empty(self) -> FlatIndex:
        return FlatIndex.build(np.empty((0, self.code_size), np.uint8), metric="hamming", device=self._device)

    def _model(self) -> object:
        return "bits", self._d

    def _write(self) -> Pieces:
        size = self.code_size
        yield b"IBxF" + pack("iiq?iQ", self._d, size, self._ntotal, True, METRIC_L2, self._ntotal * size)
        yield from self._row_pieces()

    @classmethod
    def _read(cls, file: Reader) -> "IndexBinaryFlat":
        _, d, _, ntotal, _, _ = file.unpack("4siiq?i")
        index, codes = cls(d), file.array("u1")
        if len(codes) != ntotal * index.code_size:
            raise damaged(f"it has {len(codes)} bytes for {ntotal} rows of {d} bits")
        index.add(codes.reshape(ntotal, index.code_size))
        return index
