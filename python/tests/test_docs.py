"""The examples in the docs run."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/collections.md",
        "docs/hamming.md",
        "docs/python.md",
        "docs/python-faiss.md",
        "docs/scale.md",
    ],
)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)), names)
    assert names["distances"].shape == (3, 10)
