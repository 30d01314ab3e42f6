"""How measure.py calls each library. A library is imported only by the process that times it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from timing import Search

# Past 256 probes, FlashLib compiles for minutes.
PROBES = (8, 16, 24, 32, 48, 64, 96, 128, 192, 256)
# cuVS rounds a width up to a multiple of 32.
WIDTHS = (32, 64, 96, 128, 192, 224, 256, 384, 512)
ROWS_PER_LIST, KMEANS_ITERATIONS, GRAPH_DEGREE = 256, 12, 32
PQ_BYTES = {96: 48, 128: 32, 384: 96}
Settings = dict[str, Any]


def lists(rows: torch.Tensor) -> int:
    return 1024 if len(rows) < 2_000_000 else 4096


@dataclass
class Index:
    """One library's index under one metric."""

    kind: str
    # Of rows. With `add`, it gives an empty index that is trained on them.
    build: Callable[[torch.Tensor], Any]
    # Of an index, k, an effort, and by name a variant's settings and any `filter`.
    searcher: Callable[..., Search]
    add: Callable[[Any, torch.Tensor, torch.Tensor], object] | None = None
    # Of a mask of the allowed rows.
    make_filter: Callable[[torch.Tensor], Any] | None = None
    efforts: tuple[int, ...] = PROBES
    # A peer's own settings of a search. Each is swept, and the best counts.
    variants: tuple[Settings, ...] = ({},)
    detail: Settings = field(default_factory=dict)
    takes_ip: bool = True
    builds_slowly: bool = False


@dataclass
class Graph:
    """One library's way to each row's nearest other rows."""

    # Of rows, and by name an attempt's settings.
    build: Callable[..., Any]
    attempts: tuple[Settings, ...] = ({},)
    ids: Callable[[Any], Any] = lambda graph: graph
    builds_slowly: bool = False


@dataclass
class Refiner:
    refine: Callable[[torch.Tensor, torch.Tensor, torch.Tensor, int], torch.Tensor]


def warpnear_index(kind: str, build: Callable[[torch.Tensor], Any], effort_name: str, **rest: Any) -> Index:
    import warpnear

    def searcher(index: Any, k: int, effort: int, **options: Any) -> Search:
        if effort_name:
            options[effort_name] = effort / 1000 if effort_name == "recall" else effort
        return lambda queries: index.search(queries, k, **options).ids

    def make_filter(allowed: torch.Tensor) -> Any:
        return warpnear.Filter.allow(np.flatnonzero(allowed.cpu().numpy()))

    return Index(kind, build, searcher, make_filter=make_filter, **rest)


def warpnear_exact(metric: Any) -> Index:
    from warpnear import FlatIndex

    return warpnear_index("exact", partial(FlatIndex.build, metric=metric), "", efforts=(0,))


def warpnear_ivf(codec: str, metric: Any) -> Index:
    from warpnear import IvfIndex

    def train(rows: torch.Tensor) -> Any:
        named = f"pq{PQ_BYTES[rows.shape[1]]}" if codec == "pq" else codec
        return IvfIndex.train(rows, metric=metric, lists=lists(rows), codec=named)

    return warpnear_index(f"ivf-{codec}", train, "probes", add=IvfIndex.add)


def warpnear_small(metric: Any) -> Index:
    """Under 230 bytes a row of text. The effort is the recall asked of the codes, in thousandths."""
    from warpnear import IvfIndex

    build = partial(IvfIndex.build, metric=metric, lists=1536, codec="rq4", id_storage="device32")
    return warpnear_index("ivf-small", build, "recall", efforts=tuple(range(904, 941, 6)))


def warpnear_cagra(degree: int, metric: Any) -> Index:
    from warpnear import CagraIndex

    build = partial(CagraIndex.build, metric=metric, degree=degree)
    return warpnear_index("cagra", build, "width", efforts=WIDTHS, detail={"degree": degree})


def warpnear_graph(metric: Any) -> Graph:
    from warpnear import knn_graph

    return Graph(lambda rows: knn_graph(rows, GRAPH_DEGREE, metric=metric).ids)


def warpnear_refine(metric: Any) -> Refiner:
    from warpnear import refine

    return Refiner(lambda *arguments: refine(*arguments, metric=metric).ids)


CUVS_METRICS = {"l2": "sqeuclidean", "ip": "inner_product"}
CUVS_PQ_VARIANTS = ({"sums": "float32"}, {"sums": "float16"})


@cache
def cuvs_resources() -> Any:
    import rmm
    from cuvs.common import Resources

    rmm.reinitialize(pool_allocator=True, initial_pool_size=32 << 30)
    return Resources()


def cuvs_search(call: Callable[..., Any], k: int, id_type: torch.dtype = torch.int64) -> Search:
    resources = cuvs_resources()

    def search(queries: torch.Tensor) -> torch.Tensor:
        found = torch.empty((len(queries), k), dtype=id_type, device=queries.device)
        distances = torch.empty((len(queries), k), device=queries.device)
        call(queries, k, neighbors=found, distances=distances, resources=resources)
        return found

    return search


def cuvs_filter(allowed: torch.Tensor) -> Any:
    from cuvs.neighbors import filters

    bits = np.packbits(np.pad(allowed.cpu().numpy(), (0, -len(allowed) % 32)), bitorder="little")
    return filters.from_bitset(torch.from_numpy(bits.view(np.uint32)).to(allowed.device))


def cuvs_exact(metric: str) -> Index:
    from cuvs.neighbors import brute_force

    return Index(
        "exact",
        partial(brute_force.build, metric=CUVS_METRICS[metric], resources=cuvs_resources()),
        lambda index, k, _: cuvs_search(partial(brute_force.search, index), k),
        efforts=(0,),
    )


def cuvs_pq_searcher(index: Any, k: int, probes: int, sums: str) -> Search:
    from cuvs.neighbors import ivf_pq

    params = ivf_pq.SearchParams(
        n_probes=probes,
        lut_dtype=np.float16,
        coarse_search_dtype=np.dtype(sums).type,
        internal_distance_dtype=np.dtype(sums).type,
        max_internal_batch_size=10_000,
    )
    return cuvs_search(partial(ivf_pq.search, params, index), k)


def cuvs_ivf(codec: str, metric: str) -> Index:
    from cuvs.neighbors import ivf_flat, ivf_pq, ivf_sq

    module, resources = {"flat": ivf_flat, "sq8": ivf_sq, "pq": ivf_pq}[codec], cuvs_resources()

    def train(rows: torch.Tensor) -> Any:
        sample = {"kmeans_trainset_fraction": min(1.0, ROWS_PER_LIST * lists(rows) / len(rows))}
        own = {"flat": sample, "sq8": {}, "pq": {**sample, "pq_dim": PQ_BYTES[rows.shape[1]]}}[codec]
        params = module.IndexParams(
            n_lists=lists(rows),
            metric=CUVS_METRICS[metric],
            kmeans_n_iters=KMEANS_ITERATIONS,
            add_data_on_build=False,
            **own,
        )
        return module.build(params, rows, resources=resources)

    def searcher(index: Any, k: int, probes: int, **options: Any) -> Search:
        return cuvs_search(partial(module.search, module.SearchParams(n_probes=probes), index, **options), k)

    add = partial(module.extend, resources=resources)
    if codec == "pq":
        return Index("ivf-pq", train, cuvs_pq_searcher, add, variants=CUVS_PQ_VARIANTS)
    return Index(f"ivf-{codec}", train, searcher, add, cuvs_filter)


def cuvs_cagra(degree: int, element: torch.dtype, metric: str) -> Index:
    from cuvs.neighbors import cagra

    params = cagra.IndexParams(
        metric=CUVS_METRICS[metric], graph_degree=degree, intermediate_graph_degree=2 * degree
    )

    def searcher(index: Any, k: int, width: int, parents: int, **options: Any) -> Search:
        settings = cagra.SearchParams(itopk_size=width, search_width=parents)
        search = cuvs_search(partial(cagra.search, settings, index, **options), k, torch.uint32)
        return lambda queries: search(queries.to(element))

    return Index(
        "cagra",
        lambda rows: cagra.build(params, rows.to(element), resources=cuvs_resources()),
        searcher,
        make_filter=cuvs_filter,
        efforts=WIDTHS,
        variants=({"parents": 1}, {"parents": 2}),
        detail={"degree": degree, "halves": element == torch.half},
        builds_slowly=degree > 32,
    )


def cuvs_graph(metric: str) -> Graph:
    from cuvs.neighbors import nn_descent

    def build(rows: torch.Tensor, degree: int, iterations: int) -> Any:
        params = nn_descent.IndexParams(
            metric=CUVS_METRICS[metric],
            graph_degree=degree,
            intermediate_graph_degree=2 * degree,
            max_iterations=iterations,
        )
        return nn_descent.build(params, rows, resources=cuvs_resources())

    attempts = ({"degree": 32, "iterations": 20}, {"degree": 64, "iterations": 20})
    return Graph(build, attempts, lambda index: index.graph.astype(np.int64), builds_slowly=True)


@cache
def faiss_resources() -> Any:
    import faiss
    import faiss.contrib.torch_utils  # lets the indexes take tensors on a card

    return faiss.StandardGpuResources()


def faiss_exact(metric: str) -> Index:
    import faiss

    def build(rows: torch.Tensor) -> Any:
        kind = faiss.GpuIndexFlatIP if metric == "ip" else faiss.GpuIndexFlatL2
        index = kind(faiss_resources(), rows.shape[1])
        index.add(rows)
        return index

    return Index(
        "exact", build, lambda index, k, _: lambda queries: index.search(queries, k)[1], efforts=(0,)
    )


def faiss_ivf(codec: str, metric: str) -> Index:
    import faiss

    ranking = faiss.METRIC_INNER_PRODUCT if metric == "ip" else faiss.METRIC_L2

    def train(rows: torch.Tensor) -> Any:
        shape = faiss_resources(), rows.shape[1], lists(rows)
        if codec == "pq":
            config = faiss.GpuIndexIVFPQConfig()
            config.useFloat16LookupTables = True
            index = faiss.GpuIndexIVFPQ(*shape, PQ_BYTES[rows.shape[1]], 8, ranking, config)
        elif codec == "sq8":
            index = faiss.GpuIndexIVFScalarQuantizer(*shape, faiss.ScalarQuantizer.QT_8bit, ranking)
        else:
            index = faiss.GpuIndexIVFFlat(*shape, ranking)
        # Faiss copies its sample to the host, so it gets no more rows than it uses.
        index.train(rows[: ROWS_PER_LIST * lists(rows)])
        index.reserveMemory(len(rows))
        return index

    def searcher(index: Any, k: int, probes: int, precomputed: bool | None = None) -> Search:
        index.nprobe = probes
        if precomputed is not None:
            index.setPrecomputedCodes(precomputed)
        return lambda queries: index.search(queries, k)[1]

    return Index(
        f"ivf-{codec}",
        train,
        searcher,
        lambda index, rows, ids: index.add_with_ids(rows, ids),
        variants=({"precomputed": False}, {"precomputed": True}) if codec == "pq" else ({},),
        builds_slowly=codec == "pq",
    )


def flashlib_exact(_: str) -> Index:
    from flashlib import flash_knn

    def searcher(rows: torch.Tensor, k: int, _: int) -> Search:
        return lambda queries: flash_knn(queries, rows, k)[1]

    return Index("exact", lambda rows: rows, searcher, efforts=(0,), takes_ip=False)


def flashlib_ivf(codec: str, _: str) -> Index:
    import flashlib

    def build(rows: torch.Tensor) -> Any:
        if codec == "pq":
            codes = PQ_BYTES[rows.shape[1]]
            return flashlib.flash_ivf_pq_build(rows, lists(rows), m=codes, niter=KMEANS_ITERATIONS)
        stored = rows.half() if codec == "f16" else rows
        return flashlib.flash_ivf_flat_build(stored, lists(rows), niter=KMEANS_ITERATIONS)

    def searcher(index: Any, k: int, probes: int) -> Search:
        search = flashlib.flash_ivf_pq_search if codec == "pq" else flashlib.flash_ivf_flat_search
        return lambda queries: search(index, queries, k, nprobe=probes)[1]

    return Index(f"ivf-{codec}", build, searcher, takes_ip=False)


def flashlib_cagra(degree: int, _: str) -> Index:
    from flashlib import flash_cagra_build, flash_cagra_search

    def searcher(index: Any, k: int, width: int, parents: int) -> Search:
        return lambda queries: flash_cagra_search(index, queries, k, itopk_size=width, search_width=parents)[
            1
        ]

    return Index(
        "cagra",
        partial(flash_cagra_build, graph_degree=degree),
        searcher,
        efforts=WIDTHS,
        variants=({"parents": 1}, {"parents": 2}),
        detail={"degree": degree},
        takes_ip=False,
        builds_slowly=True,
    )


def flashlib_graph(_: str) -> Graph:
    """It has no descent, so its IVF index is searched for each of its own rows."""
    ivf = flashlib_ivf("flat", "l2")

    def build(rows: torch.Tensor, probes: int) -> torch.Tensor:
        search = ivf.searcher(ivf.build(rows), GRAPH_DEGREE + 1, probes)
        return torch.cat([search(part) for part in rows.split(50_000)])[:, 1:]

    return Graph(build, tuple({"probes": probes} for probes in PROBES if probes >= 64))


def torch_exact(metric: str) -> Index:
    """A product of halves, which is not quite exact."""

    def build(rows: torch.Tensor) -> tuple[torch.Tensor, ...]:
        # Scaled so that no square passes the largest half.
        scale = 1 / rows.norm(dim=1).max()
        scaled = rows * scale
        return scaled.half(), (scaled.square().sum(1) / -2).half(), scale

    def searcher(index: tuple[torch.Tensor, ...], k: int, _: int) -> Search:
        rows, bias, scale = index

        def parts(queries: torch.Tensor) -> Iterator[torch.Tensor]:
            for part in (queries * scale).half().split(1000):
                scores = part @ rows.T if metric == "ip" else torch.addmm(bias, part, rows.T)
                yield scores.topk(k).indices

        return lambda queries: torch.cat(list(parts(queries)))

    return Index("exact", build, searcher, efforts=(0,), detail={"halves": True})


def torch_refine(_: str) -> Refiner:
    @torch.compile(dynamic=False)
    def refine(base: torch.Tensor, queries: torch.Tensor, candidates: torch.Tensor, k: int) -> torch.Tensor:
        distances = (base[candidates] - queries[:, None]).square().sum(2)
        return candidates.gather(1, distances.topk(k, largest=False).indices)

    return Refiner(refine)


# Each takes a metric. They run in this order, so that a run that is cut short loses the least.
JOBS: dict[str, Callable[[str], Index | Graph | Refiner]] = {
    "warpnear:cagra-32": partial(warpnear_cagra, 32),
    "warpnear:cagra-64": partial(warpnear_cagra, 64),
    "warpnear:exact": warpnear_exact,
    **{f"warpnear:ivf-{codec}": partial(warpnear_ivf, codec) for codec in ("flat", "sq8", "pq", "rq4")},
    "warpnear:ivf-small": warpnear_small,
    "warpnear:refine": warpnear_refine,
    "warpnear:graph": warpnear_graph,
    "torch:exact": torch_exact,
    "torch:refine": torch_refine,
    "cuvs:cagra-32": partial(cuvs_cagra, 32, torch.float),
    "cuvs:cagra-32-f16": partial(cuvs_cagra, 32, torch.half),
    "cuvs:cagra-64-f16": partial(cuvs_cagra, 64, torch.half),
    "cuvs:exact": cuvs_exact,
    **{f"cuvs:ivf-{codec}": partial(cuvs_ivf, codec) for codec in ("flat", "sq8", "pq")},
    "cuvs:graph": cuvs_graph,
    "flashlib:cagra-32": partial(flashlib_cagra, 32),
    "flashlib:exact": flashlib_exact,
    **{f"flashlib:ivf-{codec}": partial(flashlib_ivf, codec) for codec in ("flat", "f16", "pq")},
    "flashlib:cagra-64": partial(flashlib_cagra, 64),
    "flashlib:graph": flashlib_graph,
    "faiss:exact": faiss_exact,
    **{f"faiss:ivf-{codec}": partial(faiss_ivf, codec) for codec in ("flat", "sq8", "pq")},
}
