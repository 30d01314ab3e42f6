import numbers
from typing import Any

from . import _native
from ._arrays import NewRows, Rows, count, device_name, id_capsule, unsigned
from ._attributes import EFFORTS
from ._filter import Filter, Filters, native_filters
from ._index import Index
from ._non_finite import STORED, TRAINING
from ._results import Neighbors, RangeNeighbors, Tuning
from ._types import Array, Device, IdStorage, Metric, Originals, Path


class IvfIndex(Index):
    """Rows in lists around centroids: quick to build and to change, and compressed if you like."""

    _settings = ("probes",)
    _advice = dict.fromkeys(EFFORTS, "set `probes`, or give that or `recall` to `search`")

    @classmethod
    def train(
        cls,
        rows: Array,
        *,
        metric: Metric = "l2",
        lists: int | None = None,
        codec: str = "flat",
        residual: bool | None = None,
        id_storage: IdStorage = "device64",
        originals: Originals | None = None,
        originals_codec: str = "flat",
        seed: int = 0,
        device: Device = None,
    ) -> "IvfIndex":
        """An empty index, trained on a sample of `rows`.

        `lists` is by default the square root of their number, and more past a million. `codec` is how rows
        are stored: `flat`, `f16`, `sq8`, `sq4`, `rq1` to `rq8`, `pq32`, `opq32x4` and so on. It encodes the
        `residual` from a centroid where it can.
        `id_storage` trades the range of ids for memory: see `IdStorage`.

        `originals` keeps the rows beside their codes, on the `host` or the `device`, and refines every
        search. With those or `flat`, and default `lists`, it can start empty, and trains again as it grows.
        `originals_codec` keeps them smaller: rounded to `f16` or `bf16`, or on the host as 8-bit `rq8`.
        """
        options = ivf_options(metric, lists, codec, residual, id_storage, originals, seed, originals_codec)
        given = Rows(rows, "rows")
        index = cls(_native.Index.train_ivf(device_name(device), given.capsule, options))
        TRAINING.check(given.capsule)
        return index

    @classmethod
    def build(
        cls,
        rows: Array,
        ids: Array | None = None,
        *,
        metric: Metric = "l2",
        lists: int | None = None,
        codec: str = "flat",
        residual: bool | None = None,
        id_storage: IdStorage = "device64",
        originals: Originals | None = None,
        originals_codec: str = "flat",
        seed: int = 0,
        device: Device = None,
    ) -> "IvfIndex":
        """`train` and then `add`, on the same rows. It warns with the count of any that `add` skips."""
        options = ivf_options(metric, lists, codec, residual, id_storage, originals, seed, originals_codec)
        given, names = NewRows(rows), id_capsule(ids)
        index = cls(
            _native.Index.train_ivf(device_name(device), given.capsule, options | {"takes_rows": True})
        )
        _, _, skipped = index._native.add(given.capsule, names, given.admitted)
        STORED.warn(len(skipped), given.shape[0])
        # It measures itself now, so that its first search need not.
        index.effort_for(1, 0.5)
        return index

    @property
    def probes(self) -> int | None:
        """How many lists a search reads unless it is told. `save` keeps it.

        With None it reads as many as a recall of 0.95 needs.
        """
        return self._native.facts().get("probes")

    @probes.setter
    def probes(self, probes: int | None) -> None:
        self._native.set_probes(None if probes is None else count(probes, "probes"))

    @property
    def lists(self) -> int:
        return self._native.facts()["lists"]

    @property
    def codec(self) -> str:
        return self._native.facts()["codec"]

    @property
    def id_storage(self) -> IdStorage:
        return self._native.facts()["id_storage"]

    @property
    def originals(self) -> Originals | None:
        """Where it keeps the rows beside their codes, if it does."""
        return self._native.facts().get("originals")

    @property
    def originals_codec(self) -> str | None:
        """How it keeps them."""
        facts = self._native.facts()
        return facts.get("originals_codec", "flat") if "originals" in facts else None

    def search(
        self,
        queries: Array,
        k: int,
        *,
        recall: float | None = None,
        probes: int | None = None,
        filter: Filters = None,
        refine: Array | None = None,
        oversample: float | None = None,
    ) -> Neighbors:
        """Finds the `k` nearest rows of each query: on average, the share `recall` of them, or those in its
        `probes` nearest lists.

        An index without originals may be given them as `refine`, if its ids are their row numbers. Originals
        rank `oversample` times `k` candidates: what the recall needs; 4 for `refine` with `probes`.
        """
        originals = None if refine is None else Rows(refine, "original vectors").capsule
        return self._neighbors(queries, k, originals, self._options(probes, oversample, filter, recall))

    def range_search(
        self,
        queries: Array,
        radius: float,
        *,
        recall: float | None = None,
        probes: int | None = None,
        filter: Filters = None,
    ) -> RangeNeighbors:
        """Finds the rows within `radius` in each query's lists, as `warpnear.range_search` does in all."""
        return self._range_search(queries, radius, self._options(probes, None, filter, recall))

    def tune(
        self,
        base: Array | None = None,
        queries: Array | float | None = None,
        recall: float | None = None,
        *,
        k: int = 10,
        refine: bool = True,
        filter: Filter | None = None,
    ) -> Tuning:
        """Finds the quickest `probes`, and `oversample` if it may `refine`, that reach this recall.

        Call it as `tune(queries, recall)`, or as `tune(base, queries, recall)` with original vectors whose
        row numbers are the ids. Later searches for a recall go by these queries.
        """
        if recall is None and isinstance(queries, numbers.Real):
            recall = float(queries)
            queries = None
        if queries is None:
            base, queries = None, base
        if queries is None or recall is None:
            raise TypeError("tune takes sample queries and a recall, as in tune(queries, 0.95)")
        return self._tune(base, queries, (recall, k, refine), filter)

    def merge(self, other: "IvfIndex") -> None:
        """Appends the rows of an index from the same training.

        Ids that the caller gave are kept. If both indexes numbered their own rows, the other's follow on
        from `next_id`. An id that one made up and the other has too is an error.
        """
        if not isinstance(other, IvfIndex):
            raise TypeError(
                f"only an IvfIndex can be merged, not a {type(other).__name__}; add its rows instead"
            )
        self._native.merge(other._native)

    def export_faiss(self, path: Path, *, probes: int | None = None) -> None:
        """Writes a file for `faiss.read_index`, with `probes` as its `nprobe`."""
        self._native.export(path, self._options(probes, None, None))

    def _options(
        self, probes: int | None, oversample: float | None, filter: Filters, recall: float | None = None
    ) -> "_native.SearchOptions":
        return (
            None if probes is None else count(probes, "probes"),
            None,
            oversample,
            native_filters(filter),
            recall,
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # A pickle of format version 1 has them beside the file.
        if "probes" in vars(self):
            self.probes = vars(self).pop("probes")


def ivf_options(
    metric: Metric,
    lists: int | None,
    codec: str,
    residual: bool | None,
    id_storage: IdStorage,
    originals: Originals | None,
    seed: int,
    originals_codec: str = "flat",
) -> dict[str, Any]:
    """The options of training, as the native module takes them."""
    named = {
        "metric": metric,
        "codec": codec,
        "residual": residual,
        "id_storage": id_storage,
        "originals": originals,
        "originals_codec": originals_codec,
    }
    return {**named, **unsigned(lists=lists, seed=seed), "copies_rows": False, "takes_rows": False}
