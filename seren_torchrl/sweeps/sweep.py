"""Trains many runs in parallel, in one sweep directory."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from secrets import token_hex
from typing import Any, cast

from joblib import cpu_count
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from torchrl.checkpoint import StopOnSignal

from seren_torchrl._utils.errors import Interrupted, SerenError, SetupError
from seren_torchrl.config.nested import Settings, flatten_settings
from seren_torchrl.config.parsing import convert_omegaconf
from seren_torchrl.config.record import is_network_key
from seren_torchrl.sweeps.job import Job
from seren_torchrl.sweeps.launchers import make_launcher, run_local_jobs
from seren_torchrl.sweeps.plan import PlannedRun, plan_sweep
from seren_torchrl.training.cluster import connect_to_ray
from seren_torchrl.training.serialization import serialize_networks


def sweep(
    over: Mapping[str, Iterable[Any]] | Sequence[Mapping[str, Any]],
    *,
    out: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    launcher: str | None = None,
    launcher_options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> list[dict[str, Any]]:
    """Train many runs in parallel, each in its own process and run directory, as ``seren train -m`` does.

    Finished runs are skipped and unfinished ones are resumed. A setting is dropped from the runs to which it does not
    apply, so a baseline runs once. SIGINT and SIGTERM save all runs and raise ``Interrupted``.

    Args:
        over: Values by setting, such as ``{"seed": range(3), "exploiter.lr": [1e-3, 3e-4]}``, to run every
            combination. Or a list with each run's settings.
        out: The parent of the run directories. Defaults to ``runs/sweep``.
        jobs: The number of simultaneous runs on this machine. Defaults to as many as fit its cores.
        launcher: ``"ray"``, ``"submitit_slurm"`` or ``"submitit_local"``, instead of this machine's cores.
        launcher_options: The launcher's settings, such as ``{"partition": "cpu"}``.
        settings: Settings shared by all runs, as for :func:`train`, but only plain values: name an environment
            factory, a wrapper or a network as ``"module:name"``.

    Returns:
        For each run, its directory (``"out"``), its ``"log"``, the settings that ``"varied"``, and its ``"error"``.
        If the error is None, also the entries of its summary, with ``"already_finished": True`` if it was skipped.
    """
    over, launcher_options, settings = convert_omegaconf([over, launcher_options, settings])
    if jobs is not None and (launcher or not isinstance(jobs, int) or jobs < 1):
        raise SetupError(f"jobs must be an integer of at least 1, and cannot be used with a launcher. It is {jobs}.")
    if launcher_options and not launcher:
        raise SetupError("A launcher's settings need a launcher, such as hydra/launcher=submitit_slurm.")
    sweep_directory = Path(out or "runs/sweep").expanduser()
    run_settings = [_merge_run_settings(settings, combination) for combination in _expand_grid(over)]
    runs = plan_sweep(run_settings, sweep_directory, is_local=not launcher)
    pending = [run for run in runs if not run.read_summary()]
    errors = _launch_runs(pending, sweep_directory, jobs, launcher, launcher_options or {}) if pending else {}
    results = []
    for run in runs:
        summary = run.read_summary()
        error = None if summary else errors[run.path] or f"The run wrote no summary to {run.path}."
        result = {"out": str(run.path), "log": str(_get_log_path(run)), "varied": run.varied, "error": error}
        results.append((summary or {}) | result | ({} if run.path in errors else {"already_finished": True}))
    return results


def _launch_runs(
    runs: Sequence[PlannedRun],
    sweep_directory: Path,
    max_parallel_jobs: int | None,
    launcher_name: str | None,
    launcher_options: Mapping[str, Any],
) -> dict[Path, str | None]:
    """Train ``runs``, and return each one's error message, or None, by run directory."""
    configs, root = [run.config for run in runs], sweep_directory.absolute()
    sentinel_path = root / "logs" / f".running-{token_hex(4)}"
    # The learner and its collectors alternate, so they share cores.
    cores_per_job = max(
        max(config.threads, config.collectors * (config.collector_backend == "process")) for config in configs
    )
    collects_on_ray = any(config.collector_backend == "ray" for config in configs)
    if launcher_name == "ray" and collects_on_ray:
        raise SetupError("On Ray, runs could take every CPU from their collectors. Use collector_backend=process.")
    launcher = make_launcher(launcher_name, launcher_options, cores_per_job, root / ".hydra") if launcher_name else None
    jobs = []
    for run in runs:
        settings = run.settings | {"out": str(run.path), "progress": False}
        jobs.append(Job(settings, run.config.threads, _get_log_path(run).absolute(), sentinel_path))
    with ExitStack() as stack:
        if launcher_name == "ray" or (not launcher and collects_on_ray):
            stack.enter_context(connect_to_ray())
        try:
            if (root / "config.yaml").exists():
                raise SetupError(f"{sweep_directory} holds a single run. Set out to another directory.")
            sentinel_path.parent.mkdir(parents=True, exist_ok=True)
            sentinel_path.touch()
        except OSError as error:
            raise SetupError(
                f"Cannot write to {sweep_directory}: {error.strerror}. Set out to another directory."
            ) from error
        stop_signal = stack.enter_context(StopOnSignal(on_request=lambda _: sentinel_path.unlink(missing_ok=True)))
        max_parallel_jobs = max_parallel_jobs or max(1, cpu_count() // cores_per_job)
        try:
            errors = launcher(jobs) if launcher else run_local_jobs(jobs, max_parallel_jobs, configs[0].progress)
        except SerenError:
            if not stop_signal.requested:  # Ctrl-C also ends submitit's local executor, whose runs still save.
                raise
    sentinel_path.unlink(missing_ok=True)  # Skipped if the launcher raised, so that Slurm's other jobs continue.
    if stop_signal.requested:
        message = f"Stopped, and saved the runs in {sweep_directory}. To continue, repeat the command."
        raise Interrupted(message, stop_signal.signal_name)
    return {run.path: message for run, message in zip(runs, errors, strict=True)}


def _expand_grid(over: Mapping[str, Iterable[Any]] | Sequence[Mapping[str, Any]]) -> Sequence[Mapping[str, Any]]:
    if isinstance(over, Mapping):
        grid = dict(flatten_settings(over))
        for key, values in grid.items():
            if isinstance(values, str) or not isinstance(values, Iterable):
                raise SetupError(f"To sweep over {key}, pass a list of values, not {values!r}.")
        over = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    if not over:
        raise SetupError("The sweep has no runs: a list of values is empty.")
    return over


def _merge_run_settings(shared_settings: Mapping[str, Any], run_settings: Mapping[str, Any]) -> Settings:
    settings = OmegaConf.create()
    try:
        for key, value in (*shared_settings.items(), *run_settings.items()):
            plain_value = os.fspath(value) if isinstance(value, os.PathLike) else serialize_networks({key: value})[key]
            if "__python__" in str(plain_value):
                raise SetupError(f"A sweep takes plain values, with code named as module:function. {key} is not.")
            OmegaConf.update(settings, key, plain_value, merge=not is_network_key(key))
        if "out" in settings:
            raise SetupError("A run cannot set out: the sweep names each run directory inside its own out.")
        return cast(Settings, OmegaConf.to_container(settings, resolve=True))
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0]
        raise SetupError(f"A sweep takes plain values, with code named as module:function. {cause}") from error


def _get_log_path(run: PlannedRun) -> Path:
    return run.path.parent / "logs" / f"{run.path.name}.log"
