from . import _native
from ._arrays import Queries, Rows, count, device_name, unsigned
from ._results import Clusters
from ._types import Array, Device


def kmeans(
    rows: Array,
    clusters: int,
    *,
    init: Array | None = None,
    iterations: int = 20,
    spherical: bool = False,
    seed: int = 0,
    device: Device = None,
) -> Clusters:
    """Clusters by Lloyd's algorithm: by L2, or by angle if `spherical`.

    `init` has a starting centroid for each cluster, which keeps its number. Centroids are float32, or
    float64 for wider rows that lie far from zero for their spread.
    """
    return lloyd(rows, clusters, init, iterations, spherical, seed, device)[0]


def lloyd(
    rows: Array,
    clusters: int,
    init: Array | None,
    iterations: int,
    spherical: bool,
    seed: int,
    device: Device,
    *,
    is_traced: bool = False,
    cuts_cells: bool = False,
) -> tuple[Clusters, list[float]]:
    """The clusters and, if it is traced, each iteration's objective. Cells start from random rows alone."""
    given = Rows(rows, "rows", None if spherical else "l2")
    centroids, centroid_capsule = given.room((count(clusters, "clusters"), given.shape[1]), "float32")
    labels, label_capsule = given.room(given.shape[:1], "int64")
    options = {
        "start": None if init is None else Queries(init, given.origin, "starting centroids").capsule,
        "spherical": spherical,
        "is_traced": is_traced,
        "cuts_cells": cuts_cells,
        **unsigned(clusters=clusters, iterations=iterations, seed=seed),
    }
    objective, trace = _native.kmeans(
        device_name(device), given.capsule, options, centroid_capsule, label_capsule
    )
    return Clusters(given.deliver(given.moved_back(centroids)), given.deliver(labels), objective), trace
