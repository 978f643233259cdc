"""Sets up a run's environments, agent and directory, and trains it."""

import logging
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from torchrl.envs import EnvBase

from seren_torchrl._utils.seeding import RandomStream
from seren_torchrl.agent.builder import build_agent
from seren_torchrl.config.nested import Settings
from seren_torchrl.config.parsing import convert_omegaconf
from seren_torchrl.config.record import read_run_record
from seren_torchrl.config.resolve import UserComponents
from seren_torchrl.config.schema import Config
from seren_torchrl.envs.factory import EnvSource, copy_env_source, make_env
from seren_torchrl.envs.spec import EnvSpec
from seren_torchrl.training import runtime, validation
from seren_torchrl.training.checkpoints import Checkpoints
from seren_torchrl.training.cluster import connect_to_ray
from seren_torchrl.training.collectors import LocalCollector, TransitionCollector
from seren_torchrl.training.evaluation import MAX_EVAL_ENVS
from seren_torchrl.training.fingerprint import FingerprintRecorder, get_source_fingerprint, ignore_training_changes
from seren_torchrl.training.loggers import check_logger, open_logger
from seren_torchrl.training.memory_budget import check_memory, convert_allocation_errors
from seren_torchrl.training.run_directory import RunDirectory, has_started, make_default_path, read_finished_summary
from seren_torchrl.training.run_settings import PYTHON_ENV, RunRequest, resolve_run
from seren_torchrl.training.serialization import describe_env, deserialize_value, serialize_value
from seren_torchrl.training.trainer import Trainer
from seren_torchrl.training.workers import WorkerCollector

logger = logging.getLogger(__name__)


def train(env: EnvSource | None = None, **settings: Any) -> dict[str, Any]:
    """Train an agent, write its run directory and return its summary, as ``seren train`` does.

    If ``out`` holds the same run, that run is resumed, or extended to a larger ``frames``. If it has finished, nothing
    is trained, and its stored summary is returned with ``"already_finished": True``.

    Args:
        env: Anything that :func:`make_env` accepts.
        settings: Any setting of ``docs/configuration.md``, with groups as dictionaries or OmegaConf containers.
            ``env_wrappers`` and a role's ``network``, ``actor_network`` and ``encoder`` can hold callables, and
            ``uncertainty`` anything that :func:`make_agent` accepts. ``config`` is the path of a run's
            ``config.yaml``, to repeat that run or to start from its overrides.

    Examples:
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as out:
        ...     summary = train("CartPole-v1", frames=200, exploiter={"lr": 5e-4}, out=out, progress=False)
        >>> summary["frames"]
        200
    """
    settings = convert_omegaconf(settings)
    plain_settings, components = _split_settings(env, settings)
    request = RunRequest.from_settings(plain_settings)
    requested = request.parse_run_settings()
    check_logger(requested.logger)
    path = Path(requested.out).expanduser() if requested.out else None
    stored = read_run_record(path) if path and has_started(path) else None
    source = requested.env if env is None else env
    env_kwargs, wrappers = _get_env_arguments(settings, requested)
    is_made_in_python = not isinstance(source, str) or "__python__" in f"{requested.env_kwargs}{requested.env_wrappers}"
    version = stored.preprocessing_version if stored else request.get_preprocessing_version()
    make_run_env = partial(
        make_env, env_kwargs=env_kwargs, action_repeat=requested.action_repeat, preprocessing_version=version
    )
    recorder = FingerprintRecorder()

    def make_envs(source: EnvSource, num_envs: int, record_fingerprint: bool) -> EnvBase:
        envs = make_run_env(
            source, num_envs=num_envs, wrappers=[*wrappers, recorder] if record_fingerprint else wrappers
        )
        stack.callback(_close_env, envs)
        return envs

    runtime.configure_malloc()
    with runtime.use_threads(requested.threads), runtime.suppress_logs("torchrl"), ExitStack() as stack:
        stack.enter_context(runtime.suppress_logs("tensordict"))
        stack.enter_context(convert_allocation_errors())
        stack.enter_context(ignore_training_changes(source, components.source))
        if requested.collector_backend == "ray":
            stack.enter_context(connect_to_ray())
        with RandomStream(requested.seed, "set-up"):
            train_env = make_envs(source, requested.num_envs, is_made_in_python)
            if not isinstance(source, str):
                request = replace(request, overrides=request.overrides | {"env": describe_env(source, train_env)})
            run = resolve_run(request, EnvSpec.from_env(train_env), components)
            with runtime.suppress_logs("seren_torchrl", logging.ERROR):  # train_env has logged the same warnings.
                eval_source, eval_env_count = copy_env_source(source), min(run.config.eval.episodes, MAX_EVAL_ENVS)
                # A factory's further environments reveal which attributes are random. An instance's copies do not.
                eval_env = make_envs(eval_source, eval_env_count, is_made_in_python and eval_source is source)
            fingerprint = recorder.fingerprint or {}
            if components.source is not None:
                fingerprint["uncertainty"] = get_source_fingerprint(components.source)
            run = replace(run, record=replace(run.record, fingerprint=fingerprint, preprocessing_version=version))
            path = path or make_default_path(run.config)
            if stored:
                run = run.resume(stored, path)
                summary = read_finished_summary(path, run.config)
                if summary and not Checkpoints(path / "checkpoints").needs_repair():
                    logger.warning(
                        f"Trained nothing: {path} had finished at frame {summary['frames']}, so its stored result is "
                        "returned. Increase frames to extend it, or use seren eval to evaluate it with other settings."
                    )
                    return {**summary, "out": str(path), "already_finished": True}
            config = run.config
            check_memory(config, run.env_spec)
            agent = build_agent(config, run.env_spec, components, max_frames=config.frames)
            validation.check_normalizers(train_env, eval_env, config.collectors)
        run_directory = stack.enter_context(closing(RunDirectory(path, run.record, started=stored is not None)))
        if config.collectors:
            factory = partial(make_run_env, source, num_envs=config.num_envs, wrappers=wrappers)
            collector: TransitionCollector = stack.enter_context(closing(WorkerCollector(agent, train_env, factory)))
        else:
            collector = stack.enter_context(closing(LocalCollector(agent, train_env)))
        trainer = Trainer(agent, collector, eval_env, run_directory)
        run_directory.write_config()
        return {**trainer.run(stack.enter_context(open_logger(config, path))), "out": str(path)}


def _split_settings(env: EnvSource | None, settings: Settings) -> tuple[Settings, UserComponents]:
    """Separate a user's own uncertainty source, and replace the environment's Python objects by their names."""
    settings, components = dict(settings), UserComponents()
    if env is not None:
        settings["env"] = env if isinstance(env, str) else PYTHON_ENV
    if not isinstance(settings.get("uncertainty", ""), str):
        settings["uncertainty"], components = "custom", UserComponents(source=settings["uncertainty"])
    if isinstance(settings.get("env_wrappers"), tuple):
        settings["env_wrappers"] = list(settings["env_wrappers"])
    for name in settings.keys() & {"out", "env_kwargs", "env_wrappers"}:
        settings[name] = serialize_value(settings[name])
    return settings, components


def _get_env_arguments(settings: Settings, requested: Config) -> tuple[Settings, list[Any]]:
    """Return the ``env_kwargs`` and ``env_wrappers`` of ``requested``, with the original objects from ``settings``."""
    passed_kwargs = settings.get("env_kwargs", {})
    env_kwargs = {}
    for name, value in requested.env_kwargs.items():
        is_passed = name in passed_kwargs and repr(serialize_value(passed_kwargs[name])) == repr(value)
        env_kwargs[name] = passed_kwargs[name] if is_passed else deserialize_value(value)
    wrappers = settings["env_wrappers"] if "env_wrappers" in settings else deserialize_value(requested.env_wrappers)
    return env_kwargs, list(wrappers)


def _close_env(env: EnvBase) -> None:
    with suppress(Exception):  # An environment that has crashed may fail to close, which must not hide the crash.
        env.close(raise_if_closed=False)
