#!/usr/bin/env python3
"""Rewrite the table and the plot of docs/performance.md from a file of measurements. It needs matplotlib."""

import argparse
import itertools
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.ticker import LogLocator

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs/performance.md"
START, END = "<!-- benches/report.py writes from here -->", "<!-- to here -->"
NAMES = {"warpnear": "warpnear", "cuvs": "cuVS", "faiss": "Faiss", "flashlib": "FlashLib"}
SEARCHES = {
    "ivf-flat search": "IVF-Flat",
    "ivf-sq8 search": "IVF-SQ8",
    "ivf-pq search": "IVF-PQ",
    "ivf-pq search + refine 4x": "IVF-PQ + refine",
    "cagra search": "CAGRA",
}
TEXT_START, TEXT_RECALLS = "<!-- and the table of text from here -->", (0.95, 0.99)
Line = dict[str, Any]


@dataclass
class Figure:
    ms: float
    recall: float | None

    def __str__(self) -> str:
        time = f"{self.ms:,.0f}" if self.ms >= 100 else f"{self.ms:#.3g}"
        return time if self.recall is None else f"{time} ({self.recall:.3f})"


@dataclass
class Row:
    """A row of the table, and which measurement of a job it shows."""

    title: str
    job: str
    effort: int | None = None
    least_recall: float = 0.0
    time: str = "ms"

    def figure(self, lines: list[Line]) -> Figure | None:
        """The fastest setting that reaches the recall; failing that, the one that comes nearest."""
        tried = [line for line in lines if line["job"] == self.job]
        tried = [line for line in tried if self.effort in (None, line.get("effort"))]
        if not tried:
            return self.sum_of_parts(lines)
        best = min(tried, key=lambda line: (-min(line.get("recall", 1), self.least_recall), line["ms"]))
        return Figure(best[self.time], best.get("recall") if self.time == "ms" else None)

    def sum_of_parts(self, lines: list[Line]) -> Figure | None:
        """cuVS and Faiss train and append in two calls."""
        kind, _, rest = self.job.partition(" train + ")
        parts = [line["ms"] for line in lines if line["job"] in (f"{kind} train", f"{kind} {rest}")]
        return Figure(sum(parts), None) if len(parts) == 2 else None


def ivf_rows(title: str, kind: str) -> list[Row]:
    return [
        Row(f"{title}: train and append all", f"{kind} train + append all"),
        Row(f"{title}: append all", f"{kind} append all"),
        Row(f"{title}: append 1,000 rows", f"{kind} append 1000 rows"),
        Row(f"{title}: search, 32 probes", f"{kind} search", effort=32),
        Row(f"{title}: one query", f"{kind} search", effort=32, time="one_query_ms"),
    ]


ROWS = [
    Row("Refine 100 candidates to 10", "refine 100 to 10"),
    Row("Exact search", "exact search"),
    *ivf_rows("IVF-Flat", "ivf-flat"),
    *ivf_rows("IVF-SQ8", "ivf-sq8"),
    *ivf_rows("IVF-PQ", "ivf-pq"),
    Row("IVF-PQ: search and refine 4×", "ivf-pq search + refine 4x", effort=32),
    Row("Graph of 32 neighbours, L2", "knn graph l2", least_recall=0.99),
    Row("Graph of 32 neighbours, L1", "knn graph l1", least_recall=0.99),
    Row("CAGRA: build", "cagra build"),
    Row("CAGRA: search at recall 0.97", "cagra search", least_recall=0.97),
    Row("CAGRA: one query", "cagra search", least_recall=0.97, time="one_query_ms"),
]


def time_at(lines: list[Line], recall: float) -> float:
    """Of the quickest index. Between two efforts, time is taken to grow by a steady factor."""
    times = [line["ms"] for line in lines if line.get("recall", 0) >= recall]
    for low, high in itertools.pairwise(line for line in lines if "effort" in line):
        if low["effort"] < high["effort"] and low["recall"] < recall <= high["recall"]:
            way = (recall - low["recall"]) / (high["recall"] - low["recall"])
            times.append(low["ms"] * (high["ms"] / low["ms"]) ** way)
    return min(times)


def replace_part(page: str, start: str, part: str) -> str:
    first = page.index(start) + len(start)
    return f"{page[:first]}\n\n{part}\n{page[page.index(END, first) :]}"


class Results:
    def __init__(self, path: Path) -> None:
        self.lines: list[Line] = [json.loads(text) for text in path.read_text().splitlines()]
        self.sets = list(dict.fromkeys(line["set"] for line in self.lines))
        self.libraries = [name for name in NAMES if any(line["peer"] == name for line in self.lines)]

    def of(self, library: str, set_name: str) -> list[Line]:
        return [line for line in self.lines if (line["peer"], line["set"]) == (library, set_name)]

    def table(self) -> str:
        def table_row(cells: Iterable[str]) -> str:
            return f"| {' | '.join(cells)} |\n"

        text = (
            table_row(["Job", *(f"`{name}`" for name in self.sets)])
            + "|---|"
            + "--:|" * len(self.sets)
            + "\n"
        )
        for row in ROWS:
            cells = [self.cell(row, name) for name in self.sets]
            text += table_row([row.title, *cells]) if any(cells) else ""
        return text

    def cell(self, row: Row, set_name: str) -> str:
        """Our figure, and its lead over the fastest peer with that one's recall."""
        figures = {library: row.figure(self.of(library, set_name)) for library in self.libraries}
        ours = figures.pop("warpnear", None)
        peers = [(NAMES[library], figure) for library, figure in figures.items() if figure]
        if not (ours and peers):
            return str(ours or "")
        peer, theirs = min(peers, key=lambda named: named[1].ms)
        recall = "" if theirs.recall is None else f" ({theirs.recall:.3f})"
        if theirs.ms < ours.ms:
            return f"{ours}<br>**{ours.ms / theirs.ms:.1f}× slower than {peer}**{recall}"
        return f"{ours}<br>{theirs.ms / ours.ms:.1f}× {peer}{recall}"

    def table_at_equal_recall(self) -> str:
        text = f"| Recall | {' | '.join(NAMES[library] for library in self.libraries)} |\n"
        text += "|--:" * (1 + len(self.libraries)) + "|\n"
        for recall in TEXT_RECALLS:
            ours, *peers = (time_at(self.of(library, self.sets[0]), recall) for library in self.libraries)
            cells = [f"{ours:#.3g}", *(f"{ms:#.3g} ({ms / ours:.1f}×)" for ms in peers)]
            text += f"| {recall} | {' | '.join(cells)} |\n"
        return text

    def plot(self, path: Path) -> None:
        figure, panels = plt.subplots(1, len(self.sets), figsize=(12, 4), squeeze=False, layout="constrained")
        for panel, set_name in zip(panels[0], self.sets, strict=True):
            for library, dashes in zip(self.libraries, ("-", "--", ":", "-."), strict=False):
                for colour, (job, title) in enumerate(SEARCHES.items()):
                    points = [line for line in self.of(library, set_name) if line["job"] == job]
                    if points:
                        recalls, times = ([line[key] for line in points] for key in ("recall", "ms"))
                        panel.plot(recalls, times, f"C{colour}.{dashes}", label=f"{NAMES[library]} {title}")
            panel.set(title=set_name, xlabel="recall@10", ylabel="ms for 10,000 queries", yscale="log")
            panel.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            panel.yaxis.set_major_formatter("{x:g}")
            panel.yaxis.set_minor_formatter("")
            panel.grid(alpha=0.3, which="both")
        figure.legend(*panels[0][0].get_legend_handles_labels(), loc="outside right center", handlelength=4)
        # With these the same measurements give the same bytes.
        with plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": "warpnear"}):
            figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="?", default=ROOT / "benches/results/h100.jsonl")
    parser.add_argument("--text", type=Path, default=ROOT / "benches/results/h100-text.jsonl")
    given = parser.parse_args()
    results = Results(given.results)
    results.plot(PAGE.with_name("recall-and-time.svg"))
    picture = "![Recall against time for each index and set](recall-and-time.svg)\n"
    page = replace_part(PAGE.read_text(), START, f"{results.table()}\n{picture}")
    PAGE.write_text(replace_part(page, TEXT_START, Results(given.text).table_at_equal_recall()))


if __name__ == "__main__":
    main()
