#!/usr/bin/env python3
"""Collect lines of public text, and write the tokens that datasets.py and scale.py embed."""

import argparse
import gzip
import itertools
import random
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tokens import MODEL
from transformers import AutoTokenizer

LINES = 1_010_003
LEAST_WORDS = 5

# Within the unpacked Debian packages dict-gcide, dict-wn, dict-foldoc and linux-doc-6.1.
SOURCES = ("usr/share/dictd/*.dict.dz", "usr/share/doc/linux-doc-*/Documentation/**/*.rst.gz")


def lines_under(root: Path) -> Iterator[str]:
    """Each line that has enough words, as those words alone, so that no two differ only in their markup."""
    for path in sorted(path for pattern in SOURCES for path in root.glob(pattern)):
        with gzip.open(path, "rt", encoding="ascii", errors="ignore") as text:
            for line in text:
                if len(words := re.findall(r"[a-z]{2,}", line.lower())) >= LEAST_WORDS:
                    yield " ".join(words)


def write_tokens(lines: list[str], model: str, path: Path) -> None:
    """The `ids` of all lines, from the shortest line to the longest, and their `lengths`."""
    plain = {"return_attention_mask": False, "return_token_type_ids": False}
    encoded = sorted(
        AutoTokenizer.from_pretrained(model)(lines, truncation=True, **plain)["input_ids"], key=len
    )
    ids = np.fromiter(itertools.chain.from_iterable(encoded), np.uint16)
    np.savez_compressed(path, ids=ids, lengths=np.fromiter(map(len, encoded), np.uint16))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="the folder that the packages were unpacked into")
    parser.add_argument("out", type=Path, help="the .npz file to write")
    parser.add_argument("--model", default=MODEL)
    arguments = parser.parse_args()
    lines = list(dict.fromkeys(lines_under(arguments.root)))
    if len(lines) < LINES:
        raise SystemExit(f"{arguments.root} has {len(lines)} distinct lines, not {LINES}; unpack all four")
    kept = sorted(random.Random(1).sample(range(len(lines)), LINES))
    write_tokens([lines[number] for number in kept], arguments.model, arguments.out)


if __name__ == "__main__":
    main()
