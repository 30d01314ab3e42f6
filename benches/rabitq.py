#!/usr/bin/env python3
"""Compare the recall of the rq codecs with that of rabitqlib's IVF, with every list probed and no refining.

It fails if ours is lower by more than 0.01. Each figure is the mean over a few seeds of the rotation.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import rabitqlib
import warpnear

K, MARGIN = 10, 0.01


def recall(found: np.ndarray, truth: np.ndarray) -> float:
    return float((found[:, :, None] == truth[:, None, :]).any(axis=1).mean())


def compare(
    base: np.ndarray,
    queries: np.ndarray,
    truth: np.ndarray,
    bits: int,
    seed: int,
    options: argparse.Namespace,
) -> tuple[float, float]:
    lists, metric = options.lists, options.metric
    ours = warpnear.IvfIndex.train(base, metric=metric, lists=lists, codec=f"rq{bits}", seed=seed)
    ours.add(base)
    theirs = rabitqlib.IvfIndex(base.shape[1], lists, nbits=bits, metric=metric, seed=seed)
    theirs.add(base)
    their_ids, _ = theirs.search(queries, K, lists, high_accuracy=True, num_threads=0)
    return recall(ours.search(queries, K, probes=lists).ids, truth), recall(their_ids, truth)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path, help="folders with base.npy and queries.npy")
    parser.add_argument("--bits", nargs="+", type=int, default=[1, 4, 7])
    parser.add_argument("--metric", choices=["l2", "ip", "cosine"], default="l2")
    parser.add_argument("--lists", type=int, default=256)
    parser.add_argument("--queries", type=int, default=2_000)
    parser.add_argument("--seeds", type=int, default=3)
    options, shortfall = parser.parse_args(), 0.0
    print("| Set | Bits | warpnear | rabitqlib |\n|---|---|---|---|")
    for folder in options.sets:
        base = np.load(folder / "base.npy").astype(np.float32)
        queries = np.load(folder / "queries.npy")[: options.queries].astype(np.float32)
        truth = warpnear.search(base, queries, K, metric=options.metric).ids
        for bits in options.bits:
            runs = [compare(base, queries, truth, bits, seed, options) for seed in range(options.seeds)]
            ours, theirs = np.mean(runs, axis=0)
            print(f"| {folder.name} | {bits} | {ours:.4f} | {theirs:.4f} |", flush=True)
            shortfall = max(shortfall, theirs - ours)
    sys.exit(f"recall is {shortfall:.4f} below rabitqlib's" if shortfall > MARGIN else None)


if __name__ == "__main__":
    main()
