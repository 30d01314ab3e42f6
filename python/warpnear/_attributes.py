"""Refusing attributes that would do nothing."""

import difflib
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

# Ours and Faiss's names for how hard a search looks, in lower case and without underscores.
EFFORTS = ("probes", "nprobe", "nprobes", "maxcodes", "width", "hnsw", "ef", "efsearch", "itopksize")


class KnownAttributes:
    """Python lets any name be set on an object, so a mistyped setting would be ignored in silence."""

    _settings: ClassVar[tuple[str, ...]] = ()
    """The attributes that are there to be set."""

    _advice: ClassVar[Mapping[str, str]] = {}
    """What to do in place of setting each of these names, which are spelt as in `EFFORTS`."""

    # With these in sight, a type checker would accept every name.
    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: object) -> None:
            kind = type(self)
            is_known = name.startswith("_") or name in self._settings or hasattr(kind, name)
            # A subclass may have attributes of its own.
            is_ours = kind.__module__.partition(".")[0] == __package__
            if not is_known and (is_ours or _plain(name) in self._advice):
                raise AttributeError(self._refusal(name))
            super().__setattr__(name, value)

        def __getattr__(self, name: str) -> object:
            # As in `index.hnsw.efSearch = 64`.
            if not name.startswith("_") and _plain(name) in self._advice:
                raise AttributeError(self._refusal(name))
            return super().__getattribute__(name)

    def _refusal(self, name: str) -> str:
        if _plain(name) in self._advice:
            remedy = self._advice[_plain(name)]
        elif self._settings:
            likely = difflib.get_close_matches(name, self._settings, 1) or self._settings
            remedy = "you can set " + ", ".join(f"`{setting}`" for setting in likely)
        else:
            remedy = "it has none to set, and its methods take their options as arguments"
        return f"{type(self).__name__} has no attribute `{name}`; {remedy}"


def _plain(name: str) -> str:
    return name.lower().replace("_", "")
