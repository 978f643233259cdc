"""The public constructor of an agent."""

from collections.abc import Sequence
from typing import Any

import torch
from tensordict import NestedKey
from tensordict.nn import TensorDictModuleBase
from torchrl.data import ReplayBuffer
from torchrl.envs import EnvBase

from seren_torchrl._utils.errors import InapplicableSettingError, SetupError
from seren_torchrl.agent.agent import Agent
from seren_torchrl.agent.builder import build_agent
from seren_torchrl.config.resolve import UserComponents, resolve_config
from seren_torchrl.config.schema import RUN_SETTINGS
from seren_torchrl.envs.spec import EnvSpec


def make_agent(
    env: EnvBase,
    method: str = "seren",
    *,
    observation_keys: Sequence[NestedKey] | None = None,
    exploiter_policy: TensorDictModuleBase | None = None,
    explorer_policy: TensorDictModuleBase | None = None,
    buffer: ReplayBuffer | None = None,
    **settings: Any,
) -> Agent:
    """Create an :class:`Agent` for ``env``: by default on DQN for discrete actions, and on SAC for continuous ones.

    Args:
        env: Any TorchRL environment, batched or not. It is not stepped.
        method: ``"seren"``, ``"paper"`` or a baseline of ``docs/algorithm.md``.
        observation_keys: The entries that the networks read. By default, every entry of the task's observation.
        exploiter_policy: A policy that you train yourself. The agent then trains only the other roles.
        explorer_policy: A policy that acts in place of the learned Explorer. It is not trained.
        buffer: Your own buffer, to learn from in place of the agent's. You keep writing to it. The agent samples it
            uniformly, and learns from one-step returns unless it has a :class:`LinkedStorage`.
        settings: Any of the agent's settings in ``docs/configuration.md``, with groups as dictionaries. ``seed`` covers
            weights, masks and updates, and by default is drawn from PyTorch's global generator. The actor always
            samples from that generator. Besides a name, ``uncertainty`` can be an :class:`UncertaintySource`, a stock
            ``SACLoss`` or ``TD3Loss``, a TensorDict module that writes ``"uncertainty"``, or a function of
            ``(*observations, action)``.

    Examples:
        >>> from torchrl.collectors import Collector
        >>> from seren_torchrl import make_env
        >>> env = make_env("CartPole-v1")
        >>> agent = make_agent(env, method="seren", warmup_frames=50, exploiter={"members": 5})
        >>> collector = Collector(
        ...     env, agent.actor, frames_per_batch=20, total_frames=100, auto_register_policy_transforms=False
        ... )
        >>> for batch in collector:
        ...     agent.extend(batch)
        ...     agent.update()
        >>> agent.learners["exploiter"].updates
        25
    """
    if not isinstance(env, EnvBase):
        raise SetupError(f"make_agent needs a TorchRL environment, not a {type(env).__name__}. Use make_env first.")
    if names := sorted(RUN_SETTINGS & settings.keys()):
        message = f"{', '.join(names)}: only train reads these settings, so they have no effect in make_agent."
        raise InapplicableSettingError(message, names)
    if settings.get("seed") is None:
        settings["seed"] = int(torch.randint(2**31, ()))
    if exploiter_policy is not None and (parameter := next(exploiter_policy.parameters(), None)) is not None:
        # Moving the policy would separate it from the state of the user's optimizer.
        if not str(parameter.device).startswith(str(settings.get("device", ""))):
            raise SetupError(
                f"exploiter_policy is on {parameter.device}, and device is {settings['device']}. Omit device."
            )
        settings["device"] = str(parameter.device)
    source = None if isinstance(settings.get("uncertainty", ""), str) else settings.pop("uncertainty")
    components = UserComponents(source, exploiter_policy, explorer_policy, buffer)
    env_spec = EnvSpec.from_env(env, observation_keys)
    # Eager, because a trace would miss the caller's changes to the agent's components.
    config = resolve_config({"method": method, "update_mode": "eager", **settings}, env_spec, components=components)
    agent = build_agent(config, env_spec, components)
    if "is_init" in agent.actor.in_keys and "is_init" not in env_spec.auxiliary_keys:
        raise SetupError("The policy reads 'is_init'. Use env.append_transform(InitTracker()).")
    return agent
