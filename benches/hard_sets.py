#!/usr/bin/env python3
"""Make the sets on which a recall is hardest to foresee. They need no GPU, and have no answers."""

import argparse
import gzip
from collections.abc import Callable
from pathlib import Path

import numpy as np

QUERIES, DIM, CLUSTERS = 10_000, 64, 2_000
FASHION = Path("/usr/share/datasets/fashion-mnist")


def noise(random: np.random.Generator, rows: int) -> np.ndarray:
    return random.standard_normal((rows, DIM), np.float32)


def clusters(random: np.random.Generator, rows: int) -> np.ndarray:
    """Each is a twentieth as wide as the distance between two."""
    return noise(random, CLUSTERS)[random.integers(CLUSTERS, size=rows)] + 0.05 * noise(random, rows)


def lengths(random: np.random.Generator, rows: int) -> np.ndarray:
    """For `ip`: loose clusters, with log-normal lengths."""
    directions = noise(random, CLUSTERS)[random.integers(CLUSTERS, size=rows)] + noise(random, rows)
    return directions * random.lognormal(0, 0.5, (rows, 1)).astype(np.float32)


SETS: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "noise": noise,
    "clusters": clusters,
    "lengths": lengths,
}


def images(path: Path) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=16).reshape(-1, 784)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the folder that gets a folder for each set")
    parser.add_argument("--rows", type=int, default=1_000_003)
    parser.add_argument("--fashion", type=Path, default=FASHION, help="of Debian's dataset-fashion-mnist")
    given = parser.parse_args()
    made = {name: make(np.random.default_rng(1), QUERIES + given.rows) for name, make in SETS.items()}
    made["fashion"] = np.vstack(
        [images(given.fashion / f"{part}-images-idx3-ubyte.gz") for part in ("t10k", "train")]
    )
    for name, vectors in made.items():
        (given.out / name).mkdir(parents=True, exist_ok=True)
        np.save(given.out / name / "queries.npy", vectors[:QUERIES])
        np.save(given.out / name / "base.npy", vectors[QUERIES:])


if __name__ == "__main__":
    main()
