"""Tables and files of results."""

import json
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

Times = dict[str, dict[str, float]]  # Seconds, by workload and then by engine.


def columns_of(times: Times) -> list[str]:
    return list(dict.fromkeys(engine for row in times.values() for engine in row))


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """In Markdown, with every column but the first aligned to the right."""
    widths = [max(len(row[i]) for row in [header, *rows]) for i in range(len(header))]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    for row in [header, rule, *rows]:
        cells = [row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]
        print("|", " | ".join(cells), "|")


def print_times(times: Times, unit: str) -> None:
    scale = {"µs": 1e6, "ms": 1e3}[unit]

    def cell(seconds: float | None) -> str:
        if seconds is None:
            return ""
        return f"{seconds * scale:.0f}" if seconds * scale >= 100 else f"{seconds * scale:#.3g}"

    engines = columns_of(times)
    print_table(
        [unit, *engines],
        [[name, *(cell(row.get(e)) for e in engines)] for name, row in times.items()],
    )


def print_ratios(times: Times) -> None:
    rows = []
    for engine in columns_of(times):
        ratios = [row[engine] / row["onnxfuse"] for row in times.values() if engine in row]
        figures = [statistics.geometric_mean(ratios), statistics.median(ratios), min(ratios)]
        if engine != "onnxfuse":
            rows.append([engine, str(len(ratios)), *(f"{figure:.2f}" for figure in figures)])
    print_table(["Time ÷ onnxfuse's", "workloads", "geometric mean", "median", "least"], rows)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


def write_chart(path: Path, times: Times, title: str) -> None:
    """Each engine's share of the speed of memory, as one dot for each workload."""
    import matplotlib.pyplot as plt

    plt.switch_backend("svg")
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "onnxfuse"})
    figure, axes = plt.subplots(figsize=(8, 1.4 + 0.26 * len(times)), layout="constrained")
    for engine, marker in zip(
        [e for e in columns_of(times) if e != "floor"], "osD^v", strict=False
    ):
        shares = {name: row["floor"] / row[engine] for name, row in times.items() if engine in row}
        is_ours = engine == "onnxfuse"
        axes.scatter(
            list(shares.values()),
            list(shares),
            label=engine,
            marker=marker,
            s=55 if is_ours else 22,
            zorder=3 if is_ours else 2,
        )
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.invert_yaxis()
    axes.grid(axis="y", linewidth=0.3)
    axes.set(
        xlabel="floor ÷ time (1 is the speed of a copy; more is faster)",
        xlim=(0, None),
        title=title,
    )
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
