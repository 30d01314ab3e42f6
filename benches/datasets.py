#!/usr/bin/env python3
"""Make the benchmark sets and their exact answers on a GPU machine.

Each set is a folder of .npy files: base, queries, truth (the 100 nearest rows of each query under
squared L2), candidates (100 random rows for each query, to refine), and graph-truth-l2 and
graph-truth-l1 (the 32 nearest other rows of each of the first 1,000 rows).
"""

import argparse
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

QUERIES, GRAPH_SAMPLE, GRAPH_DEGREE = 10_000, 1_000, 32


def sift(rows: int, folder: Path) -> torch.Tensor:
    """Real SIFT descriptors of the photographs in a folder."""
    import cv2

    def describe(path: Path) -> np.ndarray:
        image = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
        return cv2.SIFT_create(contrastThreshold=0.005).detectAndCompute(image, None)[1]

    photographs = sorted(folder.glob("*.jpg"))
    if not photographs:
        raise SystemExit(f"{folder} has no photographs; see --help")
    with ThreadPoolExecutor() as pool:
        found = torch.from_numpy(np.vstack(list(pool.map(describe, photographs)))).cuda()
    distinct = found.unique(dim=0)
    if len(distinct) < rows:
        raise SystemExit(f"the photographs in {folder} give {len(distinct)} descriptors, not {rows}")
    return distinct[torch.randperm(len(distinct), device="cuda")[:rows]]


def embeddings(rows: int, dim: int) -> torch.Tensor:
    """Synthetic unit vectors: overlapping topics of unequal size on a curved 32-d surface."""

    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(*shape, device="cuda")

    topics, spread = normal(1000, 32), torch.arange(1, 33, device="cuda") ** -0.5
    topic = (torch.rand(rows, device="cuda") ** 2 * 1000).long().clamp(max=999)
    latent = (topics[topic] + normal(rows, 32)) * spread
    vectors = torch.tanh(latent @ normal(32, 128) / 2) @ normal(128, dim) / 128**0.5
    return torch.nn.functional.normalize(vectors + 0.05 * normal(rows, dim))


@torch.inference_mode()
def text_embeddings(path: Path, model: str) -> torch.Tensor:
    """The model's mean-pooled unit embeddings of the lines of a file, shuffled."""
    from transformers import AutoModel, AutoTokenizer

    tokenizer, encoder = AutoTokenizer.from_pretrained(model), AutoModel.from_pretrained(model).half().cuda()
    plain = {"return_attention_mask": False, "return_token_type_ids": False}
    encoded = tokenizer(path.read_text().splitlines(), truncation=True, **plain)["input_ids"]
    parts = []
    # Lines of one length need no padding.
    for _, lines in itertools.groupby(sorted(encoded, key=len), key=len):
        for ids in torch.from_numpy(np.array(list(lines))).cuda().split(8192):
            states = encoder(input_ids=ids).last_hidden_state
            parts.append(torch.nn.functional.normalize(states.float().sum(1)))
    return torch.cat(parts)[torch.randperm(len(encoded), device="cuda")]


# Row counts are not round: round ones hide tail bugs, and upset cuVS's NN-Descent (cuvs#2273).
SETS: dict[str, Callable[[argparse.Namespace], torch.Tensor]] = {
    "sift-1m": lambda given: sift(1_000_003 + QUERIES, given.photographs),
    "text-1m": lambda given: text_embeddings(given.text, given.model),
    "embed-1m": lambda _: embeddings(1_000_003 + QUERIES, 768),
    "embed-10m": lambda _: embeddings(10_000_019 + QUERIES, 96),
}


def nearest_l2(base: torch.Tensor, queries: torch.Tensor, k: int) -> torch.Tensor:
    base = base.double()
    norms = base.square().sum(1)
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
        arrays = {
            "base": base,
            "queries": queries,
            "truth": nearest_l2(base, queries, 100),
            "candidates": torch.randint(len(base), (QUERIES, 100), device="cuda"),
            "graph-truth-l2": nearest_l2(base, sample, GRAPH_DEGREE + 1)[:, 1:],
            "graph-truth-l1": nearest_l1(base, sample, GRAPH_DEGREE + 1)[:, 1:],
        }
        (given.out / name).mkdir(parents=True, exist_ok=True)
        for label, array in arrays.items():
            np.save(given.out / name / f"{label}.npy", array.contiguous().cpu().numpy())
        print(name, tuple(base.shape))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the folder that gets a folder for each set")
    parser.add_argument("names", nargs="+", choices=SETS)
    parser.add_argument(
        "--photographs",
        type=Path,
        default=Path(__file__).with_name("photographs"),
        help="for sift-1m: usr/share/backgrounds of Debian's package lomiri-wallpapers-16.04",
    )
    parser.add_argument("--text", type=Path, default=Path("lines.txt"), help="for text-1m: from text.py")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="for text-1m")
    make(parser.parse_args())


if __name__ == "__main__":
    main()
