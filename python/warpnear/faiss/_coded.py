"""Indexes of codes without lists. Each engine is an IVF index with a single one."""

import abc
from typing import Any

import numpy as np

from ._clustering import sample
from ._codecs import TRAINING_ROWS, ProductQuantizer, RaBitQuantizer, ScalarQuantizer, check_metric
from ._leaf import Leaf, ListLeaf, lists_of
from ._settings import METRIC_L2, Fixed
from ._wire import Header, Pieces, Reader, counted, pack


class Coded(ListLeaf):
    _codec: Any
    _centre: Any = None

    def __init__(self, d: int, metric: int) -> None:
        super().__init__(d, metric)
        check_metric(metric, self)

    @property
    def code_size(self) -> int:
        return int(self._codec.code_size)

    @abc.abstractmethod
    def _tag(self) -> bytes: ...

    def _ending(self) -> bytes:
        """What follows the codes in a file."""
        return b""

    def _is_trained(self) -> bool:
        return bool(self._codec._is_trained)

    def _train(self, rows: Any) -> None:
        refuse_training_again(self)
        self._learn(sample(rows, TRAINING_ROWS, 0))
        self._reset()

    def _learn(self, rows: Any) -> None:
        self._codec._train(rows, self._device)

    def _model(self) -> bytes:
        header = Header(self._d, 0, self._is_trained(), self._metric).pack(self._tag())
        return b"".join([header, self._codec._pack(), pack("Q", 0), self._ending()])

    def _write(self) -> Pieces:
        self._check_whole()
        yield self._header(self._tag()) + self._codec._pack() + pack("Q", self._ntotal * self.code_size)
        for codes, ids in lists_of(self._engine()) if self._ntotal else ():
            yield self._codec._for_file(codes[np.argsort(ids)], self._centre).tobytes()
        yield self._ending()

    def _adopt(self, file: Any, header: Header) -> Any:
        self._held, self._ntotal = (
            self._import(file) if header.ntotal or self.is_trained else None,
            header.ntotal,
        )
        return self


def refuse_training_again(index: Leaf) -> None:
    if index.ntotal:
        raise RuntimeError(f"training again would spoil the codes of {index.ntotal} rows; `reset` first")


class IndexScalarQuantizer(Coded):
    def __init__(self, d: int, qtype: int, metric: int = METRIC_L2) -> None:
        super().__init__(d, metric)
        self._codec = ScalarQuantizer(self._d, qtype)

    @property
    def sq(self) -> ScalarQuantizer:
        codec: ScalarQuantizer = self._codec
        return codec

    def _tag(self) -> bytes:
        return b"IxSQ"

    @classmethod
    def _read(cls, file: Reader) -> Any:
        start, _, header = file.place, file.tag(), file.header()
        index = cls(header.d, ScalarQuantizer.QT_8bit, header.metric)
        index._codec = ScalarQuantizer._unpack(file, header)
        file.array("u1")
        return index._adopt(file.since(start), header)


class IndexPQ(Coded):
    ST_PQ = 0
    search_type = Fixed(ST_PQ)
    do_polysemous_training = Fixed(False)

    def __init__(self, d: int, M: int, nbits: int, metric: int = METRIC_L2) -> None:
        super().__init__(d, metric)
        self._codec = ProductQuantizer(self._d, M, nbits)

    @property
    def pq(self) -> ProductQuantizer:
        codec: ProductQuantizer = self._codec
        return codec

    def _tag(self) -> bytes:
        return b"IxPq"

    def _ending(self) -> bytes:
        return pack("i?i", self.ST_PQ, False, self.pq.M * self.pq.nbits + 1)

    @classmethod
    def _read(cls, file: Reader) -> Any:
        start, _, header = file.place, file.tag(), file.header()
        codec = ProductQuantizer._unpack(file, header)
        index = cls(header.d, codec.M, codec.nbits, header.metric)
        file.array("u1")
        index._codec, index.search_type = codec, file.unpack("i?i")[0]
        return index._adopt(file.since(start), header)


class IndexRaBitQ(Coded):
    qb = Fixed(0)
    centered = Fixed(False)

    def __init__(self, d: int, metric: int = METRIC_L2, nb_bits: int = 1) -> None:
        super().__init__(d, metric)
        self._codec, self._centre = RaBitQuantizer(self._d, metric, nb_bits), np.empty(0, np.float32)

    @property
    def rabitq(self) -> RaBitQuantizer:
        codec: RaBitQuantizer = self._codec
        return codec

    def _tag(self) -> bytes:
        return self.rabitq._tag(b"Ix")

    def _ending(self) -> bytes:
        return counted(self._centre) + pack("B", 0)

    def _is_trained(self) -> bool:
        return bool(self._centre.size)

    def _learn(self, rows: Any) -> None:
        self._centre = rows.mean(0, float).astype(np.float32)

    @classmethod
    def _read(cls, file: Reader) -> Any:
        start, tag, header = file.place, file.tag(), file.header()
        index = cls(header.d, header.metric, RaBitQuantizer._unpack(file, tag))
        _, index._centre, _ = file.array("u1"), file.array("f4").copy(), file.take(1)
        return index._adopt(file.since(start), header)
