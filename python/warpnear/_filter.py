from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from . import _native
from ._arrays import Integers
from ._attributes import KnownAttributes
from ._types import Array


class Filter(KnownAttributes):
    """The ids that a search may return. Make it once: it keeps what its first search of an index prepares.

    Filters combine with `&`, `|` and `~`. An index's search also takes a list with one for each query.
    """

    _ids: Any
    _denies: bool
    _native: _native.Filter

    def __init__(self) -> None:
        raise TypeError("make a filter with Filter.allow or Filter.deny")

    @classmethod
    def allow(cls, ids: Array) -> "Filter":
        """Allows only these ids."""
        return cls._of(ids, denies=False)

    @classmethod
    def deny(cls, ids: Array) -> "Filter":
        """Allows all ids but these."""
        return cls._of(ids, denies=True)

    @classmethod
    def _of(cls, ids: Array, denies: bool) -> "Filter":
        made = cls.__new__(cls)
        made.__setstate__({"ids": Integers(ids).copy(), "denies": denies})
        return made

    def __contains__(self, id: int) -> bool:
        return self._native.allows(id)

    def __and__(self, other: "Filter") -> "Filter":
        return self._joined(other, is_both=True) if isinstance(other, Filter) else NotImplemented

    def __or__(self, other: "Filter") -> "Filter":
        return self._joined(other, is_both=False) if isinstance(other, Filter) else NotImplemented

    def __invert__(self) -> "Filter":
        return self._of(self._ids, not self._denies)

    def _joined(self, other: "Filter", is_both: bool) -> "Filter":
        ids, denies = self._native.joined(other._native, is_both)
        return self._of(np.frombuffer(ids, np.int64), denies)

    def __repr__(self) -> str:
        return f"<Filter that {'denies' if self._denies else 'allows'} {len(self._ids)} ids>"

    def __getstate__(self) -> dict[str, Any]:
        return {"ids": self._ids, "denies": self._denies}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._ids, self._denies = state["ids"], state["denies"]
        self._native = _native.Filter(Integers(self._ids).capsule, self._denies)


def native_filter(filter: Filter | None) -> _native.Filter | None:
    if filter is not None and not isinstance(filter, Filter):
        raise TypeError(f"the filter is a {type(filter).__name__}; make one with Filter.allow or Filter.deny")
    return None if filter is None else filter._native


Filters: TypeAlias = Filter | Sequence[Filter | None] | None
"""One filter for all queries, or one for each. None allows every id."""


def native_filters(filter: Filters) -> _native.Filter | _native.Filters | None:
    # Asking an abstract class takes a tenth of the shortest search.
    if filter is None:
        return None
    return _native.Filters(list(filter)) if isinstance(filter, Sequence) else native_filter(filter)
