"""Labels runs by their environment and method, and by the overrides that distinguish them."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from seren_torchrl.analysis.runs import Run
from seren_torchrl.config.migrations import UNUSED_WITHOUT_GATE
from seren_torchrl.config.record import ENV_SETTINGS, EXECUTION_SETTINGS, RANDOM_ENTRY, is_network_key

_UNLABELLED_SETTINGS = {*EXECUTION_SETTINGS, *ENV_SETTINGS, "seed", "method", "eval.interval", "recipe", "precision"}


class Label(NamedTuple):
    """The name of a method or an environment, and the ``key=value`` settings that distinguish its variants."""

    name: str
    changes: tuple[str, ...] = ()

    def __str__(self) -> str:
        return ", ".join([self.name, *self.changes])


def make_task_labels(runs: Sequence[Run]) -> dict[Run, Label]:
    """Label each run with its environment, and with the arguments and wrappers that vary among ``runs``."""
    labels: dict[Run, Label] = {}
    for env, env_runs in group_by_key((run.settings["env"], run) for run in runs).items():
        arguments = {run: _format_env_arguments(run) for run in env_runs}
        labels |= _extend_labels(dict.fromkeys(env_runs, Label(env)), arguments, missing_is_distinct=True)
    # Fingerprints repeat the arguments, so they are compared only between runs that have the same arguments.
    fingerprints = {
        run: {
            key: str(value) for key, value in run.fingerprint.items() if key != "uncertainty" and value != RANDOM_ENTRY
        }
        for run in runs
    }
    return _extend_labels(labels, fingerprints)


def make_method_labels(runs: Sequence[Run], tasks: Mapping[Run, Label]) -> dict[Run, Label]:
    """Label each run with its method, and with those of its overrides that vary within some task."""
    values = {run: _get_learning_settings(run) for run in runs}
    runs_by_task = group_by_key((tasks[run], run) for run in runs).values()
    varied_keys = {
        key
        for task_runs in runs_by_task
        for key in set().union(*(run.overridden_keys & values[run].keys() for run in task_runs))
        if _has_distinct_values(values[run][key] for run in task_runs if key in values[run])
    }
    resolved_values = {run: {key: text for key, text in values[run].items() if text != "auto"} for run in runs}
    labels: dict[Run, Label] = {}
    for task_runs in runs_by_task:
        recipe_keys = ["recipe"] if _has_distinct_values(run.settings.get("recipe") for run in task_runs) else []
        variants = {}
        for run in task_runs:
            keys = recipe_keys + sorted(run.overridden_keys & varied_keys & values[run].keys())
            changes = tuple(f"{key}={_format_value(run.settings.get(key))}" for key in keys)
            variants[run] = Label(run.settings["method"], changes)
        # Runs with the same overrides still differ if they were resolved with the presets of different releases.
        variants = _extend_labels(variants, resolved_values)
        # precision=auto differs between machines, so it is a variant only if one seed was run with two values.
        repeats = group_by_key(((variants[run], run.seed), run.settings.get("precision")) for run in task_runs)
        if any(map(_has_distinct_values, repeats.values())):
            for run, (name, changes) in variants.items():
                variants[run] = Label(name, (*changes, f"precision={run.settings.get('precision')}"))
        labels |= variants
    return labels


def group_by_key(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, list[Any]]:
    """Group the values of ``(key, value)`` pairs by key, keeping their order.

    Examples:
        >>> group_by_key([("a", 1), ("b", 2), ("a", 3)])
        {'a': [1, 3], 'b': [2]}
    """
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return dict(groups)


def _extend_labels(
    labels: Mapping[Run, Label], values: Mapping[Run, Mapping[str, str]], *, missing_is_distinct: bool = False
) -> dict[Run, Label]:
    """Append to each label the entries of ``values`` that vary among the runs that share that label."""
    extended = {}
    for (name, changes), runs in group_by_key((label, run) for run, label in labels.items()).items():
        keys = []
        for key in sorted(set().union(*(values[run] for run in runs))):
            pairs = {(run.seed, values[run].get(key)) for run in runs if missing_is_distinct or key in values[run]}
            if _has_distinct_values(value for _, value in pairs) and not _is_derived_from_seed(key, pairs):
                keys.append(key)
        for run in runs:
            extended[run] = Label(
                name, (*changes, *(f"{key}={values[run][key]}" for key in keys if key in values[run]))
            )
    return extended


def _is_derived_from_seed(key: str, pairs: set[tuple[int, str | None]]) -> bool:
    """Return whether the ``(seed, value)`` pairs are another seed setting, or a checksum that varies by seed."""
    seeds, values = (set(column) for column in zip(*pairs, strict=True))
    is_generated = len(values) == len(pairs) > 2 and all(str(value).startswith("#") for value in values)
    return len(seeds) == len(pairs) and (key.endswith("seed") or is_generated)


def _has_distinct_values(values: Iterable[Any]) -> bool:
    return len(set(values)) > 1


def _format_env_arguments(run: Run) -> dict[str, str]:
    return {
        key.removeprefix("env_kwargs."): _format_value(value)
        for key, value in run.settings.items()
        if key.startswith("env_kwargs.") or (key == "env_wrappers" and value) or (key == "action_repeat" and value != 1)
    }


def _get_learning_settings(run: Run) -> dict[str, str]:
    """Return the formatted settings that can distinguish two variants of a method."""
    skipped = _UNLABELLED_SETTINGS | set(UNUSED_WITHOUT_GATE if run.settings.get("gate") == "none" else ())
    settings = {
        key: _format_value(value)
        for key, value in run.settings.items()
        if (value is not None or key in run.overridden_keys or is_network_key(key))
        and not {key, key.partition(".")[0]} & skipped
    }
    if "uncertainty" in run.fingerprint:
        settings["uncertainty"] = f"custom{run.fingerprint['uncertainty']}"
    return {"eval.stop_at": _format_value(None)} | settings


def _format_value(value: Any) -> str:
    """Format ``value`` as it is typed on the command line, so that equal numbers have the same text."""
    if isinstance(value, list):
        return f"[{','.join(map(_format_value, value))}]"
    if isinstance(value, bool) or value is None:
        return json.dumps(value)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
