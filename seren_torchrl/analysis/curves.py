"""Learning curves: the mean and the range of a metric over seeds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from seren_torchrl.analysis.runs import Run

_MAX_POINT_COUNT = 250


class Curve(NamedTuple):
    """A metric's statistics over the ``seed_counts`` runs that have a value at each ``x``. All are ``[points]``."""

    x: np.ndarray
    mean: np.ndarray
    minimum: np.ndarray
    maximum: np.ndarray
    seed_counts: np.ndarray


def compute_curve(runs: Sequence[Run], x_column: str, y_column: str) -> Curve | None:
    """Compute the curve of ``y_column`` against ``x_column``, or return ``None`` if no run has both.

    Each run is interpolated linearly between its evaluations. After its last evaluation, a finished run keeps its
    final value, since runs differ in wall time, and an unfinished run is excluded. A run that ``eval.stop_at`` ended
    keeps only its ``eval_return`` and ``success_rate``.
    """
    masks = {run: np.isfinite(run.metrics[x_column] + run.metrics[y_column]) for run in runs}
    series = {
        run: (run.metrics[x_column][mask], run.metrics[y_column][mask]) for run, mask in masks.items() if mask.any()
    }
    if not series:
        return None
    grid = np.unique(np.concatenate([xs for xs, _ in series.values()]))
    grid = grid[grid >= max(xs[0] for xs, _ in series.values())]
    grid = grid[np.linspace(0, len(grid) - 1, min(len(grid), _MAX_POINT_COUNT)).round().astype(int)]
    is_score = y_column in ("eval_return", "success_rate")
    extrapolated = {run for run in series if run.finished and (is_score or not run.ended_early)}
    values = np.stack(
        [np.interp(grid, *points, right=None if run in extrapolated else np.nan) for run, points in series.items()]
    )
    return Curve(grid, np.nanmean(values, 0), np.nanmin(values, 0), np.nanmax(values, 0), np.isfinite(values).sum(0))
