#!/usr/bin/env python3
"""Fill Triton's cache with the kernels that measure.py will ask of FlashLib, on every core and random rows.

FlashLib compiles for seconds at each setting, which measure.py would wait for one after another.
"""

import argparse
import itertools
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import lru_cache
from typing import Any

import torch
from gpu_indexes import JOBS, Index, Settings
from measure import OTHER_CASES, WARMING_ROWS, Case

SET_ROWS, MOST_EFFORT, OTHER_PROBES = 1_000_003, 256, range(32, 129)
SWEPT = ("ivf-pq", "cagra-32", "cagra-64", "ivf-flat", "ivf-f16")
# Their kernels depend on the number of rows.
BUILT = ("cagra-64", "cagra-32", "exact", "ivf-flat", "ivf-f16", "ivf-pq")


def index_of(job: str) -> Index:
    index = JOBS[f"flashlib:{job}"]("l2")
    assert isinstance(index, Index)
    return index


@lru_cache(maxsize=1)
def built(job: str, rows: int, dim: int) -> Any:
    return index_of(job).build(torch.randn(rows, dim, device="cuda"))


def search(job: str, rows: int, dim: int, case: Case, effort: int, variant: Settings) -> None:
    queries = torch.randn(case.queries, dim, device="cuda")
    index_of(job).searcher(built(job, rows, dim), case.k, effort, **variant)(queries)
    torch.cuda.empty_cache()


def tasks(dim: int, cases: list[Case]) -> list[tuple[Any, ...]]:
    found: list[tuple[Any, ...]] = [
        (job, SET_ROWS, dim, Case(), 32, index_of(job).variants[0]) for job in BUILT
    ]
    found += [("exact", SET_ROWS, dim, case, 0, {}) for case in cases[1:]]
    for job, case in itertools.product(SWEPT, cases):
        index = index_of(job)
        for effort, variant in itertools.product(reversed(index.efforts), index.variants):
            if index.kind == "cagra":  # one kernel serves every size of batch
                is_wanted = case.queries == Case.queries and case.k <= effort <= MOST_EFFORT
            else:
                is_wanted = case == Case() or (effort in OTHER_PROBES and job != "ivf-pq")
            if is_wanted:
                found.append((job, WARMING_ROWS, dim, case, effort, variant))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dim", type=int, help="of a set that gets every case")
    parser.add_argument("other_dims", type=int, nargs="*", help="of sets that get --one-case")
    given = parser.parse_args()
    wanted = tasks(given.dim, [Case(), *(case for case in OTHER_CASES if not case.filtered)])
    wanted += [task for dim in given.other_dims for task in tasks(dim, [Case()]) if task[0] != "cagra-64"]
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for task, outcome in [(task, pool.submit(search, *task)) for task in wanted]:
            if error := outcome.exception():
                print(f"{task} failed: {error!r:.300}", file=sys.stderr)


if __name__ == "__main__":
    main()
