from . import _native
from ._arrays import NewRows, count, device_name, id_capsule, unsigned
from ._attributes import EFFORTS
from ._filter import Filter, Filters, native_filters
from ._index import Index
from ._non_finite import STORED
from ._results import Neighbors, RangeNeighbors, Tuning
from ._types import Array, Device, Metric, Originals, Path


class CagraIndex(Index):
    """Rows linked in a graph that searches walk: the quickest search at high recall."""

    _advice = dict.fromkeys(EFFORTS, "give `recall` or `width` to `search`")

    @classmethod
    def build(
        cls,
        rows: Array,
        ids: Array | None = None,
        *,
        metric: Metric = "l2",
        degree: int = 32,
        intermediate_degree: int | None = None,
        originals: Originals = "device",
        link_codes: bool = True,
        seed: int = 0,
        device: Device = None,
    ) -> "CagraIndex":
        """Gives each row `degree` links, chosen from its `intermediate_degree` nearest rows.

        With `originals="host"` a card holds only the codes and the links, and searches are slower.
        Without `link_codes` a CPU holds less, and its searches are slower.
        It leaves out rows with a NaN or an infinity, and warns with their count.
        """
        options = {
            "metric": metric,
            "originals": originals,
            "link_codes": bool(link_codes),
            **unsigned(degree=degree, intermediate_degree=intermediate_degree, seed=seed),
        }
        given, names = NewRows(rows), id_capsule(ids)
        index = cls(
            _native.Index.build_cagra(device_name(device), given.capsule, names, options, given.admitted)
        )
        STORED.warn(given.shape[0] - len(index), given.shape[0])
        return index

    @property
    def degree(self) -> int:
        return self._native.facts()["degree"]

    @property
    def originals(self) -> Originals:
        """Where the rows are kept when the index is on a card."""
        return self._native.facts().get("originals", "device")

    @property
    def link_codes(self) -> bool:
        """Whether its walks read a short code for each link, as they do on a CPU wherever that is quicker."""
        return "link_codes" in self._native.facts()

    @property
    def removed(self) -> int:
        """How many removed rows walks still pass through."""
        return self._native.facts()["removed"]

    def search(
        self,
        queries: Array,
        k: int,
        *,
        recall: float | None = None,
        width: int | None = None,
        filter: Filters = None,
    ) -> Neighbors:
        """Finds the `k` nearest rows of each query: on average, the share `recall` of them.

        A `width` fixes the effort instead. With neither, the recall is 0.95 and the width at least 64.
        """
        return self._neighbors(queries, k, None, _options(width, filter, recall))

    def range_search(
        self,
        queries: Array,
        radius: float,
        *,
        recall: float | None = None,
        width: int | None = None,
        filter: Filters = None,
    ) -> RangeNeighbors:
        """Finds the rows within `radius`. A query's walk starts at this `width`, and widens to hold them."""
        return self._range_search(queries, radius, _options(width, filter, recall))

    def tune(self, queries: Array, recall: float, *, k: int = 10, filter: Filter | None = None) -> Tuning:
        """Finds the least `width` that reaches this recall. Later searches go by these queries."""
        return self._tune(None, queries, (recall, k, False), filter)

    def compact(self) -> None:
        """Frees the room of removed rows, and links the others past them."""
        self._native.compact()

    def export_faiss(self, path: Path, *, width: int | None = None) -> None:
        """Writes an HNSW index for `faiss.read_index`, with `width` as its `efSearch`."""
        self._native.export(path, _options(width, None))


def _options(width: int | None, filter: Filters, recall: float | None = None) -> "_native.SearchOptions":
    return None, None if width is None else count(width, "width"), None, native_filters(filter), recall
