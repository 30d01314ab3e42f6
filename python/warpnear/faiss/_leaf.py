"""The indexes that hold rows themselves, each in one of warpnear's."""

import abc
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import _native
from .._arrays import Integers
from .._files import wrapped
from .._filter import Filter
from .._non_finite import STORED
from .._results import Neighbors, RangeNeighbors
from .._warnings import warn_caller
from ._index import Index
from ._parameters import Request, SearchParameters
from ._wire import PIECE_BYTES


class Leaf(Index):
    """Its engine has the rows under Faiss's ids, but for those that are not finite. `ntotal` counts all."""

    _ntotal = 0
    _held: Any = None

    @property
    def ntotal(self) -> int:
        return self._ntotal

    @abc.abstractmethod
    def _empty(self) -> Any:
        """A new engine with this index's training."""

    def _engine(self) -> Any:
        if self._held is None:
            self._held = self._empty()
        return self._held

    def _effort(self, request: Request) -> dict[str, int]:
        request.own(SearchParameters, self)
        return {}

    def _filter(self, request: Request) -> Filter | None:
        if (sel := request.sel) is None:
            return None
        return sel._for(self._version, lambda: sel._filter(self._ntotal, lambda: self._engine().ids))

    def _search(self, queries: Any, k: int, request: Request) -> Neighbors:
        found: Neighbors = self._engine().search(
            queries, k, filter=self._filter(request), **self._effort(request)
        )
        return found

    def _range_search(self, queries: Any, radius: float, request: Request) -> RangeNeighbors:
        options = {"filter": self._filter(request), **self._effort(request)}
        found: RangeNeighbors = self._engine().range_search(queries, radius, **options)
        return found

    def _add(self, rows: Any) -> None:
        self._store(rows, np.arange(self._ntotal, self._ntotal + len(rows)))

    def _store(self, rows: Any, ids: Any) -> None:
        skipped = self._insert(rows, ids)
        self._ntotal += len(rows)
        STORED.warn(skipped, len(rows))

    def _insert(self, rows: Any, ids: Any) -> int:
        """Returns how many rows were skipped."""
        return len(self._engine().add(rows, ids).skipped)

    def _reconstruct(self, ids: Any) -> Any:
        if (strays := ids[(ids < 0) | (ids >= self._ntotal)]).size:
            raise RuntimeError(f"there is no row {strays[0]} among the index's {self._ntotal}")
        engine = self._engine()
        if len(engine) == self._ntotal:
            return engine.reconstruct(ids).astype(self._element, copy=False)
        rows, is_held = np.full((len(ids), self._d), np.nan, np.float32), np.isin(ids, engine.ids)
        rows[is_held] = engine.reconstruct(ids[is_held])
        return rows

    def _keep(self, stays: Any) -> None:
        numbers, engine = np.where(stays, np.cumsum(stays) - 1, -1), self._empty()
        self._transfer(self._engine(), engine, numbers.take)
        self._held, self._ntotal = engine, int(stays.sum())
        self._note_change()

    def _reset(self) -> None:
        self._held, self._ntotal = None, 0

    def _merge(self, other: "Leaf", add_id: int | None) -> None:
        if add_id:
            raise RuntimeError(f"add_id is {add_id}, but {type(self).__name__} numbers its rows; leave it 0")
        self._take_in(other, self._ntotal)

    def _take_in(self, other: "Leaf", shift: int) -> None:
        self._transfer(other._engine(), self._engine(), lambda ids: ids + shift)
        self._ntotal += other._ntotal
        self._note_change()

    def _transfer(self, source: Any, target: Any, rename: Callable[[Any], Any]) -> None:
        """Copies one engine's rows to another, all or none, under new ids. The id -1 leaves its row out."""
        ids = np.sort(source.ids)
        names = rename(ids)
        rows = source.reconstruct(ids[names != -1])
        target.add(rows.astype(self._element, copy=False), names[names != -1])

    def _row_pieces(self) -> Iterator[bytes]:
        step = PIECE_BYTES // (4 * self._d) + 1
        for start in range(0, self._ntotal, step):
            yield self._reconstruct(np.arange(start, min(start + step, self._ntotal))).tobytes()

    def _check_whole(self) -> None:
        """For the files that cannot say of a row that it is never to be found."""
        if self._ntotal and (missing := self._ntotal - len(self._engine())):
            raise RuntimeError(
                f"{missing} rows held a NaN or an infinity, which the file of an "
                f"{type(self).__name__} cannot; take them out with remove_ids"
            )

    def _import(self, file: Any, *kept: str) -> Any:
        """An engine from the bytes of this index alone. What it leaves out is not lost if it is `kept`."""
        native, notes = _native.import_faiss(self._device, file.__dlpack__(max_version=(1, 0)))
        for note in notes:
            if not any(name in note for name in kept):
                warn_caller(f"reading an {type(self).__name__} {note}")
        return wrapped(native)


def lists_of(engine: Any) -> Iterator[tuple[Any, Any]]:
    """The codes and the ids in each of an IVF engine's lists."""
    facts = engine._native.facts()
    for number in range(facts["lists"]):
        codes, ids = _native.read_list(engine._native, number)
        yield np.frombuffer(codes, np.uint8).reshape(-1, facts["code_bytes"]), np.frombuffer(ids, np.int64)


def add_to_lists(engine: Any, rows: Any, lists: Any, ids: Any, *, are_codes: bool) -> int:
    """Returns how many rows were skipped."""
    lent = rows.__dlpack__(max_version=(1, 0))
    return _native.add_to_lists(
        engine._native, lent, Integers(lists).capsule, Integers(ids).capsule, are_codes
    )


def transfer_codes(source: Any, target: Any, rename: Callable[[Any], Any]) -> None:
    """`Leaf._transfer` between IVF engines, which keeps each code and its list."""
    codes, ids = zip(*lists_of(source), strict=True)
    lists = np.repeat(np.arange(len(ids)), [len(some) for some in ids])
    names = rename(np.concatenate(ids))
    stays = names != -1
    add_to_lists(target, np.concatenate(codes)[stays], lists[stays], names[stays], are_codes=True)
