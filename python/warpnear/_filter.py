from typing import Any

from . import _native
from ._arrays import Integers
from ._attributes import KnownAttributes
from ._types import Array


class Filter(KnownAttributes):
    """The ids that a search may return. Make it once: it keeps what its first search of an index prepares."""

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
