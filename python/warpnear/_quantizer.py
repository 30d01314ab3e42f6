from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import Codes, Rows, device_name, unsigned
from ._attributes import KnownAttributes
from ._devices import nearest_device
from ._types import Array, Device


class Quantizer(KnownAttributes):
    """Turns vectors into compact codes and back. With Faiss's parameters, SQ and PQ codes are Faiss's."""

    def __init__(self, native: _native.Quantizer) -> None:
        """Use `train`."""
        if not isinstance(native, _native.Quantizer):
            raise TypeError("make a quantizer with Quantizer.train")
        self._native = native

    @classmethod
    def train(cls, rows: Array, codec: str, *, seed: int = 0, device: Device = None) -> "Quantizer":
        """Trains a codec such as `sq8`, `rq4`, `pq32` or `opq32x4`. Rows that are not finite are ignored."""
        given = Rows(rows, "rows")
        return cls(_native.Quantizer.train(device_name(device), given.capsule, codec, **unsigned(seed=seed)))

    @property
    def device(self) -> str:
        return self._native.facts()[0]

    @property
    def codec(self) -> str:
        return self._native.facts()[1]

    @property
    def dim(self) -> int:
        return self._native.facts()[2]

    @property
    def code_bytes(self) -> int:
        return self._native.facts()[3]

    def encode(self, rows: Array) -> Array:
        """A row of `code_bytes` uint8 for each vector."""
        given = Rows(rows, "rows")
        codes, capsule = given.room((given.shape[0], self.code_bytes), "uint8")
        self._native.encode(given.capsule, capsule)
        return given.deliver(codes)

    def decode(self, codes: Array) -> Array:
        """The float32 vector that each code stands for."""
        given = Codes(codes)
        rows, capsule = given.room((given.shape[0], self.dim), "float32")
        self._native.decode(given.capsule, capsule)
        return given.deliver(rows)

    @property
    def parameters(self) -> NDArray[np.float32]:
        """The trained ranges or codebooks, flat and in Faiss's layout; or the signs of RaBitQ's rotation."""
        return np.frombuffer(self._native.parameters(), np.float32)

    @property
    def rotation(self) -> NDArray[np.float32] | None:
        """The matrix `A`, if product quantization encodes `A @ x` in place of `x`."""
        matrix = self._native.rotation()
        return None if matrix is None else np.frombuffer(matrix, np.float32).reshape(self.dim, self.dim)

    def __repr__(self) -> str:
        return f"<Quantizer {self.codec} of {self.dim} dimensions on {self.device}>"

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("device", "codec", "dim", "parameters", "rotation")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        device, codec, dim = nearest_device(state["device"]), state["codec"], state["dim"]
        parameters = Rows(state["parameters"][None], "parameters").capsule
        rotation = None if state["rotation"] is None else Rows(state["rotation"], "rotation").capsule
        self._native = _native.Quantizer.from_parameters(device, codec, dim, parameters, rotation)
