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


def load(path: Path, *, device: Device = None, mapped: bool = False) -> AnyKind | Collection:
    """Reads a file that `save` or `faiss.write_index` wrote. It warns of what it leaves out of the latter.

    With `mapped` the rows stay in the file, and the CPU searches them there. Changes are kept in memory, and
    never written to it. If you name a card, it takes an IVF index's codes, and only host originals stay.
    """
    if not mapped and _native.Collection.is_in(path):
        return Collection.load(path, device=device)
    name = "auto" if device is None else str(device)
    if mapped:
        native, notes = _native.Index.load_mapped("cpu" if name == "auto" else name, path), list[str]()
    else:
        native, notes = _native.Index.load(name, path)
    for note in notes:
        warnings.warn(f"{os.fspath(path)}: {note}", stacklevel=2)
    return of_its_kind(native)


def of_its_kind(native: _native.Index) -> AnyKind:
    return _KINDS[native.facts()["kind"]](native)
