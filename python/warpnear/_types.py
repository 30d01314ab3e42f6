"""The names that signatures share."""

import os
from typing import Any, Literal, TypeAlias

Metric: TypeAlias = Literal["l2", "euclidean", "ip", "cosine", "l1", "hamming"]
"""`l2` is squared, and `cosine` is 1 minus the cosine. Under `ip` the largest comes first. `hamming` counts
the bits that differ between rows of uint8, as `numpy.packbits` makes them; an IVF index does not take it."""

IdStorage: TypeAlias = Literal["device64", "device32", "host", "none"]
"""Where an IVF index keeps its ids. `device32` holds 0 to 2**32 - 1 in half the room, and `host` takes none
on a card. Under `none` a result is `(list << 32) | offset`, and rows cannot be removed or refined."""

Originals: TypeAlias = Literal["host", "device"]
"""Where a compressed IVF index keeps its rows: in host memory, or on its own device."""

Array: TypeAlias = Any
"""An array of any library with DLPack, or anything that NumPy makes one of."""

Device: TypeAlias = Any
"""`auto`, `cpu`, `cuda` or `cuda:N`, or a `torch.device`. None is the input's card, else `auto`."""

Path: TypeAlias = str | os.PathLike[str]
