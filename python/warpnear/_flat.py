from . import _native
from ._arrays import NewRows, device_name, id_capsule
from ._attributes import EFFORTS
from ._filter import Filters, native_filters
from ._index import Index
from ._non_finite import STORED
from ._results import Neighbors, RangeNeighbors
from ._types import Array, Device, Metric, Path


class FlatIndex(Index):
    """Compares each query with every row: exact, with nothing to train or tune."""

    _advice = dict.fromkeys(EFFORTS, "its search is exact, so there is nothing to set")

    @classmethod
    def build(
        cls, rows: Array, ids: Array | None = None, *, metric: Metric = "l2", device: Device = None
    ) -> "FlatIndex":
        """An index of a copy of `rows`, in their element type. Zero rows will do: `numpy.empty((0, dim))`.

        It warns with the count of any rows that it skips for a NaN or an infinity.
        """
        given, names = NewRows(rows), id_capsule(ids)
        index = cls(_native.Index.flat(device_name(device), given.capsule, metric))
        _, _, skipped = index._native.add(given.capsule, names, given.admitted)
        STORED.warn(len(skipped), given.shape[0])
        return index

    def search(
        self, queries: Array, k: int, *, recall: float | None = None, filter: Filters = None
    ) -> Neighbors:
        """Finds the `k` nearest rows of each query, whatever the `recall`. Ties go to the earlier row."""
        return self._neighbors(queries, k, None, _options(recall, filter))

    def range_search(
        self, queries: Array, radius: float, *, recall: float | None = None, filter: Filters = None
    ) -> RangeNeighbors:
        """Finds every row within `radius`, as `warpnear.range_search` does."""
        return self._range_search(queries, radius, _options(recall, filter))

    def export_faiss(self, path: Path) -> None:
        """Writes an `IndexFlat` for `faiss.read_index`, in an id map unless the ids are row numbers."""
        self._native.export(path, _options(None, None))


def _options(recall: float | None, filter: Filters) -> "_native.SearchOptions":
    return None, None, None, native_filters(filter), recall
