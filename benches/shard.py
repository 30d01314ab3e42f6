"""Times one worker's part in a sharded index of a billion rows, without Dask: shard.py SET_DIR

The set's rows are one block, and the shard is that block several times over.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np
from warpnear import Neighbors, _ivf, _shards

LISTS, CODEC, BLOCKS, PROBES, QUERIES = 32_768, "pq48", 4, 64, 40_000
SAMPLE_ROWS = 256 * LISTS

Result = TypeVar("Result")


def timed(job: str, call: Callable[[], Result]) -> Result:
    start = time.perf_counter()
    result = call()
    print(json.dumps({"job": job, "seconds": round(time.perf_counter() - start, 4)}), flush=True)
    return result


def main(folder: str) -> None:
    base, queries = (np.load(Path(folder, f"{name}.npy")) for name in ("base", "queries"))
    queries = np.resize(queries, (QUERIES, base.shape[1]))
    sample = base[np.linspace(0, len(base) - 1, min(len(base), SAMPLE_ROWS), dtype=int)]
    options = _ivf.ivf_options(
        "l2", LISTS, CODEC, residual=None, id_storage="device64", originals=None, seed=0
    )
    model, _ = timed(f"train on {len(sample)} rows", lambda: _shards.train(sample, "auto", options))
    block = timed(
        f"encode {len(base)} rows", lambda: _shards.encode(model, "auto", base, slice(0, len(base)), False)
    )
    terms = [(block[1].checksum, ())] * BLOCKS
    shard = timed(
        f"join {BLOCKS} blocks", lambda: _shards.extend((), model, "auto", terms, *[block] * BLOCKS)
    )
    print(
        json.dumps({"rows": len(shard[0]), "memory_bytes": shard[0].memory_bytes, "device": shard[0].device})
    )
    for job in ("warm up", f"search for {QUERIES} queries"):
        found = timed(
            job, lambda: _shards.search(shard, queries, 10, _shards.Effort(PROBES, None, None), None)
        )[0]
    # This shard's repeated rows all tie, which those of real shards seldom do.
    distances = np.sort(np.random.default_rng(0).random((8, *found.ids.shape), dtype=np.float32))
    parts = [[Neighbors(found.ids, part)] for part in distances]
    timed("merge 8 shards' results", lambda: _shards.merge("l2", 10, *parts))


if __name__ == "__main__":
    main(*sys.argv[1:])
