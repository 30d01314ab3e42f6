"""Embeds the tokens that text.py wrote, as the rows of text-1m and of the larger sets."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import normalize

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
DIM, WINDOW, QUERIES = 96, 64, 10_000
BLENDED_TOKENS, PIECE_ROWS = 20_000_000, 250_000
HELD_OUT = 50  # one stretch of text in this many gives the queries, and no rows
STRETCH, WINDOWS_AT_ONCE = 16 * WINDOW, 4096


def read_text(path: Path, model: str, device: str) -> tuple[list[torch.Tensor], Any]:
    """A matrix of token ids for each length of line, and the model."""
    from transformers import AutoModel

    # cuDNN would compile its attention anew for each length.
    torch.backends.cuda.enable_cudnn_sdp(False)
    text = np.load(path)
    lengths, counts = np.unique(text["lengths"].astype(np.int64), return_counts=True)
    parts = torch.from_numpy(text["ids"].astype(np.int64)).to(device).split((lengths * counts).tolist())
    lines = [part.view(-1, length) for part, length in zip(parts, lengths.tolist(), strict=True)]
    return lines, AutoModel.from_pretrained(model).half().to(device)


@torch.inference_mode()
def line_rows(lines: list[torch.Tensor], model: Any) -> torch.Tensor:
    """The mean-pooled unit embeddings of the lines, shuffled."""
    batches = (batch for alike in lines for batch in alike.split(8192))
    rows = torch.cat([normalize(model(ids).last_hidden_state.float().sum(1)) for ids in batches])
    return rows[torch.randperm(len(rows), device=rows.device)]


@torch.inference_mode()
def token_rows(lines: list[torch.Tensor], model: Any, rows: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Rows and queries: the tokens of distinct windows after PCA and a random rotation, as unit vectors."""
    torch.manual_seed(1)
    ids = torch.cat([alike[:, 1:-1].flatten() for alike in lines])  # without the marks at a line's ends
    device = ids.device
    stretches = ids[: len(ids) // STRETCH * STRETCH].view(-1, STRETCH)
    is_held_out = torch.arange(len(stretches), device=device) % HELD_OUT == 0

    def embedded(text: torch.Tensor, count: int) -> Iterator[torch.Tensor]:
        windows = text.flatten().unfold(0, WINDOW, 1)
        for starts in torch.randperm(len(windows), device=device)[:count].split(WINDOWS_AT_ONCE):
            yield model(windows[starts]).last_hidden_state.flatten(0, 1)

    sample = next(embedded(stretches[~is_held_out], WINDOWS_AT_ONCE)).float()
    mean, axes = sample.mean(0), torch.linalg.eigh(torch.cov(sample.T).cpu()).eigenvectors[:, -DIM:]
    projection = (axes @ torch.linalg.qr(torch.randn(DIM, DIM)).Q).to(device)

    def reduced(tokens: torch.Tensor) -> torch.Tensor:
        return normalize((tokens.float() - mean) @ projection).half()

    base = torch.empty(rows, DIM, dtype=torch.half, device=device)
    places = torch.randperm(rows, device=device)
    pieces = embedded(stretches[~is_held_out], -(-rows // WINDOW))
    for own, tokens in zip(places.split(WINDOWS_AT_ONCE * WINDOW), pieces, strict=True):
        base[own] = reduced(tokens[: len(own)])
    held_out = torch.cat([reduced(tokens) for tokens in embedded(stretches[is_held_out], QUERIES)])
    return base, held_out[torch.randperm(len(held_out), device=device)[:QUERIES]]


def blend(tokens: torch.Tensor, first: int, out: torch.Tensor) -> torch.Tensor:
    """Fills `out` with the rows from `first` on: a + b/2 of random tokens, as unit vectors.

    The tokens are in a random order, so each piece draws from one block of them, and only that need be on
    the card. `first` is a multiple of a piece.
    """
    blocks = tokens.split(PIECE_ROWS)
    for number, piece in enumerate(out.split(PIECE_ROWS), first // PIECE_ROWS):
        block = blocks[number % len(blocks)].to(out.device, non_blocking=True)
        random = torch.Generator(out.device).manual_seed(number)
        a, b = torch.randint(len(block), (2, len(piece)), device=out.device, generator=random)
        normalize(block[a].add_(block[b], alpha=0.5), out=piece)
    return out
