"""Nearest-neighbour search on GPU and CPU.

    index = warpnear.IvfIndex.build(rows, metric="cosine")
    ids, distances = index.search(queries, 10)

Vectors are the rows of a NumPy, PyTorch, CuPy or JAX array, and results come back as the same kind.
"""

from ._cagra import CagraIndex
from ._collection import Collection, Matches, StoredRow
from ._devices import DeviceInfo, default_device, devices, release_memory, set_scratch_budget, set_threads
from ._files import load
from ._filter import Filter
from ._flat import FlatIndex
from ._index import Index
from ._ivf import IvfIndex
from ._kmeans import kmeans
from ._native import __version__
from ._quantizer import Quantizer
from ._results import AddReport, Clusters, Neighbors, RangeNeighbors, Trial, Tuning
from ._search import knn_graph, range_search, refine, search
from ._types import IdStorage, Metric, Originals

__all__ = [
    "AddReport",
    "CagraIndex",
    "Clusters",
    "Collection",
    "DeviceInfo",
    "Filter",
    "FlatIndex",
    "IdStorage",
    "Index",
    "IvfIndex",
    "Matches",
    "Metric",
    "Neighbors",
    "Originals",
    "Quantizer",
    "RangeNeighbors",
    "StoredRow",
    "Trial",
    "Tuning",
    "__version__",
    "default_device",
    "devices",
    "kmeans",
    "knn_graph",
    "load",
    "range_search",
    "refine",
    "release_memory",
    "search",
    "set_scratch_budget",
    "set_threads",
]

# Pickles name classes and functions by their module, so that must not be the private file that defines them.
for _name in set(__all__) - {"IdStorage", "Metric", "Originals", "__version__"}:
    globals()[_name].__module__ = __name__
