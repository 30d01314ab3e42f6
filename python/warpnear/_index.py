import abc
import operator
from typing import Any, TypeVar

import numpy as np

from . import _native
from ._arrays import MOST_ROWS, Integers, NewRows, Queries, Rows, count, id_capsule, neighbors
from ._attributes import KnownAttributes
from ._devices import nearest_device
from ._filter import Filter, Filters, native_filter
from ._non_finite import BASE, QUERIES
from ._results import AddReport, Neighbors, RangeNeighbors, Trial, Tuning
from ._types import Array, Device, Metric, Path

Self = TypeVar("Self", bound="Index")

FLOAT32, INT64 = np.dtype(np.float32), np.dtype(np.int64)


class Index(KnownAttributes, abc.ABC):
    """What every index can do.

    Searches from many threads run side by side, and a change waits for them. A call that fails or is
    interrupted leaves the index as it was.
    """

    def __init__(self, native: _native.Index) -> None:
        """Use `build`, `train` or `warpnear.load`."""
        if not isinstance(native, _native.Index):
            raise TypeError(f"make an index with {type(self).__name__}.build or warpnear.load")
        self._native = native

    def __len__(self) -> int:
        return self._native.shape()[0]

    def __contains__(self, id: int) -> bool:
        """Whether a row has this id. The first call makes a map of the ids, which changes then keep up."""
        return -(2**63) <= (id := operator.index(id)) < 2**63 and self._native.contains(id)

    @property
    def ids(self) -> Array:
        """The id of each row, as a NumPy array in no promised order."""
        return np.frombuffer(self._native.ids(), np.int64)

    @property
    def dim(self) -> int:
        return self._native.shape()[1]

    @property
    def metric(self) -> Metric:
        return self._native.facts()["metric"]

    @property
    def device(self) -> str:
        return self._native.facts()["device"]

    @property
    def next_id(self) -> int:
        """The id that `add` gives next: past all the rows ever offered, and the highest id ever held."""
        return self._native.facts()["next_id"]

    @property
    def mapped(self) -> bool:
        """Whether it reads any of its rows from a mapped file."""
        return self._native.facts().get("mapped", False)

    @property
    def memory_bytes(self) -> int:
        """What the index takes on its device."""
        return self._native.facts()["memory_bytes"]

    @abc.abstractmethod
    def search(
        self, queries: Array, k: int, *, recall: float | None = None, filter: Filters = None
    ) -> Neighbors:
        """Finds the `k` nearest rows of each query: on average, the share `recall` (0.95) of them."""

    @abc.abstractmethod
    def range_search(
        self, queries: Array, radius: float, *, recall: float | None = None, filter: Filters = None
    ) -> RangeNeighbors:
        """Finds the rows within `radius` of each query. It misses rows as `search` does."""

    def effort_for(self, k: int, recall: float) -> int | None:
        """The probes or the width that reach this recall, or None if that takes an exact search."""
        return self._native.effort_for(count(k, "k"), recall)

    def add(self, rows: Array, ids: Array | None = None) -> AddReport:
        """Appends rows, numbered from `next_id` unless they have `ids`: any int64 but -1.

        It does not look for rows that have those ids, and skips rows with a NaN or an infinity.
        """
        given = NewRows(rows, lambda: self._native.earlier_rows(None), may_be_single=True)
        return AddReport(*self._native.add(given.capsule, id_capsule(ids), given.admitted))

    def upsert(self, rows: Array, ids: Array) -> AddReport:
        """Like `add`, in place of the rows that have these ids."""
        given = NewRows(rows, lambda: self._native.earlier_rows(Integers(ids).capsule), may_be_single=True)
        return AddReport(*self._native.upsert(given.capsule, Integers(ids).capsule, given.admitted))

    def remove(self, ids: Array) -> int:
        """Removes every row that has one of these ids, and returns how many there were."""
        return self._native.remove(Integers(ids).capsule)

    def reconstruct(self, ids: Array) -> Array:
        """The stored vector of each id, as float32."""
        given = Integers(ids)
        rows, capsule = given.room((given.shape[0], self.dim), "float32")
        self._native.reconstruct(given.capsule, capsule)
        return given.deliver_rows(rows)

    def save(self, path: Path) -> None:
        """Writes a file that `warpnear.load` reads onto any device. It replaces the old one in one step."""
        self._native.save(path)

    @classmethod
    def load(cls: type[Self], path: Path, *, device: Device = None, mapped: bool = False) -> Self:
        """Like `warpnear.load`, for a file that must hold an index of this kind."""
        from ._files import load  # which imports every kind

        if not isinstance(index := load(path, device=device, mapped=mapped), cls):
            raise ValueError(f"{path} holds {index!r}; read it with {type(index).__name__}.load")
        return index

    def to(self: Self, device: Device) -> Self:
        """A copy on this device."""
        copy = type(self).__new__(type(self))
        vars(copy).update(vars(self), _native=self._native.to_device(str(device)))
        return copy

    def _neighbors(
        self, queries: Array, k: int, originals: object, options: "_native.SearchOptions"
    ) -> Neighbors:
        # A CPU answers one query in tens of microseconds, so the commonest array skips the general checks.
        is_plain = type(queries) is np.ndarray and queries.dtype is FLOAT32 and queries.ndim in (1, 2)
        if not (is_plain and (flags := queries.flags).c_contiguous and flags.aligned):
            return neighbors(self._search, queries, k, originals, options)
        is_single = queries.ndim == 1
        shape = (
            1 if is_single else len(queries),
            k if type(k) is int and 0 <= k <= MOST_ROWS else count(k, "k"),
        )
        ids, distances = np.zeros(shape, INT64), np.zeros(shape, FLOAT32)
        lent = (queries[None] if is_single else queries).__dlpack__(max_version=(1, 0))
        if self._native.search(lent, (ids.__dlpack__(), distances.__dlpack__()), originals, options):
            QUERIES.check(lent)
        return tuple.__new__(Neighbors, (ids[0], distances[0]) if is_single else (ids, distances))

    def _search(
        self,
        queries: object,
        room: tuple[object, object],
        originals: object,
        options: "_native.SearchOptions",
    ) -> None:
        if self._native.search(queries, room, originals, options):
            QUERIES.check(queries)

    def _range_search(
        self, queries: Array, radius: float, options: "_native.SearchOptions"
    ) -> RangeNeighbors:
        asked = Queries(queries)
        found = self._native.range_search(asked.capsule, radius, options)
        QUERIES.check(asked.capsule)
        return asked.ranges(found)

    def _tune(
        self, base: Array | None, queries: Array, wanted: tuple[float, int, bool], filter: Filter | None
    ) -> Tuning:
        originals = None if base is None else Rows(base, "base vectors").capsule
        asked = Queries(queries).capsule
        best, reached, trials = self._native.tune(originals, asked, wanted, native_filter(filter))
        QUERIES.check(asked)
        if originals is not None:
            BASE.check(originals)
        return Tuning(Trial(*best), reached, [Trial(*trial) for trial in trials])

    def __repr__(self) -> str:
        facts = ", ".join(
            f"{name}={value!r}" for name, value in self._native.facts().items() if name != "kind"
        )
        return f"<{type(self).__name__} {facts}>"

    def __sizeof__(self) -> int:
        return object.__sizeof__(self) + self.memory_bytes

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_native": (self.device, self._native.to_bytes())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        device, file = state["_native"]
        vars(self).update(state, _native=_native.Index.from_bytes(nearest_device(device), file))
