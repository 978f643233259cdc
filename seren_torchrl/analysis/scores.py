"""The tables of final scores, of improvement over a baseline, and of the runs themselves."""

import math
from collections.abc import Sequence
from statistics import fmean

from seren_torchrl.analysis.groups import Group, find_baselines
from seren_torchrl.analysis.labels import group_by_key
from seren_torchrl.analysis.statistics import (
    MIN_SEED_COUNT,
    Estimate,
    estimate_for_report,
    estimate_improvement,
    estimate_median,
    iqm,
    mean,
)
from seren_torchrl.analysis.tables import Cell, Table, format_number


def make_final_score_table(groups: Sequence[Group]) -> Table:
    """Tabulate the statistics of each group's final returns."""
    rows: list[list[Cell]] = []
    for group in groups:
        scores = group.scores
        estimates = [Estimate(math.nan)] * 3
        if len(scores):
            estimates = [
                estimate_for_report(iqm, [scores]),
                estimate_for_report(mean, [scores]),
                estimate_median(scores),
            ]
        extremes = [min(scores, default=math.nan), max(scores, default=math.nan)]
        switch_rates = [run.get_final_value("switch_rate") for run in group.runs if run.finished and group.has_gate]
        switch_rate = fmean(switch_rates) if switch_rates else math.nan
        returns = "; ".join(map(format_number, sorted(scores)))
        rows.append([str(group.task), str(group.method), len(scores), *estimates, *extremes, switch_rate, returns])
    caption = (
        "Return at the last evaluation, never the best, of the seeds that finished. "
        "IQM is the interquartile mean. Brackets are 95% confidence intervals, which need scores that differ and "
        f"6 seeds for the median, or {MIN_SEED_COUNT} for the IQM and the mean. "
        "The switch rate is the mean over the last 10% of each run."
    )
    if any(run.ended_early for group in groups for run in group.runs):
        caption += " eval.stop_at ended some runs early, which biases their scores upwards: compare their frames."
    header = ["Task", "Method", "Seeds", "IQM", "Mean", "Median", "Lowest", "Highest", "Switch rate", "All returns"]
    return Table("final_scores", caption, header, rows)


def make_success_table(groups: Sequence[Group]) -> Table:
    """Tabulate the final success rates of the groups whose task has a success flag."""
    rows: list[list[Cell]] = []
    for group in groups:
        rates = [
            rate for run in group.runs if run.finished and not math.isnan(rate := run.get_final_value("success_rate"))
        ]
        if rates:
            rows.append([str(group.task), str(group.method), len(rates), fmean(rates), min(rates), max(rates)])
    caption = "The fraction of the last evaluation's episodes that succeeded, over the seeds that finished."
    return Table(
        "final_success_rates", caption, ["Task", "Method", "Seeds", "Mean", "Lowest", "Highest"], rows, decimals=2
    )


def make_improvement_table(groups: Sequence[Group], baseline: str) -> Table:
    """Tabulate the probability of improvement over the method ``baseline``, per task and averaged over tasks."""
    pairs = [
        (group, baseline_group)
        for group in groups
        for baseline_group in find_baselines(group, groups, baseline)
        if len(group.scores) and len(baseline_group.scores)
    ]
    pairs_by_method = group_by_key(
        ((group.method, baseline_group.method), (group, baseline_group)) for group, baseline_group in pairs
    ).values()
    rows = [
        _make_improvement_row(f"Mean of {len(task_pairs)} tasks", task_pairs)
        for task_pairs in pairs_by_method
        if len(task_pairs) > 1
    ]
    rows += [_make_improvement_row(str(pair[0].task), [pair]) for pair in pairs]
    caption = (
        "The probability that a run of the method has a higher final return than a run of the baseline, with ties as "
        "0.5. It ignores the size of the difference. Brackets are 95% confidence intervals."
    )
    return Table("improvement", caption, ["Task", "Method", "Baseline", "Probability"], rows, decimals=2)


def make_run_table(groups: Sequence[Group]) -> Table:
    """Tabulate each run's state and latest metrics."""
    rows: list[list[Cell]] = [
        [
            *(str(group.task), str(group.method), run.seed),
            "duplicate" if run in group.duplicates else "finished" if run.finished else "unfinished",
            run.evaluated_frames,
            *map(run.get_final_value, ("eval_return", "switch_rate", "seconds")),
            str(run.path),
        ]
        for group in groups
        for run in group.runs + group.duplicates
    ]
    header = ["Task", "Method", "Seed", "State", "Frames", "Return", "Switch rate", "Seconds", "Directory"]
    return Table("runs", "Each run at its latest evaluation.", header, rows)


def _make_improvement_row(task: str, pairs: Sequence[tuple[Group, Group]]) -> list[Cell]:
    probability = estimate_improvement([(group.scores, baseline_group.scores) for group, baseline_group in pairs])
    return [task, *(str(group.method) for group in pairs[0]), probability]
