"""Faiss's names, arguments and results, on warpnear's indexes.

    import warpnear.faiss as faiss

For a library that imports `faiss` itself, first set `sys.modules["faiss"] = faiss`. Whatever Faiss has
and this lacks raises an error that names it.
"""

from typing import TYPE_CHECKING

from .. import set_threads as omp_set_num_threads
from ._clustering import ClusteringParameters
from ._codecs import ProductQuantizer, ScalarQuantizer
from ._coded import IndexPQ, IndexRaBitQ, IndexScalarQuantizer
from ._factory import index_factory
from ._files import (
    deserialize_index,
    deserialize_index_binary,
    read_index,
    read_index_binary,
    serialize_index,
    serialize_index_binary,
    write_index,
    write_index_binary,
)
from ._flat import IndexBinaryFlat, IndexFlat, IndexFlatIP, IndexFlatL2
from ._gpu import (
    GpuClonerOptions,
    StandardGpuResources,
    clone_index,
    get_num_gpus,
    index_cpu_to_all_gpus,
    index_cpu_to_gpu,
    index_gpu_to_cpu,
)
from ._hnsw import IndexHNSWFlat
from ._id_map import IndexIDMap, IndexIDMap2
from ._index import Index
from ._ivf import DirectMap, IndexIVF, IndexIVFFlat, IndexIVFPQ, IndexIVFRaBitQ, IndexIVFScalarQuantizer
from ._kmeans import Kmeans
from ._knn import knn
from ._nesting import ParameterSpace, downcast_index, extract_index_ivf, try_extract_index_ivf
from ._parameters import (
    IndexRefineSearchParameters,
    IVFPQSearchParameters,
    IVFRaBitQSearchParameters,
    SearchParameters,
    SearchParametersHNSW,
    SearchParametersIVF,
    SearchParametersPreTransform,
)
from ._pre_transform import IndexPreTransform
from ._refine import IndexRefine, IndexRefineFlat
from ._selectors import (
    IDSelector,
    IDSelectorAll,
    IDSelectorAnd,
    IDSelectorArray,
    IDSelectorBatch,
    IDSelectorBitmap,
    IDSelectorNot,
    IDSelectorOr,
    IDSelectorRange,
    IDSelectorXOr,
    PyCallbackIDSelector,
    swig_ptr,
)
from ._settings import METRIC_INNER_PRODUCT, METRIC_L1, METRIC_L2, vector_to_array
from ._transforms import (
    LinearTransform,
    NormalizationTransform,
    OPQMatrix,
    RandomRotationMatrix,
    VectorTransform,
    normalize_L2,
)

GpuParameterSpace = ParameterSpace

# The release of Faiss that this follows.
__version__ = "1.16.1+warpnear"

__all__ = [
    "ClusteringParameters",
    "DirectMap",
    "GpuClonerOptions",
    "GpuParameterSpace",
    "IDSelector",
    "IDSelectorAll",
    "IDSelectorAnd",
    "IDSelectorArray",
    "IDSelectorBatch",
    "IDSelectorBitmap",
    "IDSelectorNot",
    "IDSelectorOr",
    "IDSelectorRange",
    "IDSelectorXOr",
    "IVFPQSearchParameters",
    "IVFRaBitQSearchParameters",
    "Index",
    "IndexBinaryFlat",
    "IndexFlat",
    "IndexFlatIP",
    "IndexFlatL2",
    "IndexHNSWFlat",
    "IndexIDMap",
    "IndexIDMap2",
    "IndexIVF",
    "IndexIVFFlat",
    "IndexIVFPQ",
    "IndexIVFRaBitQ",
    "IndexIVFScalarQuantizer",
    "IndexPQ",
    "IndexPreTransform",
    "IndexRaBitQ",
    "IndexRefine",
    "IndexRefineFlat",
    "IndexRefineSearchParameters",
    "IndexScalarQuantizer",
    "Kmeans",
    "LinearTransform",
    "METRIC_INNER_PRODUCT",
    "METRIC_L1",
    "METRIC_L2",
    "NormalizationTransform",
    "OPQMatrix",
    "ParameterSpace",
    "ProductQuantizer",
    "PyCallbackIDSelector",
    "RandomRotationMatrix",
    "ScalarQuantizer",
    "SearchParameters",
    "SearchParametersHNSW",
    "SearchParametersIVF",
    "SearchParametersPreTransform",
    "StandardGpuResources",
    "VectorTransform",
    "clone_index",
    "deserialize_index",
    "deserialize_index_binary",
    "downcast_index",
    "extract_index_ivf",
    "get_num_gpus",
    "index_cpu_to_all_gpus",
    "index_cpu_to_gpu",
    "index_factory",
    "index_gpu_to_cpu",
    "knn",
    "normalize_L2",
    "omp_set_num_threads",
    "read_index",
    "read_index_binary",
    "serialize_index",
    "serialize_index_binary",
    "swig_ptr",
    "try_extract_index_ivf",
    "vector_to_array",
    "write_index",
    "write_index_binary",
]

# Pickles name classes and functions by their module, so that must not be the private file that defines them.
for _value in map(globals().get, __all__):
    if getattr(_value, "__module__", "").startswith(__name__):
        _value.__module__ = __name__

# With this in sight, a type checker would accept every name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        on_a_card = "; index_cpu_to_gpu puts any index on a card" if name.startswith("GpuIndex") else ""
        raise AttributeError(f"warpnear.faiss does not support `{name}`{on_a_card}", name=name)
