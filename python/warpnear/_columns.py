"""Columns of lists, and arrays with missing values, as NumPy arrays of numbers."""

import numbers
import sys
from typing import Any

import numpy as np

from ._types import Array


def as_numbers(array: Array) -> Any:
    """A row for each list. A null list or a missing value becomes NaN, so that its row is left out."""
    if isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array):
        return np.ma.filled(array.astype(_with_nan(array.dtype)), np.nan)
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
    if isinstance(column, arrow.FixedSizeListArray):
        dim = column.type.list_size
    elif isinstance(column, arrow.ListArray | arrow.LargeListArray):
        lengths = column.value_lengths().drop_null().unique()
        if len(lengths) != 1:
            return None
        dim = lengths[0].as_py()
    else:
        return None
    values = column.flatten().to_numpy(zero_copy_only=False)
    if values.dtype == object:
        return None
    rows = values.reshape(len(column) - column.null_count, dim)
    return _spread(rows, column.is_valid().to_numpy(zero_copy_only=False))


def _stacked(cells: Any) -> Any:
    is_valid = np.array([not _is_null(cell) for cell in cells])
    places, lists = np.flatnonzero(is_valid), [_plain(np.asarray(cell)) for cell in cells[is_valid]]
    for row, values in zip(places, lists, strict=True):
        if values.shape != lists[0].shape:
            raise ValueError(
                f"row {row} has the shape {values.shape}, but row {places[0]} has {lists[0].shape}; "
                "give all vectors the same length"
            )
    return _spread(np.array(lists), is_valid)


def _spread(valid: Any, is_valid: Any) -> Any:
    """The valid rows in their places, with NaN between."""
    if is_valid.all():
        return valid
    rows = np.full((len(is_valid), *valid.shape[1:]), np.nan, _with_nan(valid.dtype))
    rows[is_valid] = valid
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
