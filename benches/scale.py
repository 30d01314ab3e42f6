#!/usr/bin/env python3
"""Time indexes of 10⁷ to 10⁹ rows on one card; print a JSON line for each measurement.

A job is `ivf:CODEC:LISTS`, `cagra`, or for cuVS `cuvs:PQ_BYTES:LISTS`. Only `ivf` takes the rows of `blend`,
which are never all at hand.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import tokens
import torch
import warpnear

K, CHUNK_ROWS, ROWS_PER_LIST, CHECKED_QUERIES = 10, 2_500_000, 256, 50
PROBES = (8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)
WIDTHS = (32, 48, 64, 96, 128, 192, 256)
Best = tuple[torch.Tensor, torch.Tensor]  # each query's distances and ids


def timed(call: Callable[[], Any], runs: int = 1) -> tuple[float, Any]:
    times = []
    for _ in range(runs):
        torch.cuda.synchronize()
        start = time.perf_counter()
        result = call()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1e3)
    return statistics.median(times), result


def merged(best: Best | None, distances: torch.Tensor, ids: torch.Tensor) -> Best:
    if best is not None:
        distances, ids = torch.cat([best[0], distances], 1), torch.cat([best[1], ids], 1)
    least = distances.topk(K, largest=False)
    return least.values, ids.gather(1, least.indices)


class Set:
    def __init__(self, name: str, rows: int, ids: torch.Tensor, encode: tokens.Encoder) -> None:
        self.name, self.rows, self.blends = name, rows, name == "blend"
        self.tokens, self.queries = tokens.token_rows(
            ids, encode, tokens.BLENDED_TOKENS if self.blends else rows
        )
        self.truth = self.answers()
        torch.cuda.empty_cache()

    def first_rows(self, count: int) -> torch.Tensor:
        count = min(count, self.rows)
        return (
            tokens.blend(self.tokens, 0, self.tokens.new_empty(count, tokens.DIM))
            if self.blends
            else self.tokens[:count]
        )

    def chunks(self) -> Iterator[torch.Tensor]:
        if not self.blends:
            yield from self.tokens.split(16 * CHUNK_ROWS)
            return
        room = self.tokens.new_empty(CHUNK_ROWS, tokens.DIM)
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

    def report(self, job: str, step: str, ms: float, **detail: Any) -> None:
        line = {"set": self.name, "rows": self.rows, "job": job, "step": step, "ms": round(ms, 3), **detail}
        print(json.dumps(line), flush=True)

    def time_search(self, job: str, search: Callable[[torch.Tensor], torch.Tensor], **setting: Any) -> float:
        found = search(self.queries).long()
        recall = (found[:, :, None] == self.truth[:, None, :]).any(1).float().mean().item()
        ms, _ = timed(partial(search, self.queries), runs=3)
        alone = iter(self.queries.split(1))
        one_query_ms, _ = timed(lambda: search(next(alone)), runs=11)
        self.report(
            job, "search", ms, **setting, recall=round(recall, 4), one_query_ms=round(one_query_ms, 4)
        )
        return recall

    def sweep(
        self, job: str, search: Callable[..., torch.Tensor], efforts: tuple[int, ...], enough: float
    ) -> None:
        """Raises the effort until the recall is `enough`, or has stopped rising."""
        last = 0.0
        for effort in efforts:
            recall = self.time_search(job, partial(search, effort=effort), effort=effort)
            if recall >= enough or recall < last + 0.001:
                return
            last = recall


def ivf(data: Set, job: str, codec: str, lists: str) -> Any:
    sample = data.first_rows(ROWS_PER_LIST * int(lists))
    ms, index = timed(
        partial(warpnear.IvfIndex.train, sample, lists=int(lists), codec=codec, id_storage="device32")
    )
    data.report(job, "train", ms)
    del sample
    torch.cuda.empty_cache()
    warpnear.release_memory()
    ms = sum(timed(partial(index.add, rows))[0] for rows in data.chunks())
    data.report(job, "append", ms, bytes_a_row=round(index.memory_bytes / data.rows, 2))
    data.sweep(job, lambda queries, effort: index.search(queries, K, probes=effort).ids, PROBES, 0.91)
    data.report(job, "measure", timed(partial(index.effort_for, K, 0.95))[0])
    data.time_search(
        job, lambda queries: index.search(queries, K).ids, default_effort=index.effort_for(K, 0.95)
    )
    return index


def cagra(data: Set, job: str) -> Any:
    on_host = data.tokens.cpu()
    ms, index = timed(partial(warpnear.CagraIndex.build, on_host, device="cuda"))
    data.report(job, "build", ms, bytes_a_row=round(index.memory_bytes / data.rows, 2))
    data.sweep(job, lambda queries, effort: index.search(queries, K, width=effort).ids, WIDTHS, 0.96)
    return index


def cuvs(data: Set, job: str, pq_bytes: str, lists: str) -> Any:
    import numpy as np
    import rmm
    from cuvs.common import Resources
    from cuvs.neighbors import ivf_pq

    rmm.reinitialize(pool_allocator=True, initial_pool_size=16 << 30)
    resources, share = Resources(), min(1.0, ROWS_PER_LIST * int(lists) / data.rows)
    params = ivf_pq.IndexParams(
        n_lists=int(lists), pq_dim=int(pq_bytes), kmeans_trainset_fraction=share, kmeans_n_iters=12
    )
    ms, index = timed(partial(ivf_pq.build, params, data.tokens, resources=resources))
    data.report(job, "build", ms)

    def search(queries: torch.Tensor, effort: int) -> torch.Tensor:
        halves = {
            "lut_dtype": np.float16,
            "internal_distance_dtype": np.float16,
            "coarse_search_dtype": np.float16,
        }
        options = ivf_pq.SearchParams(n_probes=effort, max_internal_batch_size=len(data.queries), **halves)
        found = torch.empty((len(queries), K), dtype=torch.int64, device="cuda")
        distances = torch.empty(found.shape, device="cuda")
        ivf_pq.search(options, index, queries, K, neighbors=found, distances=distances, resources=resources)
        resources.sync()
        return found

    data.sweep(job, search, PROBES, 0.91)
    return index


JOBS: dict[str, Callable[..., Any]] = {"ivf": ivf, "cagra": cagra, "cuvs": cuvs}


def run(data: Set, job: str) -> Any:
    kind, *settings = job.split(":")
    return JOBS[kind](data, job, *settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=("tokens", "blend"))
    parser.add_argument("rows", type=float, help="1e8 for tokens-100m, and 1e9 for blend-1b")
    parser.add_argument("jobs", nargs="+")
    parser.add_argument("--text", type=Path, default=Path("lines.txt"), help="from text.py")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    given = parser.parse_args()
    data = Set(given.set, int(given.rows), *tokens.read_text(given.text, given.model))
    for job in given.jobs:
        run(data, job)


if __name__ == "__main__":
    main()
