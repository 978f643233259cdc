"""Draw where the optimal Switcher intervenes in four rooms as the uncertainty shrinks (Proposition 2)."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, ListedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D

from seren_torchrl import theory

LAYOUT = """
.....#.....
.....#..?..
...........
.....#.....
.....#.....
#.####.....
.....###.##
.....#.....
.....#.....
S.........G
.....#.....
"""
GRID = np.array([list(row) for row in LAYOUT.split()])
CELLS = np.argwhere(GRID != "#")
MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])
COST, GAMMA = 0.02, 0.9
LEVELS = [1.0, 0.06, 0.022, 0.015]
EXPLORER_COLOR, EXPLOITER_COLOR = "#d55e00", "#777777"


def make_four_rooms_problem() -> theory.SwitchingProblem:
    """Create the problem: the Exploiter moves to G, which resets to S, and L peaks at 1 on ``?``, off that path."""
    state_indices = {tuple(cell): state for state, cell in enumerate(CELLS)}
    start, goal, peak = (state_indices[tuple(np.argwhere(mark == GRID)[0])] for mark in "SG?")
    next_states = np.array(
        [[state_indices.get(tuple(cell + move), state) for move in MOVES] for state, cell in enumerate(CELLS)]
    )
    next_states[goal] = start
    transitions = np.eye(len(CELLS))[next_states]
    state_uncertainty = np.exp(-np.square(CELLS - CELLS[peak]).sum(-1) / 8)
    uncertainty = np.repeat(state_uncertainty[:, None], len(MOVES), 1)
    # Rounded, so that floating-point noise does not choose between equally good moves.
    exploiter, explorer = (
        theory.optimal_action_values(theory.FiniteMDP(transitions, rewards, GAMMA)).round(9).argmax(-1)
        for rewards in (next_states == goal, uncertainty)
    )
    return theory.SwitchingProblem(transitions, uncertainty, exploiter, explorer, cost=COST, gamma=GAMMA)


def draw_map(axes: Axes, problem: theory.SwitchingProblem, intervene: np.ndarray) -> AxesImage:
    """Draw L as a heat map, and the executed action as an arrow."""
    uncertainty_grid = np.full(GRID.shape, np.nan)
    uncertainty_grid[GRID != "#"] = problem.uncertainty.max(-1)
    blues = LinearSegmentedColormap.from_list("uncertainty", ["white", "#cfe3f3", "#6aaed6"])
    image = axes.imshow(uncertainty_grid, cmap=blues, norm=LogNorm(1e-3, 1, clip=True))
    axes.imshow(np.where(GRID == "#", 1, np.nan), cmap=ListedColormap(["#333333"]))
    unmarked = ~np.isin(GRID[GRID != "#"], ["S", "G"]) | intervene
    for state_mask, policy, color, width in [
        (~intervene & unmarked, problem.exploiter, EXPLOITER_COLOR, 0.005),
        (intervene, problem.explorer, EXPLORER_COLOR, 0.014),
    ]:
        (rows, columns), (down, right) = CELLS[state_mask].T, MOVES[policy.argmax(-1)[state_mask]].T
        style = {"angles": "xy", "scale_units": "xy", "scale": 1.45, "pivot": "middle", "headaxislength": 3}
        axes.quiver(columns, rows, right, down, color=color, width=width, headlength=3, **style)
    for mark in "SG":
        row, column = np.argwhere(mark == GRID)[0]
        axes.text(column, row, mark, ha="center", va="center", weight="bold")
    axes.set(xticks=[], yticks=[])
    return image


def draw_intervention_counts(axes: Axes, problem: theory.SwitchingProblem, point_count: int) -> None:
    """Plot the number of states with an intervention against max L, down to the threshold at which it is 0."""
    threshold = COST * (1 - GAMMA)
    levels = np.union1d(np.geomspace(threshold / 2, 1, point_count), LEVELS)
    counts = np.array([theory.solve(problem.scaled(level)).intervene.sum() for level in levels])
    axes.plot(
        levels, counts, color=EXPLORER_COLOR, marker="o", markersize=4, markevery=np.isin(levels, LEVELS).tolist()
    )
    axes.axvline(threshold, color=EXPLOITER_COLOR, linestyle=":")
    axes.text(threshold * 1.15, counts.max(), "β(1 − γ)", rotation=90, ha="right", va="top", color=EXPLOITER_COLOR)
    axes.set(xscale="log", xlabel="max L", ylabel="states with an intervention", box_aspect=1)
    axes.invert_xaxis()
    axes.spines[["top", "right"]].set_visible(False)


def main(out: Path, quick: bool) -> None:
    problem = make_four_rooms_problem()
    figure = Figure(figsize=(12.5, 3.2), layout="constrained")
    *maps, curve = figure.subplots(1, len(LEVELS) + 1)
    for axes, level in zip(maps, LEVELS, strict=True):
        scaled = problem.scaled(level)
        intervene = theory.solve(scaled).intervene
        image = draw_map(axes, scaled, intervene)
        axes.set_title(f"max L = {level:g}", fontsize=11)
        print(f"max L {level:g}: intervenes in {intervene.sum()} of {len(CELLS)} states")
    figure.colorbar(image, ax=maps, shrink=0.8, pad=0.015).ax.set_title("L", fontsize=11)
    draw_intervention_counts(curve, problem, point_count=5 if quick else 150)
    explorer_label = "the Switcher intervenes: the Explorer's move"
    legend_handles = [
        Line2D([], [], color=EXPLORER_COLOR, marker=">", linewidth=2.2, label=explorer_label),
        Line2D([], [], color=EXPLOITER_COLOR, marker=">", markersize=3, linewidth=0.8, label="the Exploiter's move"),
    ]
    figure.legend(handles=legend_handles, loc="outside lower center", ncols=2, frameon=False)
    out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(out, dpi=40 if quick else 130, bbox_inches="tight")
    print(f"wrote {out}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--out", type=Path, default=Path("intervention_map.png"), help="the output image: .png, .pdf or .svg"
    )
    parser.add_argument("--quick", action="store_true", help="a coarse curve and a low resolution")
    arguments = parser.parse_args()
    if arguments.out.suffix not in (".png", ".pdf", ".svg"):
        parser.error(f"--out must end in .png, .pdf or .svg, not '{arguments.out}'")
    main(arguments.out, arguments.quick)
