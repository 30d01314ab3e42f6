"""Nearest neighbours for scikit-learn, and a neighbours graph for its estimators and for UMAP."""

import numbers
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from . import FlatIndex, Metric, Neighbors, RangeNeighbors, knn_graph, search
from ._arrays import Rows, count
from ._types import Array, Device

__all__ = ["KNeighborsTransformer", "NearestNeighbors"]

# By scikit-learn's names, where `l2` is not squared.
_METRICS: dict[str, Metric] = {
    "euclidean": "euclidean",
    "l2": "euclidean",
    "sqeuclidean": "l2",
    "cosine": "cosine",
    "manhattan": "l1",
    "cityblock": "l1",
    "l1": "l1",
}
_POWERS: dict[float, Metric] = {1: "l1", 2: "euclidean"}
_ALGORITHMS = ("auto", "brute", "kd_tree", "ball_tree")
# Any other type becomes the first. The searches round wide numbers themselves, once they have centred them.
_ELEMENTS = [np.float64, np.float32, np.float16, np.uint8, np.int8, np.int64, np.uint64]


class _Estimator(BaseEstimator):
    """What both estimators take from scikit-learn's."""

    def _set_search(
        self, algorithm: str, leaf_size: int, metric: str, p: float, metric_params: None, n_jobs: int | None
    ) -> None:
        self.algorithm, self.leaf_size, self.n_jobs = algorithm, leaf_size, n_jobs
        self.metric, self.p, self.metric_params = metric, p, metric_params

    def _metric(self) -> Metric:
        if self.metric == "minkowski":
            if self.p not in _POWERS:
                raise ValueError(f"the Minkowski metric with p = {self.p} is not supported; use 1 or 2")
            return _POWERS[self.p]
        if self.metric not in _METRICS:
            raise ValueError(f"unknown metric {self.metric!r}; use one of minkowski, {', '.join(_METRICS)}")
        return _METRICS[self.metric]

    def _training_rows(self, X: Array) -> Any:
        self._metric()
        if self.algorithm not in _ALGORITHMS:
            raise ValueError(f"unknown algorithm {self.algorithm!r}; use one of {', '.join(_ALGORITHMS)}")
        if self.metric_params:
            raise ValueError(f"metric_params is {self.metric_params!r}, but no metric here has any")
        if self.n_jobs is not None and not (isinstance(self.n_jobs, numbers.Integral) and self.n_jobs):
            raise ValueError(f"n_jobs is {self.n_jobs!r}; make it None, or an integer but 0")
        rows = validate_data(self, X, dtype=_ELEMENTS, order="C")
        self.n_samples_fit_ = len(rows)
        named = {1: "manhattan", 2: "euclidean"}[int(self.p)] if self.metric == "minkowski" else self.metric
        self.effective_metric_ = named
        return rows

    def _at_most_all(self, k: int) -> int:
        if k > self.n_samples_fit_:
            raise ValueError(
                f"{k} neighbours are needed, but n_samples = {self.n_samples_fit_}; lower n_neighbors"
            )
        return k

    def _matrix(self, offsets: Any, ids: Any, distances: Any, mode: str) -> Any:
        values = distances.astype(float) if _checked_mode(mode) == "distance" else np.ones(len(ids))
        return csr_matrix((values, ids, offsets), (len(offsets) - 1, self.n_samples_fit_))

    def _even_matrix(self, found: Neighbors, mode: str) -> Any:
        rows, k = found.ids.shape
        return self._matrix(np.arange(rows + 1) * k, found.ids.ravel(), found.distances.ravel(), mode)


class NearestNeighbors(_Estimator):
    """Stands in for scikit-learn's class of this name, on a `FlatIndex`.

    Every `algorithm` is the same exact search, so `leaf_size` has no use. `warpnear.set_threads` limits the
    threads, in place of `n_jobs`. Without `X`, a call is for the training rows, each less itself.
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: None = None,
        n_jobs: int | None = None,
        device: Device = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.device = device
        self._set_search(algorithm, leaf_size, metric, p, metric_params, n_jobs)

    def fit(self, X: Array, y: object = None) -> "NearestNeighbors":
        rows = self._training_rows(X)
        # An index does not centre wide numbers, as the searches without one do.
        self._origin = Rows(rows, "rows", self._metric()).origin
        self._index = FlatIndex.build(self._centred(rows), metric=self._metric(), device=self.device)
        if skipped := len(rows) - len(self._index):
            raise ValueError(f"{skipped} rows are too large for float32; scale them down")
        return self

    def kneighbors(
        self, X: Array | None = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """The distances and the numbers of each row's nearest training rows, nearest first."""
        ids, distances = self._nearest(X, n_neighbors)
        return (distances.astype(float), ids) if return_distance else ids

    def kneighbors_graph(
        self, X: Array | None = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        return self._even_matrix(self._nearest(X, n_neighbors), mode)

    def radius_neighbors(
        self,
        X: Array | None = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """An array of distances and one of numbers for each row. They are always sorted by distance."""
        offsets, ids, distances = self._within(X, radius)
        return (
            (_split(distances.astype(float), offsets), _split(ids, offsets))
            if return_distance
            else _split(ids, offsets)
        )

    def radius_neighbors_graph(
        self,
        X: Array | None = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        return self._matrix(*self._within(X, radius), mode)

    def _centred(self, rows: Any) -> Any:
        return rows if self._origin is None else rows - np.array(self._origin)

    def _queries(self, X: Array | None) -> Any:
        check_is_fitted(self)
        if X is None:
            return self._index.reconstruct(np.arange(self.n_samples_fit_))
        return self._centred(validate_data(self, X, dtype=_ELEMENTS, reset=False))

    def _nearest(self, X: Array | None, n_neighbors: int | None) -> Neighbors:
        queries, k = (
            self._queries(X),
            _checked_neighbors(self.n_neighbors if n_neighbors is None else n_neighbors),
        )
        found = self._index.search(queries, self._at_most_all(k + (X is None)))
        if X is not None:
            return found
        is_other = found.ids != np.arange(len(queries))[:, None]
        # Copies of a row may crowd it out of its own results.
        is_other[is_other.all(1), -1] = False
        return Neighbors(found.ids[is_other].reshape(-1, k), found.distances[is_other].reshape(-1, k))

    def _within(self, X: Array | None, radius: float | None) -> RangeNeighbors:
        queries, radius = self._queries(X), self.radius if radius is None else radius
        if not radius >= 0:
            raise ValueError(f"the radius is {radius}; make it at least 0")
        offsets, ids, distances = found = self._index.range_search(queries, radius)
        if X is not None:
            return found
        is_other = ids != np.repeat(np.arange(len(queries)), np.diff(offsets))
        return RangeNeighbors(np.append(0, np.cumsum(is_other))[offsets], ids[is_other], distances[is_other])


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Estimator):
    """Stands in for scikit-learn's class of this name, before an estimator with `metric="precomputed"`.

    `fit_transform` builds the graph of the training rows as `warpnear.knn_graph` does, to this `recall` and
    from this `random_state`, or exactly under any `algorithm` but `auto`. `transform` searches exactly. Both
    give a CSR matrix whose rows are sorted by distance. In `distance` mode a row has `n_neighbors + 1`
    entries, since a training row is its own first. `leaf_size` and `n_jobs` are as in `NearestNeighbors`.
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        mode: str = "distance",
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: None = None,
        n_jobs: int | None = None,
        recall: float = 0.99,
        random_state: int | np.random.RandomState | None = 0,
        device: Device = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.mode = mode
        self.recall = recall
        self.random_state = random_state
        self.device = device
        self._set_search(algorithm, leaf_size, metric, p, metric_params, n_jobs)

    def fit(self, X: Array, y: object = None) -> "KNeighborsTransformer":
        _checked_mode(self.mode)
        _checked_neighbors(self.n_neighbors)
        self._fit_X = self._training_rows(X)
        self._n_features_out = self.n_samples_fit_
        return self

    def transform(self, X: Array) -> Any:
        check_is_fitted(self)
        queries = validate_data(self, X, dtype=_ELEMENTS, reset=False)
        return self._even_matrix(self._exact(queries, self._entries()), self.mode)

    def fit_transform(self, X: Array, y: object = None) -> Any:
        return self._even_matrix(self.fit(X)._graph(self._entries()), self.mode)

    def precomputed_knn(self) -> Neighbors:
        """The training rows' graph for the argument of this name of a `UMAP` with the same `n_neighbors`."""
        check_is_fitted(self)
        return self._graph(self._at_most_all(self.n_neighbors))

    def _exact(self, queries: Any, k: int) -> Neighbors:
        return search(self._fit_X, queries, k, metric=self._metric(), device=self.device)

    def _graph(self, k: int) -> Neighbors:
        if self.algorithm != "auto":
            return self._exact(self._fit_X, k)
        metric, recall = self._metric(), self.recall
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        return knn_graph(
            self._fit_X, k, metric=metric, include_self=True, recall=recall, seed=seed, device=self.device
        )

    def _entries(self) -> int:
        return self._at_most_all(self.n_neighbors + (self.mode == "distance"))


def _checked_mode(mode: str) -> str:
    if mode not in ("distance", "connectivity"):
        raise ValueError(f"unknown mode {mode!r}; use distance or connectivity")
    return mode


def _checked_neighbors(n_neighbors: int) -> int:
    if count(n_neighbors, "n_neighbors") == 0:
        raise ValueError("n_neighbors is 0; make it at least 1")
    return n_neighbors


def _split(values: Any, offsets: Any) -> Any:
    """An array of arrays, also where those have one length."""
    return np.fromiter(np.split(values, offsets[1:-1]), object, len(offsets) - 1)
