"""Reaching an index within others."""

from collections.abc import Iterator

from .._attributes import KnownAttributes
from ._hnsw import IndexHNSWFlat
from ._id_map import IndexIDMap
from ._index import Index
from ._ivf import IndexIVF
from ._pre_transform import IndexPreTransform
from ._refine import IndexRefine
from ._settings import unsupported


def try_extract_index_ivf(index: Index) -> IndexIVF | None:
    return next((layer for layer in _layers(index) if isinstance(layer, IndexIVF)), None)


def extract_index_ivf(index: Index) -> IndexIVF:
    if (found := try_extract_index_ivf(index)) is None:
        raise RuntimeError(f"there is no IVF index within {index!r}")
    return found


def downcast_index(index: Index) -> Index:
    """The index itself, which always has its own class here."""
    return index


class ParameterSpace(KnownAttributes):
    """Sets `nprobe`, `efSearch` or `k_factor_rf` wherever it belongs within an index."""

    def set_index_parameter(self, index: Index, name: str, val: float) -> None:
        for layer in _layers(index):
            if name == "nprobe" and isinstance(layer, IndexIVF):
                layer.nprobe = int(val)
            elif name == "efSearch" and isinstance(layer, IndexHNSWFlat):
                layer.hnsw.efSearch = int(val)
            elif name == "k_factor_rf" and isinstance(layer, IndexRefine):
                layer.k_factor = val
            else:
                continue
            return
        raise unsupported(
            f"the parameter {name} on {index!r}", "set nprobe, efSearch or k_factor_rf where it is"
        )

    def set_index_parameters(self, index: Index, param_string: str) -> None:
        """Takes a list such as `nprobe=16,k_factor_rf=4`."""
        for setting in param_string.replace(",", " ").split():
            name, _, value = setting.partition("=")
            self.set_index_parameter(index, name, float(value))


def _layers(index: Index) -> Iterator[Index]:
    yield index
    if isinstance(index, IndexIDMap | IndexPreTransform):
        yield from _layers(index.index)
    elif isinstance(index, IndexRefine):
        yield from _layers(index.base_index)
