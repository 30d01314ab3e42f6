"""What differs between array libraries. None of them is imported unless the caller has done so."""

import contextlib
import functools
import sys
from collections.abc import Iterator, Set
from typing import Any

import numpy as np

from . import _native
from ._columns import as_numbers
from ._results import Neighbors
from ._types import Array

# DLPack's numbers. Each thread's own stream, on which warpnear works, waits for the legacy one.
ON_CPU = 1
LEGACY_STREAM = 1


class NumPy:
    """The library of anything that is not another's array, and the base of the others."""

    def adopt(self, array: Array) -> Array:
        """The array in a form that the other methods take."""
        if type(array) is np.ndarray and not array.dtype.hasobject:
            return array
        if isinstance(array, Set | Iterator):
            return np.asarray(list(array))
        if hasattr(array, "__dlpack__") and not hasattr(array, "__array__"):
            return np.from_dlpack(array)
        if hasattr(array, "toarray"):
            raise TypeError("sparse matrices are not supported; make the matrix dense with toarray()")
        return as_numbers(array)

    def type_name(self, array: Array) -> str:
        return str(array.dtype.name)

    def capsule(self, array: Array, type_name: str) -> object:
        """Lends the array as this type. It is copied only if it has another, or is not stored by rows."""
        if type_name == "bfloat16":
            type_name = "float32"
        if not (array.flags.aligned and is_by_rows(array.shape, array.strides, array.itemsize)):
            array = np.array(array, type_name, order="C")
        return array.astype(type_name, copy=False).__dlpack__(max_version=(1, 0))

    def room(self, like: Array, shape: tuple[int, ...], type_name: str) -> tuple[Array, object]:
        """An array for a result, and its capsule."""
        array = np.zeros(shape, type_name)
        return array, array.__dlpack__()

    def quick_room(self, queries: Array, k: int) -> Neighbors | None:
        """Room for a search, if the native module can take it and the queries just as they are."""
        return None

    def deliver(self, like: Array, result: Array) -> Array:
        """A result in NumPy, or from `room`, as an array of the kind of `like` and on its device."""
        return result

    def to_numpy(self, array: Array) -> Any:
        return array


class Torch(NumPy):
    """Results are in torch's own memory, whose allocator knows which streams may still use it."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._types = vars(torch)
        self._is_direct = _native.takes_directly(torch.Tensor)

    def adopt(self, array: Array) -> Array:
        array = array.detach() if array.requires_grad else array
        if self._is_plain(array):
            return array
        if array.is_nested or array.layout is not self._torch.strided:
            raise TypeError("sparse and nested tensors are not supported; make the tensor dense")
        return array.clone()

    def _is_plain(self, array: Array) -> bool:
        """Whether its values are those in its memory, which is all that DLPack lends."""
        is_dense = array.layout is self._torch.strided and not array.is_nested
        return is_dense and not (array.is_neg() or array._is_zerotensor())

    def type_name(self, array: Array) -> str:
        return str(array.dtype).removeprefix("torch.")

    def capsule(self, array: Array, type_name: str) -> object:
        if array.dtype != (dtype := self._types[type_name]):
            array = array.to(dtype)
        if not (array.is_contiguous() or is_by_rows(array.shape, array.stride(), 1)):
            array = array.contiguous()
        return self._lend(array)

    def room(self, like: Array, shape: tuple[int, ...], type_name: str) -> tuple[Array, object]:
        array = (like.new_empty if like.is_cuda else like.new_zeros)(shape, dtype=self._types[type_name])
        return array, self._lend(array)

    def deliver(self, like: Array, result: Array) -> Array:
        return self._torch.from_numpy(result).to(like.device) if type(result) is np.ndarray else result

    def to_numpy(self, array: Array) -> Any:
        # NumPy lacks bfloat16 and the 8-bit floats.
        is_small_float = array.is_floating_point() and array.element_size() < 4
        return (array.float() if is_small_float else array).cpu().numpy()

    def _lend(self, array: Array) -> object:
        if array.is_cuda:
            self._wait(array.get_device())
        # `__dlpack__` is slow, and refuses a tensor on any but the current card.
        return array if self._is_direct else self._torch.utils.dlpack.to_dlpack(array)

    def _wait(self, card: int) -> None:
        # Having the legacy stream wait for this one instead would hold up the searches of every thread.
        if (stream := self._torch.cuda.current_stream(card)).cuda_stream:
            stream.synchronize()


class QuickTorch(Torch):
    """A search for one query takes tens of microseconds on a card, and `torch.empty` takes two.

    So this uses the private functions that the code from `torch.compile` does. Making it fails without them.
    """

    def __init__(self, torch: Any) -> None:
        super().__init__(torch)
        self._id_type, self._distance_type = torch.int64, torch.float32
        self._empty = torch._C._dynamo.guards._empty_strided_cuda
        self._current_card = torch._C._cuda_getDevice
        self._stream_number = torch._C._cuda_getCurrentRawStream
        self._stream = functools.lru_cache(lambda card, number: torch.cuda.current_stream(card))

    def quick_room(self, queries: Array, k: int) -> Neighbors | None:
        rows, card = self._is_direct and self._is_plain(queries) and _native.plain_rows(queries) or (0, -1)
        if card < 0 or card != self._current_card():
            return None
        shape, strides, empty = (rows, k), (k, 1), self._empty
        room = Neighbors(empty(shape, strides, self._id_type), empty(shape, strides, self._distance_type))
        self._wait(card)
        return room

    def _wait(self, card: int) -> None:
        if number := self._stream_number(card):
            self._stream(card, number).synchronize()


class CuPy(NumPy):
    def adopt(self, array: Array) -> Array:
        return array

    def capsule(self, array: Array, type_name: str) -> object:
        with array.device:
            order = "K" if is_by_rows(array.shape, array.strides, array.itemsize) else "C"
            return array.astype(type_name, order, copy=False).__dlpack__(stream=LEGACY_STREAM)

    def room(self, like: Array, shape: tuple[int, ...], type_name: str) -> tuple[Array, object]:
        with like.device:
            array = sys.modules["cupy"].empty(shape, type_name)
            return array, array.__dlpack__(stream=LEGACY_STREAM)

    def deliver(self, like: Array, result: Array) -> Array:
        with like.device:
            return sys.modules["cupy"].asarray(result)

    def to_numpy(self, array: Array) -> Any:
        return array.get()


class Standard(NumPy):
    """Any library of the array API standard. JAX's arrays never change, so results pass through NumPy."""

    def adopt(self, array: Array) -> Array:
        if is_sharded(array):
            return np.asarray(array)
        is_for_numpy = array.__dlpack_device__()[0] == ON_CPU and self.type_name(array) != "bfloat16"
        return np.from_dlpack(array) if is_for_numpy else array

    def type_name(self, array: Array) -> str:
        return str(array.dtype).rpartition(".")[2]

    def capsule(self, array: Array, type_name: str) -> object:
        # JAX has no int64 unless it is asked to.
        if isinstance(array, np.ndarray) or type_name == "int64" != self.type_name(array):
            return super().capsule(self.to_numpy(array), type_name)
        if self.type_name(array) != type_name:
            library = array.__array_namespace__()
            array = library.astype(array, getattr(library, type_name))
        return array.__dlpack__(stream=None if array.__dlpack_device__()[0] == ON_CPU else LEGACY_STREAM)

    def deliver(self, like: Array, result: Array) -> Array:
        library = like.__array_namespace__()
        array = library.asarray(result, device=None if is_sharded(like) else like.device)
        if (
            result.dtype == np.int64
            and self.type_name(array) == "int32"
            and (result != result.astype("i4")).any()
        ):
            raise OverflowError(
                f"the ids do not fit {library.__name__}'s 32-bit integers; enable 64-bit ones"
            )
        return array

    def to_numpy(self, array: Array) -> Any:
        return np.asarray(array)


@functools.lru_cache
def library_of(kind: type) -> NumPy:
    """The library of arrays of this class."""
    if issubclass(kind, np.ndarray):
        return NumPy()
    if issubclass(kind, tensor := getattr(sys.modules.get("torch"), "Tensor", ())):
        with contextlib.suppress(AttributeError):
            if kind is tensor:
                return QuickTorch(sys.modules["torch"])
        return Torch(sys.modules["torch"])
    if issubclass(kind, getattr(sys.modules.get("cupy"), "ndarray", ())):
        return CuPy()
    return Standard() if hasattr(kind, "__array_namespace__") and hasattr(kind, "__dlpack__") else NumPy()


def is_sharded(array: Array) -> bool:
    """Whether it is one of JAX's that lies on several devices, which DLPack cannot describe."""
    return hasattr(array, "sharding") and len(array.sharding.device_set) > 1


def is_by_rows(shape: tuple[int, ...], strides: tuple[int, ...], size: int) -> bool:
    """Whether each row is contiguous, and starts a whole number of values after the end of the last."""
    if len(shape) == 1:
        return strides[0] == size
    return strides[1] == size and strides[0] >= shape[1] * size and strides[0] % size == 0
