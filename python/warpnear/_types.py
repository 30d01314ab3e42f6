"""The names that signatures share."""

import os
from typing import Any, Literal, TypeAlias

Metric: TypeAlias = Literal["l2", "euclidean", "ip", "cosine", "l1"]
"""`l2` is squared, and `cosine` is 1 minus the cosine. Under `ip` the largest comes first."""

Array: TypeAlias = Any
"""An array of any library with DLPack, or anything that NumPy makes one of."""

Device: TypeAlias = Any
"""`auto`, `cpu`, `cuda` or `cuda:N`, or a `torch.device`. None is the input's card, else `auto`."""

Path: TypeAlias = str | os.PathLike[str]
