#!/usr/bin/env python3
"""Rewrite the README's and the docs' tables and plot from benches/results. It needs matplotlib."""

import argparse
import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

ROOT = Path(__file__).parent.parent
NAMES = {"warpnear": "warpnear", "cuvs": "cuVS", "faiss": "Faiss", "flashlib": "FlashLib", "torch": "torch"}
REAL_SETS = {"text-1m": "text embeddings, 1M × 384", "sift-1m": "SIFT descriptors of wallpapers, 1M × 128"}
SETS = {**REAL_SETS, "embed-10m": "synthetic, 10M × 96"}
CASE_KEYS, RESULT_KEYS = ("queries", "k", "metric", "filtered"), ("ms", "effort", "recall", "one_query_ms")
Line = dict[str, Any]


def read(path: Path) -> list[Line]:
    return [json.loads(text) for text in path.read_text().splitlines()]


def having(lines: list[Line], **values: Any) -> list[Line]:
    return [line for line in lines if all(line.get(key) == value for key, value in values.items())]


def searches(lines: list[Line], case: Line) -> list[Line]:
    alike = having(lines, **{key: case.get(key) for key in CASE_KEYS})
    return [line for line in alike if " search" in line["job"] and "ms" in line]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def table(head: list[str], rows: Iterable[list[str]], text_columns: int = 1) -> str:
    rule = "|" + "---|" * text_columns + "--:|" * (len(head) - text_columns)
    first, *rest = (f"| {' | '.join(cells)} |" for cells in (head, *rows))
    return "\n".join([first, rule, *rest])


def time_at(lines: list[Line], recall: float) -> float | None:
    """Of the quickest setting. Between two efforts, time is taken to grow by a steady factor."""
    times = [line["ms"] for line in lines if line["recall"] >= recall]
    curves = defaultdict(list)
    for line in (line for line in lines if "effort" in line):
        curves[str([item for item in line.items() if item[0] not in RESULT_KEYS])].append(line)
    for low, high in (pair for curve in curves.values() for pair in itertools.pairwise(curve)):
        if low["recall"] < recall <= high["recall"]:
            way = (recall - low["recall"]) / (high["recall"] - low["recall"])
            times.append(low["ms"] * (high["ms"] / low["ms"]) ** way)
    return min(times, default=None)


@dataclass
class Row:
    """A row of a set's table. Without a job, it is of each library's quickest search."""

    title: str
    job: str | None = None
    recall: float | None = None
    case: Line = field(default_factory=dict)
    effort: int | None = None

    def figure(self, lines: list[Line]) -> tuple[float, str] | None:
        """One library's time, and its cell."""
        is_search = self.job is None or self.job.endswith("search")
        tried = searches(lines, self.case) if is_search else [line for line in lines if "ms" in line]
        tried = [line for line in tried if self.job in (None, line["job"])]
        if self.recall:
            ms = time_at(tried, self.recall)
            return None if ms is None else (ms, number(ms))
        if not (tried := [line for line in tried if self.effort in (None, line.get("effort"))]):
            return None
        enough = max(line.get("recall", 1) for line in tried) - 0.01
        best = min((line for line in tried if line.get("recall", 1) >= enough), key=lambda line: line["ms"])
        recall = f" ({best['recall']:.3f})" if best.get("recall", 1) < 0.9995 else ""
        return best["ms"], number(best["ms"]) + recall


def ivf_rows(title: str, kind: str) -> list[Row]:
    return [
        Row(f"{title}: train and append all", f"{kind} train + append all"),
        Row(f"{title}: append all", f"{kind} append all"),
        Row(f"{title}: append 1,000 rows", f"{kind} append 1000 rows"),
    ]


USUAL = Row("Search at recall 0.95", recall=0.95)
HIGH = Row("Search at recall 0.99", recall=0.99)
EXACT, CAGRA_BUILD = Row("Exact search", "exact search"), Row("CAGRA: build", "cagra build")
README_ROWS = [USUAL, HIGH, EXACT, CAGRA_BUILD]
ROWS = [
    USUAL,
    Row("The same, 1,000 queries", recall=0.95, case={"queries": 1000}),
    Row("The same, 32 queries", recall=0.95, case={"queries": 32}),
    Row("The same, one query", recall=0.95, case={"queries": 1}),
    Row("The same, `k` = 100", recall=0.95, case={"k": 100}),
    Row("The same, under `ip`", recall=0.95, case={"metric": "ip"}),
    Row("The same, among a tenth of the rows", recall=0.95, case={"filtered": True}),
    HIGH,
    EXACT,
    Row("Exact search, 32 queries", "exact search", case={"queries": 32}),
    Row("Exact search, one query", "exact search", case={"queries": 1}),
    CAGRA_BUILD,
    Row("CAGRA: search at recall 0.95", "cagra search", 0.95),
    *ivf_rows("IVF-Flat", "ivf-flat"),
    Row("IVF-Flat: search at recall 0.95", "ivf-flat search", 0.95),
    *ivf_rows("IVF-SQ8", "ivf-sq8"),
    Row("IVF-SQ8: search at recall 0.95", "ivf-sq8 search", 0.95),
    *ivf_rows("IVF-PQ", "ivf-pq"),
    Row("IVF-PQ: search, 32 probes", "ivf-pq search", effort=32),
    Row("IVF `rq4`, 1,536 lists: search at recall 0.9", "ivf-small search", 0.9),
    Row("Graph of 32 neighbours at recall 0.99", "knn graph l2", 0.99),
]


def comparison(lines: list[Line], rows: list[Row]) -> str:
    """Each library's time, and how many times as long as ours the quickest peer's is."""
    libraries = [library for library in NAMES if having(lines, peer=library)]
    body = []
    for row in rows:
        ours, *peers = figures = [row.figure(having(lines, peer=library)) for library in libraries]
        best = min((figure[0] for figure in peers if figure), default=None)
        if ours:
            cells = [figure[1] if figure else "" for figure in figures]
            body.append([row.title, *cells, f"{best / ours[0]:.1f}×" if best else ""])
    return table(["Job", *(NAMES[library] for library in libraries), "Lead"], body)


def notes(lines: list[Line]) -> list[str]:
    """Refinement beside the memory's speed, and the jobs that gave no figure or not all of theirs."""
    found, copies = [], having(lines, job="copy")
    refined = {line["peer"]: line for line in having(lines, job="refine 100 to 10")}
    if copies and refined.keys() >= {"warpnear", "torch"}:
        limit = max(line["gb_a_second"] for line in copies)
        ours, theirs = (
            f"{number(line['ms'])} ms, at {line['gb_a_second'] / limit:.0%}"
            for line in (refined["warpnear"], refined["torch"])
        )
        found.append(
            f"Refining 100 candidates to 10 takes {ours} of the {limit:,.0f} GB/s that a copy reaches. "
            f"A gather under `torch.compile` takes {theirs}."
        )
    if lost := [f"{NAMES[line['peer']]}'s `{line['job']}`" for line in lines if "unfinished" in line]:
        found.append(f"These jobs failed or ran out of time, so figures are missing: {', '.join(lost)}.")
    return found


def batch_table(lines: list[Line]) -> str:
    """From batches.py."""
    counts, body = (1, 32, 1_000, 10_000), []
    for line in lines:
        times, effort = {tuple(work): ms for work, ms in line["ms"]}, 0 if line["index"] == "exact" else 32
        cells = [number(times[count, effort, 10]) for count in counts]
        body.append([f"`{line['index']}`", *cells, f"{line['worst'][0][0]:.2f}×"])
    return (
        "## Batch sizes\n\nwarpnear's flat index (`exact`) and IVF with 32 of 1,024 lists, on `text-1m`. "
        "The last column is the most that less work took\nover more, among 1 to 100,000 queries, "
        "4 to 128 probes and `k` of 10 and 100.\n\n"
    ) + table(["Index or codec", "1 query", "32", "1,000", "10,000", "Less over more"], body)


def scale_table(lines: list[Line]) -> str:
    """Each index at the least effort that reaches its recall, or that comes within 0.005 of its highest."""
    body = []
    for name, rows, job in sorted({(line["set"], line["rows"], line["job"]) for line in lines}, reverse=True):
        steps, (kind, *settings) = having(lines, set=name, rows=rows, job=job), job.split(":")
        if not (swept := [line for line in steps if "effort" in line]):
            continue
        wanted, highest = 0.95 if kind == "cagra" else 0.9, max(line["recall"] for line in swept)
        enough = wanted if highest >= wanted else highest - 0.005
        best = min((line for line in swept if line["recall"] >= enough), key=lambda line: line["ms"])
        if kind == "cagra":
            index = f"CAGRA, from host memory, width {best['effort']}"
        else:
            codec = f"cuVS `pq{settings[0]}`" if kind == "cuvs" else f"`{settings[0]}`"
            index = f"{codec}, {best['effort']} of {int(settings[1]):,} lists"
        size = "".join(f"{line['bytes_a_row']:.0f}" for line in steps if "bytes_a_row" in line)
        build = sum(line["ms"] for line in steps if line.get("step") in ("train", "append", "build"))
        times = [number(build / 1e3), f"{number(best['ms'])} ({best['recall']:.3f})"]
        body.append([f"`{name}`", index, f"{rows:,}", size, *times, number(best["one_query_ms"])])
    return table(["Set", "Index", "Rows", "Bytes a row", "Build, s", "Search, ms", "One query, ms"], body, 2)


def codec_table(lines: list[Line]) -> str:
    """From `warpnear bench SET ivf-codecs`."""
    body = (
        [f"`{line['job'].split()[-1]}`", f"{line['code_bytes']:,}"]
        + [f"{line[key]:.3f}" for key in ("recall", "refined_recall")]
        for line in lines
    )
    return table(["Codec", "Bytes a row", "Recall", "Refined"], body)


def frontier(lines: list[Line]) -> list[Line]:
    """The settings that no other beats in both recall and time."""
    kept: list[Line] = []
    for line in sorted(lines, key=lambda line: (-line["recall"], line["ms"])):
        if not kept or line["ms"] < kept[-1]["ms"]:
            kept.append(line)
    return kept


def plot(lines: list[Line], path: Path) -> None:
    figure, panels = plt.subplots(1, len(REAL_SETS), figsize=(9, 3.3), layout="constrained", sharey=True)
    for panel, (name, title) in zip(panels, REAL_SETS.items(), strict=True):
        for colour, (library, marker) in enumerate(zip(NAMES, "osD^v", strict=True)):
            if best := frontier(searches(having(lines, set=name, peer=library), {})):
                recalls, speeds = zip(*((line["recall"], 1e7 / line["ms"]) for line in best), strict=True)
                panel.plot(recalls, speeds, f"C{colour}{marker}-", markersize=4, label=NAMES[library])
        panel.set_title(title, fontsize=10)
        panel.set(xlabel="recall of 10 neighbours", yscale="log", xlim=(0.9, 1.003))
        panel.grid(alpha=0.3, which="both")
    panels[0].set(ylabel="queries a second, in batches of 10,000", ylim=(1e4, 3e7))
    drawn = {curve.get_label(): curve for panel in panels for curve in panel.lines}
    figure.legend(
        handles=[drawn[name] for name in NAMES.values() if name in drawn], loc="outside right center"
    )
    # With these the same measurements give the same bytes.
    with plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": "warpnear"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def rewrite(page: Path, parts: list[str]) -> None:
    start, end = "<!-- benches/report.py writes from here -->", "<!-- to here -->"
    before, _, after = re.split(f"{start}|{end}", page.read_text())
    page.write_text("\n\n".join([before + start, *parts, end + after]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="?", default=ROOT / "benches/results")
    results = parser.parse_args().results
    lines, parts = read(results / "h100.jsonl"), []
    for name, title in SETS.items():
        if own := having(lines, set=name):
            parts += [f"## `{name}`: {title}", comparison(own, ROWS), *notes(own)]
    parts.append(batch_table(read(results / "h100-batches.jsonl")))
    rewrite(ROOT / "docs/performance.md", parts)
    rewrite(ROOT / "README.md", [comparison(having(lines, set="text-1m"), README_ROWS)])
    rewrite(ROOT / "docs/scale.md", [scale_table(read(results / "h100-scale.jsonl"))])
    rewrite(ROOT / "docs/codecs.md", [codec_table(read(results / "codecs-fashion.jsonl"))])
    plot(lines, ROOT / "docs/recall-and-time.svg")


if __name__ == "__main__":
    main()
