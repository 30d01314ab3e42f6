"""Indexes with inverted lists."""

import abc
from typing import Any

import numpy as np

from .._warnings import warn_caller
from ._clustering import ClusteringParameters, cluster, sample
from ._codecs import TRAINING_ROWS, ProductQuantizer, RaBitQuantizer, ScalarQuantizer, check_metric
from ._coded import refuse_training_again
from ._flat import IndexFlat, flat_opening
from ._hnsw import IndexHNSWFlat
from ._index import Index
from ._leaf import Leaf, ListLeaf, add_to_lists, lists_of
from ._parameters import Request, SearchParametersIVF
from ._selectors import IDSelector
from ._settings import METRIC_INNER_PRODUCT, METRIC_L2, Fixed, positive, unsupported
from ._wire import Header, Pieces, Reader, counted, damaged, pack


class DirectMap:
    """`reconstruct` needs no map here. Asking for one puts it in the index's file, for Faiss."""

    NoMap, Array, Hashtable = range(3)


class IndexIVF(ListLeaf):
    """The `quantizer` holds the centroids, and its metric chooses lists. `train` fills one that is empty."""

    _settings = ("nprobe", "cp", "verbose", "own_fields")
    _advice = {}
    _codec: Any = None
    _by_residual = False
    _direct_map = DirectMap.NoMap
    # That of the quantizer when the engine took its centroids.
    _quantizer_version: object = None

    # Python owns the quantizer either way.
    own_fields = False
    max_codes = Fixed(0)
    parallel_mode = Fixed(0)
    quantizer_trains_alone = Fixed(0)
    clustering_index = Fixed(None)

    def __init__(self, quantizer: Index, d: int, nlist: int, metric: int) -> None:
        super().__init__(d, metric)
        self._nlist, self._nprobe, self.quantizer = positive(nlist, "nlist"), 1, quantizer
        self.cp = ClusteringParameters(niter=10, spherical=metric == METRIC_INNER_PRODUCT)

    @property
    def nlist(self) -> int:
        return self._nlist

    @property
    def nprobe(self) -> int:
        return self._nprobe

    @nprobe.setter
    def nprobe(self, nprobe: int) -> None:
        self._nprobe = positive(nprobe, "nprobe")

    @property
    def quantizer(self) -> Index:
        return self._quantizer

    @quantizer.setter
    def quantizer(self, quantizer: Index) -> None:
        if not isinstance(quantizer, IndexFlat | IndexHNSWFlat):
            raise unsupported(f"{quantizer!r} as a coarse quantizer", "use an IndexFlat of warpnear.faiss")
        if quantizer.d != self._d:
            raise RuntimeError(f"the quantizer has {quantizer.d} dimensions, but the index has {self._d}")
        if isinstance(quantizer, IndexHNSWFlat):
            warn_caller(
                "a search ranks all centroids exactly, so the quantizer's efSearch has no effect on it"
            )
        self._quantizer: Index = quantizer

    @property
    def by_residual(self) -> bool:
        return self._by_residual

    @by_residual.setter
    def by_residual(self, by_residual: bool) -> None:
        if by_residual == self._by_residual:
            return
        if self._codec is None or isinstance(self._codec, RaBitQuantizer):
            raise unsupported(f"{type(self).__name__}.by_residual = {by_residual}", "leave it as it is")
        if self._is_trained():
            raise RuntimeError("`by_residual` cannot change once the index is trained; set it before `train`")
        self._by_residual = bool(by_residual)

    @property
    def code_size(self) -> int:
        return 4 * self._d if self._codec is None else int(self._codec.code_size)

    def make_direct_map(self, new_maintain_direct_map: bool = True) -> None:
        self.set_direct_map_type(DirectMap.Array if new_maintain_direct_map else DirectMap.NoMap)

    def set_direct_map_type(self, type: int) -> None:
        if type not in range(3):
            raise RuntimeError(f"there is no direct map of type {type}; use one of DirectMap's")
        self._direct_map = type

    @abc.abstractmethod
    def _tag(self) -> bytes: ...

    def _pack_codec(self) -> bytes:
        return b""

    def _unpack_codec(self, file: Reader, tag: bytes, header: Header) -> None:
        """Reads what `_pack_codec` gives."""

    def _is_trained(self) -> bool:
        return self._quantizer.ntotal == self._nlist and (self._codec is None or self._codec._is_trained)

    def _train(self, rows: Any) -> None:
        quantizer, learns = self._quantizer, isinstance(self._codec, ScalarQuantizer | ProductQuantizer)
        if learns:
            refuse_training_again(self)
        if is_new := quantizer.ntotal != self._nlist:
            centroids = cluster(rows, self._nlist, self.cp, self._device, cuts_cells=True)[0]
            # The caller's quantizer changes only once nothing can fail.
            quantizer = IndexFlat(self._d, quantizer.metric_type)
            quantizer._device = self._device
            quantizer.add(centroids)
        if learns:
            some = sample(rows, TRAINING_ROWS, self.cp.seed)
            if self._by_residual:
                some = some - quantizer.reconstruct_batch(quantizer.assign(some, 1)[:, 0])
            self._codec._train(some, self._device)
            self._held = None
        if is_new:
            self._quantizer.reset()
            self._quantizer.add(centroids)

    def _engine(self) -> Any:
        """The caller may change the quantizer at any time, and the rows then stay in their lists."""
        if self._held is None or self._quantizer_version is not self._quantizer._version:
            self._check_trained()
            engine = self._empty()
            if self._held is not None:
                self._transfer(self._held, engine, lambda ids: ids)
            self._held, self._quantizer_version = engine, self._quantizer._version
        return self._held

    def _model(self) -> bytes:
        quantizer, nlist = self._quantizer, self._nlist
        return b"".join(
            [
                Header(self._d, 0, self._is_trained(), self._metric).pack(self._tag()) + pack("QQ", nlist, 1),
                flat_opening(self._d, quantizer.ntotal, quantizer.metric_type),
                quantizer.reconstruct_n().tobytes(),
                pack("BQ", DirectMap.NoMap, 0) + self._pack_codec(),
                b"ilar" + pack("QQ4sQ", nlist, self.code_size, b"sprs", 0),
            ]
        )

    def _effort(self, request: Request) -> dict[str, int]:
        own = request.own(SearchParametersIVF, self)
        return {"probes": min(self._nprobe if own is None else positive(own.nprobe, "nprobe"), self._nlist)}

    def _add_with_ids(self, rows: Any, ids: Any) -> None:
        self._store(rows, ids)

    def _insert(self, rows: Any, keys: Any) -> int:
        if self._quantizer.metric_type == METRIC_L2:
            return super()._insert(rows, keys)
        # The engine would choose lists by L2.
        lists, is_finite = np.full(len(rows), -1), np.isfinite(rows).all(1)
        lists[is_finite] = self._quantizer.assign(rows if is_finite.all() else rows[is_finite], 1)[:, 0]
        return add_to_lists(self._engine(), rows, lists, keys, are_codes=False)

    def _reconstruct(self, ids: Any) -> Any:
        return self._engine().reconstruct(ids)

    def _remove(self, sel: IDSelector) -> int:
        engine, listing = self._engine(), sel._listing(self._ntotal)
        ids = listing[0] if listing and not listing[1] else (held := engine.ids)[sel._mask(held)]
        removed: int = engine.remove(ids)
        self._ntotal -= removed
        return removed

    def _keep(self, stays: Any) -> None:
        """Its file has the keys, so those must be the ids."""
        self._replace(self._renumbered(stays), int(stays.sum()))

    def _merge(self, other: Leaf, add_id: int | None) -> None:
        self._take_in(other, self._ntotal if add_id is None else add_id)

    def _write(self) -> Pieces:
        ids = [ids for _, ids in lists_of(self._engine())] if self._ntotal else []
        sizes = np.array([len(some) for some in ids] or [0] * self._nlist, np.uint64)
        yield self._header(self._tag()) + pack("QQ", self._nlist, self._nprobe)
        yield from self._quantizer._write()
        yield self._pack_direct_map(ids) + self._pack_codec()
        yield b"ilar" + pack("QQ4s", self._nlist, self.code_size, b"full") + counted(sizes)
        if self._ntotal:
            for (codes, names), centroid in zip(
                lists_of(self._held), self._quantizer.reconstruct_n(), strict=True
            ):
                codes = codes if self._codec is None else self._codec._for_file(codes, centroid)
                yield codes.tobytes() + names.tobytes()

    def _pack_direct_map(self, lists: list[Any]) -> bytes:
        if self._direct_map == DirectMap.NoMap:
            return pack("BQ", DirectMap.NoMap, 0)
        pairs = [np.stack([ids, np.arange(len(ids)) + (number << 32)], 1) for number, ids in enumerate(lists)]
        table = np.concatenate([np.empty((0, 2), np.int64), *pairs])
        table = table[np.argsort(table[:, 0])]
        # An array cannot map other ids than the row numbers.
        if self._direct_map == DirectMap.Array and np.array_equal(table[:, 0], np.arange(self._ntotal)):
            return pack("B", DirectMap.Array) + counted(table[:, 1])
        return pack("BQQ", DirectMap.Hashtable, 0, len(table)) + bytes(table.tobytes())

    @classmethod
    def _read(cls, file: Reader) -> "IndexIVF":
        start, tag, header = file.place, file.tag(), file.header()
        nlist, nprobe = file.unpack("QQ")
        index = cls.__new__(cls)
        IndexIVF.__init__(index, file.index(), header.d, nlist, header.metric)
        index.nprobe = max(nprobe, 1)
        index.set_direct_map_type(file.unpack("B")[0])
        file.array("i8")
        file.take(16 * file.unpack("Q")[0] if index._direct_map == DirectMap.Hashtable else 0)
        index._unpack_codec(file, tag, header)
        if (lists := file.tag()) != b"ilar":
            raise unsupported(
                f"inverted lists of the kind {lists!r}", "write ArrayInvertedLists, the default"
            )
        (_, code_size, layout), sizes = file.unpack("QQ4s"), file.array("u8").tolist()
        rows = sum(sizes[1::2] if layout == b"sprs" else sizes)
        file.take(rows * (code_size + 8))
        if rows > header.ntotal:
            raise damaged(f"its lists hold {rows} rows of {header.ntotal}")
        if rows or index.is_trained:
            own = file.since(start)
            # Faiss counts the rows that are not finite, too.
            if rows < header.ntotal:
                own = np.concatenate([own[:8], np.array([rows]).view(np.uint8), own[16:]])
            index._held, index._quantizer_version = (
                index._import(own, "direct map"),
                index._quantizer._version,
            )
        index._ntotal = header.ntotal
        return index


class IndexIVFFlat(IndexIVF):
    def __init__(self, quantizer: Index, d: int, nlist: int, metric: int = METRIC_L2) -> None:
        super().__init__(quantizer, d, nlist, metric)

    def _tag(self) -> bytes:
        return b"IwFl"


class IndexIVFScalarQuantizer(IndexIVF):
    """The direct types hold no fractions, so by default they encode rows, and all others residuals."""

    def __init__(
        self,
        quantizer: Index,
        d: int,
        nlist: int,
        qtype: int,
        metric: int = METRIC_L2,
        by_residual: bool | None = None,
    ) -> None:
        super().__init__(quantizer, d, nlist, metric)
        check_metric(metric, self)
        self._codec = ScalarQuantizer(self._d, qtype)
        self._by_residual = qtype not in ScalarQuantizer._DIRECT if by_residual is None else bool(by_residual)

    @property
    def sq(self) -> ScalarQuantizer:
        codec: ScalarQuantizer = self._codec
        return codec

    def _tag(self) -> bytes:
        return b"IwSq"

    def _pack_codec(self) -> bytes:
        return self.sq._pack() + pack("Q?", self.code_size, self._by_residual)

    def _unpack_codec(self, file: Reader, tag: bytes, header: Header) -> None:
        self._codec, self._by_residual = ScalarQuantizer._unpack(file, header), file.unpack("Q?")[1]


class IndexIVFPQ(IndexIVF):
    _by_residual = True
    do_polysemous_training = Fixed(False)
    polysemous_ht = Fixed(0)
    scan_table_threshold = Fixed(0)

    def __init__(
        self, quantizer: Index, d: int, nlist: int, M: int, nbits_per_idx: int, metric: int = METRIC_L2
    ) -> None:
        super().__init__(quantizer, d, nlist, metric)
        check_metric(metric, self)
        self._codec = ProductQuantizer(self._d, M, nbits_per_idx)

    @property
    def pq(self) -> ProductQuantizer:
        codec: ProductQuantizer = self._codec
        return codec

    def _tag(self) -> bytes:
        return b"IwPQ"

    def _pack_codec(self) -> bytes:
        return pack("?Q", self._by_residual, self.code_size) + self.pq._pack()

    def _unpack_codec(self, file: Reader, tag: bytes, header: Header) -> None:
        self._by_residual, self._codec = file.unpack("?Q")[0], ProductQuantizer._unpack(file, header)


class IndexIVFRaBitQ(IndexIVF):
    _by_residual = True
    qb = Fixed(0)

    def __init__(
        self,
        quantizer: Index,
        d: int,
        nlist: int,
        metric: int = METRIC_L2,
        own_invlists: bool = True,
        nb_bits: int = 1,
    ) -> None:
        super().__init__(quantizer, d, nlist, metric)
        check_metric(metric, self)
        if not own_invlists:
            raise unsupported("own_invlists = False", "leave it True")
        self._codec = RaBitQuantizer(self._d, metric, nb_bits)

    @property
    def rabitq(self) -> RaBitQuantizer:
        codec: RaBitQuantizer = self._codec
        return codec

    def _tag(self) -> bytes:
        return self.rabitq._tag(b"Iw")

    def _pack_codec(self) -> bytes:
        return self.rabitq._pack() + pack("Q?B", self.code_size, True, 0)

    def _unpack_codec(self, file: Reader, tag: bytes, header: Header) -> None:
        self._codec = RaBitQuantizer(header.d, header.metric, RaBitQuantizer._unpack(file, tag))
        file.unpack("Q?B")
