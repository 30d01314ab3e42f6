"""Giving an index's rows ids of the caller's."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._results import Neighbors, RangeNeighbors
from ._index import Index, inner
from ._parameters import Request
from ._selectors import IDSelectorBatch
from ._settings import Vector
from ._wire import Pieces, Reader, counted, damaged


class IndexIDMap(Index):
    """An empty index of any kind, whose rows are to have any ids."""

    _tag = b"IxMp"
    # Python owns the index within either way.
    own_fields = False
    # The places of the ids in ascending order, once `reconstruct` has needed them.
    _order: Any

    def __init__(self, index: Index) -> None:
        if inner(index, type(self).__name__).ntotal:
            raise RuntimeError(f"the index has {index.ntotal} rows without ids; wrap it while it is empty")
        self._wrap(index, np.empty(0, np.int64))

    def _wrap(self, index: Index, ids: Any) -> None:
        super().__init__(index.d, index.metric_type)
        self._index, self._device = index, index._device
        self._set_ids(ids)

    @property
    def index(self) -> Index:
        return self._index

    @property
    def id_map(self) -> Vector:
        return Vector(self._room[: self._count].copy())

    @property
    def ntotal(self) -> int:
        return self._count

    def _ids(self) -> Any:
        if self._index.ntotal != self._count:
            raise RuntimeError(
                f"the index within has {self._index.ntotal} rows for {self._count} ids; "
                f"change it only through its {type(self).__name__}"
            )
        return self._room[: self._count]

    def _set_ids(self, ids: Any) -> None:
        self._room, self._count, self._order = ids, len(ids), None
        self._note_change()

    def _extended(self, ids: Any, change: Callable[[], None]) -> None:
        """Appends ids for the rows that `change` adds to the index within."""
        count, end = len(self._ids()), self._count + len(ids)
        if end > len(self._room):
            self._room = np.concatenate([self._room[:count], np.empty(end, np.int64)])
        self._room[count:end] = ids
        try:
            change()
        finally:
            # A warning that is raised as an error comes after the rows are in.
            self._count, self._order = self._index.ntotal, None

    def _is_trained(self) -> bool:
        return self._index.is_trained

    def _train(self, rows: Any) -> None:
        self._index.train(rows)

    def _add(self, rows: Any) -> None:
        raise RuntimeError(f"add does not make sense with {type(self).__name__}; use add_with_ids")

    def _add_with_ids(self, rows: Any, ids: Any) -> None:
        self._extended(ids, lambda: self._index.add(rows))

    def _translated(self, request: Request) -> Request:
        if (sel := request.sel) is None:
            return request
        numbers = sel._for(self._version, lambda: IDSelectorBatch(np.flatnonzero(sel._mask(self._ids()))))
        return Request(request.params, numbers)

    def _named(self, numbers: Any) -> Any:
        ids = self._ids()
        return np.where(numbers < 0, -1, ids[numbers]) if len(ids) else numbers

    def _search(self, queries: Any, k: int, request: Request) -> Neighbors:
        numbers, distances = self._index._search(queries, k, self._translated(request))
        return Neighbors(self._named(numbers), distances)

    def _range_search(self, queries: Any, radius: float, request: Request) -> RangeNeighbors:
        offsets, numbers, distances = self._index._range_search(queries, radius, self._translated(request))
        return RangeNeighbors(offsets, self._named(numbers), distances)

    def _reconstruct(self, ids: Any) -> Any:
        """Of rows that share an id, it gives the latest."""
        held = self._ids()
        if self._order is None:
            self._order = np.argsort(held, kind="stable")
        ends = np.searchsorted(held, ids, "right", self._order)
        is_known = ends > np.searchsorted(held, ids, "left", self._order)
        if not is_known.all():
            raise RuntimeError(f"key {ids[~is_known][0]} not found")
        return self._index._reconstruct(self._order[ends - 1])

    def _keep(self, stays: Any) -> None:
        ids = self._ids()[stays]
        self._index._keep(stays)
        self._set_ids(ids)

    def _reset(self) -> None:
        self._index.reset()
        self._set_ids(np.empty(0, np.int64))

    def _model(self) -> object:
        return "ids", self._index._model()

    def _merge(self, other: "IndexIDMap", add_id: int | None) -> None:
        self._extended(other._ids() + (add_id or 0), lambda: self._index._merge(other._index, None))

    def _write(self) -> Pieces:
        yield self._header(self._tag)
        yield from self._index._write()
        yield counted(self._ids())

    @classmethod
    def _read(cls, file: Reader) -> "IndexIDMap":
        _, header, within, ids = file.tag(), file.header(), file.index(), file.array("i8").copy()
        if (within.d, within.ntotal) != (header.d, len(ids)):
            raise damaged(f"it has {len(ids)} ids of rows in {header.d} dimensions for {within!r}")
        index = cls.__new__(cls)
        index._wrap(inner(within, cls.__name__), ids)
        return index


class IndexIDMap2(IndexIDMap):
    """The same here, where both can `reconstruct`. Faiss needs this one for that."""

    _tag = b"IxM2"
