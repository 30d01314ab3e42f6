#!/usr/bin/env python3
"""Time one library on one benchmark set; print a JSON line for each measurement.

Inputs and outputs are on the GPU. A time is the host's clock around the call and a device
synchronisation: the median of several runs after one warm-up. Recall counts ids.
"""

import argparse
import json
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

K, GRAPH_DEGREE = 10, 32
PROBES = (4, 8, 16, 32, 48, 64, 96, 128, 192, 256)
WIDTHS = (32, 64, 96, 128, 192, 256, 384)
STREAM_BATCH, STREAM_BATCHES = 1_000, 100
Search = Callable[[torch.Tensor, int, int], torch.Tensor]  # (queries, k, effort) -> ids
Jobs = dict[str, Callable[[], object]]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("peer", choices=("cuvs", "faiss", "flashlib", "warpnear"))
parser.add_argument("set_dir", type=Path, help="a folder that datasets.py has made")
parser.add_argument("jobs", nargs="*", help="as for `warpnear bench`; the default is all that the peer has")
parser.add_argument("--degrees", type=int, nargs="+", default=(32, 64), help="of CAGRA")
arguments = parser.parse_args()
peer, folder, wanted = arguments.peer, arguments.set_dir, arguments.jobs
base, queries, truth, candidates = (
    torch.from_numpy(np.load(folder / f"{name}.npy")).cuda()
    for name in ("base", "queries", "truth", "candidates")
)
rows, dim = base.shape
ids = torch.arange(rows, device="cuda")
lists = 1024 if rows < 2_000_000 else 4096
pq_bytes = {96: 48, 128: 32, 384: 96, 768: 96}[dim]
training = base[: 256 * lists]


def timed(call: Callable[[], Any], runs: int = 7, warm: bool = True) -> tuple[float, Any]:
    result, times = call() if warm else None, []
    for _ in range(runs):
        result = None  # free the last index before building the next
        torch.cuda.synchronize()
        start = time.perf_counter()
        result = call()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1e3)
    return statistics.median(times), result


def recall(found: Any, exact: torch.Tensor) -> float:
    found = torch.as_tensor(found, device="cuda").long()
    return round((found[:, :, None] == exact[:, None, :]).any(1).float().mean().item(), 4)


def report(job: str, ms: float, **detail: Any) -> None:
    print(json.dumps({"peer": peer, "set": folder.name, "job": job, "ms": round(ms, 4), **detail}))


def sweep(job: str, search: Search, efforts: tuple[int, ...] = PROBES, **detail: Any) -> None:
    """Time the whole query batch, and one query alone, at rising effort until recall is 0.99."""
    for effort in efforts:
        ms, found = timed(partial(search, queries, K, effort), runs=5)
        quality = recall(found, truth[:, :K])
        alone, _ = timed(partial(search, queries[:1], K, effort), runs=21)
        report(job, ms, effort=effort, recall=quality, one_query_ms=round(alone, 4), **detail)
        if quality >= 0.99:
            break


def appends(
    kind: str, train: Callable[[], Any], add: Callable[[Any, torch.Tensor, torch.Tensor], Any]
) -> Any:
    """Time training, one bulk append, and small appends to a nearly full index; return it full."""
    ms, index = timed(train, runs=1)
    report(f"{kind} train", ms)
    head = rows - STREAM_BATCH * STREAM_BATCHES
    add(index, base[:head], ids[:head])
    chunks = iter(zip(base[head:].split(STREAM_BATCH), ids[head:].split(STREAM_BATCH), strict=True))
    ms, _ = timed(lambda: [add(index, *chunk) for chunk in chunks], runs=1, warm=False)
    report(f"{kind} append {STREAM_BATCH} rows", ms / STREAM_BATCHES)
    index = train()
    report(f"{kind} append all", timed(lambda: add(index, base, ids), runs=1, warm=False)[0])
    return index


def cuvs_jobs() -> Jobs:
    import rmm
    from cuvs.common import Resources
    from cuvs.neighbors import brute_force, cagra, ivf_flat, ivf_pq, ivf_sq, nn_descent, refine

    rmm.reinitialize(pool_allocator=True, initial_pool_size=32 << 30)
    on = {"resources": Resources()}

    def into(
        call: Callable[..., Any],
        count: int,
        k: int,
        name: str = "neighbors",
        dtype: torch.dtype = torch.int64,
    ) -> torch.Tensor:
        found = torch.empty((count, k), dtype=dtype, device="cuda")
        call(**{name: found}, distances=torch.empty((count, k), device="cuda"), **on)
        return found

    def rerank(batch: torch.Tensor, rough: torch.Tensor, k: int) -> torch.Tensor:
        return into(lambda **out: refine(base, batch, rough, k, **out), len(batch), k, "indices")

    def ivf(kind: str, module: Any, build: dict[str, Any], tuning: dict[str, Any]) -> Search:
        params = module.IndexParams(n_lists=lists, add_data_on_build=False, **build)
        index = appends(
            kind,
            lambda: module.build(params, training, **on),
            lambda index, vectors, keys: module.extend(index, vectors, keys, **on),
        )

        def search(batch: torch.Tensor, k: int, probes: int) -> torch.Tensor:
            options = module.SearchParams(n_probes=probes, **tuning)
            return into(lambda **out: module.search(options, index, batch, k, **out), len(batch), k)

        sweep(f"{kind} search", search)
        return search

    def pq() -> None:
        search = ivf(
            "ivf-pq", ivf_pq, {"pq_dim": pq_bytes, "kmeans_trainset_fraction": 1.0}, {"lut_dtype": np.float16}
        )
        sweep(
            "ivf-pq search + refine 4x",
            lambda batch, k, probes: rerank(batch, search(batch, 4 * k, probes), k),
        )

    def exact() -> None:
        index = brute_force.build(base, **on)
        ms, found = timed(
            lambda: into(lambda **out: brute_force.search(index, queries, K, **out), len(queries), K), 3
        )
        report("exact search", ms, recall=recall(found, truth[:, :K]))

    def graph(metric: str, label: str) -> None:
        exact_rows = torch.from_numpy(np.load(folder / f"graph-truth-{label}.npy")).cuda()
        nn_descent.build(nn_descent.IndexParams(metric=metric), base[:5001], **on)
        for degree, iterations in ((32, 10), (32, 20), (64, 10), (64, 20)):
            params = nn_descent.IndexParams(
                metric=metric,
                graph_degree=degree,
                intermediate_graph_degree=2 * degree,
                max_iterations=iterations,
            )
            ms, index = timed(partial(nn_descent.build, params, base, **on), runs=1, warm=False)
            quality = recall(index.graph[: len(exact_rows), :GRAPH_DEGREE].astype(np.int64), exact_rows)
            report(f"knn graph {label}", ms, degree=degree, iterations=iterations, recall=quality)
            if quality >= 0.99:
                break

    def walk(index: Any, batch: torch.Tensor, k: int, width: int) -> torch.Tensor:
        search = partial(cagra.search, cagra.SearchParams(itopk_size=width), index, batch, k)
        return into(search, len(batch), k, dtype=torch.uint32)

    def graph_index() -> None:
        for degree in arguments.degrees:
            for algorithm in ("ivf_pq", "nn_descent"):
                shape = {"graph_degree": degree, "intermediate_graph_degree": 2 * degree}
                params = cagra.IndexParams(**shape, build_algo=algorithm)
                cagra.build(params, base[:50_001], **on)
                ms, index = timed(partial(cagra.build, params, base, **on), runs=1, warm=False)
                report("cagra build", ms, algorithm=algorithm, degree=degree)
                sweep("cagra search", partial(walk, index), WIDTHS, algorithm=algorithm, degree=degree)

    return {
        "refine": lambda: report("refine 100 to 10", timed(lambda: rerank(queries, candidates, K))[0]),
        "exact": exact,
        "ivf-flat": lambda: ivf("ivf-flat", ivf_flat, {"kmeans_trainset_fraction": 1.0}, {}),
        "ivf-sq8": lambda: ivf("ivf-sq8", ivf_sq, {}, {}),
        "ivf-pq": pq,
        "graph-l2": lambda: graph("sqeuclidean", "l2"),
        "graph-l1": lambda: graph("l1", "l1"),
        "cagra": graph_index,
    }


def faiss_jobs() -> Jobs:
    import faiss
    import faiss.contrib.torch_utils  # lets the indexes take GPU tensors

    resources = faiss.StandardGpuResources()
    training_on_host = training.cpu().numpy()  # Faiss trains from host memory

    def ivf(kind: str, make: Callable[[], Any]) -> None:
        def train() -> Any:
            index = make()
            index.train(training_on_host)
            return index

        index = appends(kind, train, lambda index, vectors, keys: index.add_with_ids(vectors, keys))

        def search(batch: torch.Tensor, k: int, probes: int) -> torch.Tensor:
            index.nprobe = probes
            return index.search(batch, k)[1]

        sweep(f"{kind} search", search)

    def exact() -> None:
        index = faiss.GpuIndexFlatL2(resources, dim)
        index.add(base)
        ms, found = timed(lambda: index.search(queries, K)[1], runs=3)
        report("exact search", ms, recall=recall(found, truth[:, :K]))

    half_tables = faiss.GpuIndexIVFPQConfig()
    half_tables.useFloat16LookupTables = True
    return {
        "exact": exact,
        "ivf-flat": lambda: ivf(
            "ivf-flat", lambda: faiss.GpuIndexIVFFlat(resources, dim, lists, faiss.METRIC_L2)
        ),
        "ivf-sq8": lambda: ivf(
            "ivf-sq8",
            lambda: faiss.GpuIndexIVFScalarQuantizer(
                resources, dim, lists, faiss.ScalarQuantizer.QT_8bit, faiss.METRIC_L2
            ),
        ),
        "ivf-pq": lambda: ivf(
            "ivf-pq",
            lambda: faiss.GpuIndexIVFPQ(resources, dim, lists, pq_bytes, 8, faiss.METRIC_L2, half_tables),
        ),
    }


def flashlib_jobs() -> Jobs:
    import flashlib

    def flat() -> None:
        ms, index = timed(lambda: flashlib.flash_ivf_flat_build(base, lists), runs=1)
        report("ivf-flat train + append all", ms)
        sweep(
            "ivf-flat search",
            lambda batch, k, probes: flashlib.flash_ivf_flat_search(index, batch, k, nprobe=probes)[1],
        )

    def pq() -> None:
        ms, index = timed(lambda: flashlib.flash_ivf_pq_build(base, lists, m=pq_bytes), runs=1)
        report("ivf-pq train + append all", ms)
        sweep(
            "ivf-pq search",
            lambda batch, k, probes: flashlib.flash_ivf_pq_search(index, batch, k, nprobe=probes)[1],
        )

    def exact() -> None:
        ms, found = timed(lambda: flashlib.flash_knn(queries, base, K)[1], runs=3)
        report("exact search", ms, recall=recall(found, truth[:, :K]))

    def walk(index: Any, batch: torch.Tensor, k: int, width: int) -> torch.Tensor:
        parents = 1 if width < 128 else 2  # as its docs advise
        return flashlib.flash_cagra_search(index, batch, k, itopk_size=width, search_width=parents)[1]

    def graph_index() -> None:
        for degree in arguments.degrees:
            build = partial(flashlib.flash_cagra_build, graph_degree=degree)
            build(base[:50_001])
            ms, index = timed(partial(build, base), runs=1, warm=False)
            report("cagra build", ms, degree=degree)
            sweep("cagra search", partial(walk, index), WIDTHS, degree=degree)

    return {"ivf-flat": flat, "exact": exact, "ivf-pq": pq, "cagra": graph_index}


def warpnear_jobs() -> Jobs:
    import warpnear

    def ivf(kind: str, codec: str) -> None:
        ms, index = timed(lambda: warpnear.IvfIndex.build(base, lists=lists, codec=codec), runs=1)
        report(f"{kind} train + append all", ms)
        sweep(f"{kind} search", lambda batch, k, probes: index.search(batch, k, probes=probes).ids)

    def exact() -> None:
        index = warpnear.FlatIndex.build(base)
        ms, found = timed(lambda: index.search(queries, K).ids, runs=3)
        report("exact search", ms, recall=recall(found, truth[:, :K]))

    def walk(index: Any, batch: torch.Tensor, k: int, width: int) -> torch.Tensor:
        return index.search(batch, k, width=width).ids

    def graph_index() -> None:
        for degree in arguments.degrees:
            ms, index = timed(partial(warpnear.CagraIndex.build, base, degree=degree), runs=1)
            report("cagra build", ms, degree=degree)
            sweep("cagra search", partial(walk, index), WIDTHS, degree=degree)

    def small() -> None:
        """Under 230 bytes a row of text. The effort is the recall asked of the codes, in thousandths."""
        index = warpnear.IvfIndex.build(base, lists=3 * lists // 2, codec="rq4", id_storage="device32")
        sweep(
            "ivf-small search",
            lambda batch, k, asked: index.search(batch, k, recall=asked / 1000).ids,
            tuple(range(904, 925, 3)),
            bytes_a_row=round(index.memory_bytes / rows),
        )

    codecs = {"ivf-flat": "flat", "ivf-sq8": "sq8", "ivf-pq": f"pq{pq_bytes}", "ivf-rq4": "rq4"}
    lists_jobs = {kind: partial(ivf, kind, codec) for kind, codec in codecs.items()}
    return {"exact": exact, **lists_jobs, "ivf-small": small, "cagra": graph_index}


LIBRARIES = {"cuvs": cuvs_jobs, "faiss": faiss_jobs, "flashlib": flashlib_jobs, "warpnear": warpnear_jobs}
failed = False
for name, job in LIBRARIES[peer]().items():
    if not wanted or name in wanted:
        try:
            job()
        except Exception:  # one peer's failure must not cost the other measurements
            failed = True
            print(f"{peer} {name} failed: {traceback.format_exc(limit=-2)[-600:]}", file=sys.stderr)
sys.exit(failed)
