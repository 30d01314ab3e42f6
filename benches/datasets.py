#!/usr/bin/env python3
"""Make the benchmark sets and their exact answers on a GPU machine.

Each set is a folder of .npy files:
  base, queries
  truth, truth-ip                  the 100 nearest rows of each query under squared L2, and by inner product
  allowed, truth-allowed           a mask of a tenth of the rows, and the 100 nearest of those
  candidates                       100 random rows for each query, to refine
  graph-truth-l2, graph-truth-l1   the 32 nearest other rows of each of the first 1,000 rows
"""

import argparse
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tokens
import torch

QUERIES, GRAPH_SAMPLE, GRAPH_DEGREE = 10_000, 1_000, 32


def sift(rows: int, folder: Path, device: str) -> torch.Tensor:
    """Real SIFT descriptors of the photographs in a folder."""
    import cv2

    def describe(path: Path) -> np.ndarray:
        image = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
        return cv2.SIFT_create(contrastThreshold=0.005).detectAndCompute(image, None)[1]

    photographs = sorted(folder.glob("*.jpg"))
    if not photographs:
        raise SystemExit(f"{folder} has no photographs; see --help")
    with ThreadPoolExecutor() as pool:
        found = torch.from_numpy(np.vstack(list(pool.map(describe, photographs)))).to(device)
    distinct = found.unique(dim=0)
    if len(distinct) < rows:
        raise SystemExit(f"the photographs in {folder} give {len(distinct)} descriptors, not {rows}")
    return distinct[torch.randperm(len(distinct), device=device)[:rows]]


def embeddings(rows: int, dim: int, device: str) -> torch.Tensor:
    """Synthetic unit vectors: overlapping topics of unequal size on a curved 32-d surface."""

    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(*shape, device=device)

    topics, spread = normal(1000, 32), torch.arange(1, 33, device=device) ** -0.5
    topic = (torch.rand(rows, device=device) ** 2 * 1000).long().clamp(max=999)
    latent = (topics[topic] + normal(rows, 32)) * spread
    vectors = torch.tanh(latent @ normal(32, 128) / 2) @ normal(128, dim) / 128**0.5
    return torch.nn.functional.normalize(vectors + 0.05 * normal(rows, dim))


# Row counts are not round: round ones hide tail bugs, and upset cuVS's NN-Descent (cuvs#2273).
SETS: dict[str, Callable[[argparse.Namespace], torch.Tensor]] = {
    "sift-1m": lambda given: sift(1_000_003 + QUERIES, given.photographs, given.device),
    "text-1m": lambda given: tokens.line_rows(*tokens.read_text(given.text, given.model, given.device)),
    "embed-10m": lambda given: embeddings(10_000_019 + QUERIES, 96, given.device),
}


def nearest(base: torch.Tensor, queries: torch.Tensor, k: int, by_product: bool = False) -> torch.Tensor:
    base = base.double()
    norms = base.new_zeros(len(base)) if by_product else base.square().sum(1)
    return torch.cat(
        [
            torch.addmm(norms, chunk.double(), base.T, alpha=-2).topk(k, largest=False).indices
            for chunk in queries.split(125)
        ]
    )


def nearest_l1(base: torch.Tensor, queries: torch.Tensor, k: int) -> torch.Tensor:
    return torch.stack(
        [torch.linalg.vector_norm(base - query, 1, dim=1).topk(k, largest=False).indices for query in queries]
    )


def make(given: argparse.Namespace) -> None:
    for name in given.names:
        torch.manual_seed(1)
        vectors = SETS[name](given)
        queries, base = vectors[:QUERIES], vectors[QUERIES:]
        sample = base[:GRAPH_SAMPLE]  # rows are distinct, so each is its own first neighbour
        allowed = torch.arange(len(base), device=base.device) % 10 == 0
        arrays = {
            "base": base,
            "queries": queries,
            "truth": nearest(base, queries, 100),
            "truth-ip": nearest(base, queries, 100, by_product=True),
            "allowed": allowed,
            "truth-allowed": allowed.nonzero()[:, 0][nearest(base[allowed], queries, 100)],
            "candidates": torch.randint(len(base), (QUERIES, 100)),
            "graph-truth-l2": nearest(base, sample, GRAPH_DEGREE + 1)[:, 1:],
            "graph-truth-l1": nearest_l1(base, sample, GRAPH_DEGREE + 1)[:, 1:],
        }
        (given.out / name).mkdir(parents=True, exist_ok=True)
        for label, array in arrays.items():
            np.save(given.out / name / f"{label}.npy", array.contiguous().cpu().numpy())
        print(name, tuple(base.shape))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("out", type=Path, help="the folder that gets a folder for each set")
    parser.add_argument("names", nargs="+", choices=SETS)
    parser.add_argument(
        "--photographs",
        type=Path,
        default=Path(__file__).with_name("photographs"),
        help="for sift-1m: usr/share/backgrounds of Debian's package lomiri-wallpapers-16.04",
    )
    parser.add_argument("--text", type=Path, default=Path("tokens.npz"), help="for text-1m: from text.py")
    parser.add_argument("--model", default=tokens.MODEL, help="for text-1m")
    parser.add_argument("--device", default="cuda")
    make(parser.parse_args())


if __name__ == "__main__":
    main()
