"""The values that a Faiss file is made of."""

import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ._settings import METRIC_L2

Pieces: TypeAlias = Iterator[bytes]

# Rows are copied out of an index in pieces of about this many bytes.
PIECE_BYTES = 64 << 20


class Header(NamedTuple):
    d: int
    ntotal: int
    is_trained: bool
    metric: int

    def pack(self, tag: bytes) -> bytes:
        fields = pack("iqqq?i", self.d, self.ntotal, 1 << 20, 1 << 20, self.is_trained, self.metric)
        return tag + fields + (pack("f", 0) if self.metric > METRIC_L2 else b"")


def pack(layout: str, *values: object) -> bytes:
    return struct.pack("<" + layout, *values)


def counted(values: Any) -> bytes:
    return pack("Q", values.size) + bytes(values.tobytes())


def damaged(problem: str) -> RuntimeError:
    return RuntimeError(f"the index file is damaged: {problem}")


class Reader:
    """A place in a file's bytes. `index` reads an index of any kind there."""

    def __init__(self, file: Any, index: Callable[["Reader"], Any]) -> None:
        self.file, self.place, self._index = file, 0, index

    def index(self) -> Any:
        return self._index(self)

    def take(self, size: int) -> Any:
        if not 0 <= size <= len(self.file) - self.place:
            raise damaged(f"it is cut short, at {len(self.file)} bytes")
        self.place += size
        return self.file[self.place - size : self.place]

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack("<" + layout, self.take(struct.calcsize("<" + layout)))

    def tag(self) -> bytes:
        return bytes(self.take(4))

    def array(self, dtype: str) -> Any:
        """A view of the file, which must not be kept."""
        return self.take(self.unpack("Q")[0] * np.dtype(dtype).itemsize).view(dtype)

    def header(self) -> Header:
        d, ntotal, _, _, is_trained, metric = self.unpack("iqqq?i")
        self.take(4 if metric > METRIC_L2 else 0)
        if d < 1 or ntotal < 0:
            raise damaged(f"it has {ntotal} rows of {d} dimensions")
        return Header(d, ntotal, is_trained, metric)

    def since(self, start: int) -> Any:
        return self.file[start : self.place]
