"""What may be done to vectors before an index sees them. NumPy does it, on the host."""

import abc
from typing import Any

import numpy as np

from .. import Quantizer
from .._attributes import KnownAttributes
from .._types import Array
from ._clustering import sample
from ._index import checked_rows
from ._settings import Fixed, ShapeError, Vector, positive, runtime_errors, unsupported
from ._wire import Reader, counted, damaged, pack

_TRAINING_ROWS = 65_536
_SEED = 12345


def normalize_L2(x: Array) -> None:
    """Scales each row to unit length, in place. A row of zeros stays as it is."""
    if not isinstance(x, np.ndarray) or x.dtype != np.float32:
        raise TypeError("normalize_L2 works in place, so it needs a NumPy array of float32")
    if x.ndim != 2:
        raise ShapeError(f"the vectors have the shape {x.shape}, but must have (n, d)")
    _normalize(x)


def _normalize(rows: Any) -> None:
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=float))[:, None]
    with np.errstate(invalid="ignore"):
        np.divide(rows, lengths, out=rows, where=lengths > 0)


class VectorTransform(KnownAttributes, abc.ABC):
    _is_trained = True

    def __init__(self, d_in: int, d_out: int) -> None:
        self._d_in, self._d_out = positive(d_in, "d_in"), positive(d_out, "d_out")

    @property
    def d_in(self) -> int:
        return self._d_in

    @property
    def d_out(self) -> int:
        return self._d_out

    @property
    def is_trained(self) -> bool:
        return self._is_trained

    def train(self, x: Array) -> None:
        with runtime_errors():
            self._train(checked_rows(x, self._d_in), "cpu")

    def apply(self, x: Array) -> Array:
        self._check_trained()
        return self._apply(checked_rows(x, self._d_in))

    apply_py = apply

    def reverse_transform(self, x: Array) -> Array:
        self._check_trained()
        return self._reverse(checked_rows(x, self._d_out))

    def _check_trained(self) -> None:
        if not self._is_trained:
            raise RuntimeError(f"this {type(self).__name__} is not trained; call `train` first")

    def _ending(self) -> bytes:
        return pack("ii?", self._d_in, self._d_out, self._is_trained)

    def _train(self, rows: Any, device: str) -> None:
        """Some kinds learn nothing."""

    @abc.abstractmethod
    def _apply(self, rows: Any) -> Any: ...

    @abc.abstractmethod
    def _reverse(self, rows: Any) -> Any: ...

    @abc.abstractmethod
    def _pack(self) -> bytes: ...


class NormalizationTransform(VectorTransform):
    norm = Fixed(2.0)

    def __init__(self, d: int, norm: float = 2.0) -> None:
        super().__init__(d, d)
        self.norm = norm

    def _apply(self, rows: Any) -> Any:
        with np.errstate(over="ignore"):
            scaled = rows.astype(np.float32)
        if not np.array_equal(scaled, rows, equal_nan=True):
            # A power of two rounds nothing, and keeps the squares in range.
            wide = rows.astype(float)
            scaled = np.ldexp(wide, -np.frexp(np.abs(wide).max(1, keepdims=True))[1])
        _normalize(scaled)
        return scaled

    def _reverse(self, rows: Any) -> Any:
        return rows

    def _pack(self) -> bytes:
        return b"VNrm" + pack("f", 2.0) + self._ending()


class LinearTransform(VectorTransform):
    """`x` becomes `Ax + b`. One that is not of a subclass can only come from a file."""

    _tag = b"LTra"
    _is_trained = False

    def __init__(self, d_in: int, d_out: int) -> None:
        super().__init__(d_in, d_out)
        self._matrix: Any = np.empty(0, np.float32)
        self._bias: Any = np.empty(0, np.float32)
        self._inverse: Any = None

    @property
    def A(self) -> Vector:
        return Vector(self._matrix.ravel())

    @property
    def b(self) -> Vector:
        return Vector(self._bias)

    def _set(self, matrix: Any) -> None:
        self._matrix, self._inverse, self._is_trained = np.array(matrix, np.float32, order="C"), None, True

    def _train(self, rows: Any, device: str) -> None:
        raise unsupported(
            "training a LinearTransform", "a file does not say how, so train it before writing it"
        )

    def _apply(self, rows: Any) -> Any:
        with np.errstate(invalid="ignore"):
            turned = rows @ self._matrix.T
        return turned + self._bias if self._bias.size else turned

    def _reverse(self, rows: Any) -> Any:
        if self._inverse is None:
            self._inverse = np.linalg.pinv(self._matrix.astype(float)).astype(np.float32)
        return (rows - self._bias if self._bias.size else rows) @ self._inverse.T

    def _pack(self) -> bytes:
        values = counted(self._matrix) + counted(self._bias)
        return self._tag + pack("?", self._bias.size) + values + self._ending()


class RandomRotationMatrix(LinearTransform):
    _tag = b"rrot"

    def init(self, seed: int) -> None:
        side = max(self._d_in, self._d_out)
        rotation = np.linalg.qr(np.random.default_rng(seed).normal(size=(side, side)))[0]
        self._set(rotation[: self._d_out, : self._d_in])

    def _train(self, rows: Any, device: str) -> None:
        self.init(_SEED)


class OPQMatrix(LinearTransform):
    """A rotation that suits `M` codes of 8 bits. With a smaller `d2`, the principal components come first."""

    def __init__(self, d: int, M: int, d2: int = -1) -> None:
        super().__init__(d, d if d2 == -1 else d2)
        if self._d_out % positive(M, "M"):
            raise RuntimeError(f"M is {M}, which does not divide the dimension {self._d_out}")
        self._codes = M

    @property
    def M(self) -> int:
        return self._codes

    def _train(self, rows: Any, device: str) -> None:
        rows, axes = sample(rows, _TRAINING_ROWS, _SEED), np.eye(self._d_out, self._d_in, dtype=np.float32)
        if self._d_out < self._d_in:
            axes = np.linalg.eigh(np.cov(rows, rowvar=False))[1].T[-self._d_out :].astype(np.float32)
        if self._d_out != self._d_in:
            rows = rows @ axes.T
        rotation: Any = Quantizer.train(rows, f"opq{self._codes}", device=device).rotation
        self._set(rotation @ axes)


def read_transform(file: Reader) -> VectorTransform:
    tag = file.tag()
    if tag == b"VNrm":
        norm, d, _, _ = file.unpack("fii?")
        return NormalizationTransform(d, norm)
    if settings := {b"PCAm": 5, b"PcAm": 9, b"Pcam": 13}.get(tag):
        # Its settings, mean, eigenvalues and eigenvectors, of which the matrix was made.
        file.take(settings), file.array("f4"), file.array("f4"), file.array("f4")
    elif tag not in (b"LTra", b"rrot"):
        raise unsupported(f"the transform {tag!r}", "use OPQ, RR, PCA, L2norm or a LinearTransform")
    (has_bias,), matrix, bias = file.unpack("?"), file.array("f4"), file.array("f4")
    d_in, d_out, is_trained = file.unpack("ii?")
    transform = (RandomRotationMatrix if tag == b"rrot" else LinearTransform)(d_in, d_out)
    if is_trained:
        if len(matrix) != d_in * d_out or (has_bias and len(bias) != d_out):
            raise damaged(f"its transform from {d_in} to {d_out} dimensions has {len(matrix)} values")
        transform._set(matrix.reshape(d_out, d_in))
        transform._bias = bias[: d_out * has_bias].copy()
    return transform
