from typing import Any

from .._arrays import WIDE, Rows
from .._attributes import KnownAttributes
from .._types import Array
from ._clustering import ClusteringParameters, cluster
from ._flat import IndexFlatIP, IndexFlatL2
from ._gpu import get_num_gpus, index_cpu_to_all_gpus
from ._index import Index, checked_rows
from ._settings import positive, runtime_errors, unsupported


class Kmeans(KnownAttributes):
    """k-means, with the fields of `ClusteringParameters` as keywords. With `gpu` it uses a card if it can.

    After `train`, `centroids` has a row for each cluster, `index` holds them, and `obj` has each iteration's
    objective on the sample: the sum of squared distances, or of inner products if `spherical`.
    """

    _settings = ("k", "cp", "centroids", "obj", "index")
    centroids: Any
    obj: Any

    def __init__(self, d: int, k: int, *, gpu: bool | int = False, **parameters: object) -> None:
        self.cp = ClusteringParameters(**parameters)
        self.index: Index = IndexFlatIP(d) if self.cp.spherical else IndexFlatL2(d)
        if gpu and get_num_gpus():
            self.index = index_cpu_to_all_gpus(self.index, ngpu=-1 if gpu is True else gpu)
        self.reset(k)

    @property
    def d(self) -> int:
        return self.index.d

    def reset(self, k: int | None = None) -> None:
        if k is not None:
            self.k = positive(int(k), "k")
        self.centroids = self.obj = None

    def train(self, x: Array, weights: None = None, init_centroids: Array | None = None) -> float:
        """Returns the last objective."""
        if weights is not None:
            raise unsupported("weights in Kmeans.train", "repeat the rows that should count for more")
        given = checked_rows(x, self.d, keeps_wide=True)
        start = None if init_centroids is None else checked_rows(init_centroids, self.d)
        with runtime_errors():
            if given.dtype.name in WIDE:
                Rows(given, "vectors")  # which refuses them if float32 loses their differences
            rows = checked_rows(given)
            self.centroids, self.obj = cluster(rows, self.k, self.cp, self.index._device, start)
        self._fill_index()
        return float(self.obj[-1])

    def assign(self, x: Array) -> tuple[Array, Array]:
        """Each row's distance from its nearest centroid, and that centroid's number."""
        if self.centroids is None:
            raise RuntimeError("this Kmeans has no centroids; call `train` first")
        self._fill_index()
        distances, labels = self.index.search(x, 1)
        return distances.ravel(), labels.ravel()

    def _fill_index(self) -> None:
        self.index.reset()
        self.index.add(self.centroids)
