import gymnasium as gym
import numpy as np
import pytest
from torchrl.envs import GymWrapper

from seren_torchrl import SetupError, make_env
from tests.helpers import make_small_agent, run_training


class OffsetEnv(gym.Env):
    """Returns ``offset`` plus 0 or ``change``."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64), gym.spaces.Discrete(2)

    def __init__(self, offset, change):
        self.offset, self.change = offset, change

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        return np.array([self.offset + self.change * self.np_random.integers(2)]), 0.0, False, False, {}


@pytest.mark.parametrize("wrapper", [lambda env: env, GymWrapper])
def test_change_that_float32_cannot_resolve_is_rejected(wrapper):
    env = make_env(wrapper(OffsetEnv(1e9, 1.0)), seed=0)
    with pytest.raises(SetupError, match=r"varies by 1 around 1e\+09"):
        run_training(make_small_agent(env), env, 120)


@pytest.mark.parametrize(("offset", "change"), [(1e9, 1e6), (1e9, 0.0), (1e6, 1.0), (1.0, 1e-9), (1e9, 1e-6)])
def test_resolved_changes_constants_and_rounding_noise_are_accepted(offset, change):
    assert len(make_env(OffsetEnv(offset, change), seed=0).rollout(120)) == 120
