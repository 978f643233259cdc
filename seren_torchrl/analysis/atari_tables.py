"""Tables that compare human-normalized Atari scores with published ones."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from seren_torchrl.analysis.atari import GAMES, PUBLISHED, get_game_name, normalize_score
from seren_torchrl.analysis.groups import Group, list_methods
from seren_torchrl.analysis.labels import Label
from seren_torchrl.analysis.statistics import (
    MIN_SEED_COUNT,
    MIN_TASK_COUNT,
    Estimate,
    estimate_for_report,
    iqm,
    mean,
    median,
)
from seren_torchrl.analysis.tables import Cell, Table

_PUBLISHED_METHODS = {
    "seren": "SEREN-Eff-DQN",
    "drq": "DrQ",
    "efficient_dqn": "Efficient DQN",
    "efficient_rainbow": "Efficient Rainbow",
    "rainbow": "Rainbow",
}
_SCALE_DESCRIPTION = (
    "0 is random play and 1 is human. "
    f"The mean and the IQM have 95% confidence intervals from {MIN_TASK_COUNT} games with at least 2 seeds each, "
    f"or from {MIN_SEED_COUNT} seeds per game. "
    "Published scores are recomputed from the games in the SEREN paper's Table 4, after 100,000 frames."
)


class AggregateScore(NamedTuple):
    """One method's aggregates over a set of games. ``method`` is a ``str`` for published scores."""

    method: Label | str
    mean: Estimate
    median: Estimate
    iqm: Estimate


class AtariScores:
    """The normalized final scores of those ``groups`` that are Atari 100K games and have a finished run."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self.groups = [group for group in groups if get_game_name(group.task.name) in GAMES and len(group.scores)]
        self.tasks = list(dict.fromkeys(group.task for group in self.groups))
        self.scores: dict[Label | str, dict[Label, np.ndarray]] = {method: {} for method in list_methods(self.groups)}
        for group in self.groups:
            self.scores[group.method][group.task] = _normalize_scores(group.task, group.scores)
        for column, name in _PUBLISHED_METHODS.items():
            published = {
                task: _normalize_scores(task, [PUBLISHED[column][get_game_name(task.name)]]) for task in self.tasks
            }
            self.scores[f"{name} (published)"] = published
        # Aggregates are comparable only over the same games, so each distinct set of games has its own comparison.
        task_sets = dict.fromkeys(tuple(self.scores[method]) for method in list_methods(self.groups))
        self.comparisons = {
            self._format_title(tasks): self._compare_methods(tasks)
            for tasks in sorted(task_sets, key=len, reverse=True)
        }

    def describe_scale(self) -> str:
        """Return a caption that explains the scores, with the runs' frame budgets unless they are 100,000."""
        budgets = sorted({run.frames for group in self.groups for run in group.runs})
        frames = " or ".join(f"{budget:,}" for budget in budgets)
        return (
            _SCALE_DESCRIPTION if budgets == [100_000] else f"{_SCALE_DESCRIPTION} The runs here had {frames} frames."
        )

    def make_summary_table(self) -> Table:
        """Tabulate each comparison's mean, median and IQM."""
        rows: list[list[Cell]] = [
            [games, str(method), *estimates]
            for games, aggregate_scores in self.comparisons.items()
            for method, *estimates in aggregate_scores
        ]
        caption = f"Human-normalized scores. {self.describe_scale()}"
        return Table("atari_summary", caption, ["Games", "Method", "Mean", "Median", "IQM"], rows, decimals=3)

    def make_game_table(self) -> Table:
        """Tabulate each method's mean score on each game."""
        rows: list[list[Cell]] = [
            [str(task), *(scores[task].mean() if task in scores else math.nan for scores in self.scores.values())]
            for task in self.tasks
        ]
        caption = "Each game's human-normalized score: the mean over seeds."
        return Table("atari_games", caption, ["Game", *map(str, self.scores)], rows, 3)

    def _compare_methods(self, tasks: Sequence[Label]) -> list[AggregateScore]:
        return [
            _aggregate_scores(method, [scores[task] for task in tasks])
            for method, scores in self.scores.items()
            if scores.keys() >= set(tasks)
        ]

    def _format_title(self, tasks: Sequence[Label]) -> str:
        other_tasks = [task for task in self.tasks if task not in tasks]
        count = f"{len(tasks)} game{'s' * (len(tasks) > 1)}"
        names = "; ".join(
            str(Label(get_game_name(task.name), task.changes)) for task in min(tasks, other_tasks, key=len)
        )
        return f"{count} ({'without ' * (len(other_tasks) < len(tasks))}{names})" if other_tasks else count


def _aggregate_scores(method: Label | str, samples: Sequence[np.ndarray]) -> AggregateScore:
    # The median of a few seeds' means is biased if scores are skewed, and more games do not remove that: no interval.
    median_estimate = Estimate(float(median(*samples)))
    return AggregateScore(
        method, estimate_for_report(mean, samples), median_estimate, estimate_for_report(iqm, samples)
    )


def _normalize_scores(task: Label, scores: Sequence[float] | np.ndarray) -> np.ndarray:
    return np.array([normalize_score(task.name, score) for score in scores])
