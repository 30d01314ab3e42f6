#!/usr/bin/env python3
"""Measure recall against speed on a CPU, for warpnear and its peers, and tabulate or draw the results.

A set is a folder with base.npy and queries.npy, and perhaps truth.npy, as datasets.py makes them. Each
measurement is a JSON line on standard output. Every index runs in a process of its own, since one library's
idle threads would slow the next one's.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from cpu_indexes import INDEXES, K, Rows, Setting, now

LONE_QUERIES, LONE_SECONDS, BATCH_SECONDS, BATCH_RUNS, LONE_RUNS = 1_000, 0.1, 0.3, 3, 3
ENOUGH_RECALL = 0.996
TIMES = {"ms": "Batch", "one_query_ms": "One query"}

Line = dict[str, Any]


def true_neighbors(folder: Path, base: Rows, queries: Rows) -> Rows:
    if (folder / "truth.npy").exists():
        return np.load(folder / "truth.npy")[: len(queries), :K]
    wide = base.astype(np.float64)
    norms = np.square(wide).sum(1)
    chunks = np.array_split(queries, -(-len(queries) // 250))
    return np.vstack([np.argpartition(norms - 2 * chunk @ wide.T, K)[:, :K] for chunk in chunks])


def batch_time(search: Callable[[Rows], Any], queries: Rows) -> tuple[float, Any]:
    """The least milliseconds of a few runs, and the ids."""
    times: list[float] = []
    while len(times) < BATCH_RUNS and (len(times) < 2 or sum(times) < BATCH_SECONDS):
        start = now()
        found = search(queries)
        times.append(now() - start)
    return 1e3 * min(times), found


def lone_time(search: Callable[[Rows], Any], queries: Rows) -> float:
    """The median of a few runs, each with queries of its own."""
    return statistics.median(lone_run(search, own) for own in np.array_split(queries, LONE_RUNS))


def lone_run(search: Callable[[Rows], Any], queries: Rows) -> float:
    """The mean milliseconds of a call with one query, which is new each time."""
    search(queries[-1:])
    start, count = now(), 0
    for query in queries[:LONE_QUERIES, None]:
        search(query)
        count += 1
        if count % 20 == 0 and now() - start > LONE_SECONDS:
            break
    return 1e3 * (now() - start) / count


def measure(name: str, folder: Path, threads: int, count: int) -> Iterator[Line]:
    base, queries = np.load(folder / "base.npy"), np.load(folder / "queries.npy")[:count]
    base, queries = base.astype(np.float32, copy=False), queries.astype(np.float32)
    truth, done = true_neighbors(folder, base, queries), set()
    for item in INDEXES[name](base, threads):
        if not isinstance(item, Setting):
            yield item
        elif item.series not in done:
            item.choose()
            line: Line = {"series": item.series, "effort": item.effort}
            if item.batch:
                line["ms"], found = batch_time(item.batch, queries)
                line["recall"] = (np.asarray(found)[:, :, None] == truth[:, None, :]).any(1).mean()
                done |= {item.series} if line["recall"] >= ENOUGH_RECALL else set()
            yield {**line, "one_query_ms": min(lone_time(one, queries) for one in item.lone())}


def run(given: argparse.Namespace) -> None:
    if unknown := set(given.indexes) - set(INDEXES):
        raise SystemExit(f"there is no index {', '.join(sorted(unknown))}")
    if len(given.indexes) != 1:
        options = ["--threads", str(given.threads), "--queries", str(given.queries)]
        for name in given.indexes or INDEXES:
            subprocess.run([sys.executable, __file__, "run", str(given.set), name, *options], check=True)
        return
    os.environ["RAYON_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = str(given.threads)
    about = {"set": given.set.name, "threads": given.threads, "index": given.indexes[0]}
    for line in measure(given.indexes[0], given.set, given.threads, given.queries):
        rounded = {key: float(f"{it:.4g}") if isinstance(it, float) else it for key, it in line.items()}
        print(json.dumps({**about, **rounded}), flush=True)


def fronts(lines: list[Line], key: str) -> dict[tuple[str, str], list[tuple[float, float]]]:
    """For each set and index, the recalls and times of the settings that no other beats in both."""
    found: dict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)
    for line in sorted((line for line in lines if "recall" in line), key=lambda line: line[key]):
        front = found[line["set"], line["index"]]
        if not front or line["recall"] > front[-1][0]:
            front.append((line["recall"], line[key]))
    return found


def time_at(front: list[tuple[float, float]], recall: float) -> str:
    """Between two settings, time is taken to be a power of the share that is missed."""
    if front[0][0] >= recall:
        return f"{front[0][1]:.3g}"
    for (low, quick), (high, slow) in pairwise(front):
        if high >= recall:
            way = math.log((1 - low) / (1 - recall)) / math.log((1 - low) / max(1 - high, 1e-5))
            return f"{quick * (slow / quick) ** way:.3g}"
    return ""


def read(paths: list[Path]) -> list[Line]:
    return [json.loads(line) for path in paths for line in path.read_text().splitlines()]


def table(given: argparse.Namespace) -> None:
    lines = read(given.results)
    every = [fronts(lines, key) for key in TIMES]
    builds = {(line["set"], line["index"]): line["build_s"] for line in lines if "build_s" in line}
    heads = [f"{title}, {recall}" for title in TIMES.values() for recall in given.recalls]
    print("| Set | Index | Build, s |", " | ".join(heads), "|\n|---|---|" + "--:|" * (1 + len(heads)))
    for name in sorted(every[0]):
        times = [time_at(some[name], recall) for some in every for recall in given.recalls]
        print("|", " | ".join([*name, f"{builds.get(name, math.nan):.3g}", *times]), "|")


def draw(given: argparse.Namespace) -> None:
    import matplotlib.pyplot as plt

    lines = [line for line in read(given.results) if "recall" in line]
    sets = list(dict.fromkeys(line["set"] for line in lines))
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "cpu"})
    figure, grid = plt.subplots(len(sets), 2, figsize=(11, 4 * len(sets)), squeeze=False, layout="tight")
    for name, row in zip(sets, grid, strict=True):
        for (key, title), axes in zip(TIMES.items(), row, strict=True):
            every = fronts(lines, key)
            for number, index in enumerate(INDEXES):
                if front := [point for point in every.get((name, index), []) if 0.8 <= point[0] <= 0.999]:
                    style = "-" if index.startswith("warpnear") else "--"
                    axes.plot(*zip(*front, strict=True), style, color=f"C{number}", label=index)
            axes.set(title=f"{name}: {title.lower()}", xlabel="recall@10", ylabel="ms")
            axes.set(xscale="logit", yscale="log")
            axes.set_xticks(ticks := [0.8, 0.9, 0.95, 0.98, 0.99, 0.998], map(str, ticks))
            axes.set_xticks([], minor=True)
        row[0].legend(fontsize="small")
    figure.savefig(given.out, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    runner, lister, drawer = (commands.add_parser(command.__name__) for command in (run, table, draw))
    for own, command in ((runner, run), (lister, table), (drawer, draw)):
        own.set_defaults(command=command)
    runner.add_argument("set", type=Path)
    runner.add_argument("indexes", nargs="*", help=f"of {', '.join(INDEXES)}; the default is all")
    runner.add_argument("--threads", type=int, default=os.cpu_count())
    runner.add_argument("--queries", type=int, default=10_000)
    for own in (lister, drawer):
        own.add_argument("results", nargs="+", type=Path, help="files of what `run` printed")
    lister.add_argument("--recalls", nargs="+", type=float, default=[0.92, 0.96, 0.99])
    drawer.add_argument("--out", type=Path, default=Path("docs/cpu.svg"))
    given = parser.parse_args()
    given.command(given)


if __name__ == "__main__":
    main()
