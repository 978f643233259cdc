"""Figures sized for print. They avoid pyplot, so they need no display and change no global state."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator

from seren_torchrl.analysis.atari import GAMES, get_game_name
from seren_torchrl.analysis.atari_tables import AggregateScore
from seren_torchrl.analysis.curves import Curve
from seren_torchrl.analysis.labels import Label

Styles = Mapping[Label, dict[str, Any]]

DPI = 240
_STYLE = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.titley": 1.0,  # Saves measuring every panel to place its title.
    "figure.labelsize": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 6),
    "grid.color": "0.92",
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.2,
    "lines.markersize": 3,
    "legend.frameon": False,
    "hatch.linewidth": 0.6,
    "text.parse_math": False,  # User-supplied labels may contain dollar signs.
    "pdf.fonttype": 42,  # Publishers reject Type 3 fonts.
}
# Okabe and Ito's colorblind-safe palette, and two of Tol's colors. With 7 markers, that gives 56 distinct styles.
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#882255", "#999933")
_MARKERS = "os^Dv<P"
_PAGE_WIDTH = 7.0


def assign_method_styles(methods: Sequence[Label], baseline: str) -> Styles:
    """Assign each method a color and a marker, for use in every figure. ``baseline`` is dark gray."""
    baseline_method = next((method for method in methods if method.name == baseline), None)
    return {
        method: {"color": "#555555" if method == baseline_method else _COLORS[i % 8], "marker": _MARKERS[i % 7]}
        for i, method in enumerate(methods)
    }


def render_figure(draw: Callable[[], Figure]) -> dict[str, bytes]:
    """Render the figure that ``draw`` returns to ``"png"`` and ``"pdf"`` bytes, ignoring the user's matplotlibrc."""
    files = {}
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = draw()
        figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
        figure.set_layout_engine(None)  # Laying out takes longer than drawing, so both formats share one layout.
        for file_format, metadata in {"png": {}, "pdf": {"CreationDate": None}}.items():
            figure.savefig(file := io.BytesIO(), format=file_format, dpi=DPI, metadata=metadata)
            files[file_format] = file.getvalue()
    return files


def draw_curves(
    panels: Mapping[Label, Mapping[Label, Curve]], styles: Styles, x_column: str, y_column: str, y_label: str
) -> Figure:
    """Draw a panel per task and a curve per method."""
    methods = [method for method in styles if any(method in curves for curves in panels.values())]
    handles: list[Artist] = [Line2D([], [], label=str(method), **styles[method]) for method in methods]
    if any(curve.seed_counts[0] > 1 for curves in panels.values() for curve in curves.values()):
        handles.append(Patch(color="0.85", linewidth=0, label="range of seeds"))
    panel_count = len(panels)
    column_count = panel_count if panel_count <= 3 else min(5, math.ceil(math.sqrt(panel_count)))
    width = 3.4 if panel_count == 1 else _PAGE_WIDTH
    figure, axes = _make_grid(panel_count, column_count, width, min(2.3, 0.85 * width / column_count), handles)
    x_scale, xlabel = 1, "Frames"
    if x_column == "seconds":
        max_seconds = max(curve.x[-1] for curves in panels.values() for curve in curves.values())
        x_scale, unit = (3600, "h") if max_seconds > 7200 else (60, "min") if max_seconds > 300 else (1, "s")
        xlabel = f"Wall time ({unit})"
    # Narrow panels have room for a game's name, and not for its id.
    games = [Label(get_game_name(task.name), task.changes) for task in panels]
    use_game_names = column_count > 3 and len(set(games)) == panel_count and all(game.name in GAMES for game in games)
    for ax, task, curves in zip(axes, games if use_game_names else panels, panels.values(), strict=True):
        for index, (method, curve) in enumerate(curves.items()):
            _plot_curve(ax, curve._replace(x=curve.x / x_scale), styles[method], index / len(curves))
        ax.set_title(_wrap_text(task, 13 * width / column_count), fontsize=7 if column_count > 3 else 8)
        ax.set_xlim(left=0)
        ax.xaxis.set_major_locator(MaxNLocator(3 if column_count > 3 else 5, steps=[1, 2, 2.5, 5, 10]))
        ax.yaxis.set_major_locator(MaxNLocator(4 if column_count > 3 else 5, steps=[1, 2, 2.5, 5, 10]))
        ax.grid()
        if x_column == "frames":
            ax.xaxis.set_major_formatter(EngFormatter(sep=""))
        means = np.concatenate([curve.mean for curve in curves.values()])
        if y_column in ("uncertainty", "cost") and 0 < 100 * means.min() < means.max():
            ax.set_yscale("log")
            ax.yaxis.set_major_formatter("{x:g}")  # The default needs mathtext.
            ax.minorticks_off()
        elif y_column != "eval_return":
            y_max = 1 if y_column in ("switch_rate", "success_rate") else max(ax.dataLim.ymax, 0) or 1
            ax.set_ylim(-0.03 * y_max, 1.04 * y_max)
    if panel_count > column_count:
        figure.supylabel(y_label)
    else:
        axes[0].set_ylabel(y_label)
    for ax in axes[-column_count:]:
        ax.set_xlabel(xlabel)
    return figure


def draw_atari_scores(comparisons: Mapping[str, Sequence[AggregateScore]], styles: Styles) -> Figure:
    """Draw mean and median scores as bars, with a panel per set of games."""
    hatch_style: dict[str, Any] = {"facecolor": "white", "hatch": "//////", "linewidth": 0.6}
    handles = [Patch(color="0.4", label="Mean"), Patch(edgecolor="0.4", label="Median", **hatch_style)]
    height = 0.7 + 0.28 * max(map(len, comparisons.values()))
    figure, axes = _make_grid(len(comparisons), 1, 5.5, height, handles)
    for ax, (games, aggregate_scores) in zip(axes, comparisons.items(), strict=True):
        for row, (method, mean, median, _) in enumerate(aggregate_scores):
            color = styles[method]["color"] if isinstance(method, Label) else "0.68"
            ax.barh(row - 0.19, mean.value, 0.34, color=color, edgecolor=color, linewidth=0.6)
            ax.barh(row + 0.19, median.value, 0.34, edgecolor=color, **hatch_style)
            for y, (value, low, high) in ((row - 0.19, mean), (row + 0.19, median)):
                ax.plot([low, high], [y, y], color="black", linewidth=0.8, marker="|")
                end, text = np.nanmax([value, high, 0]), f"{value:z.3f}".replace("-", "−")
                ax.annotate(text, (end, y), (3, 0), textcoords="offset points", va="center", fontsize=6)
        ax.set_yticks(range(len(aggregate_scores)), [_wrap_text(score.method, 36) for score in aggregate_scores])
        ax.set(title=_wrap_text(f"Atari, {games}", 55), xlabel="Human-normalized score")
        ax.set_ylim(len(aggregate_scores) - 0.4, -0.6)
        ax.tick_params(axis="y", length=0)
        ax.margins(x=0.1)
        ax.grid(axis="x")
    return figure


def _make_grid(
    panel_count: int, column_count: int, width: float, height: float, handles: Sequence[Any]
) -> tuple[Figure, list[Axes]]:
    """Create a figure ``width`` inches wide, with panels ``height`` inches high above a legend of ``handles``."""
    labels = [_wrap_text(handle.get_label(), 13 * width) for handle in handles]
    entry_width = 0.5 + 0.066 * max(len(line) for label in labels for line in label.split("\n"))
    legend_rows = math.ceil(len(labels) / max(1, int(width / entry_width)))
    legend_height = 0.1 + 0.17 * (legend_rows + sum(label.count("\n") for label in labels))
    row_count = math.ceil(panel_count / column_count)
    figure = Figure(figsize=(width, row_count * height + legend_height + 0.2), layout="constrained", dpi=DPI)
    figure.legend(handles, labels, loc="outside lower center", ncols=math.ceil(len(labels) / legend_rows))
    grid_spec = figure.add_gridspec(row_count, column_count)
    return figure, [figure.add_subplot(grid_spec[index]) for index in range(panel_count)]


def _plot_curve(ax: Axes, curve: Curve, style: Mapping[str, Any], marker_offset: float) -> None:
    x, value, low, high, color = curve.x, curve.mean, curve.minimum, curve.maximum, style["color"]
    complete_count = np.count_nonzero(curve.seed_counts == curve.seed_counts[0])
    marker_interval = max(1, len(x) // 5)
    first_marker = min(int(marker_offset * marker_interval), complete_count - 1)
    ax.plot(x[:complete_count], value[:complete_count], markevery=(first_marker, marker_interval), **style)
    if complete_count < len(x):
        ax.plot(x[complete_count - 1 :], value[complete_count - 1 :], color=color, linestyle=(0, (2.5, 1.2)))
    if len(x) == 1:
        ax.vlines(x, low, high, color=color, alpha=0.3, linewidth=3)
    else:
        ax.fill_between(x, low, high, color=color, alpha=0.16, linewidth=0)


def _wrap_text(text: object, width: float) -> str:
    return textwrap.fill(str(text), int(width), max_lines=4, placeholder=" …", break_on_hyphens=False) or " "
