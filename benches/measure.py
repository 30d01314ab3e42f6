#!/usr/bin/env python3
"""Time warpnear and its peers on one benchmark set; print a JSON line for each measurement.

Each library runs in a process of its own. A job that fails, crashes or runs out of time gets a line that says
so, and the next starts in a new process. docs/performance.md has the method.
"""

import argparse
import itertools
import multiprocessing
import signal
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gpu_indexes import GRAPH_DEGREE, JOBS, Graph, Index, Refiner, Settings
from timing import Search, emit, recall, time_search, timed

JOB_SECONDS = 75
# A sweep ends at its recall, once that has stopped rising, or after a batch that took this long.
LEAST_GAIN, SLOW_MS = 0.0005, 400
HIGH_RECALL, USUAL_RECALL, LOW_RECALL = 0.99, 0.95, 0.92
BUILDS, ENOUGH_BUILD_MS, WARMING_ROWS = 5, 500, 50_003
SMALL_APPENDS, SMALL_APPEND_ROWS = 100, 1_000
COPIED_BYTES = 2 << 30


@dataclass(frozen=True)
class Case:
    queries: int = 10_000
    k: int = 10
    metric: str = "l2"
    filtered: bool = False

    def differences(self) -> Settings:
        return {name: value for name, value in vars(self).items() if value != getattr(Case, name)}


OTHER_CASES = (Case(queries=1_000), Case(queries=32), Case(queries=1), Case(k=100), Case(filtered=True))


def median_time(build: Callable[[torch.Tensor], Any], rows: torch.Tensor, slow: bool) -> tuple[float, Any]:
    """Of a few builds after a warm-up, which for a slow one has few rows; and the last one's result."""
    build(rows[:WARMING_ROWS] if slow else rows)
    times: list[float] = []
    while len(times) < BUILDS and sum(times) < ENOUGH_BUILD_MS:
        built = None  # one is freed before the next is made
        ms, built = timed(build, rows)
        times.append(ms)
    return statistics.median(times), built


class Bench:
    """A set on the device, and the jobs of one library."""

    def __init__(self, library: str, given: argparse.Namespace) -> None:
        self.library, self.given = library, given
        self.base, self.queries = self.load("base"), self.load("queries")
        self.ids = torch.arange(len(self.base), device=given.device)

    def load(self, name: str) -> torch.Tensor:
        return torch.from_numpy(np.load(self.given.set_dir / f"{name}.npy")).to(self.given.device)

    def report(self, job: str, ms: float, **detail: Any) -> None:
        emit(peer=self.library, set=self.given.set_dir.name, job=job, ms=ms, **detail)

    def run(self, job: str) -> None:
        match JOBS[job]("l2"):
            case Graph() as graph:
                self.graph(graph)
            case Refiner() as refiner:
                self.refine(refiner)
            case Index() as index:
                self.index(index, partial(JOBS[job], "ip"))

    def index(self, index: Index, under_ip: Callable[[], Any]) -> None:
        built = self.time_build(index)
        recalls = self.sweep(index, built, Case(), index.efforts)
        if max(recalls.values()) >= USUAL_RECALL and not self.given.one_case:
            start = max((effort for effort in recalls if recalls[effort] < LOW_RECALL), default=0)
            efforts = tuple(effort for effort in index.efforts if effort >= start)
            for case in OTHER_CASES:
                # Where an index takes no filter, a user would search a copy of the allowed rows.
                if not case.filtered or index.make_filter or index.kind == "exact":
                    self.sweep(index, built, case, efforts)
            if index.takes_ip:
                self.sweep_new(under_ip(), Case(metric="ip"), efforts)
        if index.add:
            self.small_appends(index.kind, partial(index.add, built))

    def sweep_new(self, index: Index, case: Case, efforts: tuple[int, ...]) -> None:
        built = index.build(self.base)
        if index.add:
            index.add(built, self.base, self.ids)
        self.sweep(index, built, case, efforts)

    def time_build(self, index: Index) -> Any:
        if index.kind == "exact":
            return index.build(self.base)
        appends = []

        def build(rows: torch.Tensor) -> Any:
            built = index.build(rows)
            if index.add:
                appends.append(timed(index.add, built, rows, self.ids[: len(rows)])[0])
            return built

        ms, built = median_time(build, self.base, index.builds_slowly)
        step = "build" if index.kind == "cagra" else "train + append all"
        size = {"bytes_a_row": built.memory_bytes / len(built)} if self.library == "warpnear" else {}
        self.report(f"{index.kind} {step}", ms, **index.detail, **size)
        if appends:
            self.report(f"{index.kind} append all", statistics.median(appends[1:]))
        return built

    def small_appends(self, kind: str, add: Callable[[torch.Tensor, torch.Tensor], object]) -> None:
        """To the full index. The mean counts the appends that have to make room."""
        count = SMALL_APPENDS * SMALL_APPEND_ROWS
        rows, ids = self.base[:count], self.ids[:count] + len(self.base)
        pieces = zip(rows.split(SMALL_APPEND_ROWS), ids.split(SMALL_APPEND_ROWS), strict=True)
        times = [timed(add, *piece)[0] for piece in pieces]
        self.report(f"{kind} append {SMALL_APPEND_ROWS} rows", statistics.fmean(times[1:]))

    def searcher(self, index: Index, built: Any, case: Case) -> Callable[..., Search]:
        if not case.filtered:
            return partial(index.searcher, built, case.k)
        allowed = self.load("allowed")
        if index.make_filter:
            return partial(index.searcher, built, case.k, filter=index.make_filter(allowed))
        self.allowed_rows, ids = self.base[allowed], self.ids[allowed]  # cuVS only borrows them
        search = index.searcher(index.build(self.allowed_rows), case.k, 0)
        return lambda _: lambda queries: ids[search(queries)]

    def sweep(self, index: Index, built: Any, case: Case, efforts: tuple[int, ...]) -> dict[int, float]:
        """Times each variant at rising effort, and gives each effort's highest recall."""
        answers = "truth-allowed" if case.filtered else {"l2": "truth", "ip": "truth-ip"}[case.metric]
        truth, searcher = self.load(answers)[:, : case.k], self.searcher(index, built, case)
        enough = HIGH_RECALL if case == Case() else USUAL_RECALL
        recalls: dict[int, float] = {}
        for variant in index.variants:
            last = 0.0
            for effort in (effort for effort in efforts if index.kind != "cagra" or effort >= case.k):
                ms, found = time_search(searcher(effort, **variant), self.queries, truth, case.queries)
                setting = {**index.detail, **variant, **case.differences()}
                self.report(f"{index.kind} search", ms, effort=effort, recall=found, **setting)
                recalls[effort] = max(found, recalls.get(effort, 0))
                # A graph's recall may stand still for one width, and rise again.
                if found >= enough or ms > SLOW_MS or (index.kind != "cagra" and found < last + LEAST_GAIN):
                    break
                last = found
        return recalls

    def graph(self, graph: Graph) -> None:
        truth = self.load("graph-truth-l2")
        for attempt in graph.attempts:
            ms, built = median_time(partial(graph.build, **attempt), self.base, graph.builds_slowly)
            first_rows = graph.ids(built)[: len(truth), :GRAPH_DEGREE]
            found = recall(torch.as_tensor(first_rows, device=truth.device), truth)
            self.report("knn graph l2", ms, recall=found, **attempt)
            if found >= HIGH_RECALL:
                break

    def refine(self, refiner: Refiner) -> None:
        """Beside a plain copy, which shows how fast the memory is."""
        candidates, source = self.load("candidates"), self.base.new_zeros(COPIED_BYTES // 4)
        refine = partial(refiner.refine, self.base, self.queries, candidates, Case.k)
        read_bytes = candidates.numel() * self.base[0].nbytes
        for job, call, moved in (
            (f"refine {candidates.shape[1]} to {Case.k}", refine, read_bytes),
            ("copy", partial(torch.empty_like(source).copy_, source), 2 * COPIED_BYTES),
        ):
            ms = statistics.median([timed(call)[0] for _ in range(12)][1:])
            self.report(job, ms, gb_a_second=moved / ms / 1e6)


def work(library: str, jobs: list[str], given: argparse.Namespace, deadline: float, done: Any) -> None:
    bench = Bench(library, given)
    for job in jobs:
        # With no handler, the alarm ends the process even inside a library's own code.
        signal.alarm(max(1, min(JOB_SECONDS, int(deadline - time.monotonic()))))
        start = time.monotonic()
        bench.run(job)
        torch.cuda.empty_cache()
        done.value += 1
        print(f"{job} took {time.monotonic() - start:.0f} s", file=sys.stderr, flush=True)


def run_library(library: str, jobs: list[str], given: argparse.Namespace, deadline: float) -> bool:
    """Whether all of its jobs ended well."""
    # This process never starts CUDA, so it can fork.
    context, all_ended = multiprocessing.get_context("fork"), True
    while jobs:
        done, cause = context.Value("i", 0, lock=False), "ran out of time"
        if time.monotonic() < deadline:
            process = context.Process(target=work, args=(library, jobs, given, deadline, done))
            process.start()
            process.join()
            cause = cause if process.exitcode == -signal.SIGALRM else "failed"
        if done.value < len(jobs):
            emit(
                peer=library, set=given.set_dir.name, job=jobs[done.value].partition(":")[2], unfinished=cause
            )
            all_ended = False
        jobs = jobs[done.value + 1 :]
    return all_ended


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"The jobs are {', '.join(JOBS)}.")
    parser.add_argument("set_dir", type=Path, help="a folder that datasets.py has made")
    parser.add_argument("jobs", nargs="*", default=["*"], help="patterns such as 'cuvs:*'; by default all")
    parser.add_argument("--skip", nargs="+", default=[], help="patterns of jobs to leave out")
    parser.add_argument("--one-case", action="store_true", help="only 10,000 queries for k = 10 under l2")
    parser.add_argument("--seconds", type=int, default=3600, help="the time for all jobs together")
    parser.add_argument("--device", default="cuda")
    given = parser.parse_args()
    chosen = [
        job
        for job in JOBS
        if any(fnmatch(job, pattern) for pattern in given.jobs)
        and not any(fnmatch(job, pattern) for pattern in given.skip)
    ]
    if not chosen:
        parser.error("no job matches")
    deadline = time.monotonic() + given.seconds
    libraries = itertools.groupby(chosen, lambda job: job.partition(":")[0])
    sys.exit(not all([run_library(library, list(jobs), given, deadline) for library, jobs in libraries]))


if __name__ == "__main__":
    main()
