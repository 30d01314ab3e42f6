#!/usr/bin/env python3
"""Time warpnear's CPU back end beside faiss-cpu and pynndescent, on Fashion-MNIST and with the same threads.

Each measurement is a JSON line on standard output, as `warpnear bench` prints them. A table of each peer's
time over warpnear's follows on standard error.
"""

import argparse
import gzip
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import faiss
import numpy as np

K, LISTS, PROBES, ENOUGH_RECALL = 10, 256, 8, 0.99
GRAPH_SAMPLE, GRAPH_DEGREE, WARM_ROWS = 1_000, 32, 5_001
GRAPH_EFFORTS = ((32, 1), (32, 2), (32, 3), (32, None), (40, None), (48, None), (64, None))
STREAM_BATCH, STREAM_BATCHES = 1_000, 30
IVF_KINDS = {"ivf-flat": "Flat", "ivf-sq8": "SQ8", "ivf-pq": "PQ196np"}
GRAPH_METRICS = {"graph-l2": "euclidean", "graph-l1": "manhattan", "graph-cosine": "cosine"}
TIMES = {"ms": "", "one_query_ms": ", one query"}
JOBS = ("exact", *IVF_KINDS, *GRAPH_METRICS)

Line = dict[str, Any]
Arrays = dict[str, np.ndarray]


def images(path: Path) -> np.ndarray:
    pixels = np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=16)
    return pixels.reshape(-1, 28 * 28).astype(np.float32)


def make_set(source: Path, jobs: list[str]) -> Arrays:
    """The rows and queries, with the exact answers that these jobs need."""
    base, queries = (images(source / f"{name}-images-idx3-ubyte.gz") for name in ("train", "t10k"))
    arrays = {"base": base, "queries": queries}
    if set(jobs) - set(GRAPH_METRICS):
        arrays["truth"] = faiss.knn(queries, base, K)[1]
    for job in set(jobs) & set(GRAPH_METRICS):
        rows = base / np.linalg.norm(base, axis=1, keepdims=True) if job == "graph-cosine" else base
        metric = faiss.METRIC_L1 if job == "graph-l1" else faiss.METRIC_L2
        nearest = faiss.knn(rows[:GRAPH_SAMPLE], rows, GRAPH_DEGREE + 1, metric)[1]
        arrays[job.replace("graph", "graph-truth")] = nearest[:, 1:]
    return arrays


def timed(call: Callable[[], Any], runs: int = 1) -> tuple[float, Any]:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        result = call()
        times.append((time.perf_counter() - start) * 1e3)
    return round(statistics.median(times), 4), result


def recall(found: np.ndarray, exact: np.ndarray) -> float:
    return round(float((found[:, :, None] == exact[:, None, :]).any(1).mean()), 4)


def faiss_exact(arrays: Arrays) -> Iterator[Line]:
    ms, (_, found) = timed(partial(faiss.knn, arrays["queries"], arrays["base"], K), runs=3)
    yield {"job": "exact search", "ms": ms, "recall": recall(found, arrays["truth"])}


def faiss_ivf(arrays: Arrays, kind: str) -> Iterator[Line]:
    base, queries = arrays["base"], arrays["queries"]
    index = faiss.index_factory(base.shape[1], f"IVF{LISTS},{IVF_KINDS[kind]}")
    yield {"job": f"{kind} train", "ms": timed(partial(index.train, base))[0]}
    # After `reset` an index would keep its memory, and so spare itself the page faults of a first append.
    empty, head = faiss.clone_index(index), len(base) - STREAM_BATCH * STREAM_BATCHES
    index.add(base[:head])
    ms, _ = timed(lambda: [index.add(chunk) for chunk in np.split(base[head:], STREAM_BATCHES)])
    yield {"job": f"{kind} append {STREAM_BATCH} rows", "ms": round(ms / STREAM_BATCHES, 4)}
    index = empty
    yield {"job": f"{kind} append all", "ms": timed(partial(index.add, base))[0]}
    index.nprobe = PROBES
    ms, (_, found) = timed(partial(index.search, queries, K), runs=3)
    quality, alone = recall(found, arrays["truth"]), timed(partial(index.search, queries[:1], K), 51)[0]
    yield {"job": f"{kind} search", "ms": ms, "effort": PROBES, "recall": quality, "one_query_ms": alone}


def pynndescent_graph(arrays: Arrays, job: str, threads: int) -> Iterator[Line]:
    """Takes more rounds, and then longer lists, until the first 32 neighbours have enough recall."""
    from pynndescent import NNDescent

    def build(rows: np.ndarray, degree: int, rounds: int | None) -> np.ndarray:
        options = {"n_neighbors": degree + 1, "n_iters": rounds, "n_jobs": threads, "random_state": 0}
        return NNDescent(rows, GRAPH_METRICS[job], **options).neighbor_graph[0]

    build(arrays["base"][:WARM_ROWS], GRAPH_DEGREE, None)
    for degree, rounds in GRAPH_EFFORTS:
        ms, found = timed(partial(build, arrays["base"], degree, rounds))
        quality = recall(
            found[:GRAPH_SAMPLE, : GRAPH_DEGREE + 1], arrays[job.replace("graph", "graph-truth")]
        )
        if quality >= ENOUGH_RECALL:
            break
    details = {"degree": degree, "iterations": rounds, "recall": quality}
    yield {"job": f"knn {job.replace('-', ' ')}", "ms": ms, **details}


def run_peer(arrays: Arrays, job: str, threads: int) -> list[Line]:
    if job in GRAPH_METRICS:
        peer, lines = "pynndescent", pynndescent_graph(arrays, job, threads)
    else:
        peer, lines = "faiss-cpu", faiss_exact(arrays) if job == "exact" else faiss_ivf(arrays, job)
    return [{"peer": peer, "set": "fashion-mnist", **line, "device": "cpu"} for line in lines]


def run_warpnear(program: str, folder: Path, job: str, threads: int) -> list[Line]:
    command = [program, "bench", str(folder), job, "--device", "cpu", "--efforts", str(PROBES)]
    environment = {**os.environ, "RAYON_NUM_THREADS": str(threads)}
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [json.loads(line) for line in output.splitlines()]


def quickest(runs: list[list[Line]]) -> list[Line]:
    """Each measurement's least times over several runs."""
    return [
        {**lines[0], **{key: min(line[key] for line in lines) for key in TIMES if key in lines[0]}}
        for lines in zip(*runs, strict=False)
    ]


def compare(ours: list[Line], theirs: list[Line]) -> Iterator[str]:
    """A row for each of their times that we have too."""

    def name(line: Line) -> str:
        return line["job"] + (f", {line['effort']} probes" if "effort" in line else "")

    def cells(line: Line, key: str) -> str:
        return f"{line[key]:10.2f} {line.get('recall', ''):>7}"

    by_name = {name(line): line for line in ours}
    for line in theirs:
        our = by_name.get(name(line), {})
        for key, suffix in TIMES.items():
            if key in line and key in our:
                ratio = line[key] / our[key]
                yield f"{name(line) + suffix:40}{cells(our, key)}{cells(line, key)}{ratio:7.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(JOBS)}; the default is all")
    parser.add_argument("--program", default="target/release/warpnear")
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--runs", type=int, default=1, help="take turns this often, and keep the least times")
    arguments = parser.parse_args()
    jobs, threads = arguments.jobs or list(JOBS), arguments.threads
    if unknown := set(jobs) - set(JOBS):
        parser.error(f"there is no job {', '.join(sorted(unknown))}")

    faiss.omp_set_num_threads(threads)
    arrays = make_set(arguments.data, jobs)
    table = [f"{'job':40}{'our ms':>10} {'recall':>7}{'their ms':>10} {'recall':>7}{'ratio':>7}"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "fashion-mnist"
        folder.mkdir()
        for name, array in arrays.items():
            np.save(folder / f"{name}.npy", array)
        for job in jobs:
            turns = [
                (run_warpnear(arguments.program, folder, job, threads), run_peer(arrays, job, threads))
                for _ in range(arguments.runs)
            ]
            ours, theirs = (quickest(list(side)) for side in zip(*turns, strict=True))
            print(*map(json.dumps, ours + theirs), sep="\n", flush=True)
            table += compare(ours, theirs)
    print(*table, sep="\n", file=sys.stderr)


if __name__ == "__main__":
    main()
