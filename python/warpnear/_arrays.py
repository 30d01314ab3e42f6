"""Checks the caller's arrays, and lends them to the native module."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _native
from ._libraries import library_of
from ._results import Neighbors, RangeNeighbors
from ._types import Array, Device, Metric

ELEMENTS = ("float32", "float16", "bfloat16", "uint8", "int8")
WIDE = ("float64", "float96", "float128", "int32", "uint32", "int64", "uint64")
MOST_ROWS = 2**32 - 2


class Input:
    """An argument. Results are made like it.

    It is single if it has only `single_axes`: a vector or an id by itself, which counts as a batch of one.
    """

    capsule: object

    def __init__(self, array: Array, single_axes: int | None = None) -> None:
        self._given = array
        self._library = library_of(array.__class__)
        self._array = self._library.adopt(array)
        self.is_single = self._array.ndim == single_axes
        if self.is_single:
            self._array = self._array[None, ...]
        self._type = self._library.type_name(self._array)
        self.shape: tuple[int, ...] = tuple(self._array.shape)

    def room(self, shape: tuple[int, ...], type_name: str) -> tuple[Array, object]:
        """An array for a result, and its capsule. It goes to the caller through `deliver`."""
        return self._library.room(self._given, shape, type_name)

    def deliver(self, result: Array) -> Array:
        return self._library.deliver(self._given, result)

    def deliver_rows(self, result: Array) -> Array:
        """Like `deliver`, for a row for each of the argument's. A single one gets its row alone."""
        return self.deliver(result[0] if self.is_single else result)

    def ranges(self, found: tuple[bytearray, bytearray, bytearray]) -> RangeNeighbors:
        arrays = (np.frombuffer(values, name) for values, name in zip(found, ("i8", "i8", "f4"), strict=True))
        return RangeNeighbors(*map(self.deliver, arrays))


class Vectors(Input):
    """As float32 unless they are of a type that warpnear holds."""

    def __init__(self, array: Array, what: str, may_be_single: bool) -> None:
        super().__init__(array, 1 if may_be_single else None)
        if len(self.shape) != 2:
            raise ValueError(f"the {what} have the shape {self.shape}; give them a row each, on two axes")
        if self._type not in ELEMENTS and not self._type.startswith(("float", "int", "uint", "bool")):
            raise TypeError(f"the {what} are of type {self._type}; supply real numbers")

    def _lend(self) -> None:
        self.capsule = self._library.capsule(self._array, self._type if self._type in ELEMENTS else "float32")

    def _narrow(
        self, shift: str | list[float] | None, check: bool, earlier: _native.EarlierRows | None = None
    ) -> list[float] | None:
        """Lends a float32 copy on the same device, and returns what was subtracted from its rows."""
        host = self._library.to_numpy(self._array)
        wide = np.require(host, {"i": np.int64, "u": np.uint64}.get(host.dtype.kind, np.float64), ["C", "A"])
        rounded = np.zeros(self.shape, np.float32)
        bits = wide.view(np.int64).__dlpack__(max_version=(1, 0))
        origin = _native.narrow(bits, wide.dtype.kind, shift, check, earlier, rounded.__dlpack__())
        self.capsule = self._library.capsule(self._library.adopt(self.deliver(rounded)), "float32")
        return origin


class Rows(Vectors):
    """Vectors to search among. It is an error if float32 would change which are near each other.

    Wider numbers are first moved to their `origin`, if there is a `metric` and that leaves it alone.
    """

    origin: list[float] | None = None

    def __init__(
        self, array: Array, what: str, metric: Metric | None = None, may_be_single: bool = False
    ) -> None:
        super().__init__(array, what, may_be_single)
        if self._type in WIDE:
            self.origin = self._narrow(metric, check=True)
        else:
            self._lend()

    def moved_back(self, points: Array) -> Array:
        """Points from `room`, where they lie among the caller's rows."""
        return points if self.origin is None else self._library.to_numpy(points) + np.array(self.origin)


class NewRows(Vectors):
    """Rows to be stored. Wider numbers are also checked against a sample of the `earlier` ones that stay."""

    admitted: _native.EarlierRows | None = None

    def __init__(
        self,
        array: Array,
        earlier: Callable[[], _native.EarlierRows] = _native.EarlierRows,
        may_be_single: bool = False,
    ) -> None:
        super().__init__(array, "rows", may_be_single)
        if self._type in WIDE:
            self.admitted = earlier()
            self._narrow(None, check=True, earlier=self.admitted)
        else:
            self._lend()


class Queries(Vectors):
    """Vectors to search for, among rows that were moved to this `origin`."""

    def __init__(self, array: Array, origin: list[float] | None = None, what: str = "queries") -> None:
        super().__init__(array, what, may_be_single=True)
        if origin is None:
            self._lend()
        else:
            self._narrow(origin, check=False)


class Integers(Input):
    """Ids or candidates, as int64."""

    def __init__(self, array: Array, what: str = "ids", axes: int = 1) -> None:
        super().__init__(array, axes - 1)
        if len(self.shape) != axes:
            raise ValueError(
                f"the {what} have the shape {self.shape}; give them {('one axis', 'two axes')[axes - 1]}"
            )
        if not self._type.startswith(("int", "uint")) and 0 not in self.shape:
            remedy = (
                "for a mask, give the positions where it is true"
                if self._type == "bool"
                else "supply integers"
            )
            raise TypeError(f"the {what} are of type {self._type}; {remedy}")
        if self._type == "uint64" and (self._library.to_numpy(self._array) >> 63).any():
            raise ValueError(f"the {what} do not fit int64; view them as int64 if their bits are what counts")
        self.capsule = self._library.capsule(self._array, "int64")

    def copy(self) -> Any:
        """The values, in a NumPy array of their own."""
        return np.array(self._library.to_numpy(self._array), np.int64)


class Codes(Input):
    def __init__(self, array: Array) -> None:
        super().__init__(array)
        if len(self.shape) != 2 or self._type != "uint8":
            raise TypeError(
                f"the codes are {self._type} of shape {self.shape}; supply a row of uint8 for each"
            )
        self.capsule = self._library.capsule(self._array, "uint8")


class Room:
    """Where a search writes `k` results for each query."""

    def __init__(self, queries: Input, k: int) -> None:
        shape = (queries.shape[0], count(k, "k"))
        self._queries = queries
        self._ids, id_capsule = queries.room(shape, "int64")
        self._distances, distance_capsule = queries.room(shape, "float32")
        self.capsules = (id_capsule, distance_capsule)

    def found(self) -> Neighbors:
        return Neighbors(self._queries.deliver_rows(self._ids), self._queries.deliver_rows(self._distances))


def neighbors(
    search: Callable[..., None], queries: Array, k: int, *options: object, origin: list[float] | None = None
) -> Neighbors:
    """Calls one of the native module's searches, which take the queries, the room and then their options."""
    if origin is None and (found := library_of(queries.__class__).quick_room(queries, count(k, "k"))):
        search(queries, found, *options)
        return found
    asked = Queries(queries, origin)
    room = Room(asked, k)
    search(asked.capsule, room.capsules, *options)
    return room.found()


def count(value: int, what: str, most: int = MOST_ROWS) -> int:
    if not 0 <= (number := operator.index(value)) <= most:
        raise ValueError(f"{what} is {value}, but must be from 0 to {most}")
    return number


def unsigned(**options: int | None) -> dict[str, Any]:
    """Checks that each option fits the native module's type, whose own error would not name it."""
    return {name: None if value is None else count(value, name, 2**64 - 1) for name, value in options.items()}


def id_capsule(ids: Array | None) -> object:
    return None if ids is None else Integers(ids).capsule


def device_name(device: Device) -> str | None:
    return None if device is None else str(device)
