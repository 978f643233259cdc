"""Environments whose data cannot be converted losslessly are rejected with the cause."""

import re
import subprocess
import sys
import threading

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from torchrl.envs import GymEnv, GymWrapper, SerialEnv, StepCounter

from seren_torchrl import SetupError, make_agent, make_env
from tests.helpers import make_collector


class ScriptedEnv(gym.Env):
    """Returns ``observations`` in order, and terminates at the last."""

    action_space = spaces.Discrete(2)

    def __init__(self, observation_space, *observations):
        self.observation_space, self.observations, self.index = observation_space, observations, 0

    def reset(self, *, seed=None, options=None):
        self.index = 0
        return self.observations[0], {}

    def step(self, action):
        self.index += 1
        return self.observations[self.index], 0.0, self.index == len(self.observations) - 1, False, {}


BYTES, INTEGERS = spaces.Box(0, 255, (1,), np.uint8), spaces.Box(0, 2**40, (1,), np.int64)


@pytest.mark.parametrize("use_gym_wrapper", [False, True])
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("at_reset", [False, True])
@pytest.mark.parametrize(
    ("space", "value"),
    [(BYTES, 0.5), (BYTES, 256), (BYTES, -1), (BYTES, np.nan), (INTEGERS, 2**24 + 1), (spaces.MultiDiscrete([3]), 3)],
)
def test_unrepresentable_observation_is_rejected(space, value, at_reset, nested, use_gym_wrapper):
    observations = [np.array([value if at_reset else 1]), np.array([value])]
    if nested:
        space, observations = spaces.Dict(entry=space), [{"entry": entry} for entry in observations]
    source = ScriptedEnv(space, *observations)
    with pytest.raises(SetupError, match=f"{value} in '{'entry' if nested else 'observation'}'"):
        make_env(GymWrapper(source, categorical_action_encoding=True) if use_gym_wrapper else source).rollout(1)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(("space", "value"), [(BYTES, 200.0), (INTEGERS, 0.5), (INTEGERS, 2**30)])
def test_representable_observation_is_kept(space, value, nested):
    observation = {"entry": np.array([value])} if nested else np.array([value])
    env = make_env(ScriptedEnv(spaces.Dict(entry=space) if nested else space, observation))
    assert env.reset()["observation"].tolist() == [value]


def test_gym_wrapper_categories_may_start_anywhere():
    env = make_env(GymWrapper(ScriptedEnv(spaces.Discrete(3, start=5), 5, 7), categorical_action_encoding=True))
    step = env.rollout(1)[0]
    assert (step["observation"].tolist(), step["next", "observation"].tolist()) == ([1, 0, 0], [0, 0, 1])


def make_counter():
    return ScriptedEnv(spaces.Box(0, 9, (1,)), *np.arange(4, dtype=np.float32)[:, None])


class SyncGymEnv(GymEnv):
    def _async_env(self, *args, **kwargs):
        return SyncVectorEnv(*args, **kwargs)


@pytest.mark.parametrize("build", [make_env, make_agent])
@pytest.mark.parametrize(
    "source",
    [
        lambda: SyncGymEnv("CartPole-v1", num_envs=2),
        lambda: SyncGymEnv("CartPole-v1", num_envs=2).append_transform(StepCounter()),
    ],
)
def test_next_step_autoreset_is_rejected(source, build):
    env = source()
    with pytest.raises(SetupError, match="next-step autoreset"):
        build(env)


@pytest.mark.parametrize(
    "source",
    [
        lambda: GymWrapper(SyncVectorEnv([make_counter] * 2, autoreset_mode=AutoresetMode.SAME_STEP)),
        lambda: SerialEnv(2, lambda: GymWrapper(make_counter())),
    ],
)
def test_accepted_batches_store_only_real_transitions(source):
    env = make_env(source)
    agent = make_agent(env)
    for batch in make_collector(env, agent.actor, 40):
        agent.extend(batch)
    stored = agent.buffer[:]
    assert len(stored) == 40 and torch.equal(stored["next", "observation"], stored["observation"] + 1)


def fail_without_message(*args, **kwargs):
    raise NotImplementedError


def fail_with_type_error():
    raise TypeError


class UncopyableEnv(ScriptedEnv):
    def __init__(self):
        super().__init__(BYTES, np.zeros(1))
        self.lock = threading.Lock()


class FailingResetEnv(UncopyableEnv):
    reset = fail_without_message


@pytest.mark.parametrize(
    ("source", "options", "origin"),
    [
        ("Failing-v0", {}, fail_without_message),
        ("TypeError-v0", {}, fail_with_type_error),
        (fail_without_message, {}, fail_without_message),
        (FailingResetEnv, {}, fail_without_message),
        ("CartPole-v1", {"wrappers": [fail_without_message]}, fail_without_message),
    ],
)
def test_build_failure_names_exception_and_location(source, options, origin, monkeypatch):
    for name, function in {"Failing-v0": fail_without_message, "TypeError-v0": fail_with_type_error}.items():
        monkeypatch.setitem(gym.registry, name, gym.envs.registration.EnvSpec(name, function))
    location = re.escape(f"{__file__}:{origin.__code__.co_firstlineno + 1}")
    with pytest.raises(SetupError, match=f"(NotImplemented|Type)Error at {location}"):
        make_env(source, **options)


def test_copy_failure_names_exception_and_location():
    with pytest.raises(SetupError, match=r"Cannot copy.*TypeError at \S+\.py:\d+.*lock.*Pass a function"):
        make_env(UncopyableEnv(), num_envs=2)


def test_cart_pole_imports_no_suite_package():
    # TorchRL imports mujoco if it is installed. With None in sys.modules it does not, and any other import fails.
    script = (
        "import sys; sys.modules['mujoco'] = None; from seren_torchrl import make_agent, make_env, train;"
        "make_agent(make_env('CartPole-v1')); print(sorted({'ale_py', 'minigrid'} & sys.modules.keys()))"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "[]\n", result.stderr
