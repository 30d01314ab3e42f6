import os
import warnings

from . import _native
from ._cagra import CagraIndex
from ._ivf import IvfIndex
from ._types import Device, Path


def load(path: Path, *, device: Device = None) -> IvfIndex | CagraIndex:
    """Reads a file that `save` or `faiss.write_index` wrote. It warns of what it leaves out of the latter."""
    native, notes = _native.Index.load("auto" if device is None else str(device), path)
    for note in notes:
        warnings.warn(f"{os.fspath(path)}: {note}", stacklevel=2)
    return IvfIndex(native) if native.facts()["degree"] is None else CagraIndex(native)
