"""Times a collection's upserts of one row as it grows, rebuilds included, and measures its memory.

    python benches/collection.py [--dim 64] [--device cpu] [--sizes 10000,100000,1000000] [--most-upserts N]

Each size gets a process of its own, which loads that many clustered rows and then replaces them one by one
until the index has been built again: a seventh of the rows. With `--most-upserts` it stops sooner, and adds
each upsert's share of a timed rebuild. A JSON line has the means, by the clock and in CPU time.
"""

import argparse
import ctypes
import json
import multiprocessing
import resource
import time
from collections.abc import Callable

import numpy as np
import warpnear

TENANTS = 100
ROWS_PER_REPLACED = 7


def resident_bytes() -> int:
    # The allocator would otherwise keep what a build has freed.
    ctypes.CDLL(None).malloc_trim(0)
    with open("/proc/self/statm") as pages:
        return int(pages.read().split()[1]) * resource.getpagesize()


def milliseconds(call: Callable[[], object]) -> np.ndarray:
    """By the clock, and of all threads."""
    start = np.array([time.perf_counter(), time.process_time()])
    call()
    return (np.array([time.perf_counter(), time.process_time()]) - start) * 1e3


def measure(size: int, options: argparse.Namespace) -> None:
    random, period = np.random.default_rng(0), size // ROWS_PER_REPLACED + 1
    count = min(period, options.most_upserts or period)
    centres = random.standard_normal((1_000, options.dim), np.float32)
    rows = random.standard_normal((size + count, options.dim), np.float32) / 2
    rows += centres[random.integers(len(centres), size=len(rows))]

    def upsert(collection: warpnear.Collection, numbers: range, first_row: int) -> None:
        tenants = [f"tenant {number % TENANTS}" for number in numbers]
        keys = [f"document {number}" for number in numbers]
        collection.upsert(keys, rows[first_row : first_row + len(numbers)], {"tenant": tenants})

    # Threads, kernels and buffers that every size needs are not the rows' memory.
    upsert(warpnear.Collection(options.dim, device=options.device), range(min(size, 9_000)), 0)
    before = resident_bytes()
    collection = warpnear.Collection(options.dim, device=options.device)
    build = milliseconds(lambda: upsert(collection, range(size), 0))

    def replace() -> None:
        for turn in range(count):
            upsert(collection, range(turn, turn + 1), size + turn)

    replace_ms = milliseconds(replace) / count + (build / period if count < period else 0)
    # An index that has taken a row has room for more.
    upsert(collection, range(size - 1, size), size)
    figures = {
        "rows": size,
        "device": collection.device,
        "upserts": count,
        "upsert_ms": round(replace_ms[0], 4),
        "upsert_cpu_ms": round(replace_ms[1], 4),
        "build_ms": round(build[0]),
        "index_bytes_a_row": round(collection.memory_bytes / size),
        "resident_bytes_a_row": round((resident_bytes() - before) / size),
    }
    print(json.dumps(figures), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--dim", type=int, default=64)
    parser.add_argument("--device")
    parser.add_argument("--sizes", default="10000,100000,1000000")
    parser.add_argument("--most-upserts", type=int)
    options = parser.parse_args()
    for size in map(int, options.sizes.split(",")):
        process = multiprocessing.get_context("spawn").Process(target=measure, args=(size, options))
        process.start()
        process.join()
        if process.exitcode:
            raise SystemExit(process.exitcode)


if __name__ == "__main__":
    main()
