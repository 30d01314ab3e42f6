"""Columns of lists, and arrays with missing values, as NumPy arrays of numbers."""

import numbers
import sys
from typing import Any

import numpy as np

from ._types import Array


def as_numbers(array: Array) -> Any:
    """A row for each list. A null list or a missing value becomes NaN, so that its row is left out."""
    if isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array):
        return array.astype(_with_nan(array.dtype)).filled(np.nan)
    if (rows := _arrow_rows(array)) is not None:
        return rows
    values = np.asarray(array)
    if values.dtype != object or values.ndim == 0:
        return values
    # A table may have one such column and no other.
    cells = values[:, 0] if values.shape[1:] == (1,) else values
    if cells.ndim == 1 and any(map(np.ndim, cells)):
        return _stacked(cells)
    return _plain(values)


def _arrow_rows(column: Array) -> Any:
    """Arrow's lists of one length lie back to back, so a single chunk needs no copy."""
    arrow: Any = sys.modules.get("pyarrow")
    if arrow is None or not isinstance(column, arrow.Array | arrow.ChunkedArray):
        return None
    if isinstance(column, arrow.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if isinstance(column, arrow.ExtensionArray):
        column = column.storage
    if column.null_count:
        return None
    if isinstance(column, arrow.FixedSizeListArray):
        dim = column.type.list_size
    elif isinstance(column, arrow.ListArray | arrow.LargeListArray) and len(column):
        lengths = np.diff(column.offsets.to_numpy())
        if (lengths != (dim := lengths[0])).any():
            return None
    else:
        return None
    values = column.flatten().to_numpy(zero_copy_only=False)
    return None if values.dtype == object else values.reshape(len(column), dim)


def _stacked(cells: Any) -> Any:
    lists = {row: _plain(np.asarray(cell)) for row, cell in enumerate(cells) if not _is_null(cell)}
    first = next(iter(lists))
    for row, values in lists.items():
        if values.shape != lists[first].shape:
            raise ValueError(
                f"row {row} has the shape {values.shape}, but row {first} has {lists[first].shape}; "
                "give all vectors the same length"
            )
    stacked = np.array(list(lists.values()))
    if len(lists) == len(cells):
        return stacked
    rows = np.full((len(cells), *stacked.shape[1:]), np.nan, _with_nan(stacked.dtype))
    rows[list(lists)] = stacked
    return rows


def _plain(values: Any) -> Any:
    """Objects that are all numbers or null, in a type of NumPy's. Any others stay as they are."""
    if values.dtype != object:
        return values
    cells = [np.nan if _is_null(cell) else cell for cell in values.flat]
    are_numbers = all(isinstance(cell, numbers.Real | np.bool_) for cell in cells)
    return np.array(cells).reshape(values.shape) if are_numbers else values


def _is_null(cell: object) -> bool:
    is_nan = isinstance(cell, float) and cell != cell
    return cell is None or is_nan or cell is getattr(sys.modules.get("pandas"), "NA", None)


def _with_nan(dtype: Any) -> Any:
    return dtype if dtype.kind == "f" else np.result_type(dtype, np.float32)
