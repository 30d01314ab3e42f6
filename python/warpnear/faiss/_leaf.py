"""The indexes that hold rows themselves, each in one of warpnear's."""

import abc
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import _native
from .._arrays import Integers, NewRows
from .._files import of_its_kind
from .._filter import Filter
from .._non_finite import STORED
from .._results import Neighbors, RangeNeighbors
from .._warnings import warn_caller
from ._index import Index
from ._parameters import Request, SearchParameters
from ._wire import PIECE_BYTES

_NONE = np.empty(0, np.int64)


class Leaf(Index):
    """Its engine has the rows, but for those that are not finite. `ntotal` counts all.

    A row's key in the engine is its id, until a removal moves ids down. Keys then stay, so that no row moves.
    """

    _ntotal = 0
    _held: Any = None
    # The keys of those removed rows, ascending.
    _gone = _NONE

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

    def _ids_of(self, keys: Any) -> Any:
        return keys - np.searchsorted(self._gone, keys) if self._gone.size else keys

    def _keys_of(self, ids: Any) -> Any:
        gone = self._gone
        return ids + np.searchsorted(gone - np.arange(gone.size), ids, "right") if gone.size else ids

    def _effort(self, request: Request) -> dict[str, int]:
        request.own(SearchParameters, self)
        return {}

    def _filter(self, request: Request) -> Filter | None:
        if (sel := request.sel) is None:
            return None

        def make() -> Filter:
            if (listing := sel._listing(self._ntotal)) is not None:
                return (Filter.deny if listing[1] else Filter.allow)(self._keys_of(listing[0]))
            keys = self._engine().ids
            return Filter.allow(keys[sel._mask(self._ids_of(keys))])

        return sel._for(self._version, make)

    def _search(self, queries: Any, k: int, request: Request) -> Neighbors:
        keys, distances = self._engine().search(
            self._rows(queries), k, filter=self._filter(request), **self._effort(request)
        )
        return Neighbors(self._ids_of(keys), distances)

    def _range_search(self, queries: Any, radius: float, request: Request) -> RangeNeighbors:
        options = {"filter": self._filter(request), **self._effort(request)}
        offsets, keys, distances = self._engine().range_search(self._rows(queries), radius, **options)
        return RangeNeighbors(offsets, self._ids_of(keys), distances)

    def _add(self, rows: Any) -> None:
        self._store(rows, np.arange(len(rows)) + (self._ntotal + self._gone.size))

    def _store(self, rows: Any, keys: Any) -> None:
        skipped = self._insert(rows, keys)
        self._ntotal += len(rows)
        STORED.warn(skipped, len(rows))

    def _insert(self, rows: Any, keys: Any) -> int:
        """Returns how many rows were skipped."""
        return len(self._engine().add(rows, keys).skipped)

    def _reconstruct(self, ids: Any) -> Any:
        if (strays := ids[(ids < 0) | (ids >= self._ntotal)]).size:
            raise RuntimeError(f"there is no row {strays[0]} among the index's {self._ntotal}")
        engine, keys = self._engine(), self._keys_of(ids)
        if len(engine) == self._ntotal:
            return engine.reconstruct(keys).astype(self._element, copy=False)
        rows, is_held = np.full((len(ids), self._d), np.nan, np.float32), np.isin(keys, engine.ids)
        rows[is_held] = engine.reconstruct(keys[is_held])
        return rows

    def _keep(self, stays: Any) -> None:
        keys = self._keys_of(np.flatnonzero(~stays))
        gone = np.union1d(self._gone, keys)
        self._engine().remove(keys)
        self._gone, self._ntotal = gone, self._ntotal - len(keys)
        self._note_change()

    def _renumbered(self, stays: Any) -> Any:
        """A new engine with the rows that `_keep` would leave, whose keys are their new ids."""
        numbers, engine = np.where(stays, np.cumsum(stays) - 1, -1), self._empty()
        self._transfer(self._engine(), engine, lambda keys: numbers[self._ids_of(keys)])
        return engine

    def _replace(self, engine: Any, ntotal: int) -> None:
        self._held, self._ntotal, self._gone = engine, ntotal, _NONE
        self._note_change()

    def _reset(self) -> None:
        self._replace(None, 0)

    def _merge(self, other: "Leaf", add_id: int | None) -> None:
        if add_id:
            raise RuntimeError(f"add_id is {add_id}, but {type(self).__name__} numbers its rows; leave it 0")
        self._take_in(other, self._ntotal + self._gone.size)

    def _take_in(self, other: "Leaf", shift: int) -> None:
        self._engine()._native.check_wide_rows(other._engine()._native)
        self._transfer(other._engine(), self._engine(), lambda keys: other._ids_of(keys) + shift)
        self._ntotal += other._ntotal
        self._note_change()

    def _transfer(self, source: Any, target: Any, rename: Callable[[Any], Any]) -> None:
        """Copies one engine's rows to another, all or none, under new keys. The key -1 leaves its row out."""
        keys = np.sort(source.ids)
        names = rename(keys)
        rows = source.reconstruct(keys[names != -1])
        target.add(rows.astype(self._element, copy=False), names[names != -1])
        _pass_sample(source, target, keys, names)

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
        return of_its_kind(native)


class ListLeaf(Leaf):
    """Its engine is an IVF index, whose training comes from a file."""

    @abc.abstractmethod
    def _model(self) -> bytes:
        """The file of an index without rows."""

    def _empty(self) -> Any:
        return self._import(np.frombuffer(self._model(), np.uint8))

    def _transfer(self, source: Any, target: Any, rename: Callable[[Any], Any]) -> None:
        """Each code stays as it is, and in its list."""
        codes, ids = zip(*lists_of(source), strict=True)
        lists = np.repeat(np.arange(len(ids)), [len(some) for some in ids])
        keys = np.concatenate(ids)
        names = rename(keys)
        stays = names != -1
        add_to_lists(target, np.concatenate(codes)[stays], lists[stays], names[stays], are_codes=True)
        _pass_sample(source, target, keys, names)


def _pass_sample(source: Any, target: Any, keys: Any, names: Any) -> None:
    """The wide values by which the rows that come later are checked."""
    target._native.take_sample(source._native, Integers(keys).capsule, Integers(names).capsule)


def lists_of(engine: Any) -> Iterator[tuple[Any, Any]]:
    """The codes and the ids in each of an IVF engine's lists."""
    facts = engine._native.facts()
    for number in range(facts["lists"]):
        codes, ids = _native.read_list(engine._native, number)
        yield np.frombuffer(codes, np.uint8).reshape(-1, facts["code_bytes"]), np.frombuffer(ids, np.int64)


def add_to_lists(engine: Any, rows: Any, lists: Any, ids: Any, *, are_codes: bool) -> int:
    """Returns how many rows were skipped."""
    given = NewRows(rows, lambda: engine._native.earlier_rows(None))
    return _native.add_to_lists(
        engine._native,
        given.capsule,
        Integers(lists).capsule,
        Integers(ids).capsule,
        are_codes,
        given.admitted,
    )
