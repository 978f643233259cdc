"""The tables of frames and seconds until a target return is reached."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from statistics import median

import numpy as np

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.analysis.groups import Group, find_baselines
from seren_torchrl.analysis.runs import Run
from seren_torchrl.analysis.tables import Cell, Table

#: The value of ``target`` that selects the baseline's mean final return on each task.
BASELINE = "baseline"


def parse_target(target: float | str) -> float | str:
    """Return ``target`` as a finite float or as ``"baseline"``, and raise ``SetupError`` for anything else."""
    with suppress(ValueError):
        if math.isfinite(float(target)):
            return float(target)
    if target != BASELINE:
        raise SetupError(f"target must be a return, such as 90, or the word {BASELINE}, not '{target}'.")
    return target


def make_target_tables(groups: Sequence[Group], target: float | str, baseline: str) -> list[Table]:
    """Tabulate the frames and seconds until the first evaluation at or above ``target``, over finished runs."""
    frame_rows: list[list[Cell]] = []
    time_rows: list[list[Cell]] = []
    for group in groups:
        runs = [run for run in group.runs if run.finished]
        for target_return in _get_target_returns(group, groups, target, baseline) if runs else ():
            # metrics.csv is rounded to six digits, and summary.json is not.
            threshold = target_return - 1e-5 * abs(target_return)
            frames, seconds = (
                [_find_first_at_target(run, threshold, column) for run in runs] for column in ("frames", "seconds")
            )
            counts = (np.count_nonzero(group.scores >= threshold), sum(map(math.isfinite, frames)))
            row: list[Cell] = [str(group.task), str(group.method), target_return]
            frame_rows.append(
                [*row, *(f"{count} of {len(runs)}" for count in counts), *_compute_median_and_max(frames)]
            )
            time_rows.append([*row, *_compute_median_and_max(seconds)])
    caption = "{} until an evaluation first reaches the target. A dash means that it was not reached."
    common_columns = ["Task", "Method", "Target"]
    header = [*common_columns, "Ended at target", "Reached target", "Median frames", "Max frames"]
    return [
        Table("frames_to_target", caption.format("Frames"), header, frame_rows),
        Table(
            "time_to_target", caption.format("Seconds"), [*common_columns, "Median seconds", "Max seconds"], time_rows
        ),
    ]


def _get_target_returns(group: Group, groups: Sequence[Group], target: float | str, baseline: str) -> Iterator[float]:
    if not isinstance(target, str):
        yield float(target)
        return
    for baseline_group in [group] if group.method.name == baseline else find_baselines(group, groups, baseline):
        if len(baseline_group.scores):
            yield float(baseline_group.scores.mean())


def _find_first_at_target(run: Run, target_return: float, column: str) -> float:
    return float(np.fmin.reduce(run.metrics[column][run.metrics["eval_return"] >= target_return], initial=math.inf))


def _compute_median_and_max(values: Sequence[float]) -> list[float]:
    return [value if math.isfinite(value) else math.nan for value in (median(values), max(values))]
