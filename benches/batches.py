#!/usr/bin/env python3
"""Time searches on a GPU at every batch size, and print those that take longer than one with more work."""

import argparse
import itertools
import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import warpnear

BATCHES = (1, 2, 4, 8, 16, 32, 64, 128, 250, 500, 1_000, 2_000, 4_000, 10_000, 25_000, 100_000)
PROBES, WIDTHS, KS = (4, 8, 16, 32, 64, 128), (32, 64, 128, 256), (10, 100)
LISTS, RUNS, SHOWN = 1024, 7, 8
Work = tuple[int, int, int]  # queries, effort and k


def timed(search: Callable[[torch.Tensor], object], queries: torch.Tensor, count: int) -> float:
    """The median in milliseconds, with new queries for each run."""
    times = []
    for run in range(1 + (RUNS if count <= 10_000 else 1)):
        batch = queries[run * count % (len(queries) - count + 1) :][:count]
        start = time.perf_counter()
        search(batch)
        times.append((time.perf_counter() - start) * 1e3)
    return round(statistics.median(times[1:]), 4)


def report(name: str, times: dict[Work, float]) -> None:
    def quickest_with_more(work: Work) -> Work:
        more = [other for other in times if all(a >= b for a, b in zip(other, work, strict=True))]
        return min(more, key=times.__getitem__)

    pairs = [(work, quickest_with_more(work)) for work in times]
    ratios = sorted(((round(times[less] / times[more], 2), less, more) for less, more in pairs), reverse=True)
    print(json.dumps({"index": name, "worst": ratios[:SHOWN], "ms": list(times.items())}), flush=True)


def built(name: str, base: torch.Tensor) -> tuple[Any, dict[int, dict[str, int]]]:
    """An index, and the options of each effort."""
    if name == "exact":
        return warpnear.FlatIndex.build(base), {0: {}}
    if name == "cagra":
        return warpnear.CagraIndex.build(base), {width: {"width": width} for width in WIDTHS}
    return warpnear.IvfIndex.build(base, lists=LISTS, codec=name), {
        probes: {"probes": probes} for probes in PROBES
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set_dir", type=Path, help="a folder that datasets.py has made")
    parser.add_argument("indexes", nargs="+", help="`exact` for a flat index, `cagra`, or a codec for IVF")
    given = parser.parse_args()
    base, queries = (
        torch.from_numpy(np.load(given.set_dir / f"{name}.npy")).cuda() for name in ("base", "queries")
    )
    queries = queries.repeat(BATCHES[-1] // len(queries), 1)
    torch.cuda.synchronize()
    for name in given.indexes:
        index, efforts = built(name, base)
        times = {
            (count, effort, k): timed(partial(index.search, k=k, **efforts[effort]), queries, count)
            for count, effort, k in itertools.product(BATCHES, efforts, KS)
            if name != "cagra" or effort >= k
        }
        report(name, times)


if __name__ == "__main__":
    main()
