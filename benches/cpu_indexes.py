"""The indexes that cpu.py measures. Each yields the facts of its build, and then its settings."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

K = 10
WIDTHS = (10, 14, 20, 28, 40, 56, 80, 112, 160, 224, 320, 448)
PROBES = (4, 8, 16, 32, 64, 128)
FLAT_ROWS = (10_000, 100_000, 1_000_000)

Rows = np.ndarray
Search = Callable[[Rows], Any]


@dataclass
class Setting:
    """A way to search. `batch` returns the ids, and of the `ways` to search for one query the best counts."""

    series: str
    effort: int
    batch: Search | None
    ways: Callable[[], Iterator[Search]] | None = None
    choose: Callable[[], object] = lambda: None

    def lone(self) -> Iterator[Search]:
        return self.ways() if self.ways else iter([self.batch] if self.batch else [])


Items = Iterator[Setting | dict[str, Any]]


def now() -> float:
    """Seconds. On one thread they are the process's own, in which other programs' turns do not count."""
    return time.process_time() if os.environ["OMP_NUM_THREADS"] == "1" else time.perf_counter()


def built(build: Callable[[], Any]) -> tuple[Any, dict[str, Any]]:
    start = now()
    return build(), {"build_s": now() - start}


def lists_for(base: Rows) -> int:
    """The power of two nearest to twice the root of the rows."""
    return 2 ** round(np.log2(2 * len(base) ** 0.5))


def ours(index: Any, series: str, effort: int, **options: Any) -> Setting:
    search = partial(index.search, k=K, **options)
    return Setting(series, effort, lambda queries: search(queries).ids, lambda: iter([search]))


def warpnear_graph(base: Rows, threads: int, *, replaced: bool = False, **options: Any) -> Items:
    import warpnear

    index, facts = built(partial(warpnear.CagraIndex.build, base, device="cpu", **options))
    if replaced:
        for ids in np.array_split(np.arange(0, len(base), 10), 100):
            index.upsert(base[ids], ids)
    yield {**facts, "row_bytes": index.memory_bytes // len(base)}
    yield from (ours(index, "graph", width, width=width) for width in WIDTHS)
    yield from (side_by_side(index, base, callers) for callers in sorted({1, min(4, threads), threads}))


def side_by_side(index: Any, base: Rows, callers: int) -> dict[str, Any]:
    """How many wide searches for one query this many of Python's threads make in a second."""
    shares = np.split(base[: 500 * callers], callers)
    with ThreadPoolExecutor(callers) as pool:
        start = time.perf_counter()
        list(pool.map(lambda rows: [index.search(row, K, width=WIDTHS[-2]) for row in rows], shares))
    return {
        "callers": callers,
        "effort": WIDTHS[-2],
        "per_second": 500 * callers / (time.perf_counter() - start),
    }


def warpnear_ivf(base: Rows, threads: int) -> Items:
    import warpnear

    options: dict[str, Any] = {"lists": lists_for(base), "codec": "rq4", "originals": "host"}
    index, facts = built(partial(warpnear.IvfIndex.build, base, device="cpu", **options))
    yield facts
    yield from (ours(index, "rq4", probes, probes=probes, oversample=1.5) for probes in PROBES)


def warpnear_flat(base: Rows, threads: int) -> Items:
    import warpnear

    for rows in (rows for rows in FLAT_ROWS if rows <= len(base)):
        search = partial(warpnear.FlatIndex.build(base[:rows], device="cpu").search, k=K)
        yield Setting("flat", rows, None, partial(iter, [search]))


def symphonyqg(base: Rows, threads: int) -> Items:
    import rabitqlib

    index = rabitqlib.SymqgIndex(base.shape[1], seed=1)
    facts = built(partial(index.add, base, num_threads=threads))[1]
    with tempfile.TemporaryDirectory() as folder:
        index.save(path := f"{folder}/graph")
        facts["row_bytes"] = os.path.getsize(path) // len(base)
    yield facts
    for width in WIDTHS:
        search = partial(index.search, k=K, ef_search=width)
        batch = partial(search, num_threads=threads)
        yield Setting("graph", width, partial(first, batch), partial(iter, [search]))


def first(search: Search, queries: Rows) -> Any:
    return search(queries)[0]


def svs_settings(index: Any, series: str, threads: int) -> Items:
    search = partial(index.search, n_neighbors=K)

    def choose(width: int) -> None:
        index.num_threads, index.search_window_size = threads, width

    def ways() -> Iterator[Search]:
        index.num_threads = 1
        yield search

    yield from (Setting(series, it, partial(first, search), ways, partial(choose, it)) for it in WIDTHS)


def svs_graph(base: Rows, threads: int) -> Items:
    import archspec.cpu
    import svs

    parameters = svs.VamanaBuildParameters(graph_max_degree=32, window_size=100)
    index, facts = built(
        lambda: svs.Vamana.build(parameters, base.astype(np.float16), svs.L2, num_threads=threads)
    )
    yield facts
    yield from svs_settings(index, "f16", threads)
    # Its LVQ codes end the process on any other processor.
    if archspec.cpu.host().vendor != "GenuineIntel":
        return
    with tempfile.TemporaryDirectory() as folder:
        config, graph, data = (f"{folder}/{name}" for name in ("config", "graph", "data"))
        index.save(config, graph, data)
        rows = svs.LVQLoader(svs.VectorDataLoader(data, svs.float16), primary=4, residual=8, padding=64)
        index = svs.Vamana(config, svs.GraphLoader(graph), rows, svs.L2, num_threads=threads)
    yield from svs_settings(index, "lvq4x8", threads)


def hnswlib_graph(base: Rows, threads: int) -> Items:
    import hnswlib

    index = hnswlib.Index("l2", base.shape[1])
    index.init_index(len(base), M=16, ef_construction=200, random_seed=1)
    yield built(partial(index.add_items, base, num_threads=threads))[1]
    batch, one = (partial(index.knn_query, k=K, num_threads=count) for count in (threads, 1))
    for width in WIDTHS:
        yield Setting(
            "graph", width, partial(first, batch), partial(iter, [one]), partial(index.set_ef, width)
        )


def scann_tree(base: Rows, threads: int) -> Items:
    import scann

    # Its anisotropic codes serve products, which rank unit vectors as distances do.
    is_unit = np.allclose(np.linalg.norm(base[:1000], axis=1), 1, atol=1e-3)
    builder = scann.scann_ops_pybind.builder(base, K, "dot_product" if is_unit else "squared_l2")
    builder = builder.tree(lists_for(base), 32, min(len(base), 250_000), spherical=is_unit)
    builder = builder.score_ah(2, anisotropic_quantization_threshold=0.2 if is_unit else float("nan"))
    index, facts = built(builder.reorder(100).set_n_training_threads(threads).build)
    index.set_num_threads(threads)
    yield facts
    for candidates in (30, 80):
        for probes in PROBES:
            options = {"leaves_to_search": probes, "pre_reorder_num_neighbors": candidates}
            batch, one = partial(index.search_batched_parallel, **options), partial(index.search, **options)
            ways = partial(iter, [partial(of_row, one)])
            yield Setting(f"{candidates} candidates", probes, partial(first, batch), ways)


def of_row(search: Search, queries: Rows) -> Any:
    return search(queries[0])


def faiss_ways(search: Search, threads: int) -> Iterator[Search]:
    import faiss

    for count in (1, threads):
        faiss.omp_set_num_threads(count)
        yield search


def faiss_fast_scan(base: Rows, threads: int) -> Items:
    import faiss

    index = faiss.index_factory(base.shape[1], f"IVF{lists_for(base)},PQ{base.shape[1] // 2}x4fs,RFlat")
    lists, search = faiss.extract_index_ivf(index), partial(index.search, k=K)
    yield built(lambda: (index.train(base[: 64 * lists.nlist]), index.add(base)))[1]

    def choose(probes: int, factor: int) -> None:
        lists.nprobe, index.k_factor = probes, factor

    def batch(queries: Rows) -> Any:
        return search(queries)[1]

    ways = partial(faiss_ways, search, threads)
    for factor in (2, 4):
        yield from (Setting(f"{factor}k", it, batch, ways, partial(choose, it, factor)) for it in PROBES)


def faiss_flat(base: Rows, threads: int) -> Items:
    import faiss

    for rows in (rows for rows in FLAT_ROWS if rows <= len(base)):
        index = faiss.IndexFlatL2(base.shape[1])
        index.add(base[:rows])
        yield Setting("flat", rows, None, partial(faiss_ways, partial(index.search, k=K), threads))


INDEXES: dict[str, Callable[[Rows, int], Items]] = {
    "warpnear-graph": warpnear_graph,
    "warpnear-graph-replaced": partial(warpnear_graph, replaced=True),
    "warpnear-graph-small": partial(warpnear_graph, link_codes=False),
    "warpnear-ivf": warpnear_ivf,
    "symphonyqg": symphonyqg,
    "svs": svs_graph,
    "hnswlib": hnswlib_graph,
    "scann": scann_tree,
    "faiss-fast-scan": faiss_fast_scan,
    "warpnear-flat": warpnear_flat,
    "faiss-flat": faiss_flat,
}
