"""Faiss's quantizers: their settings, what they learn, and their part of a file."""

import abc
import math
from typing import Any

import numpy as np

from .. import Quantizer, _native
from .._arrays import Rows
from .._attributes import KnownAttributes
from ._settings import METRIC_INNER_PRODUCT, METRIC_L1, Fixed, Vector, positive, unsupported
from ._wire import Header, Reader, counted, pack

# A codec is trained on a sample of at most this many rows.
TRAINING_ROWS = 100_000


class Codec(KnownAttributes, abc.ABC):
    _d: int
    _is_trained = False

    @property
    def d(self) -> int:
        return self._d

    @property
    @abc.abstractmethod
    def code_size(self) -> int: ...

    @abc.abstractmethod
    def _train(self, rows: Any, device: str) -> None: ...

    @abc.abstractmethod
    def _pack(self) -> bytes: ...

    def _for_file(self, codes: Any, centroid: Any) -> Any:
        """An engine's codes of rows near this centroid, as Faiss has them."""
        return codes


def check_metric(metric: int, index: object) -> None:
    if metric == METRIC_L1:
        raise unsupported(f"METRIC_L1 in {type(index).__name__}", "store the rows flat")


class ScalarQuantizer(Codec):
    QT_8bit, QT_4bit, QT_8bit_uniform, QT_4bit_uniform, QT_fp16 = range(5)
    QT_8bit_direct, QT_6bit, QT_bf16, QT_8bit_direct_signed = range(5, 9)
    RS_minmax = 0

    rangestat = Fixed(RS_minmax)
    rangestat_arg = Fixed(0.0)

    _BITS = (8, 4, 8, 4, 16, 8, 6, 16, 8)
    _BY_COLUMN = (QT_8bit, QT_4bit, QT_6bit)
    _UNIFORM = (QT_8bit_uniform, QT_4bit_uniform)
    _DIRECT = (QT_8bit_direct, QT_8bit_direct_signed)

    def __init__(self, d: int, qtype: int) -> None:
        if qtype not in range(len(self._BITS)):
            raise unsupported(f"the ScalarQuantizer of qtype {qtype}", "use QT_8bit, QT_4bit or their like")
        self._d, self._qtype, self._ranges = d, qtype, np.empty(0, np.float32)
        self._is_trained = qtype not in self._BY_COLUMN + self._UNIFORM

    @property
    def qtype(self) -> int:
        return self._qtype

    @property
    def code_size(self) -> int:
        return (self._d * self._BITS[self._qtype] + 7) // 8

    @property
    def trained(self) -> Vector:
        return Vector(self._ranges)

    def _train(self, rows: Any, device: str) -> None:
        if self._qtype in self._BY_COLUMN + self._UNIFORM:
            axis = 0 if self._qtype in self._BY_COLUMN else None
            self._ranges, self._is_trained = np.hstack([rows.min(axis), np.ptp(rows, axis)]), True

    def _pack(self) -> bytes:
        return pack("iifQQ", self._qtype, 0, 0, self._d, self.code_size) + counted(self._ranges)

    @staticmethod
    def _unpack(file: Reader, header: Header) -> "ScalarQuantizer":
        read = ScalarQuantizer(header.d, file.unpack("iifQQ")[0])
        read._ranges = file.array("f4").copy()
        read._is_trained |= bool(read._ranges.size)
        return read


class ProductQuantizer(Codec):
    def __init__(self, d: int, M: int, nbits: int) -> None:
        if d % positive(M, "M"):
            raise RuntimeError(f"M is {M}, which does not divide the dimension {d}")
        if nbits not in range(4, 9):
            raise unsupported(f"PQ codes of {nbits} bits", "use 4 to 8")
        self._d, self._codes, self._bits = d, M, nbits
        self._centroids = np.zeros(d << nbits, np.float32)

    @property
    def M(self) -> int:
        return self._codes

    @property
    def nbits(self) -> int:
        return self._bits

    @property
    def ksub(self) -> int:
        return 1 << self._bits

    @property
    def dsub(self) -> int:
        return self._d // self._codes

    @property
    def code_size(self) -> int:
        return (self._codes * self._bits + 7) // 8

    @property
    def centroids(self) -> Vector:
        return Vector(self._centroids)

    def _train(self, rows: Any, device: str) -> None:
        self._centroids = Quantizer.train(rows, f"pq{self._codes}x{self._bits}", device=device).parameters
        self._is_trained = True

    def _pack(self) -> bytes:
        return pack("QQQ", self._d, self._codes, self._bits) + counted(self._centroids)

    @staticmethod
    def _unpack(file: Reader, header: Header) -> "ProductQuantizer":
        _, codes, bits = file.unpack("QQQ")
        read = ProductQuantizer(header.d, codes, bits)
        read._centroids, read._is_trained = file.array("f4").copy(), header.is_trained
        return read


class RaBitQuantizer(Codec):
    """As in Faiss, it does not rotate the rows. `RR` in a factory string does."""

    _is_trained = True

    def __init__(self, d: int, metric: int, nb_bits: int) -> None:
        if nb_bits not in range(1, 9):
            raise unsupported(f"RaBitQ codes of {nb_bits} bits", "use 1 to 8")
        self._d, self._metric, self._bits = d, metric, nb_bits

    @property
    def nb_bits(self) -> int:
        return self._bits

    @property
    def code_size(self) -> int:
        lower = 12 + (self._d * (self._bits - 1) + 7) // 8 if self._bits > 1 else 0
        return (self._d + 7) // 8 + 8 + lower

    def _train(self, rows: Any, device: str) -> None:
        """It learns nothing."""

    def _tag(self, start: bytes) -> bytes:
        return start + (b"rr" if self._bits > 1 else b"rq")

    def _pack(self) -> bytes:
        return pack("QQi", self._d, self.code_size, self._metric) + pack("Q", self._bits) * (self._bits > 1)

    @staticmethod
    def _unpack(file: Reader, tag: bytes) -> int:
        """Returns the number of bits."""
        file.unpack("QQi")
        return int(file.unpack("Q")[0]) if tag.endswith(b"rr") else 1

    def _for_file(self, codes: Any, centroid: Any) -> Any:
        """The inverse of `crates/faiss/src/rabitq.rs`: signs and factors, then lower bits and factors."""
        d, bits, is_product = self._d, self._bits, self._metric == METRIC_INNER_PRODUCT
        nothing = Rows(np.empty((0, 1), np.float32), "parameters").capsule
        decoder = Quantizer(_native.Quantizer.from_parameters("cpu", f"rq{bits}-unrotated", d, nothing, None))
        decoded, centroid = decoder.decode(codes).astype(float), centroid.astype(float)
        scale, correction = codes[:, -8:].copy().view(np.float32).astype(float).T
        steps = np.divide(decoded, scale[:, None], out=np.zeros_like(decoded), where=scale[:, None] != 0)
        levels = np.rint(steps + (2**bits - 1) / 2).astype(np.uint8)

        squares, along = (decoded**2).sum(1), decoded @ centroid - correction
        # Under L2 this is the residual's squared length. For products, it is that less the row's.
        offset = -2 * along - centroid @ centroid if is_product else squares + correction
        signs = np.packbits(levels >> (bits - 1), axis=1, bitorder="little")
        if bits == 1:
            return np.hstack([signs, _floats(offset, scale * math.sqrt(d) / 2)])

        # Faiss rules rows out by their signs first. Those factors come from the decoded row, whose sizes
        # vary less than the true ones, so the error counts as at least that of normal values.
        sizes = np.maximum(np.abs(decoded).sum(1), 1e-100)
        spread = np.maximum(squares * d / sizes**2, math.pi / 2) - 1
        error = (1.9 if is_product else 3.8) * np.sqrt(squares * spread / max(d - 1, 1))
        lower = (levels[:, :, None] >> np.arange(bits - 1, dtype=np.uint8) & 1).reshape(-1, d * (bits - 1))
        return np.hstack(
            [
                signs,
                _floats(offset, squares * math.sqrt(d) / sizes, error),
                np.packbits(lower, axis=1, bitorder="little"),
                _floats(along, scale) if is_product else _floats(offset, -2 * scale),
            ]
        )


def _floats(*columns: Any) -> Any:
    return np.stack(columns, 1).astype(np.float32).view(np.uint8)
