"""Grouping runs by task and method, and finding missing results."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from seren_torchrl.analysis.labels import Label, group_by_key, make_method_labels, make_task_labels
from seren_torchrl.analysis.runs import Run


@dataclass(frozen=True, eq=False)
class Group:
    """The runs of one method on one task. ``runs`` has one run per seed, and ``duplicates`` any further ones."""

    task: Label
    method: Label
    runs: list[Run]
    duplicates: list[Run]

    @cached_property
    def seeds(self) -> set[int]:
        return {run.seed for run in self.runs}

    @property
    def has_gate(self) -> bool:
        """Whether the method has a gate. Without one, ``switch_rate`` only reflects the warm-up."""
        return self.runs[0].settings.get("gate") != "none"

    @cached_property
    def scores(self) -> np.ndarray:
        """The final ``eval_return`` of each finished run, if it is finite."""
        scores = np.array([run.get_final_value("eval_return") for run in self.runs if run.finished])
        return scores[np.isfinite(scores)]


def group_runs(runs: Sequence[Run]) -> list[Group]:
    """Group ``runs`` by task and method, and sort the groups in that order."""
    tasks = make_task_labels(runs)
    methods = make_method_labels(runs, tasks)
    groups = []
    for (task, method), task_runs in group_by_key(((tasks[run], methods[run]), run) for run in runs).items():
        # Two runs of one seed are not independent, so only the one with the most frames is used.
        ranked = sorted(task_runs, key=lambda run: (run.seed, not run.finished, -run.evaluated_frames))
        unique_runs = [seed_runs[0] for seed_runs in group_by_key((run.seed, run) for run in ranked).values()]
        groups.append(Group(task, method, unique_runs, [run for run in ranked if run not in unique_runs]))
    return sorted(groups, key=lambda group: (_get_natural_sort_key(group.task), _get_method_sort_key(group.method)))


def list_methods(groups: Iterable[Group]) -> list[Label]:
    """List the distinct methods in the order that tables and legends use."""
    return sorted({group.method for group in groups}, key=_get_method_sort_key)


def find_baselines(group: Group, groups: Sequence[Group], baseline: str) -> list[Group]:
    """Find the groups of the method ``baseline`` on the same task to compare ``group`` with.

    Returns:
        The group whose changed settings are the largest subset of those of ``group``, or all if none is a subset.
    """
    if group.method.name == baseline:
        return []
    candidates = [other for other in groups if other.method.name == baseline and other.task == group.task]
    matching = [other for other in candidates if set(other.method.changes) <= set(group.method.changes)]
    return [max(matching, key=lambda other: len(other.method.changes))] if matching else candidates


def find_missing_results(groups: Sequence[Group]) -> Iterator[tuple[str, str, str]]:
    """Yield ``(task, method, note)`` for each missing, unfinished or duplicate run."""
    for group in groups:
        for note in _find_seed_problems(group, groups):
            yield str(group.task), str(group.method), note
    for recipe_groups in group_by_key((str(group.runs[0].settings.get("recipe")), group) for group in groups).values():
        for task, task_methods in group_by_key((group.task, group.method) for group in recipe_groups).items():
            yield from (
                (str(task), str(method), "No runs.")
                for method in list_methods(recipe_groups)
                if method not in task_methods
            )


def _find_seed_problems(group: Group, groups: Sequence[Group]) -> Iterator[str]:
    expected = set().union(*(other.seeds for other in groups if other.seeds & group.seeds))
    first, last = min(expected), max(expected)
    if len(expected) > 2 / 3 * (last - first + 1):  # Mostly consecutive, unlike 1, 42, 123.
        expected = set(range(first, last + 1))
    if missing := sorted(expected - group.seeds):
        yield f"Missing seed{'s' * (len(missing) > 1)} {', '.join(map(str, missing))}."
    for run in group.runs:
        if not run.finished:
            yield f"Seed {run.seed} is unfinished, at {run.evaluated_frames:,} of {run.settings['frames']:,} frames."
        elif math.isnan(run.get_final_value("eval_return")):
            yield f"Seed {run.seed} has no finite final return, and is excluded from the scores."
        elif not len(run.metrics["frames"]):
            yield f"Seed {run.seed} has no metrics, and is excluded from the curves."
    for run in group.duplicates:
        yield f"Seed {run.seed} was run more than once. {run.path} is excluded."


def _get_method_sort_key(method: Label) -> tuple[bool, bool, list[str | float]]:
    return method.name != "seren", method.name == "base", _get_natural_sort_key(method)


def _get_natural_sort_key(label: Label) -> list[str | float]:
    """Return a sort key that compares numbers by value, so that ``size=8`` precedes ``size=14``."""
    parts = re.split(r"(\d+(?:\.\d+)?(?:e[-+]\d+)?)", str(label))
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]
