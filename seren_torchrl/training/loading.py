"""Loads a trained agent and its environment from a run directory."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torchrl.envs import EnvBase

from seren_torchrl._utils.errors import SetupError
from seren_torchrl._utils.seeding import RandomStream
from seren_torchrl.agent.agent import Agent
from seren_torchrl.agent.builder import build_agent
from seren_torchrl.config.nested import filter_settings, flatten_settings
from seren_torchrl.config.parsing import convert_omegaconf, parse_run_settings
from seren_torchrl.config.record import check_code_is_named, is_network_key, read_run_record
from seren_torchrl.config.resolve import UserComponents, resolve_config
from seren_torchrl.envs.factory import EnvSource, make_env
from seren_torchrl.envs.lookup import Wrapper
from seren_torchrl.envs.spec import EnvSpec
from seren_torchrl.training.checkpoint_migrations import migrate_agent_state, migrate_learning_state
from seren_torchrl.training.checkpoints import Checkpoints, restore_normalizers
from seren_torchrl.training.serialization import deserialize_value

logger = logging.getLogger(__name__)


def load_env(
    folder: str | Path, env: EnvSource | None = None, env_wrappers: Sequence[Wrapper] | None = None, **options: Any
) -> EnvBase:
    """Create the environment of the run in ``folder``, with the frozen statistics of any normalizers.

    Args:
        folder: A run directory.
        env: As for :func:`load_agent`.
        env_wrappers: As for :func:`load_agent`.
        options: Further arguments of :func:`make_env`, such as ``num_envs`` and ``seed``.
    """
    run_directory = Path(folder).expanduser()
    record = read_run_record(run_directory)
    named_keys = [key for key, value in (("env", env), ("env_wrappers", env_wrappers)) if value is not None]
    check_code_is_named(filter_settings(record.values, lambda key: not is_network_key(key)), named_keys)
    env_keys = record.values.keys() & {"env", "env_kwargs", "action_repeat"}
    config = parse_run_settings({key: record.values[key] for key in env_keys})
    source = config.env if env is None else env
    takes_arguments = isinstance(source, str) or (callable(source) and not isinstance(source, EnvBase))
    loaded_env = make_env(
        source,
        env_kwargs=deserialize_value(config.env_kwargs) if takes_arguments else {},
        wrappers=convert_omegaconf(env_wrappers) or (),
        preprocessing_version=record.preprocessing_version,
        **{"action_repeat": config.action_repeat, **convert_omegaconf(options)},
    )
    restore_normalizers(loaded_env, Checkpoints(run_directory / "checkpoints"))
    return loaded_env


def load_agent(
    folder: str | Path,
    env: EnvSource | None = None,
    *,
    env_wrappers: Sequence[Wrapper] | None = None,
    uncertainty: Any = None,
    device: str = "cpu",
    replay: bool = False,
    **networks: Mapping[str, Any],
) -> Agent:
    """Load the agent of the run in ``folder`` from its latest checkpoint. Nothing is unpickled.

    A run's files never import code, so any code that the run used must be passed again.

    Args:
        folder: A run directory, finished or not.
        env: Required if the run's environment is not a registered id.
        env_wrappers: Required if the run had wrappers.
        uncertainty: Required if the run had a custom source.
        device: The device of the loaded agent.
        replay: Whether to load the replay buffer and the optimizers too.
        networks: Required if the run had custom networks, as for :func:`train`: ``exploiter={"network": MyCritic}``.

    Examples:
        >>> from tempfile import TemporaryDirectory
        >>> from seren_torchrl import train
        >>> with TemporaryDirectory() as out:
        ...     _ = train("CartPole-v1", frames=40, out=out, progress=False)
        ...     load_agent(out).frames
        40
    """
    run_directory, networks = Path(folder).expanduser(), convert_omegaconf(networks)
    values = read_run_record(run_directory).values
    if values.get("uncertainty") == "custom" and uncertainty is None:
        raise SetupError("This run had a custom uncertainty source. Load it in Python, and pass uncertainty=.")
    _check_networks(values, networks)
    components = UserComponents(source=uncertainty)
    with RandomStream(0, "set-up"):
        env_spec = EnvSpec.from_env(load_env(run_directory, env, env_wrappers))
        overrides = {**networks, "device": device, "update_mode": "eager"}
        config = resolve_config(overrides, env_spec, inherited=values, components=components)
        agent = build_agent(config, env_spec, components)
    parts = Checkpoints(run_directory / "checkpoints").load("agent", *(["learning"] if replay else []))
    restore_agent(agent, parts, run_directory)
    if agent.frames <= config.warmup_frames:
        logger.warning(f"The agent is untrained: its latest checkpoint, at frame {agent.frames}, is in the warm-up.")
    return agent


def restore_agent(agent: Agent, parts: Mapping[str, Any], run_directory: Path) -> None:
    """Load the ``"agent"`` part of a checkpoint into ``agent``, and its ``"learning"`` part if ``parts`` has it."""
    try:
        if "learning" in parts:
            agent.load_learning_state_dict(migrate_learning_state(parts["learning"]))
        agent.load_state_dict(migrate_agent_state(parts["agent"], agent))
    except (RuntimeError, ValueError) as error:
        cause = " ".join(str(error).split()[:40])
        raise SetupError(
            f"The weights in {run_directory} do not match this environment and these networks. {cause}"
        ) from error


def _check_networks(stored_values: Mapping[str, Any], networks: Mapping[str, Any]) -> None:
    """Raise ``SetupError`` unless ``networks`` names exactly the run's custom networks, with their stored arguments."""
    stored_networks, passed_networks = filter_settings(stored_values, is_network_key), dict(flatten_settings(networks))
    check_code_is_named(stored_networks, [key for key, network in passed_networks.items() if network is not None])
    stored = dict(flatten_settings(stored_networks))
    for key, network in passed_networks.items():
        if not stored.get(key):
            raise SetupError(f"{key} is not a custom network of this run. Only those can be set when loading it.")
        # A module may have been renamed. Other arguments, such as an activation, could load without an error.
        is_named = not callable(network) and "__python__" not in str(stored[key])
        if is_named and _get_network_arguments(network) != _get_network_arguments(stored[key]):
            raise SetupError(f"{key} was trained as {stored[key]}, and {network} has other arguments.")


def _get_network_arguments(network: Any) -> list[Any]:
    return list(filter(None, network.values())) if isinstance(network, Mapping) else []
