"""Step caps, module modes and episode batching in evaluation."""

import math

import gymnasium as gym
import pytest
import torch
from gymnasium.envs.registration import EnvSpec
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl.envs import GymWrapper, StepCounter

from seren_torchrl import evaluate, make_env, train
from seren_torchrl.envs.layers import get_max_episode_steps
from seren_torchrl.training import evaluation
from tests.helpers import FixedLengthEnv, make_constant_policy
from tests.training.helpers import read_metrics, train_small_run


def make_endless_env(**attributes):
    env = FixedLengthEnv(episode_length=math.inf)
    vars(env).update(attributes)
    return env


@pytest.mark.parametrize(
    ("factory", "expected"),
    [
        (make_endless_env, 777),
        (lambda: gym.Wrapper(gym.wrappers.TimeLimit(make_endless_env(), 50_000)), 50_000),
        (lambda: GymWrapper(gym.wrappers.TimeLimit(make_endless_env(), 50_000)), 50_000),
        (lambda: GymWrapper(make_endless_env()).append_transform(StepCounter(50_000)), 50_000),
        (lambda: make_endless_env(spec=EnvSpec("Endless-v0", max_episode_steps=50_000)), 50_000),
        (lambda: make_endless_env(max_steps=5), 777),
        (lambda: gym.make("minigrid:MiniGrid-Empty-5x5-v0", max_steps=50_000), 50_000),
        ("CartPole-v1", 500),
        ("ALE/Breakout-v5", 108_000),
    ],
)
def test_default_cap_is_the_declared_limit(factory, expected):
    assert get_max_episode_steps(make_env(factory, num_envs=2), default=777) == expected


@pytest.mark.parametrize(
    ("time_limit", "max_steps", "expected_return", "expected_capped"),
    [(45, None, 45, 0), (None, None, 30, 2), (45, 45, 45, 0), (45, 40, 40, 2)],
)
def test_run_reports_capped_episodes(time_limit, max_steps, expected_return, expected_capped, tmp_path, monkeypatch):
    monkeypatch.setattr(evaluation, "DEFAULT_MAX_STEPS", 30)
    wrappers = [{"TimeLimit": {"max_episode_steps": time_limit}}] if time_limit else []
    settings = {"frames": 20, "env_wrappers": wrappers, "eval": {"episodes": 2, "max_steps": max_steps}}
    summary = train_small_run(tmp_path, make_endless_env, **settings)
    assert (summary["eval_return"], summary["eval_capped_episodes"]) == (expected_return, expected_capped)
    assert read_metrics(tmp_path)[-1]["eval_capped_episodes"] == str(expected_capped)


def test_evaluate_uses_eval_mode_and_restores_each_mode():
    network = nn.Sequential(nn.BatchNorm1d(1), nn.Dropout(0.5), nn.Tanh().eval())
    policy = TensorDictModule(network, ["observation"], ["action"])
    env = make_env(
        lambda: FixedLengthEnv(gym.spaces.Box(-1, 1, (1,)), lambda action: action[0], episode_length=10), num_envs=3
    )
    assert evaluate(policy, env).tolist() == pytest.approx([10 * math.tanh(1)] * 3, rel=1e-4)
    assert [module.training for module in (policy, *network)] == [True, True, True, False]
    assert torch.equal(network[0].running_mean, torch.zeros(1))


def test_many_episodes_reuse_twenty_simulators_with_distinct_seeds(tmp_path):
    envs, episode_seeds = [], []

    class SeedRecordingEnv(FixedLengthEnv):
        def step(self, action):
            if self is not envs[0]:
                episode_seeds.append(self.np_random_seed)
            return super().step(action)

    settings = {"frames": 1, "eval": {"episodes": 47}, "progress": False}
    train(lambda: envs.append(SeedRecordingEnv()) or envs[-1], out=tmp_path, **settings)
    assert len(envs) == 1 + 20
    assert read_metrics(tmp_path)[-1]["eval_episodes"] == "47"
    assert len(episode_seeds) == len(set(episode_seeds)) == 47


def test_frame_budget_spans_all_batches():
    env = make_env(lambda: FixedLengthEnv(episode_length=5), num_envs=2)
    result = evaluation.run_evaluation(make_constant_policy(0), env, max_steps=None, episodes=5, frames=35)
    assert result.returns.tolist() == [5] * 7
