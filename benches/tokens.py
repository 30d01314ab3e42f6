"""The sets of 10⁸ and 10⁹ rows, which are made on the card and never written down."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from torch.nn.functional import normalize

DIM, WINDOW, QUERIES = 96, 64, 10_000
BLENDED_TOKENS, PIECE_ROWS = 20_000_000, 250_000
HELD_OUT = 50  # one stretch of text in this many gives the queries, and no rows
STRETCH, WINDOWS_AT_ONCE = 16 * WINDOW, 4096
Encoder = Callable[[torch.Tensor], torch.Tensor]  # windows of token ids -> an embedding of each token


def read_text(path: Path, model: str) -> tuple[torch.Tensor, Encoder]:
    """The tokens of a file's lines, the shortest lines first, and the model."""
    from transformers import AutoModel, AutoTokenizer

    tokenizer, encoder = AutoTokenizer.from_pretrained(model), AutoModel.from_pretrained(model).half().cuda()
    lines = tokenizer(path.read_text().splitlines(), add_special_tokens=False)["input_ids"]
    ids = torch.tensor(list(itertools.chain.from_iterable(sorted(lines, key=len))), device="cuda")
    return ids, lambda windows: encoder(input_ids=windows).last_hidden_state


@torch.inference_mode()
def token_rows(ids: torch.Tensor, encode: Encoder, rows: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Rows and queries: the tokens of distinct windows after PCA and a random rotation, as unit vectors."""
    torch.manual_seed(1)
    stretches = ids[: len(ids) // STRETCH * STRETCH].view(-1, STRETCH)
    is_held_out = torch.arange(len(stretches), device="cuda") % HELD_OUT == 0

    def embedded(text: torch.Tensor, count: int) -> Iterator[torch.Tensor]:
        windows = text.flatten().unfold(0, WINDOW, 1)
        for starts in torch.randperm(len(windows), device="cuda")[:count].split(WINDOWS_AT_ONCE):
            yield encode(windows[starts].long()).flatten(0, 1)

    sample = next(embedded(stretches[~is_held_out], WINDOWS_AT_ONCE)).float()
    mean, axes = sample.mean(0), torch.linalg.eigh(torch.cov(sample.T).cpu()).eigenvectors[:, -DIM:]
    projection = (axes @ torch.linalg.qr(torch.randn(DIM, DIM)).Q).cuda()

    def reduced(tokens: torch.Tensor) -> torch.Tensor:
        return normalize((tokens.float() - mean) @ projection).half()

    base, places = (
        torch.empty(rows, DIM, dtype=torch.half, device="cuda"),
        torch.randperm(rows, device="cuda"),
    )
    pieces = embedded(stretches[~is_held_out], -(-rows // WINDOW))
    for own, tokens in zip(places.split(WINDOWS_AT_ONCE * WINDOW), pieces, strict=True):
        base[own] = reduced(tokens[: len(own)])
    held_out = torch.cat([reduced(tokens) for tokens in embedded(stretches[is_held_out], QUERIES)])
    return base, held_out[torch.randperm(len(held_out), device="cuda")[:QUERIES]]


def blend(tokens: torch.Tensor, first: int, out: torch.Tensor) -> torch.Tensor:
    """Fills `out` with the rows from `first` on: a + b/2 of random tokens, as unit vectors."""
    for start in range(0, len(out), PIECE_ROWS):
        piece, random = out[start : start + PIECE_ROWS], torch.Generator("cuda").manual_seed(first + start)
        a, b = torch.randint(len(tokens), (2, len(piece)), device="cuda", generator=random)
        normalize(tokens[a].add_(tokens[b], alpha=0.5), out=piece)
    return out
