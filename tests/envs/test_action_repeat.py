import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torchrl.envs import GymEnv

from seren_torchrl import SetupError, load_agent, load_env, make_env, train
from seren_torchrl.analysis.groups import group_runs
from seren_torchrl.analysis.runs import find_runs
from seren_torchrl.training.evaluation import run_evaluation
from tests.helpers import FixedLengthEnv, add_small_settings, assert_close, make_constant_policy


class CounterEnv(gym.Env):
    """Observes the step count, returns it as the reward, and terminates at step 5."""

    observation_space = spaces.Box(0.0, 5.0, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.step_count += 1
        return np.full(1, self.step_count, np.float32), self.step_count, self.step_count == 5, False, {}


class MaskedCounterEnv(CounterEnv):
    """Forbids the action combination with index ``masked_index`` after step 2."""

    def __init__(self, action_space, action_count, masked_index):
        self.action_space, self.action_count, self.masked_index = action_space, action_count, masked_index

    def action_masks(self):
        return (np.arange(self.action_count) != self.masked_index) | (self.step_count != 2)


def test_rewards_are_summed_until_termination():
    data = make_env(CounterEnv, action_repeat=2).rollout(10)["next"]
    assert data["observation"].flatten().tolist() == [2, 4, 5]
    assert data["reward"].flatten().tolist() == [1 + 2, 3 + 4, 5]
    assert data["terminated"].flatten().tolist() == [False, False, True]


def test_time_limit_counts_simulator_steps():
    env = make_env(CounterEnv, action_repeat=2, wrappers=[{"TimeLimit": {"max_episode_steps": 3}}])
    data = env.rollout(10)["next"]
    assert data["reward"].flatten().tolist() == [1 + 2, 3]
    assert data["truncated"].flatten().tolist() == [False, True]
    assert not data["terminated"].any()


@pytest.mark.parametrize(("max_steps", "expected_return", "capped_count"), [(None, 15, 0), (2, 10, 1)])
def test_evaluation_cap_counts_agent_steps(max_steps, expected_return, capped_count):
    result = run_evaluation(make_constant_policy(0), make_env(CounterEnv, action_repeat=2), max_steps=max_steps)
    assert (result.returns.item(), result.capped_count) == (expected_return, capped_count)


@pytest.mark.parametrize(
    ("space", "action_count", "action", "action_index"),
    [
        (spaces.Discrete(3, start=-1), 3, 1, 1),
        (spaces.MultiDiscrete([2, 3], start=[4, 1]), 6, [1, 0], 3),
        (spaces.MultiBinary(3), 8, [1, 1, 0], 6),
    ],
)
def test_repetition_stops_only_when_mask_forbids_action(space, action_count, action, action_index):
    for masked_index in range(action_count):
        env = make_env(MaskedCounterEnv(space, action_count, masked_index), action_repeat=3)
        next_state = env.step(env.reset().set("action", torch.tensor(action)))["next"]
        is_forbidden = masked_index == action_index
        assert next_state["observation"].item() == (2 if is_forbidden else 3)
        assert next_state["action_mask"][action_index].item() != is_forbidden


def test_each_repetition_receives_unmodified_action():
    def double_in_place(action):
        action *= 2
        return action.item()

    env = make_env(FixedLengthEnv(spaces.Box(-1.0, 1.0, (1,)), double_in_place, episode_length=2), action_repeat=2)
    assert env.rollout(1, make_constant_policy([0.25]))["next", "reward"].item() == 1.0


def test_video_frame_rate_is_divided():
    assert make_env("CartPole-v1", action_repeat=2).envs[0].metadata["render_fps"] == 25
    assert make_env("CartPole-v1").envs[0].metadata["render_fps"] == 50


@pytest.mark.parametrize(
    ("source", "action_repeat", "message"),
    [
        ("CartPole-v1", 0, "at least 1"),
        ("CartPole-v1", 1.5, "integer"),
        ("ALE/Pong-v5", 2, "frameskip"),
        (lambda: GymEnv("CartPole-v1"), 2, "needs a Gymnasium environment"),
    ],
)
def test_inapplicable_action_repeat_is_rejected(source, action_repeat, message):
    with pytest.raises(SetupError, match=message):
        make_env(source, action_repeat=action_repeat)


def test_run_resumes_reloads_and_is_labeled_with_action_repeat(tmp_path):
    settings = {"method": "base", "warmup_frames": 20, "eval": {"episodes": 1}, "progress": False}
    settings = add_small_settings("Pendulum-v1", settings | {"update_mode": "eager"})
    for name, frames in [("direct", 120), ("resumed", 60), ("resumed", 120)]:
        train("Pendulum-v1", **settings, action_repeat=4, frames=frames, out=tmp_path / name)
    direct, resumed = (load_agent(tmp_path / name, replay=True).buffer[:] for name in ("direct", "resumed"))
    assert_close(resumed["observation"], direct["observation"], rtol=0, atol=0)
    assert len(load_env(tmp_path / "resumed").rollout(200)) == 50

    with pytest.raises(SetupError, match="action_repeat: 4 -> 1"):
        train("Pendulum-v1", **settings, frames=140, out=tmp_path / "resumed")
    train("Pendulum-v1", **settings, frames=20, out=tmp_path / "default")
    tasks = {str(group.task) for group in group_runs(find_runs([tmp_path]))}
    assert tasks == {"Pendulum-v1", "Pendulum-v1, action_repeat=4"}
