"""Learning does not depend on the unit or the offset of a feature, or on the unit of the reward."""

import gymnasium as gym
import numpy as np
import pytest
import torch

from seren_torchrl import evaluate, make_agent, make_env
from tests.helpers import make_small_agent, run_training


class SignalEnv(gym.Env):
    """Observes ``offset + step_size * bit``, and rewards the action that equals the bit, for 10 steps.

    The bit is 0 during the first ``constant_steps`` steps.
    """

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (2,)), gym.spaces.Discrete(2)

    def __init__(self, offset=0.0, step_size=1.0, reward=1.0, constant_steps=0):
        self.offset, self.step_size, self.reward, self.constant_steps = offset, step_size, reward, constant_steps

    def observe(self):
        self.bit = int(self.np_random.integers(2)) if self.constant_steps <= 0 else 0
        return np.float32([self.offset + self.step_size * self.bit, self.np_random.normal()])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.observe(), {}

    def step(self, action):
        reward = self.reward * (action == self.bit)
        self.step_count, self.constant_steps = self.step_count + 1, self.constant_steps - 1
        return self.observe(), reward, self.step_count == 10, False, {}


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ({"offset": 1e7}, {}),
        ({"step_size": 1e-4, "constant_steps": 200}, {}),
        ({"offset": 1e5, "constant_steps": 200}, {}),
        ({"reward": 1e6}, {}),
        ({"reward": 100}, {}),
        ({"reward": 1e6}, {"method": "base"}),
        ({"reward": 1e6}, {"recipe": "minigrid", "uncertainty": "value", "warmup_frames": 100}),
        ({"reward": 1e-6}, {"recipe": "minigrid", "uncertainty": "value", "warmup_frames": 100}),
    ],
    ids=str,
)
def test_signal_is_learned_at_any_scale(options, settings):
    env = make_env(SignalEnv, seed=0, **options)
    agent = run_training(make_agent(env, seed=0, update_mode="traced", **settings), env, 700)
    returns = evaluate(agent.actor, make_env(SignalEnv, num_envs=10, seed=1, **options | {"constant_steps": 0}))
    assert returns.mean() > 9.5 * options.get("reward", 1)


@pytest.mark.parametrize(("offset", "step_size"), [(0, 2**-20), (1, 2**-10), (2**20, 1), (-3, 2**20)])
def test_first_change_of_constant_feature_is_scaled_to_order_one(offset, step_size):
    env = make_env(SignalEnv, seed=0, offset=offset, step_size=step_size, constant_steps=50)
    agent = run_training(make_small_agent(env), env, 40)
    restored = make_small_agent(env)
    restored.load_state_dict(agent.state_dict())
    for loss in run_training(restored, env, 40).losses.values():
        scaled = loss.value_network.network.scaler(torch.tensor([[offset, 0.0], [offset + step_size, 0.0]]))[:, 0]
        assert scaled.tolist() == pytest.approx([0, 2 if step_size > 1 else 1], abs=1e-3)
