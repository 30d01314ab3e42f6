"""Ranking one index's candidates by the rows themselves."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._results import Neighbors, RangeNeighbors
from .._types import Array
from ._flat import IndexFlat
from ._index import Index, inner
from ._parameters import IndexRefineSearchParameters, Request
from ._settings import METRIC_INNER_PRODUCT, METRIC_L2, unsupported
from ._wire import PIECE_BYTES, Pieces, Reader, pack


class IndexRefine(Index):
    """A search takes `k_factor` times `k` candidates from `base_index`, and ranks them exactly."""

    _settings = ("k_factor", "verbose")
    # Python owns both indexes either way.
    own_fields = own_refine_index = False

    def __init__(self, base_index: Index, refine_index: IndexFlat) -> None:
        super().__init__(inner(base_index, type(self).__name__).d, base_index.metric_type)
        if not isinstance(refine_index, IndexFlat):
            raise unsupported(f"refining by {refine_index!r}", "refine by an IndexFlat")
        self._base, self._flat, self._device, self._factor = base_index, refine_index, base_index._device, 1.0
        if (refine_index.d, refine_index.metric_type) != (self._d, self._metric):
            raise RuntimeError("the two indexes differ in their dimension or their metric")
        self._check_rows()

    @property
    def base_index(self) -> Index:
        return self._base

    @property
    def refine_index(self) -> IndexFlat:
        return self._flat

    @property
    def k_factor(self) -> float:
        return self._factor

    @k_factor.setter
    def k_factor(self, factor: float) -> None:
        self._factor = _checked_factor(factor)

    @property
    def ntotal(self) -> int:
        return self._flat.ntotal

    def _check_rows(self) -> None:
        if self._base.ntotal != self._flat.ntotal:
            raise RuntimeError(
                f"base_index has {self._base.ntotal} rows, but there are {self._flat.ntotal} to refine by; "
                f"add rows only through the {type(self).__name__}"
            )

    def _is_trained(self) -> bool:
        return self._base.is_trained

    def _train(self, rows: Any) -> None:
        self._base.train(rows)

    def _add(self, rows: Any) -> None:
        self._in_both(lambda: self._base.add(rows), lambda: self._flat.add(rows))

    def _in_both(self, *changes: Callable[[], None]) -> None:
        """Appends to both indexes or to neither."""
        self._check_rows()
        before = self.ntotal
        try:
            for change in changes:
                change()
        except BaseException:
            for index in (self._base, self._flat):
                if index.ntotal > before:
                    index._keep(np.arange(index.ntotal) < before)
            raise

    def _plan(self, request: Request) -> tuple[float, Request]:
        self._check_rows()
        if isinstance(own := request.params, IndexRefineSearchParameters):
            return _checked_factor(own.k_factor), request.within(own.base_index_params)
        return self._factor, request

    def _search(self, queries: Any, k: int, request: Request) -> Neighbors:
        factor, request = self._plan(request)
        candidates = self._base._search(queries, int(k * factor), request).ids
        return self._flat._refine(self._rows(queries), candidates, k)

    def _range_search(self, queries: Any, radius: float, request: Request) -> RangeNeighbors:
        offsets, ids, distances = self._base._range_search(queries, radius, self._plan(request)[1])
        owners, step = np.repeat(np.arange(len(queries)), np.diff(offsets)), PIECE_BYTES // (8 * self._d) + 1
        for start in range(0, len(ids), step):
            some = slice(start, start + step)
            rows, asked = self._flat._reconstruct(ids[some]).astype(float), self._rows(queries[owners[some]])
            if self._metric == METRIC_INNER_PRODUCT:
                distances[some] = (rows * asked).sum(1)
            else:
                distances[some] = (np.abs(rows - asked) ** (2 if self._metric == METRIC_L2 else 1)).sum(1)
        stays = distances >= radius if self._metric == METRIC_INNER_PRODUCT else distances <= radius
        return RangeNeighbors(np.append(0, np.cumsum(stays))[offsets], ids[stays], distances[stays])

    def _reconstruct(self, ids: Any) -> Any:
        return self._flat._reconstruct(ids)

    def _keep(self, stays: Any) -> None:
        self._check_rows()
        # Refining reads rows by their places, so those must move.
        engine = self._flat._renumbered(stays)
        self._base._keep(stays)
        self._flat._replace(engine, int(stays.sum()))

    def _reset(self) -> None:
        self._base.reset()
        self._flat.reset()

    def _model(self) -> object:
        return "refined", self._base._model()

    def _merge(self, other: "IndexRefine", add_id: int | None) -> None:
        self._in_both(
            lambda: self._flat._merge(other._flat, add_id), lambda: self._base._merge(other._base, None)
        )

    def _write(self) -> Pieces:
        self._check_rows()
        yield self._header(b"IxRF")
        yield from self._base._write()
        yield from self._flat._write()
        yield pack("f", self._factor)

    @classmethod
    def _read(cls, file: Reader) -> "IndexRefine":
        file.tag(), file.header()
        index = IndexRefineFlat.__new__(IndexRefineFlat)
        IndexRefine.__init__(index, file.index(), file.index())
        index.k_factor = file.unpack("f")[0]
        return index


class IndexRefineFlat(IndexRefine):
    """Keeps the rows on the CPU, beside `base_index`. If that has some already, `xb` holds those."""

    def __init__(self, base_index: Index, xb: Array | None = None) -> None:
        flat = IndexFlat(inner(base_index, type(self).__name__).d, base_index.metric_type)
        if xb is not None:
            flat.add(np.reshape(xb, (-1, flat.d))[: base_index.ntotal])
        super().__init__(base_index, flat)


def _checked_factor(factor: float) -> float:
    if not 1 <= factor < np.inf:
        raise RuntimeError(f"k_factor is {factor}; make it at least 1")
    return float(factor)
