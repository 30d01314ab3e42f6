"""An index behind transforms."""

from typing import Any

from .._results import Neighbors, RangeNeighbors
from ._index import Index, inner
from ._parameters import Request, SearchParametersPreTransform
from ._selectors import IDSelector
from ._settings import Vector
from ._transforms import VectorTransform, read_transform
from ._wire import Pieces, Reader, pack


class IndexPreTransform(Index):
    """`IndexPreTransform(transform, index)`, or `IndexPreTransform(index)` and then `prepend_transform`."""

    # Python owns the parts either way.
    own_fields = False

    def __init__(self, first: VectorTransform | Index, index: Index | None = None) -> None:
        within: Any = first if index is None else index
        super().__init__(inner(within, type(self).__name__).d, within.metric_type)
        self._index: Index = within
        self._chain: list[VectorTransform] = []
        self._device = within._device
        if index is not None:
            self.prepend_transform(first)

    @property
    def index(self) -> Index:
        return self._index

    @property
    def chain(self) -> Vector:
        return Vector(tuple(self._chain))

    @property
    def ntotal(self) -> int:
        return self._index.ntotal

    def prepend_transform(self, ltrans: object) -> None:
        if not isinstance(ltrans, VectorTransform):
            raise TypeError(f"{ltrans!r} is no VectorTransform of warpnear.faiss")
        if ltrans.d_out != self._d:
            raise RuntimeError(f"the transform gives {ltrans.d_out} dimensions, but {self._d} are needed")
        self._chain.insert(0, ltrans)
        self._d = ltrans.d_in

    def _apply(self, rows: Any) -> Any:
        for transform in self._chain:
            rows = transform._apply(rows)
        return rows

    def _is_trained(self) -> bool:
        return self._index.is_trained and all(transform.is_trained for transform in self._chain)

    def _train(self, rows: Any) -> None:
        for transform in self._chain:
            if not transform.is_trained:
                transform._train(rows, self._device)
            rows = transform._apply(rows)
        if not self._index.is_trained:
            self._index.train(rows)

    def _add(self, rows: Any) -> None:
        self._index.add(self._apply(rows))

    def _add_with_ids(self, rows: Any, ids: Any) -> None:
        self._index.add_with_ids(self._apply(rows), ids)

    def _search(self, queries: Any, k: int, request: Request) -> Neighbors:
        return self._index._search(self._apply(queries), k, _passed_on(request))

    def _range_search(self, queries: Any, radius: float, request: Request) -> RangeNeighbors:
        return self._index._range_search(self._apply(queries), radius, _passed_on(request))

    def _reconstruct(self, ids: Any) -> Any:
        rows = self._index._reconstruct(ids)
        for transform in reversed(self._chain):
            rows = transform._reverse(rows)
        return rows

    def _remove(self, sel: IDSelector) -> int:
        return self._index.remove_ids(sel)

    def _keep(self, stays: Any) -> None:
        self._index._keep(stays)

    def _reset(self) -> None:
        self._index.reset()

    def _model(self) -> object:
        return [transform._pack() for transform in self._chain], self._index._model()

    def _merge(self, other: "IndexPreTransform", add_id: int | None) -> None:
        self._index._merge(other._index, add_id)
        self._index._note_change()

    def _write(self) -> Pieces:
        yield self._header(b"IxPT") + pack("i", len(self._chain))
        yield from (transform._pack() for transform in self._chain)
        yield from self._index._write()

    @classmethod
    def _read(cls, file: Reader) -> "IndexPreTransform":
        file.tag(), file.header()
        chain = [read_transform(file) for _ in range(file.unpack("i")[0])]
        index = cls(file.index())
        for transform in reversed(chain):
            index.prepend_transform(transform)
        return index


def _passed_on(request: Request) -> Request:
    own = request.params
    return request.within(own.index_params) if isinstance(own, SearchParametersPreTransform) else request
