"""Networks with known values, a fixed-length environment and short training loops."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl.collectors import Collector
from torchrl.data import Bounded, Categorical
from torchrl.envs import EnvBase
from torchrl.objectives import SoftUpdate

from seren_torchrl import EnsembleValueModule, make_agent, make_env
from seren_torchrl.config.resolve import UserComponents, resolve_config
from seren_torchrl.envs.spec import EnvSpec

UNIT_ACTION_SPEC = Bounded(-1.0, 1.0, (1,))
SMALL_SETTINGS = {name: {"hidden": [16], "batch_size": 16} for name in ("exploiter", "explorer", "switcher", "source")}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


def add_small_settings(env, settings, defaults=SMALL_SETTINGS):
    """Merge ``settings`` over the applicable entries of ``defaults``. ``env`` may be any input of ``make_env``."""
    if not isinstance(env, EnvBase):
        env = make_env(env, env_kwargs=settings.get("env_kwargs"), wrappers=settings.get("env_wrappers", ()))
    source = None if isinstance(settings.get("uncertainty", ""), str) else settings["uncertainty"]
    components = {key: settings[key] for key in ("exploiter_policy", "explorer_policy", "buffer") if key in settings}
    passthrough_keys = {
        *components,
        "env_kwargs",
        "env_wrappers",
        "out",
        "observation_keys",
        *(["uncertainty"] if source else []),
    }
    overrides = {key: value for key, value in settings.items() if key not in passthrough_keys}
    env_spec = EnvSpec.from_env(env, settings.get("observation_keys"))
    config = resolve_config(overrides, env_spec, inherited=defaults, components=UserComponents(source, **components))
    return config.overrides | {key: settings[key] for key in passthrough_keys if key in settings}


def make_small_agent(env, **settings):
    return make_agent(env, **add_small_settings(env, {"seed": 0, "warmup_frames": 20, **settings}))


def assert_close(actual, expected, **options):
    torch.testing.assert_close(actual, torch.as_tensor(expected, dtype=actual.dtype), **options)


def make_linear(weight):
    """Create a linear layer without bias. ``weight`` is ``[inputs][outputs]``."""
    weight = torch.tensor(weight, dtype=torch.float32)
    layer = nn.Linear(*weight.shape, bias=False)
    layer.weight.data.copy_(weight.T)
    return layer


def make_tabular_ensemble(*members, **options):
    """Create an ensemble over one-hot states whose members are the given ``[state][action]`` tables."""
    return EnsembleValueModule([make_linear(table) for table in members], Categorical(len(members[0][0])), **options)


class LinearCritic(nn.Module):
    """``Q = w·[observation, action]``."""

    def __init__(self, weights):
        super().__init__()
        self.layer = make_linear([[weight] for weight in weights])

    def forward(self, observation, action):
        return self.layer(torch.cat([observation, action], -1))


def make_linear_ensemble(*members):
    """Create an ensemble with one :class:`LinearCritic` per list of weights."""
    return EnsembleValueModule([LinearCritic(weights) for weights in members], UNIT_ACTION_SPEC)


def make_states(*indices):
    """Create one-hot observations of the given states, out of two."""
    return TensorDict(observation=torch.eye(2)[list(indices)], batch_size=[len(indices)])


def make_transition_pair(action, **next_entries):
    """Create two transitions from state 0 to state 1: the first truncated, the second terminated with a switch."""
    data = make_states(0, 0).update({"action": torch.tensor(action), "switch": torch.tensor([[False], [True]])})
    flags = {"done": [True, True], "truncated": [True, False], "terminated": [False, True]}
    data["next"] = make_states(1, 1).update(
        {key: torch.tensor(values).view(2, 1) for key, values in (flags | next_entries).items()}
    )
    return data


def make_constant_policy(action, key="action"):
    action = torch.as_tensor(action)
    return TensorDictModule(
        lambda observation: action.expand(observation.shape[:-1] + action.shape), ["observation"], [key]
    )


class ConstantGate(nn.Module):
    def __init__(self, switch):
        super().__init__()
        self.switch = torch.as_tensor(switch)

    def forward(self, tensordict, proposals):
        return self.switch.expand(tensordict.batch_size).unsqueeze(-1)


def attach_updater(loss):
    SoftUpdate(loss, tau=0.5)
    return loss


def make_collector(env, policy, frames, frames_per_batch=20, **options):
    return Collector(
        env,
        policy,
        frames_per_batch=frames_per_batch,
        total_frames=frames,
        auto_register_policy_transforms=False,
        **options,
    )


def run_training(agent, env, frames, frames_per_batch=20):
    for batch in make_collector(env, agent.actor, frames, frames_per_batch):
        agent.extend(batch)
        agent.update()
    return agent


def clone_state_dict(module):
    return {name: value.clone() for name, value in module.state_dict().items()}


def find_changed_keys(module, reference_state):
    """Return the keys of ``module.state_dict()`` whose values differ from those in ``reference_state``."""
    return {name for name, value in module.state_dict().items() if not torch.equal(value, reference_state[name])}


class FixedLengthEnv(gym.Env):
    """Returns ``reward_function(action)`` for ``episode_length`` steps, then terminates or truncates."""

    def __init__(
        self,
        action_space=None,
        reward_function=lambda action: 1.0,
        episode_length=1,
        terminates=True,
        observation_space=None,
    ):
        self.action_space = action_space or gym.spaces.Discrete(2)
        self.observation_space = observation_space or gym.spaces.Box(1.0, 2.0, (1,))
        self.reward_function, self.episode_length, self.terminates = reward_function, episode_length, terminates
        self.observation = np.ones(1, np.float32) if observation_space is None else observation_space.sample()
        self.received_actions = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.observation, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.received_actions.append(action)
        self.step_count += 1
        done = self.step_count == self.episode_length
        reward = self.reward_function(action)
        return self.observation, reward, done and self.terminates, done and not self.terminates, {}
