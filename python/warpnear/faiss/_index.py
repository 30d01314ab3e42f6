"""What every index does, with Faiss's arguments and results."""

import abc
import operator
from typing import Any, ClassVar, TypeVar

import numpy as np

from .. import _index
from .._arrays import WIDE
from .._attributes import KnownAttributes
from .._results import Neighbors, RangeNeighbors
from .._types import Array
from ._parameters import Request, SearchParameters
from ._selectors import IDSelector, IDSelectorBatch, checked_ids
from ._settings import METRIC_INNER_PRODUCT, Fixed, ShapeError, metric_name, positive, runtime_errors
from ._wire import Header, Pieces, Reader

Copied = TypeVar("Copied")

_LARGEST = np.finfo(np.float32).max


class Index(KnownAttributes, abc.ABC):
    """Vectors are converted to float32, and results are NumPy arrays: distances first, and then ids.

    Searches may run side by side, but not beside a change.
    """

    _settings: ClassVar[tuple[str, ...]] = ("verbose",)
    _advice = {
        "nprobe": "only an IVF index has lists, and `extract_index_ivf` finds one within another index"
    }
    _element: type = np.float32

    verbose = False
    metric_arg = Fixed(0.0)

    def __init__(self, d: int, metric: int) -> None:
        metric_name(metric)
        self._d, self._metric, self._device = positive(d, "d"), metric, "cpu"
        self._note_change()

    @property
    def d(self) -> int:
        return self._d

    @property
    def metric_type(self) -> int:
        return self._metric

    @property
    @abc.abstractmethod
    def ntotal(self) -> int: ...

    @property
    def is_trained(self) -> bool:
        return self._is_trained()

    @is_trained.setter
    def is_trained(self, is_trained: bool) -> None:
        if is_trained != self._is_trained():
            raise RuntimeError(f"`is_trained` is {not is_trained}, and only training changes it")

    def getDevice(self) -> int:
        """The number of the card that holds the index, or -1 for the CPU."""
        return int(self._device.partition(":")[2] or -1)

    def train(self, x: Array) -> None:
        rows = self._rows(x)
        self._report("training on", rows)
        with runtime_errors():
            self._train(rows)

    def add(self, x: Array) -> None:
        """Appends rows, numbered from `ntotal`. One with a NaN or an infinity is counted, but never found."""
        self._append(self._rows(x, keeps_wide=True), None)

    def add_with_ids(self, x: Array, ids: Array) -> None:
        rows, names = self._rows(x, keeps_wide=True), checked_ids(ids)
        if len(names) != len(rows):
            raise ShapeError(f"there are {len(names)} ids for {len(rows)} rows; supply one for each")
        self._append(rows, names)

    def search(
        self,
        x: Array,
        k: int,
        *,
        params: SearchParameters | None = None,
        D: Array | None = None,
        I: Array | None = None,  # noqa: E741
    ) -> tuple[Array, Array]:
        """The distances and ids of the `k` nearest rows, padded with the extreme float32 and -1."""
        self._check_trained()
        queries = self._rows(x, keeps_wide=True)  # a transform treats them as it did the rows
        ids, distances = self._search(queries, positive(k, "k"), Request().within(params))
        return _into(D, self._padded(distances)), _into(I, ids)

    def assign(self, x: Array, k: int, labels: Array | None = None) -> Array:
        return self.search(x, k, I=labels)[1]

    def search_and_reconstruct(
        self, x: Array, k: int, *, params: SearchParameters | None = None
    ) -> tuple[Array, Array, Array]:
        distances, ids = self.search(x, k, params=params)
        rows = np.full((*ids.shape, self.d), np.nan, np.float32)
        rows[ids != -1] = self.reconstruct_batch(ids[ids != -1])
        return distances, ids, rows

    def range_search(
        self, x: Array, thresh: float, *, params: SearchParameters | None = None
    ) -> tuple[Array, Array, Array]:
        """Offsets, distances and ids of the rows that are nearer than `thresh`, and not just at it."""
        self._check_trained()
        inward = np.float32(np.inf if self._metric == METRIC_INNER_PRODUCT else -np.inf)
        with np.errstate(over="ignore", under="ignore"):
            radius = float(np.nextafter(np.float32(thresh), inward))
        queries = self._rows(x, keeps_wide=True)
        offsets, ids, distances = self._range_search(queries, radius, Request().within(params))
        return offsets.astype(np.uint64), distances, ids

    def reconstruct(self, key: int, x: Array | None = None) -> Array:
        return _into(x, self.reconstruct_batch([operator.index(key)])[0])

    def reconstruct_batch(self, key: Array, x: Array | None = None) -> Array:
        self._check_trained()
        with runtime_errors():
            return _into(x, self._reconstruct(checked_ids(key)))

    def reconstruct_n(self, n0: int = 0, ni: int = -1, x: Array | None = None) -> Array:
        ni = self.ntotal - n0 if ni == -1 else ni
        if not 0 <= n0 <= n0 + ni <= self.ntotal:
            raise RuntimeError(f"{ni} rows from row {n0} on are not among the index's {self.ntotal}")
        return self.reconstruct_batch(np.arange(n0, n0 + ni), x)

    def remove_ids(self, x: IDSelector | Array) -> int:
        """Returns how many rows went. In an index that takes no ids, the later rows move down."""
        removed = self._remove(x if isinstance(x, IDSelector) else IDSelectorBatch(x)) if self.ntotal else 0
        self._note_change()
        return removed

    def reset(self) -> None:
        """Removes every row, and keeps the training."""
        self._reset()
        self._note_change()

    def merge_from(self, otherIndex: "Index", add_id: int = 0) -> None:
        """Moves the rows of an index with the same training here, and adds `add_id` to their ids."""
        self.check_compatible_for_merge(otherIndex)
        if otherIndex.ntotal:
            with runtime_errors():
                self._merge(otherIndex, operator.index(add_id))
            self._note_change()
            otherIndex.reset()

    def check_compatible_for_merge(self, otherIndex: "Index") -> None:
        if otherIndex is self:
            raise RuntimeError("an index cannot be merged with itself; merge a clone_index of it")
        if not isinstance(otherIndex, Index) or self._model() != otherIndex._model():
            raise RuntimeError(
                f"this {type(self).__name__} and the {type(otherIndex).__name__} differ in their kind, "
                "dimension, metric or training; to be merged, make both from one trained index"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        from . import _files  # which imports every kind

        read = _files.deserialize_index if self._element is np.float32 else _files.deserialize_index_binary
        return read, (_files.serialize(self),)

    def __deepcopy__(self, memo: object) -> "Index":
        return duplicate(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.ntotal} rows in {self.d} dimensions on {self._device}>"

    def _rows(self, x: Array, keeps_wide: bool = False) -> Any:
        return checked_rows(x, self._d, keeps_wide)

    def _padded(self, distances: Any) -> Any:
        return padded(distances, self._metric)

    def _append(self, rows: Any, ids: Any) -> None:
        self._check_trained()
        self._report("adding", rows)
        self._note_change()
        with runtime_errors():
            if ids is None:
                self._add(rows)
            else:
                self._add_with_ids(rows, ids)

    def _note_change(self) -> None:
        self._version = object()

    def _report(self, action: str, rows: Any) -> None:
        if self.verbose:
            print(f"{type(self).__name__}: {action} {len(rows)} rows")

    def _check_trained(self) -> None:
        if not self._is_trained():
            raise RuntimeError(f"this {type(self).__name__} is not trained; call `train` first")

    def _header(self, tag: bytes) -> bytes:
        return Header(self._d, self.ntotal, self._is_trained(), self._metric).pack(tag)

    def _is_trained(self) -> bool:
        return True

    def _train(self, rows: Any) -> None:
        """Some kinds learn nothing."""

    def _add_with_ids(self, rows: Any, ids: Any) -> None:
        raise RuntimeError(
            f"add_with_ids is not implemented for {type(self).__name__}, which numbers its rows; "
            "put it in an IndexIDMap"
        )

    def _ids(self) -> Any:
        """The id of each row, where rows have numbers."""
        return np.arange(self.ntotal)

    def _remove(self, sel: IDSelector) -> int:
        goes = sel._mask(self._ids())
        if goes.any():
            self._keep(~goes)
        return int(goes.sum())

    @abc.abstractmethod
    def _add(self, rows: Any) -> None: ...

    @abc.abstractmethod
    def _search(self, queries: Any, k: int, request: Request) -> Neighbors: ...

    @abc.abstractmethod
    def _range_search(self, queries: Any, radius: float, request: Request) -> RangeNeighbors: ...

    @abc.abstractmethod
    def _reconstruct(self, ids: Any) -> Any: ...

    @abc.abstractmethod
    def _keep(self, stays: Any) -> None:
        """Keeps the rows whose numbers are true in this mask, and numbers them anew."""

    @abc.abstractmethod
    def _reset(self) -> None: ...

    @abc.abstractmethod
    def _model(self) -> object:
        """What must be equal in two indexes that are merged."""

    @abc.abstractmethod
    def _merge(self, other: Any, add_id: int | None) -> None:
        """Copies the other's rows. With None, their numbers follow on from this index's."""

    @abc.abstractmethod
    def _write(self) -> Pieces: ...

    @classmethod
    @abc.abstractmethod
    def _read(cls, file: Reader) -> "Index":
        """Reads from the index's tag on."""


def checked_rows(x: Array, d: int | None = None, keeps_wide: bool = False) -> Any:
    """As float32. With `keeps_wide`, wider numbers are left to a step that checks what rounding loses."""
    rows = np.asarray(x)
    if rows.dtype.kind in "OSU":
        rows = rows.astype(float)
    if not (keeps_wide and rows.dtype.name in WIDE):
        rows = np.ascontiguousarray(rows, np.float32)
    if rows.ndim != 2 or d not in (None, rows.shape[1]):
        raise ShapeError(f"the vectors have the shape {rows.shape}, but must have (n, {d or 'd'})")
    return rows


def padded(distances: Any, metric: int) -> Any:
    if metric == METRIC_INNER_PRODUCT:
        return np.maximum(distances, -_LARGEST, out=distances)
    return np.minimum(distances, _LARGEST, out=distances)


def inner(index: Index, owner: str) -> Index:
    """Checks an index that another is to hold."""
    if not isinstance(index, Index) or index._element is not np.float32:
        raise TypeError(f"{owner} takes an index of floats from warpnear.faiss, and not {index!r}")
    return index


def duplicate(value: Copied, device: str | None = None) -> Copied:
    """A copy of an index, or of anything that one holds, on this device or where each part is."""
    copy: Any = value
    if isinstance(value, _index.Index):
        copy = value.to(device or value.device)
    elif isinstance(value, KnownAttributes):
        copy = object.__new__(type(value))
        vars(copy).update({name: duplicate(part, device) for name, part in vars(value).items()})
        if device and isinstance(copy, Index):
            copy._device = device
    elif isinstance(value, list):
        copy = [duplicate(part, device) for part in value]
    elif isinstance(value, np.ndarray):
        copy = value.copy()
    made: Copied = copy
    return made


def _into(room: Array | None, result: Any) -> Array:
    if room is None:
        return result
    if room.shape != result.shape or room.dtype != result.dtype:
        raise ShapeError(
            f"the array for a result is {room.dtype} of shape {room.shape}, "
            f"but must be {result.dtype} of shape {result.shape}"
        )
    room[...] = result
    return room
