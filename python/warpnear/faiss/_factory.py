"""Indexes from Faiss's descriptions."""

import re

from ._codecs import ScalarQuantizer
from ._coded import IndexPQ, IndexRaBitQ, IndexScalarQuantizer
from ._flat import IndexFlat
from ._hnsw import IndexHNSWFlat
from ._id_map import IndexIDMap, IndexIDMap2
from ._index import Index
from ._ivf import IndexIVFFlat, IndexIVFPQ, IndexIVFRaBitQ, IndexIVFScalarQuantizer
from ._pre_transform import IndexPreTransform
from ._refine import IndexRefineFlat
from ._settings import METRIC_L2, unsupported
from ._transforms import NormalizationTransform, OPQMatrix, RandomRotationMatrix, VectorTransform

_ID_MAPS = {"IDMap": IndexIDMap, "IDMap2": IndexIDMap2}
_SCALAR_TYPES = {
    "SQ8": ScalarQuantizer.QT_8bit,
    "SQ6": ScalarQuantizer.QT_6bit,
    "SQ4": ScalarQuantizer.QT_4bit,
    "SQfp16": ScalarQuantizer.QT_fp16,
    "SQbf16": ScalarQuantizer.QT_bf16,
    "SQ8_direct": ScalarQuantizer.QT_8bit_direct,
    "SQ8_direct_signed": ScalarQuantizer.QT_8bit_direct_signed,
}
_KNOWN = "use Flat, SQ, PQ or RaBitQ, alone or after IVF, or HNSW; and OPQ, RR, L2norm, IDMap or RFlat"


def index_factory(d: int, description: str, metric: int = METRIC_L2) -> Index:
    """An empty index from a description such as `IDMap,OPQ16,IVF1024,PQ16,RFlat`."""

    def make(d: int, parts: list[str]) -> Index:
        first, last = parts[0], parts[-1]
        if len(parts) > 1:
            if first in _ID_MAPS:
                return _ID_MAPS[first](make(d, parts[1:]))
            if last in _ID_MAPS:
                return _ID_MAPS[last](make(d, parts[:-1]))
            if last in ("RFlat", "Refine(Flat)"):
                return IndexRefineFlat(make(d, parts[:-1]))
            if transform := _transform(d, first):
                index = make(transform.d_out, parts[1:])
                index = index if isinstance(index, IndexPreTransform) else IndexPreTransform(index)
                index.prepend_transform(transform)
                return index
        if (leaf := _leaf(d, ",".join(parts), metric)) is None:
            raise unsupported(f"`{','.join(parts)}` in the description `{description}`", _KNOWN)
        return leaf

    return make(d, description.replace(" ", "").split(","))


def _transform(d: int, name: str) -> VectorTransform | None:
    if found := re.fullmatch(r"OPQ(\d+)(?:_(\d+))?", name):
        return OPQMatrix(d, int(found[1]), int(found[2] or -1))
    if found := re.fullmatch(r"RR(\d*)", name):
        return RandomRotationMatrix(d, int(found[1] or d))
    return NormalizationTransform(d) if name in ("L2norm", "L2Norm") else None


def _leaf(d: int, name: str, metric: int) -> Index | None:
    if found := re.fullmatch(r"HNSW(\d*)(?:[,_]Flat)?", name):
        return IndexHNSWFlat(d, int(found[1] or 32), metric)
    coarse = re.fullmatch(r"IVF(\d+)([kM]?)(?:_HNSW(\d*))?,(.*)", name)
    name, lists = coarse[4] if coarse else name, None
    if coarse:
        quantizer = (
            IndexFlat(d, metric) if coarse[3] is None else IndexHNSWFlat(d, int(coarse[3] or 32), metric)
        )
        lists = quantizer, d, int(coarse[1]) << {"": 0, "k": 10, "M": 20}[coarse[2]]
    if name == "Flat":
        return IndexIVFFlat(*lists, metric) if lists else IndexFlat(d, metric)
    if (qtype := _SCALAR_TYPES.get(name)) is not None:
        return (
            IndexIVFScalarQuantizer(*lists, qtype, metric)
            if lists
            else IndexScalarQuantizer(d, qtype, metric)
        )
    if found := re.fullmatch(r"PQ(\d+)(?:x(\d+))?(?:np)?", name):
        codes, bits = int(found[1]), int(found[2] or 8)
        return IndexIVFPQ(*lists, codes, bits, metric) if lists else IndexPQ(d, codes, bits, metric)
    if found := re.fullmatch(r"RaBitQ(\d?)", name):
        bits = int(found[1] or 1)
        return IndexIVFRaBitQ(*lists, metric, True, bits) if lists else IndexRaBitQ(d, metric, bits)
    return None
