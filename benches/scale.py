#!/usr/bin/env python3
"""Time indexes of 10⁷ to 10⁹ rows on one card; print a JSON line for each measurement.

A job is `ivf:CODEC:LISTS`, `cagra`, or for cuVS `cuvs:PQ_BYTES:LISTS`. Only `ivf` takes the rows of `blend`,
which are never all at hand. Put cuVS last, since it keeps its memory.
"""

import argparse
import sys
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import Any

import tokens
import torch
import warpnear
from gpu_indexes import CUVS_PQ_VARIANTS, KMEANS_ITERATIONS, ROWS_PER_LIST, cuvs_pq_searcher, cuvs_resources
from timing import Search, emit, time_search, timed

K, CHUNK_ROWS, CHECKED_QUERIES = 10, 24 * tokens.PIECE_ROWS, 50
PROBES = (8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)
WIDTHS = (32, 48, 64, 96, 128, 192, 256)
Best = tuple[torch.Tensor, torch.Tensor]  # each query's distances and ids


def merged(best: Best | None, distances: torch.Tensor, ids: torch.Tensor) -> Best:
    if best is not None:
        distances, ids = torch.cat([best[0], distances], 1), torch.cat([best[1], ids], 1)
    least = distances.topk(K, largest=False)
    return least.values, ids.gather(1, least.indices)


def free_idle_memory() -> None:
    torch.cuda.empty_cache()
    warpnear.release_memory()


def with_peak(call: Callable[[], Any]) -> tuple[Any, int]:
    """Its result, and the most bytes of the card that it took, by the driver's count 20 times a second."""
    if not torch.cuda.is_initialized():
        return call(), 0
    free = [torch.cuda.mem_get_info()[0]]
    with ThreadPoolExecutor() as pool:
        running = pool.submit(call)
        while wait([running], 0.05).not_done:
            free.append(torch.cuda.mem_get_info()[0])
    return running.result(), free[0] - min(free)


class Set:
    def __init__(self, rows: int, given: argparse.Namespace) -> None:
        self.name, self.rows, self.blends = given.set, rows, given.set == "blend"
        text = tokens.read_text(given.text, given.model, given.device)
        self.tokens, self.queries = tokens.token_rows(*text, tokens.BLENDED_TOKENS if self.blends else rows)
        del text
        self.truth = self.answers()
        if self.blends and self.tokens.is_cuda:
            # The index may need all of the card.
            self.tokens = torch.empty_like(self.tokens, device="cpu", pin_memory=True).copy_(self.tokens)
            # Each of these would hold on to a large block of torch's cache.
            self.queries, self.truth = self.queries.cpu(), self.truth.cpu()
            free_idle_memory()
            self.queries, self.truth = self.queries.to(given.device), self.truth.to(given.device)

    def first_rows(self, count: int) -> torch.Tensor:
        if not self.blends:
            return self.tokens[:count]
        return tokens.blend(self.tokens, 0, self.queries.new_empty(min(count, self.rows), tokens.DIM))

    def chunks(self) -> Iterator[torch.Tensor]:
        if not self.blends:
            yield self.tokens
            return
        room = self.queries.new_empty(CHUNK_ROWS, tokens.DIM)
        for first in range(0, self.rows, CHUNK_ROWS):
            yield tokens.blend(self.tokens, first, room[: self.rows - first])

    def answers(self) -> torch.Tensor:
        """By warpnear's exact search, which torch checks on the first queries."""
        best, checked, first, few = None, None, 0, self.queries[:CHECKED_QUERIES].float()
        for rows in (part for chunk in self.chunks() for part in chunk.split(CHUNK_ROWS)):
            ids, distances = warpnear.search(rows, self.queries, K)
            best, wide = merged(best, distances, ids + first), rows.float()
            least = torch.addmm(wide.square().sum(1), few, wide.T, alpha=-2).topk(K, largest=False)
            checked = merged(checked, least.values + few.square().sum(1, keepdim=True), least.indices)
            first += len(rows)
        assert best and checked and torch.allclose(best[0][:CHECKED_QUERIES], checked[0], atol=1e-5)
        return best[1]

    def report(self, job: str, **detail: Any) -> None:
        emit(set=self.name, rows=self.rows, job=job, **detail)

    def time_search(self, job: str, search: Search, **setting: Any) -> float:
        ms, recall = time_search(search, self.queries, self.truth, len(self.queries))
        one_query_ms, _ = time_search(search, self.queries, self.truth, 1)
        self.report(job, step="search", ms=ms, **setting, recall=recall, one_query_ms=one_query_ms)
        return recall

    def sweep(
        self,
        job: str,
        searcher: Callable[..., Search],
        efforts: tuple[int, ...],
        enough: float,
        **variant: Any,
    ) -> None:
        """Raises the effort until the recall is `enough`, or has stopped rising."""
        last = 0.0
        for effort in efforts:
            recall = self.time_search(job, searcher(effort, **variant), effort=effort, **variant)
            if recall >= enough or recall < last + 0.001:
                return
            last = recall


def ivf(data: Set, job: str, codec: str, lists: str) -> None:
    train = partial(warpnear.IvfIndex.train, lists=int(lists), codec=codec, id_storage="device32")
    ms, index = timed(train, data.first_rows(ROWS_PER_LIST * int(lists)))
    data.report(job, step="train", ms=ms)
    free_idle_memory()
    # The clock starts once a chunk is made.
    ms = sum(timed(index.add, rows)[0] for rows in data.chunks())
    data.report(job, step="append", ms=ms, bytes_a_row=round(index.memory_bytes / data.rows, 2))
    free_idle_memory()
    data.sweep(job, lambda probes: lambda queries: index.search(queries, K, probes=probes).ids, PROBES, 0.91)
    ms, effort = timed(index.effort_for, K, 0.95)
    data.report(job, step="measure", ms=ms)
    data.time_search(job, lambda queries: index.search(queries, K).ids, default_effort=effort)


def cagra(data: Set, job: str) -> None:
    build = partial(warpnear.CagraIndex.build, data.tokens.cpu(), device=str(data.queries.device))
    (ms, index), peak = with_peak(partial(timed, build))
    sizes = {"bytes_a_row": index.memory_bytes / data.rows, "peak_bytes_a_row": peak / data.rows}
    data.report(job, step="build", ms=ms, **sizes)
    data.sweep(job, lambda width: lambda queries: index.search(queries, K, width=width).ids, WIDTHS, 0.96)


def cuvs(data: Set, job: str, pq_bytes: str, lists: str) -> None:
    from cuvs.neighbors import ivf_pq

    params = ivf_pq.IndexParams(
        n_lists=int(lists),
        pq_dim=int(pq_bytes),
        kmeans_trainset_fraction=min(1.0, ROWS_PER_LIST * int(lists) / data.rows),
        kmeans_n_iters=KMEANS_ITERATIONS,
    )
    ms, index = timed(partial(ivf_pq.build, params, data.tokens, resources=cuvs_resources()))
    data.report(job, step="build", ms=ms)
    for variant in CUVS_PQ_VARIANTS:
        data.sweep(job, partial(cuvs_pq_searcher, index, K), PROBES, 0.91, **variant)


JOBS: dict[str, Callable[..., None]] = {"ivf": ivf, "cagra": cagra, "cuvs": cuvs}


def run(data: Set, job: str) -> bool:
    """Whether it ended well. A failure does not cost the later jobs."""
    kind, *settings = job.split(":")
    free_idle_memory()
    try:
        JOBS[kind](data, job, *settings)
    except Exception:
        traceback.print_exc()
        data.report(job, unfinished="failed")
        return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=("tokens", "blend"))
    parser.add_argument("rows", type=float, help="1e8 for tokens-100m, and 1e9 for blend-1b")
    parser.add_argument("jobs", nargs="+", help="a number among them is the rows of those that follow")
    parser.add_argument("--text", type=Path, default=Path("tokens.npz"), help="from text.py")
    parser.add_argument("--model", default=tokens.MODEL)
    parser.add_argument("--device", default="cuda")
    given = parser.parse_args()
    data, ended = Set(int(given.rows), given), []
    for job in given.jobs:
        if job[0].isdigit():
            del data
            free_idle_memory()
            data = Set(int(float(job)), given)
        else:
            ended.append(run(data, job))
    sys.exit(not all(ended))


if __name__ == "__main__":
    main()
