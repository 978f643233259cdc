"""Interleaved repeated measurements, and tables of their medians, ranges and ratios."""

import time
from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import Any

Measurement = dict[str, float]
Comparison = dict[str, Any]
FRAME_RATE_KEY = "frames/s"


def measure_call_rate(function: Callable[[], object], seconds: float) -> float:
    """Measure calls of ``function`` per second, after one untimed call."""
    function()
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        function()
        calls += 1
    return calls / elapsed


def compare_candidates(
    title: str, candidates: Mapping[str, Callable[[], Measurement]], repeats: int, peers: Sequence[str] = ()
) -> Comparison:
    """Measure each candidate once per round, so that drift in the machine's speed affects all of them equally."""
    rounds = [{name: measure() for name, measure in candidates.items()} for _ in range(repeats)]
    rows = {}
    for name in candidates:
        samples = [round_results[name] for round_results in rounds]
        speeds = [round(sample[FRAME_RATE_KEY], 1) for sample in samples]
        medians = {key: round(median(sample[key] for sample in samples), 2) for key in samples[0]}
        rows[name] = {"median": medians, "samples": speeds}
    for row in rows.values():
        speed = row["median"][FRAME_RATE_KEY]
        row["ratios"] = {peer: round(speed / rows[peer]["median"][FRAME_RATE_KEY], 2) for peer in peers if peer in rows}
    return {"title": title, "rows": rows}


def format_table(comparison: Comparison) -> str:
    """Format ``comparison`` as a Markdown table, with the range of the repeats."""
    rows = []
    for name, row in comparison["rows"].items():
        cells = {"": name, FRAME_RATE_KEY: _format_number(row["median"][FRAME_RATE_KEY])}
        cells["range"] = f"{_format_number(min(row['samples']))} to {_format_number(max(row['samples']))}"
        cells |= {f"× {peer}": f"{ratio:.2f}" for peer, ratio in row["ratios"].items()}
        rows.append(cells | {key: _format_number(value) for key, value in row["median"].items()})
    return f"### {comparison['title']}\n\n{format_markdown(rows)}"


def format_markdown(rows: Sequence[Mapping[str, str]]) -> str:
    columns = list(dict.fromkeys(key for row in rows for key in row))
    lines = [columns, ["---"] * len(columns), *([row.get(key, "") for key in columns] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"
