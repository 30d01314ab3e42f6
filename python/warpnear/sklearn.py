"""A neighbours graph for scikit-learn's estimators and for UMAP."""

from typing import Any

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from . import Metric, Neighbors, knn_graph, search
from ._arrays import count
from ._types import Array, Device

__all__ = ["KNeighborsTransformer"]

# By scikit-learn's names, where `l2` is not squared.
_METRICS: dict[str, Metric] = {
    "euclidean": "euclidean",
    "l2": "euclidean",
    "minkowski": "euclidean",
    "sqeuclidean": "l2",
    "cosine": "cosine",
    "manhattan": "l1",
    "cityblock": "l1",
    "l1": "l1",
}
# Any other type becomes the first. The searches round wide numbers themselves, once they have centred them.
_ELEMENTS = [np.float64, np.float32, np.float16, np.uint8, np.int8, np.int64, np.uint64]


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Stands in for scikit-learn's class of this name, before an estimator with `metric="precomputed"`.

    `fit_transform` builds the graph of the training rows as `warpnear.knn_graph` does, to this `recall` and
    from this `random_state`. `transform` searches exactly. Both give a CSR matrix whose rows are sorted by
    distance. In `distance` mode a row has `n_neighbors + 1` entries, since a training row is its own first.
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        mode: str = "distance",
        metric: str = "euclidean",
        recall: float = 0.99,
        random_state: int | np.random.RandomState | None = 0,
        device: Device = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.mode = mode
        self.metric = metric
        self.recall = recall
        self.random_state = random_state
        self.device = device

    def fit(self, X: Array, y: object = None) -> "KNeighborsTransformer":
        if self.metric not in _METRICS:
            raise ValueError(f"unknown metric {self.metric!r}; use one of {', '.join(_METRICS)}")
        if self.mode not in ("distance", "connectivity"):
            raise ValueError(f"unknown mode {self.mode!r}; use distance or connectivity")
        if count(self.n_neighbors, "n_neighbors") == 0:
            raise ValueError("n_neighbors is 0; make it at least 1")
        self._fit_X = validate_data(self, X, dtype=_ELEMENTS, order="C")
        self.n_samples_fit_ = self._n_features_out = len(self._fit_X)
        return self

    def transform(self, X: Array) -> Any:
        check_is_fitted(self)
        queries = validate_data(self, X, dtype=_ELEMENTS, reset=False)
        metric = _METRICS[self.metric]
        return self._matrix(search(self._fit_X, queries, self._entries(), metric=metric, device=self.device))

    def fit_transform(self, X: Array, y: object = None) -> Any:
        return self._matrix(self.fit(X)._graph(self._entries()))

    def precomputed_knn(self) -> Neighbors:
        """The training rows' graph for the argument of this name of a `UMAP` with the same `n_neighbors`."""
        check_is_fitted(self)
        return self._graph(self._at_most_all(self.n_neighbors))

    def _graph(self, k: int) -> Neighbors:
        metric, recall = _METRICS[self.metric], self.recall
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        return knn_graph(
            self._fit_X, k, metric=metric, include_self=True, recall=recall, seed=seed, device=self.device
        )

    def _entries(self) -> int:
        return self._at_most_all(self.n_neighbors + (self.mode == "distance"))

    def _at_most_all(self, k: int) -> int:
        if k > self.n_samples_fit_:
            raise ValueError(
                f"{k} neighbours are needed, but n_samples = {self.n_samples_fit_}; lower n_neighbors"
            )
        return k

    def _matrix(self, found: Neighbors) -> Any:
        rows, k = found.ids.shape
        values = found.distances.astype(float) if self.mode == "distance" else np.ones((rows, k))
        return csr_matrix(
            (values.ravel(), found.ids.ravel(), np.arange(rows + 1) * k), (rows, self.n_samples_fit_)
        )
