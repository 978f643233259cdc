"""Launches a sweep's jobs on local cores, on Ray, or on Slurm through Hydra's submitit launcher."""

import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from pathlib import Path
from typing import Any

from hydra import compose, initialize
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from tqdm import tqdm

from seren_torchrl._utils.errors import SerenError, SetupError, make_unknown_name_error
from seren_torchrl.config.nested import flatten_settings
from seren_torchrl.sweeps.job import STOPPED_MESSAGE, Job
from seren_torchrl.training.cluster import require_package

#: Runs the jobs and returns each one's error message, or None if it finished.
type Launcher = Callable[[Sequence[Job]], list[str | None]]

_LAUNCHER_NAMES = ("ray", "submitit_slurm", "submitit_local")


def run_local_jobs(jobs: Sequence[Job], max_parallel_jobs: int, progress: bool) -> list[str | None]:
    """Run ``jobs`` on this machine, and return each one's error message, or None if it finished.

    Hydra's joblib launcher is not used: it terminates all jobs when one crashes, and on Ctrl-C without a checkpoint.
    """
    with ThreadPoolExecutor(max_parallel_jobs) as pool:
        futures = {pool.submit(job): job for job in jobs}
        try:
            for future in tqdm(as_completed(futures), total=len(jobs), unit=" runs", disable=not progress):
                if progress and (message := future.result()) not in (None, STOPPED_MESSAGE):
                    tqdm.write(f"{futures[future].log_path.stem} failed: {message}", sys.stderr)
        except KeyboardInterrupt:  # Raised by the second Ctrl-C. The first only deletes the sentinel file.
            for job in jobs:
                if job.process is not None:
                    job.process.kill()
            raise
    return [future.result() for future in futures]


def make_launcher(name: str, options: Mapping[str, Any], cores_per_job: int, hydra_directory: Path) -> Launcher:
    """Validate ``options`` and return the launcher ``name``. Hydra writes its own files to ``hydra_directory``."""
    if name not in _LAUNCHER_NAMES:
        raise make_unknown_name_error("launcher", name, _LAUNCHER_NAMES)
    try:
        if name == "ray":
            launcher = _make_ray_launcher(options, cores_per_job)
        else:
            launcher = _make_submitit_launcher(name, options, cores_per_job, hydra_directory)
    except (HydraException, TypeError, ValueError) as error:
        raise SetupError(f"Bad setting for the launcher {name}: {str(error).splitlines()[0]}") from error
    return partial(_run_launcher, launcher)


def _run_launcher(launcher: Launcher, jobs: Sequence[Job]) -> list[str | None]:
    try:
        return launcher(jobs)
    except Exception as error:  # Ray and submitit have no common exception type.
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise SerenError(f"The launcher failed. Repeat the command once any queued runs have ended. {cause}") from error


def _make_ray_launcher(options: Mapping[str, Any], cores_per_job: int) -> Launcher:
    """Accept the options of Hydra's Ray launcher, which is unusable because its cloudpickle fails on Python 3.14."""
    require_package("ray", "ray")
    import ray

    match options or {"ray": {"remote": {}}}:
        case {"ray": {"remote": Mapping() as remote_options, **ray_extras}, **extras} if not (ray_extras or extras):
            task = ray.remote(**{"num_cpus": cores_per_job, **remote_options})(lambda job: job())
        case _:
            raise ValueError("expected hydra.launcher.ray.remote.KEY, or in Python {'ray': {'remote': {...}}}.")
    return lambda jobs: ray.get([task.remote(job) for job in jobs])


def _make_submitit_launcher(
    name: str, options: Mapping[str, Any], cores_per_job: int, hydra_directory: Path
) -> Launcher:
    require_package("hydra-submitit-launcher", "slurm")
    # A run resumes from its checkpoint, so Slurm may requeue it at its time limit.
    defaults = {"cpus_per_task": cores_per_job} | ({"max_num_timeout": 20} if name == "submitit_slurm" else {})
    overrides = [f"hydra/launcher={name}", f"hydra.sweep.dir={_format_hydra_value(str(hydra_directory))}"]
    overrides += ["hydra.output_subdir=null", "hydra/hydra_logging=none", "hydra/job_logging=none"]
    for key, value in (defaults | dict(flatten_settings(options))).items():
        prefix = "++" if key.startswith("additional_parameters.") else ""
        overrides.append(f"{prefix}hydra.launcher.{key}={_format_hydra_value(value)}")
    with initialize(version_base=None):
        compose(overrides=overrides, return_hydra_config=True)

    def launch_jobs(jobs: Sequence[Job]) -> list[str | None]:
        arguments = [*overrides, f"+job=range({len(jobs)})"]
        with initialize(version_base=None, job_name="seren"):
            hydra: Any = GlobalHydra.instance().hydra
            (results,) = hydra.multirun(None, lambda config: jobs[config.job](), arguments, False)
        return [result.return_value for result in results]

    return launch_jobs


def _format_hydra_value(value: Any) -> str:
    """Format ``value`` in Hydra's override grammar."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_format_hydra_value, value))}]"
    if isinstance(value, str):
        return QuotedString(value, Quote.single).with_quotes()
    return "null" if value is None else str(value)
