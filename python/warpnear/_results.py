"""What calls return. Arrays are of the caller's kind, on the caller's device."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ._types import Array


class Neighbors(NamedTuple):
    """A row of int64 ids and of float32 distances for each query, nearest first. Id -1 pads a short row."""

    ids: Array
    distances: Array


class RangeNeighbors(NamedTuple):
    """The results of query `i` are those from `offsets[i]` up to `offsets[i + 1]`, nearest first."""

    offsets: Array
    ids: Array
    distances: Array


class _Labelled(NamedTuple):
    centroids: Array
    labels: Array


class Clusters(_Labelled):
    """A row for each centroid, and each vector's cluster. A vector that is not finite has -1.

    It unpacks as those two. `objective` is the sum of the vectors' distances from their centroids: `l2`, or
    `cosine` if spherical.
    """

    objective: float = math.nan

    def __new__(cls, centroids: Array, labels: Array, objective: float = math.nan) -> "Clusters":
        made = super().__new__(cls, centroids, labels)
        vars(made)["objective"] = objective
        return made

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"`{name}` cannot be set on Clusters")


@dataclass(frozen=True)
class AddReport:
    """How many rows came and went, and the positions of those left out for a NaN or an infinity."""

    added: int
    replaced: int
    skipped: list[int]


@dataclass(frozen=True)
class Trial:
    """One measured search. `effort` is its `probes` or `width`; with an `oversample` it was refined."""

    effort: int
    oversample: float | None
    recall: float
    queries_per_second: float


@dataclass(frozen=True)
class Tuning:
    """`best` is the quickest trial that `reached` the recall, or else the one with the highest recall."""

    best: Trial
    reached: bool
    trials: list[Trial]
