"""Searches that need no index. Ids are row numbers."""

import warnings

from . import _native
from ._arrays import Integers, Queries, Room, Rows, device_name, neighbors, unsigned
from ._filter import Filter, native_filter
from ._results import Neighbors, RangeNeighbors
from ._types import Array, Device, Metric


def search(
    base: Array,
    queries: Array,
    k: int,
    *,
    metric: Metric = "l2",
    filter: Filter | None = None,
    device: Device = None,
) -> Neighbors:
    """Finds the `k` nearest rows of `base` for each query, exactly."""
    rows, allowed = Rows(base, "base vectors", metric), native_filter(filter)
    return neighbors(
        _native.search, queries, k, device_name(device), rows.capsule, metric, allowed, origin=rows.origin
    )


def range_search(
    base: Array,
    queries: Array,
    radius: float,
    *,
    metric: Metric = "l2",
    filter: Filter | None = None,
    device: Device = None,
) -> RangeNeighbors:
    """Finds every row within `radius` of each query: squared under `l2`, and at least that under `ip`."""
    rows, allowed = Rows(base, "base vectors", metric), native_filter(filter)
    asked = Queries(queries, rows.origin)
    return asked.ranges(
        _native.range_search(device_name(device), rows.capsule, asked.capsule, radius, metric, allowed)
    )


def refine(
    base: Array, queries: Array, candidates: Array, k: int, *, metric: Metric = "l2", device: Device = None
) -> Neighbors:
    """Finds the nearest `k` of each query's row of `candidates`, which are row numbers of `base` or -1."""
    rows, offered = Rows(base, "base vectors", metric), Integers(candidates, "candidates", axes=2)
    return neighbors(
        _native.refine,
        queries,
        k,
        device_name(device),
        rows.capsule,
        offered.capsule,
        metric,
        origin=rows.origin,
    )


def knn_graph(
    rows: Array,
    k: int,
    *,
    metric: Metric = "l2",
    include_self: bool = False,
    recall: float = 0.99,
    seed: int = 0,
    device: Device = None,
) -> Neighbors:
    """Finds each row's `k` nearest other rows. With `include_self`, it comes first among its own `k`.

    A large set is searched by NN-Descent until a sample shows this `recall`, or with a warning if it stops
    rising before that. Distances are always exact.
    """
    given = Rows(rows, "rows", metric)
    room = Room(given, k)
    options = {"metric": metric, "include_self": include_self, "recall": recall, **unsigned(seed=seed)}
    reached = _native.knn_graph(device_name(device), given.capsule, options, room.capsules)
    if reached is not None and round(reached, 3) < recall:
        warnings.warn(
            f"the graph's recall stopped rising at about {reached:.3f}", RuntimeWarning, stacklevel=2
        )
    return room.found()
