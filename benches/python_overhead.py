"""Times searches on torch tensors beside the same calls from Rust.

python_overhead.py PATH_OF_WARPNEAR SET_DIR

Without arguments, it times what a call adds to a search of a graph on the CPU, for one query in NumPy.
"""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import warpnear

K, PROBES = 10, 32


def milliseconds(call: Callable[[], object], runs: int) -> float:
    """The median after a warm-up, as in `warpnear bench`."""
    times = []
    for _ in range(1 + runs):
        start = time.perf_counter()
        call()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[1:])


def report(job: str, python: float, rust: float) -> None:
    print(
        json.dumps(
            {"job": job, "python_ms": round(python, 4), "rust_ms": rust, "ratio": round(python / rust, 3)}
        )
    )


def on_cpu() -> None:
    """On one thread, a batch does the same work for each query as a call for that alone."""
    warpnear.set_threads(1)
    normal = partial(np.random.default_rng(1).standard_normal, dtype=np.float32)
    base, queries = np.split(np.matmul(normal((6_000, 16)), normal((16, 128))), [4_000])
    search, each = (
        partial(warpnear.CagraIndex.build(base, device="cpu").search, k=K, width=K),
        list(queries[:, None]),
    )

    def one_by_one() -> None:
        for query in each:
            search(query)

    added = milliseconds(one_by_one, 11) - milliseconds(partial(search, queries), 11)
    print(json.dumps({"job": "cagra search, one query", "added_us": round(1e3 * added / len(queries), 2)}))


def main(program: str, folder: str) -> None:
    import torch

    command = [program, "bench", folder, "exact", "ivf-flat", "--efforts", str(PROBES)]
    rust = {line["job"]: line for line in map(json.loads, subprocess.check_output(command).splitlines())}
    device = warpnear.default_device()
    base, queries = (
        torch.from_numpy(np.load(Path(folder, f"{name}.npy"))).to(device) for name in ("base", "queries")
    )
    lists = 4096 if len(base) >= 2_000_000 else min(1024, 1 << (int(len(base) ** 0.5) - 1).bit_length())
    index = warpnear.IvfIndex.train(base[: 256 * lists], lists=lists)
    index.add(base)

    report(
        "exact search",
        milliseconds(partial(warpnear.search, base, queries, K), 5),
        rust["exact search"]["ms"],
    )
    search, theirs = partial(index.search, k=K, probes=PROBES), rust["ivf-flat search"]
    report("ivf-flat search", milliseconds(partial(search, queries), 5), theirs["ms"])
    report(
        "ivf-flat search, one query", milliseconds(partial(search, queries[:1]), 51), theirs["one_query_ms"]
    )


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else on_cpu()
