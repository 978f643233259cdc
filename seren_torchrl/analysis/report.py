"""The report: an HTML page, and each of its figures and tables as separate files."""

import os
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import jinja2
from matplotlib.figure import Figure

from seren_torchrl._utils.errors import make_unknown_name_error
from seren_torchrl.analysis import figures, scores
from seren_torchrl.analysis.atari_tables import AtariScores
from seren_torchrl.analysis.curves import Curve, compute_curve
from seren_torchrl.analysis.groups import Group, find_missing_results, group_runs, list_methods
from seren_torchrl.analysis.labels import Label
from seren_torchrl.analysis.output import ReportDirectory
from seren_torchrl.analysis.runs import find_runs
from seren_torchrl.analysis.tables import Table
from seren_torchrl.analysis.targets import BASELINE, make_target_tables, parse_target

# File name, x column, y column, y label, caption.
_LEARNING_CHARTS = (
    ("return_by_frames", "frames", "eval_return", "Evaluation return", "The Exploiter's return against frames."),
    ("return_by_time", "seconds", "eval_return", "Evaluation return", "Return against wall time, evaluation included."),
    ("success_rate", "frames", "success_rate", "Success rate", "The fraction of evaluation episodes that succeeded."),
)
_SWITCHING_CHARTS = (
    ("switch_rate", "frames", "switch_rate", "Switch rate", "The fraction of steps on which the Explorer acts."),
    ("uncertainty", "frames", "uncertainty", "Uncertainty, √L", "The mean uncertainty, √L."),
    ("cost", "frames", "cost", "Cost", "The cost of switching."),
)


class Report(NamedTuple):
    """The page's path, the groups on it, and its notes on missing and unfinished runs as (task, method, note)."""

    page: Path
    groups: list[Group]
    notes: list[tuple[str, str, str]]


@dataclass(frozen=True)
class _Chart:
    name: str
    caption: str
    draw: Callable[[], Figure]


def write_report(
    *run_directories: str | os.PathLike[str],
    out: str | os.PathLike[str] = "report",
    baseline: str | None = None,
    target: float | str | None = None,
) -> Report:
    """Write ``index.html``, its figures and its tables, as ``seren report`` does.

    Args:
        run_directories: Run directories, or directories to search recursively for them.
        out: The output directory. A previous report in it is replaced; other files are never overwritten.
        baseline: The method that the others are compared with. By default ``base``, if it was run.
        target: Also tabulate the frames and seconds to this return. ``"baseline"`` is the baseline's mean final return.
    """
    parsed_target = None if target is None else parse_target(target)
    groups = group_runs(find_runs(run_directories))
    method_names = {group.method.name for group in groups}
    if (baseline is not None or parsed_target == BASELINE) and (baseline or "base") not in method_names:
        raise make_unknown_name_error("baseline", baseline or "base", method_names)
    notes = list(find_missing_results(groups))
    sections = _make_sections(groups, notes, baseline or "base", parsed_target)
    tables = [item for items in sections.values() for item in items if isinstance(item, Table)]
    charts = [item for items in sections.values() for item in items if isinstance(item, _Chart)]
    contents = {f"{table.name}.csv": table.to_csv() for table in tables}
    contents |= {f"{table.name}.md": table.to_markdown() for table in tables}

    # Check the output directory before rendering, which is the slow step.
    figure_names = [f"{chart.name}.{file_format}" for chart in charts for file_format in ("png", "pdf")]
    output_directory = ReportDirectory(out, ["index.html", *contents, *figure_names])
    for chart in charts:
        contents |= {
            f"{chart.name}.{file_format}": data for file_format, data in figures.render_figure(chart.draw).items()
        }
    for name, data in contents.items():
        output_directory.write(name, data)
    return Report(output_directory.write("index.html", _render_page(groups, sections, contents)), groups, notes)


def _make_sections(
    groups: Sequence[Group], notes: Sequence[tuple[str, str, str]], baseline: str, target: float | str | None
) -> dict[str, Sequence[Table | _Chart]]:
    styles = figures.assign_method_styles(list_methods(groups), baseline)
    atari = AtariScores(groups)
    atari_caption = f"Mean and median over games. {atari.describe_scale()}"
    atari_chart = _Chart("atari", atari_caption, partial(figures.draw_atari_scores, atari.comparisons, styles))
    caption = "Unfinished runs are in the curves up to their latest evaluation, and not in the scores."
    sections: dict[str, Sequence[Table | _Chart]] = {
        "Missing and unfinished": [Table("missing", caption, ["Task", "Method", "Note"], notes)],
        "Learning curves": list(_make_curve_charts(_LEARNING_CHARTS, groups, styles)),
        "Switching": list(_make_curve_charts(_SWITCHING_CHARTS, groups, styles)),
        "Final scores": [scores.make_final_score_table(groups)],
        "Success rates": [scores.make_success_table(groups)],
        "Reaching the target": [] if target is None else make_target_tables(groups, target, baseline),
        "Probability of improvement": [scores.make_improvement_table(groups, baseline)],
        "Atari": [atari_chart, atari.make_summary_table(), atari.make_game_table()] if atari.groups else [],
        "Runs": [scores.make_run_table(groups)],
    }
    return {
        title: items for title, items in sections.items() if items and (isinstance(items[0], _Chart) or items[0].rows)
    }


def _make_curve_charts(
    chart_specs: Sequence[tuple[str, str, str, str, str]], groups: Sequence[Group], styles: figures.Styles
) -> Iterator[_Chart]:
    for name, x_column, y_column, y_label, caption in chart_specs:
        panels: dict[Label, dict[Label, Curve]] = {}
        for group in groups:
            if y_column == "switch_rate" and not group.has_gate:
                continue
            if curve := compute_curve(group.runs, x_column, y_column):
                panels.setdefault(group.task, {})[group.method] = curve
        curves = [curve for panel in panels.values() for curve in panel.values()]
        if any(curve.seed_counts[0] > 1 for curve in curves):
            caption += " Lines are means over seeds, and bands span the lowest to the highest seed."
        if any(curve.seed_counts[-1] < curve.seed_counts[0] for curve in curves):
            caption += " A line is dashed where it lacks some of its seeds."
        if panels:
            yield _Chart(name, caption, partial(figures.draw_curves, panels, styles, x_column, y_column, y_label))


def _render_page(
    groups: Sequence[Group], sections: dict[str, Sequence[Table | _Chart]], contents: dict[str, bytes]
) -> bytes:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    template = environment.from_string(files(__package__).joinpath("report.html.jinja").read_text(encoding="utf-8"))
    runs = [run for group in groups for run in group.runs]
    page = template.render(
        sections=sections,
        images={
            Path(name).stem: _make_image_attributes(data) for name, data in contents.items() if name.endswith(".png")
        },
        tasks=list(dict.fromkeys(group.task for group in groups)),
        methods=list_methods(groups),
        run_count=len(runs),
        finished_count=sum(run.finished for run in runs),
    )
    return page.encode(errors="replace")


def _make_image_attributes(png: bytes) -> dict[str, str | int]:
    """Return an ``img`` element's attributes. All figures have the same scale, so that their font sizes match."""
    pixel_width = int.from_bytes(png[16:20])  # The width in PNG's header.
    return {"src": f"data:image/png;base64,{b64encode(png).decode()}", "width": 140 * pixel_width // figures.DPI}
