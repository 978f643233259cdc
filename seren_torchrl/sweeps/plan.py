"""Validates a sweep's runs and assigns each a run directory, without building an agent."""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from seren_torchrl._utils.errors import InapplicableSettingError, SetupError
from seren_torchrl._utils.seeding import RandomStream
from seren_torchrl.config.nested import Settings, filter_settings, flatten_settings
from seren_torchrl.config.record import (
    ENV_SETTINGS,
    RunRecord,
    affects_learning,
    format_differences,
    read_record,
    read_run_record,
)
from seren_torchrl.config.schema import Config
from seren_torchrl.envs.factory import make_env
from seren_torchrl.envs.spec import EnvSpec
from seren_torchrl.training import runtime
from seren_torchrl.training.loggers import check_logger
from seren_torchrl.training.memory_budget import check_memory
from seren_torchrl.training.run_directory import has_started, read_finished_summary
from seren_torchrl.training.run_settings import ResolvedRun, RunRequest, resolve_run
from seren_torchrl.training.serialization import deserialize_value

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PlannedRun:
    """One run of a sweep.

    Attributes:
        settings: The arguments of ``train``, without those that do not apply to this run.
        config: The resolved settings.
        varied: By dotted key, this run's values of the settings that differ within the sweep.
        path: The run directory.
    """

    settings: Settings
    config: Config
    varied: dict[str, Any]
    path: Path

    def read_summary(self) -> dict[str, Any] | None:
        """Return the run's summary, or None if it has not finished."""
        return read_finished_summary(self.path, self.config)


def plan_sweep(run_settings: Sequence[Settings], sweep_directory: Path, is_local: bool) -> list[PlannedRun]:
    """Return the distinct runs of a sweep, or raise the first error that would stop one from starting.

    Args:
        run_settings: The arguments of ``train`` for each run. A setting is dropped from the runs to which it does not
            apply, and rejected if it applies to none.
        sweep_directory: The parent of the run directories.
        is_local: Whether the runs will use this machine, so that ``device`` and the memory can be checked.
    """
    env_specs: dict[str, EnvSpec] = {}
    errors: list[InapplicableSettingError] = []
    runs = [_resolve_applicable_settings(settings, env_specs, errors, is_local) for settings in run_settings]
    applied_keys = {key for _, run in runs for key, _ in flatten_settings(run.record.overrides)}
    for error in errors:
        if unused_keys := sorted(set(error.keys) - applied_keys):
            raise SetupError(f"No run of the sweep uses {', '.join(unused_keys)}. {error}")

    values = [dict(flatten_settings(run.record.values)) for _, run in runs]
    requested_keys = dict.fromkeys(key for _, run in runs for key, _ in flatten_settings(run.record.overrides))
    swept_keys = [key for key in requested_keys if len({repr(row[key]) for row in values if key in row}) > 1]
    stored_runs = _read_stored_runs(sweep_directory)
    planned: dict[Path, PlannedRun] = {}
    for (settings, run), row in zip(runs, values, strict=True):
        varied = {key: row.get(key) for key in swept_keys}
        path = _find_run_directory(run, varied, sweep_directory, stored_runs)
        if path not in planned and has_started(path):
            _check_stored_run(run, path)
        planned.setdefault(path, PlannedRun(settings, run.config, varied, path))
    return list(planned.values())


def _check_stored_run(run: ResolvedRun, path: Path) -> None:
    """Raise ``SetupError`` unless ``run`` can resume the run in ``path``, and log the values that it will keep."""
    stored = read_run_record(path)
    run.resume(stored, path)
    differences = run.find_differences(stored)
    if changes := {key: pair for key, pair in differences.items() if key != "precision" and "auto" not in pair}:
        logger.warning(
            f"{path} keeps its stored values, though the presets have changed: {format_differences(changes)}"
        )


def _resolve_applicable_settings(
    settings: Settings, env_specs: dict[str, EnvSpec], errors: list[InapplicableSettingError], is_local: bool
) -> tuple[Settings, ResolvedRun]:
    """Resolve one run without the settings that do not apply to it, whose errors are appended to ``errors``."""
    request = RunRequest.from_settings(settings)
    requested = request.parse_run_settings()
    check_logger(requested.logger)
    version = request.get_preprocessing_version()
    env_key = repr([version, *(getattr(requested, name) for name in ENV_SETTINGS)])
    if env_key not in env_specs:
        env_specs[env_key] = _make_env_spec(requested, version)
    if not is_local:  # This machine need not have the GPU that the jobs will use.
        request = replace(request, overrides=request.overrides | {"device": "cpu"})
    try:
        run = resolve_run(request, env_specs[env_key])
    except InapplicableSettingError as error:
        keys = set(error.keys)
        applicable = filter_settings(settings, lambda key: key not in keys)
        if applicable == settings:
            raise
        errors.append(error)
        return _resolve_applicable_settings(applicable, env_specs, errors, is_local)
    if is_local:
        check_memory(run.config, run.env_spec)
    return settings, replace(run, record=replace(run.record, values=run.record.values | {"device": requested.device}))


def _make_env_spec(config: Config, version: int) -> EnvSpec:
    with runtime.suppress_logs("seren_torchrl", logging.ERROR), RandomStream(0, "set-up"):
        env_kwargs, wrappers = deserialize_value([config.env_kwargs, config.env_wrappers])
        env = make_env(
            config.env,
            num_envs=1,
            env_kwargs=env_kwargs,
            wrappers=wrappers,
            action_repeat=config.action_repeat,
            preprocessing_version=version,
        )
        try:
            return EnvSpec.from_env(env)
        finally:
            env.close(raise_if_closed=False)


def _read_stored_runs(sweep_directory: Path) -> Mapping[str, dict[Path, RunRecord]]:
    """Return the runs in ``sweep_directory``, grouped by :func:`_get_name_stem`."""
    stored_runs: dict[str, dict[Path, RunRecord]] = defaultdict(dict)
    for path in sorted(sweep_directory.glob("*/config.yaml")):
        with suppress(SetupError):  # The error is raised later if the sweep needs this directory.
            record = read_record(path)
            stored_runs[_get_name_stem(record)][path.parent] = record
    return stored_runs


def _find_run_directory(
    run: ResolvedRun, varied: Mapping[str, Any], sweep_directory: Path, stored_runs: Mapping[str, dict[Path, RunRecord]]
) -> Path:
    """Return the directory that already holds ``run``, or else a new one.

    A name's hash depends on the presets, so a run of an earlier release is found by its settings. A setting such as
    ``frames``, which may change when a run is resumed, separates runs only if the sweep varies it.
    """
    resumable_values = {key: value for key, value in varied.items() if not affects_learning(key)}
    new_path = sweep_directory / _make_directory_name(run, resumable_values)
    if new_path.exists():
        return new_path
    frames_and_eval = filter_settings(run.record.overrides, lambda key: key.startswith(("frames", "eval.")))
    for path, stored in stored_runs[_get_name_stem(run.record)].items():
        values = dict(flatten_settings(stored.values))
        required_values = resumable_values
        if any(not affects_learning(key) for key in re.findall(r"-([a-z_.]+)=", path.name)):
            required_values = dict(flatten_settings(frames_and_eval)) | resumable_values  # Another sweep varied it.
        if required_values.items() <= values.items() and not run.find_conflicts(stored):
            return path
    return new_path


def _make_directory_name(run: ResolvedRun, resumable_values: Mapping[str, Any]) -> str:
    """Name a run by its own settings, so that adding sweep values or restating a default does not rename it."""
    overrides = dict(flatten_settings(run.record.overrides))
    changed = {key: value for key, value in run.changed_values.items() if affects_learning(key) and key != "seed"}
    changed.pop("precision", None)  # The result of precision=auto depends on the machine.
    if overrides.get("precision", "auto") != "auto":
        changed["precision"] = overrides["precision"]
    changed |= resumable_values
    stem = _get_name_stem(run.record)
    name = "-".join([stem, *(f"{key}={changed[key]}" for key in sorted(changed.keys() & overrides.keys()))])
    safe_name = re.sub(r"[^a-zA-Z0-9_.=-]+", "_", name).strip("_.")[:120]
    if safe_name == stem and not changed:
        return stem
    return f"{safe_name}-{sha256(json.dumps([stem, changed], sort_keys=True).encode()).hexdigest()[:8]}"


def _get_name_stem(record: RunRecord) -> str:
    return f"{record.values.get('env')}-{record.values.get('method')}-seed{record.values.get('seed')}"
