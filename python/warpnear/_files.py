import os
import warnings
from typing import TypeAlias

from . import _native
from ._cagra import CagraIndex
from ._collection import Collection
from ._flat import FlatIndex
from ._ivf import IvfIndex
from ._types import Device, Path

AnyKind: TypeAlias = FlatIndex | IvfIndex | CagraIndex

_KINDS: dict[str, type[AnyKind]] = {"flat": FlatIndex, "ivf": IvfIndex, "cagra": CagraIndex}


def load(path: Path, *, device: Device = None) -> AnyKind | Collection:
    """Reads a file that `save` or `faiss.write_index` wrote. It warns of what it leaves out of the latter."""
    if _native.Collection.is_in(path):
        return Collection.load(path, device=device)
    native, notes = _native.Index.load("auto" if device is None else str(device), path)
    for note in notes:
        warnings.warn(f"{os.fspath(path)}: {note}", stacklevel=2)
    return of_its_kind(native)


def of_its_kind(native: _native.Index) -> AnyKind:
    return _KINDS[native.facts()["kind"]](native)
