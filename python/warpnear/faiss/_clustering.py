"""k-means, with Faiss's parameters."""

import sys
from typing import Any

import numpy as np

from .._kmeans import lloyd
from .._non_finite import TRAINING
from ._settings import Fixed, Options, positive


class ClusteringParameters(Options):
    _settings = ("niter", "nredo", "verbose", "spherical", "seed")
    niter = 25
    nredo = 1
    verbose = False
    spherical = False
    seed = 1234
    min_points_per_centroid = 39
    max_points_per_centroid = 256
    int_centroids = Fixed(False)
    frozen_centroids = Fixed(False)
    update_index = Fixed(False)


def sample(rows: Any, most: int, seed: int) -> Any:
    """Up to `most` of the rows, less any that are not finite."""
    if len(rows) > most:
        rows = rows[np.sort(np.random.default_rng(seed % 2**32).choice(len(rows), most, replace=False))]
    is_finite = np.isfinite(rows).all(1)
    TRAINING.warn(len(rows) - int(is_finite.sum()), len(rows))
    if not is_finite.any():
        raise RuntimeError("there are no finite rows to train on")
    return rows if is_finite.all() else rows[is_finite]


def cluster(
    rows: Any, k: int, cp: ClusteringParameters, device: str, start: Any = None, *, cuts_cells: bool = False
) -> tuple[Any, Any]:
    """The best centroids, and the objective of each iteration. Cells get only the last."""
    if k <= len(rows) < (least := k * cp.min_points_per_centroid):
        print(
            f"WARNING: {k} centroids from {len(rows)} rows; {least} or more would serve better",
            file=sys.stderr,
        )
    rows = sample(rows, k * positive(cp.max_points_per_centroid, "max_points_per_centroid"), cp.seed)
    runs = []
    for redo in range(positive(cp.nredo, "nredo")):
        seed, init = cp.seed % 2**32 + redo, start
        if start is not None and len(start) < k:
            init = np.vstack([start, sample(rows, k - len(start), seed)])
        options = {"is_traced": not cuts_cells, "cuts_cells": cuts_cells}
        runs.append(lloyd(rows, k, init, cp.niter, bool(cp.spherical), seed, device, **options))
    clusters, trace = min(runs, key=lambda run: run[0].objective)
    objectives = np.array([*trace[:-1], clusters.objective])
    if cp.spherical and not cuts_cells:
        # Faiss sums inner products. Those of the earlier iterations are taken to go as their cosines do.
        products = np.einsum("ij,ij->", rows, clusters.centroids[clusters.labels], dtype=float)
        cosines = len(rows) - objectives
        objectives = np.append(cosines[:-1] * products / (cosines[-1] or 1), products)
    if cp.verbose:
        print(f"{k} centroids from {len(rows)} rows in {cp.niter} iterations: objective {objectives[-1]:g}")
    return clusters.centroids, objectives
