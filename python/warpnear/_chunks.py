"""Dask arrays as chunks of whole rows, with their ids."""

from typing import Any

import dask.array
import numpy as np

from ._types import Array

# It has no id past it to go on from, so it is never made up.
HIGHEST_ID = 2**63 - 1


def in_row_chunks(rows: Array, what: str) -> Any:
    rows = _sized(rows)
    if rows.ndim != 2:
        raise ValueError(f"the {what} have the shape {rows.shape}; give them a row each, on two axes")
    return rows.rechunk({1: -1})


def starts_of(sizes: tuple[int, ...]) -> list[int]:
    starts: list[int] = np.cumsum([0, *sizes[:-1]]).tolist()
    return starts


def ids_of_chunks(sizes: tuple[int, ...], ids: Array | None, next_id: int) -> list[Any]:
    """For each chunk, its part of `ids`, or else a slice of the numbers from `next_id` on."""
    rows = sum(sizes)
    if ids is not None:
        if (ids := _sized(ids)).shape != (rows,):
            raise ValueError(f"the ids have the shape {ids.shape} for {rows} rows; supply one for each")
        return list(ids.rechunk((sizes,)).to_delayed())
    if next_id + rows > HIGHEST_ID:
        raise ValueError(f"{rows} rows cannot be numbered from {next_id} within int64; supply their ids")
    firsts = [next_id + start for start in starts_of(sizes)]
    return [slice(first, first + size) for first, size in zip(firsts, sizes, strict=True)]


def _sized(array: Array) -> Any:
    """A Dask array whose chunks have known sizes, as those from a data frame do not."""
    array = dask.array.asarray(array)
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def outdated_ids(chunks: list[Any]) -> tuple[Any, list[Any]]:
    """The distinct ids of all chunks, and those of each that a later one has too."""
    backwards = np.concatenate(chunks)[::-1]
    distinct, lasts = np.unique(backwards, return_index=True)
    is_outdated = np.ones(len(backwards), bool)
    is_outdated[lasts] = False
    marks = np.split(is_outdated[::-1], starts_of(tuple(map(len, chunks)))[1:])
    return distinct, [ids[outdated] for ids, outdated in zip(chunks, marks, strict=True)]
