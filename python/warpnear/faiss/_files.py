"""Faiss's files, as the same nest of indexes that Faiss makes of them."""

from typing import Any

import numpy as np

from .. import _native
from .._types import Array, Path
from ._coded import IndexPQ, IndexRaBitQ, IndexScalarQuantizer
from ._flat import IndexBinaryFlat, IndexFlat
from ._hnsw import IndexHNSWFlat
from ._id_map import IndexIDMap, IndexIDMap2
from ._index import Index, inner
from ._ivf import IndexIVFFlat, IndexIVFPQ, IndexIVFRaBitQ, IndexIVFScalarQuantizer
from ._pre_transform import IndexPreTransform
from ._refine import IndexRefine
from ._settings import runtime_errors, unsupported
from ._wire import Reader, damaged

_KINDS: dict[bytes, Any] = {
    **dict.fromkeys([b"IxF2", b"IxFI", b"IxFl"], IndexFlat),
    **dict.fromkeys([b"IHNf", b"IHNc", b"IHc2"], IndexHNSWFlat),
    **dict.fromkeys([b"Ixrq", b"Ixrr"], IndexRaBitQ),
    **dict.fromkeys([b"Iwrq", b"Iwrr"], IndexIVFRaBitQ),
    b"IxSQ": IndexScalarQuantizer,
    b"IxPq": IndexPQ,
    b"IwFl": IndexIVFFlat,
    b"IwSq": IndexIVFScalarQuantizer,
    b"IwPQ": IndexIVFPQ,
    b"IxMp": IndexIDMap,
    b"IxM2": IndexIDMap2,
    b"IxRF": IndexRefine,
    b"IxPT": IndexPreTransform,
    b"IBxF": IndexBinaryFlat,
}


def write_index(index: Index, fname: Path) -> None:
    """Writes a file that Faiss reads, from any device. It replaces the old one in one step."""
    _publish(inner(index, "write_index"), fname)


def write_index_binary(index: IndexBinaryFlat, fname: Path) -> None:
    _publish(_binary(index), fname)


def read_index(fname: Path, io_flags: int = 0) -> Index:
    """Reads a file of Faiss's onto the CPU."""
    return _of_floats(_restore(_mapped(fname, io_flags)))


def read_index_binary(fname: Path, io_flags: int = 0) -> IndexBinaryFlat:
    return _binary(_restore(_mapped(fname, io_flags)))


def serialize_index(index: Index) -> Array:
    """The bytes of its file, as uint8."""
    return serialize(inner(index, "serialize_index"))


def serialize_index_binary(index: IndexBinaryFlat) -> Array:
    return serialize(_binary(index))


def deserialize_index(data: Array) -> Index:
    return _of_floats(_restore(data))


def deserialize_index_binary(data: Array) -> IndexBinaryFlat:
    return _binary(_restore(data))


def serialize(index: Index) -> Array:
    return np.frombuffer(bytearray().join(index._write()), np.uint8)


def _restore(data: Array) -> Index:
    """An index of floats or of bits."""
    file = Reader(np.frombuffer(data, np.uint8), _read)
    try:
        index = _read(file)
    except (ValueError, TypeError) as error:
        raise RuntimeError(str(error)) from error
    if extra := len(file.file) - file.place:
        raise damaged(f"{extra} bytes follow its end")
    return index


def _read(file: Reader) -> Index:
    tag = file.tag()
    if tag not in _KINDS:
        raise unsupported(f"a file whose index has the tag {tag!r}", "warpnear.load reads some more kinds")
    file.place -= len(tag)
    index: Index = _KINDS[tag]._read(file)
    return index


def _publish(index: Index, path: Path) -> None:
    with runtime_errors():
        _native.publish(path, index._write())


def _mapped(path: Path, io_flags: int) -> Any:
    if io_flags:
        raise unsupported(f"the io_flags {io_flags}", "leave them 0, which reads the index into memory")
    with runtime_errors():
        return np.memmap(path, np.uint8, "c")


def _of_floats(index: Index) -> Index:
    if isinstance(index, IndexBinaryFlat):
        raise RuntimeError("this is a binary index; use read_index_binary or deserialize_index_binary")
    return index


def _binary(index: Index) -> IndexBinaryFlat:
    if not isinstance(index, IndexBinaryFlat):
        raise RuntimeError(f"{index!r} is no binary index; use the function without `_binary`")
    return index
