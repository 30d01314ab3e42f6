"""How the GPU benchmarks time a call, count recall and report."""

import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

# Queries in a call, and the most calls that are timed.
CALLS = {10_000: 5, 1_000: 10, 32: 32, 1: 500}
# A slow search gets fewer calls, but enough queries for its recall.
ENOUGH_MS, LEAST_QUERIES = 150, 500
Search = Callable[[torch.Tensor], torch.Tensor]  # queries -> ids


def emit(**line: Any) -> None:
    rounded = {key: round(value, 4) if isinstance(value, float) else value for key, value in line.items()}
    print(json.dumps(rounded), flush=True)


def wait_for_card() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def timed(call: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    """The milliseconds of one call and of the card's work on it, and its result."""
    wait_for_card()
    start = time.perf_counter()
    result = call(*arguments)
    wait_for_card()
    return (time.perf_counter() - start) * 1e3, result


def recall(found: torch.Tensor, truth: torch.Tensor) -> float:
    return (found.long()[:, :, None] == truth[:, None, :]).any(1).float().mean().item()


def time_search(
    search: Search, queries: torch.Tensor, truth: torch.Tensor, batch: int
) -> tuple[float, float]:
    """The median time after a warm-up, and the recall. Each batch is new while the queries last."""
    search(queries[-batch:])
    times: list[float] = []
    recalls = []
    for call in range(CALLS[batch]):
        first = call * batch % len(queries)
        ms, found = timed(search, queries[first : first + batch])
        times.append(ms)
        recalls.append(recall(found, truth[first : first + batch]))
        if sum(times) > ENOUGH_MS and len(times) * batch >= LEAST_QUERIES:
            break
    return statistics.median(times), statistics.fmean(recalls)
