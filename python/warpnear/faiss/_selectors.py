"""Sets of ids, for searches and removals."""

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from .._arrays import Integers
from .._attributes import KnownAttributes
from .._types import Array

Made = TypeVar("Made")


class IDSelector(KnownAttributes):
    # False where it reads the caller's array or function, whose answers may change between searches.
    _is_constant = True
    _kept: tuple[object, Any] = (None, None)

    def is_member(self, id: int) -> bool:
        return bool(self._mask(np.array([id], np.int64))[0])

    def _mask(self, ids: Any) -> Any:
        raise NotImplementedError(
            f"{type(self).__name__} cannot be subclassed here; use PyCallbackIDSelector"
        )

    def _listing(self, most: int) -> tuple[Any, bool] | None:
        """Its ids and False, or all others and True, if that is quicker than asking about `most` ids."""
        return None

    def _for(self, version: object, make: Callable[[], Made]) -> Made:
        """What `make` gives, kept for as long as an index stays at this `version`."""
        kept = self._kept
        if kept[0] is not version or not self._is_constant:
            self._kept = kept = (version, make())
        made: Made = kept[1]
        return made


class IDSelectorAll(IDSelector):
    def _mask(self, ids: Any) -> Any:
        return np.ones(len(ids), bool)

    def _listing(self, most: int) -> tuple[Any, bool]:
        return np.empty(0, np.int64), True


class IDSelectorRange(IDSelector):
    """The ids from `imin` up to, but not including, `imax`. `assume_sorted` promises, and changes nothing."""

    def __init__(self, imin: int, imax: int, assume_sorted: bool = False) -> None:
        self._ends = operator.index(imin), operator.index(imax)

    @property
    def imin(self) -> int:
        return self._ends[0]

    @property
    def imax(self) -> int:
        return self._ends[1]

    def _mask(self, ids: Any) -> Any:
        return (ids >= self.imin) & (ids < self.imax)

    def _listing(self, most: int) -> tuple[Any, bool] | None:
        return (np.arange(*self._ends, dtype=np.int64), False) if 0 <= self.imax - self.imin <= most else None


class _Listed(IDSelector):
    _ids: Any

    def _mask(self, ids: Any) -> Any:
        return np.isin(ids, self._ids)

    def _listing(self, most: int) -> tuple[Any, bool]:
        return self._ids, False


class IDSelectorBatch(_Listed):
    """A copy of some ids, given as `(ids)` or as `(n, swig_ptr(ids))`."""

    def __init__(self, *ids: Array) -> None:
        self._ids = checked_ids(_counted(*ids))


class IDSelectorArray(_Listed):
    """The same, but it reads the caller's array of int64 at each search."""

    _is_constant = False

    def __init__(self, *ids: Array) -> None:
        given = _counted(*ids)
        is_shared = isinstance(given, np.ndarray) and given.dtype == np.int64 and given.ndim == 1
        self._ids = given if is_shared else checked_ids(given)


class IDSelectorBitmap(IDSelector):
    """Id `i` is bit `i % 8` of byte `i // 8`, as `numpy.packbits(mask, bitorder="little")` has it."""

    _is_constant = False

    def __init__(self, *bitmap: Array) -> None:
        self._bytes = np.asarray(_counted(*bitmap))
        if self._bytes.dtype != np.uint8 or self._bytes.ndim != 1:
            raise TypeError(f"the bitmap is {self._bytes.dtype} of shape {self._bytes.shape}; supply uint8")

    def _mask(self, ids: Any) -> Any:
        mask = (ids >= 0) & (ids >> 3 < len(self._bytes))
        mask[mask] = self._bytes[ids[mask] >> 3] >> (ids[mask] & 7) & 1
        return mask


class PyCallbackIDSelector(IDSelector):
    """The ids for which a function is true. Each search calls it for every row."""

    _is_constant = False

    def __init__(self, callback: Callable[[int], bool]) -> None:
        self._callback = callback

    def _mask(self, ids: Any) -> Any:
        return np.fromiter(map(self._callback, ids.tolist()), bool, len(ids))


class IDSelectorNot(IDSelector):
    def __init__(self, sel: IDSelector) -> None:
        self._inner, self._is_constant = selector(sel), sel._is_constant

    def _mask(self, ids: Any) -> Any:
        return ~self._inner._mask(ids)

    def _listing(self, most: int) -> tuple[Any, bool] | None:
        listing = self._inner._listing(most)
        return listing and (listing[0], not listing[1])


class _Pair(IDSelector):
    _combine: np.ufunc

    def __init__(self, lhs: IDSelector, rhs: IDSelector) -> None:
        self._sides = selector(lhs), selector(rhs)
        self._is_constant = lhs._is_constant and rhs._is_constant

    def _mask(self, ids: Any) -> Any:
        return self._combine(*(side._mask(ids) for side in self._sides))


class IDSelectorAnd(_Pair):
    _combine = np.logical_and


class IDSelectorOr(_Pair):
    _combine = np.logical_or


class IDSelectorXOr(_Pair):
    _combine = np.logical_xor


def selector(sel: object) -> IDSelector:
    if not isinstance(sel, IDSelector):
        raise TypeError(f"the selector is a {type(sel).__name__}; make one with IDSelectorBatch or its like")
    return sel


def swig_ptr(array: Array) -> Array:
    """The array itself, which stands for a pointer to it."""
    return array


def _counted(first: Array, array: Array | None = None) -> Array:
    return first if array is None else np.ravel(array)[: operator.index(first)]


def checked_ids(ids: Array) -> Any:
    """A copy as int64. Faiss takes floats too, which here must be whole and exact."""
    given = np.asarray(ids) if isinstance(ids, np.ndarray | list | tuple) else None
    if given is not None and given.dtype.kind == "f":
        is_exact = (given == np.trunc(given)) & (np.abs(given) < 2.0 ** (np.finfo(given.dtype).nmant + 1))
        if not is_exact.all():
            raise TypeError(f"the id {given[~is_exact][0]} is not an exact whole number; supply integers")
        ids = given.astype(np.int64)
    return Integers(ids).copy()
