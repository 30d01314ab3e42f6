#!/usr/bin/env python3
"""Collect the lines of public text that `datasets.py` embeds as text-1m."""

import argparse
import gzip
import random
import re
from collections.abc import Iterator
from pathlib import Path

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="the folder that the packages were unpacked into")
    parser.add_argument("out", type=Path, help="the text file to write")
    arguments = parser.parse_args()
    lines = list(dict.fromkeys(lines_under(arguments.root)))
    if len(lines) < LINES:
        raise SystemExit(f"{arguments.root} has {len(lines)} distinct lines, not {LINES}; unpack all four")
    kept = sorted(random.Random(1).sample(range(len(lines)), LINES))
    arguments.out.write_text("".join(lines[number] + "\n" for number in kept))


if __name__ == "__main__":
    main()
