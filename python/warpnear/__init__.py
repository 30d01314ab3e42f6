"""Nearest-neighbour search on GPU and CPU.

    index = warpnear.IvfIndex.build(rows, metric="cosine")
    ids, distances = index.search(queries, 10)

Vectors are the rows of a NumPy, PyTorch, CuPy or JAX array, and results come back as the same kind.
"""

from ._cagra import CagraIndex
from ._files import load
from ._filter import Filter
from ._index import Index
from ._ivf import IvfIndex
from ._native import __version__
from ._quantizer import Quantizer, kmeans
from ._results import AddReport, Clusters, Neighbors, RangeNeighbors, Trial, Tuning
from ._search import default_device, knn_graph, range_search, refine, search
from ._types import Metric

__all__ = [
    "AddReport",
    "CagraIndex",
    "Clusters",
    "Filter",
    "Index",
    "IvfIndex",
    "Metric",
    "Neighbors",
    "Quantizer",
    "RangeNeighbors",
    "Trial",
    "Tuning",
    "__version__",
    "default_device",
    "kmeans",
    "knn_graph",
    "load",
    "range_search",
    "refine",
    "search",
]

# Pickles name classes by their module, so these must not depend on which private file defines them.
for _class in (
    AddReport,
    CagraIndex,
    Clusters,
    Filter,
    IvfIndex,
    Neighbors,
    Quantizer,
    RangeNeighbors,
    Trial,
    Tuning,
):
    _class.__module__ = __name__
