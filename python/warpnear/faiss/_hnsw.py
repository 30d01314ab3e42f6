"""Faiss's graph index, as CAGRA."""

import os
import tempfile
from typing import Any

import numpy as np

from .. import CagraIndex
from .._attributes import KnownAttributes
from .._warnings import warn_caller
from ._leaf import Leaf
from ._parameters import Request, SearchParametersHNSW
from ._settings import METRIC_L2, Fixed, metric_name, positive, unsupported
from ._wire import Pieces, Reader, damaged, pack

_MOST_M = 256
_MOST_CANDIDATES = 1024


class IndexHNSWFlat(Leaf):
    """A CAGRA graph with `2 * M` links a row, as HNSW's lowest level has. `efSearch` is a walk's width."""

    _advice = dict.fromkeys(
        ("efsearch", "efconstruction", "nprobe"), "the settings are those of `index.hnsw`"
    )

    def __init__(self, d: int, M: int, metric: int = METRIC_L2) -> None:
        super().__init__(d, metric)
        if not 1 <= M <= _MOST_M:
            raise unsupported(f"an HNSW graph whose M is {M}", f"make it 1 to {_MOST_M}")
        self._degree, self._ef_construction, self._ef_search = 2 * M, 40, 16

    @property
    def hnsw(self) -> "HNSW":
        return HNSW(self)

    def _empty(self) -> CagraIndex:
        return CagraIndex.build(
            np.empty((0, self._d), np.float32),
            metric=metric_name(self._metric),
            degree=self._degree,
            intermediate_degree=min(max(self._ef_construction, 3 * self._degree // 2), _MOST_CANDIDATES),
            device=self._device,
        )

    def _effort(self, request: Request) -> dict[str, int]:
        own = request.own(SearchParametersHNSW, self)
        return {"width": self._ef_search if own is None else positive(own.efSearch, "efSearch")}

    def _model(self) -> object:
        return "graph", self._d, self._metric

    def _write(self) -> Pieces:
        self._check_whole()
        engine = self._renumbered(np.ones(self._ntotal, bool)) if self._gone.size else self._engine()
        with tempfile.TemporaryDirectory() as folder:
            engine.export_faiss(path := os.path.join(folder, "graph"), width=self._ef_search)
            file = Reader(np.fromfile(path, np.uint8), self._read)
        file.tag(), file.header(), _links(file)
        yield file.since(0).tobytes() + pack("i", self._ef_construction)
        yield file.file[file.place + 4 :].tobytes()

    @classmethod
    def _read(cls, file: Reader) -> "IndexHNSWFlat":
        start, tag, (d, ntotal, _, metric) = file.place, file.tag(), file.header()
        # How Faiss's own CAGRA seeds its searches.
        file.take({b"IHNc": 6, b"IHc2": 10}.get(tag, 0))
        index = cls(d, min((_links(file) + 1) // 2, _MOST_M), metric)
        index._ef_construction, index._ef_search, _ = file.unpack("iii")
        file.tag(), file.header(), file.array("f4")
        index._held, index._ntotal = (
            index._import(file.since(start), "efConstruction") if ntotal else None,
            ntotal,
        )
        return index


def _links(file: Reader) -> int:
    """Passes over a graph, up to its `efConstruction`, and returns the degree of its lowest level."""
    _, room, *_ = (file.array(dtype) for dtype in ("f8", "i4", "i4", "u8", "i4"))
    file.unpack("ii")
    if len(room) < 2:
        raise damaged("its graph has no levels")
    return int(room[1])


class HNSW(KnownAttributes):
    """The settings of an `IndexHNSWFlat`."""

    _settings = ("efSearch", "efConstruction")
    check_relative_distance = Fixed(True)
    search_bounded_queue = Fixed(True)

    def __init__(self, index: Any) -> None:
        self._index = index

    @property
    def efSearch(self) -> int:
        return int(self._index._ef_search)

    @efSearch.setter
    def efSearch(self, width: int) -> None:
        self._index._ef_search = positive(width, "efSearch")

    @property
    def efConstruction(self) -> int:
        """How many nearest rows the links are chosen from: at least `3 * M`, and at most 1,024."""
        return int(self._index._ef_construction)

    @efConstruction.setter
    def efConstruction(self, candidates: int) -> None:
        index, candidates = self._index, positive(candidates, "efConstruction")
        if not index.ntotal:
            index.reset()
        elif candidates != index._ef_construction:
            warn_caller("efConstruction has no effect on a graph that has rows; set it before the first add")
        index._ef_construction = candidates
