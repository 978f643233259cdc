import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torchrl.envs import ExplorationType, check_env_specs, set_exploration_type

from seren_torchrl import export_policy, load_agent, load_env, make_env, train
from seren_torchrl.training.run_settings import RunRequest
from tests.helpers import FixedLengthEnv, add_small_settings, assert_close

GOAL_KEYS = ["achieved_goal", "desired_goal", "observation"]


class GoalEnv(gym.Env):
    """Observes ``[t, -t]`` at step t, with the achieved goal ``10 t`` and the desired goal 7, for 5 steps."""

    action_space = spaces.Box(-1.0, 1.0, (1,))
    observation_space = spaces.Dict(
        {key: spaces.Box(-99.0, 99.0, (size,)) for key, size in zip(GOAL_KEYS, (1, 1, 2), strict=True)}
    )

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return self._get_observation(), {}

    def step(self, action):
        self.step_count += 1
        return self._get_observation(), float(action[0]), False, self.step_count == 5, {}

    def _get_observation(self):
        values = [10 * self.step_count], [7], [self.step_count, -self.step_count]
        return dict(zip(GOAL_KEYS, map(np.float32, values), strict=True))


def train_goal_env(run_directory, frames=60):
    settings = {"warmup_frames": 20, "eval": {"episodes": 1}, "update_mode": "eager", "progress": False}
    train(GoalEnv, **add_small_settings(GoalEnv, settings), frames=frames, out=run_directory)


def test_goal_keys_are_kept_in_replay_and_export(tmp_path):
    train_goal_env(tmp_path / "run")
    agent, env = load_agent(tmp_path / "run", GoalEnv, replay=True), load_env(tmp_path / "run", GoalEnv)
    transition = agent.buffer[torch.tensor([2])]
    assert [transition[key].tolist() for key in GOAL_KEYS] == [[[20]], [[7]], [[2, -2]]]
    assert [transition["next", key].tolist() for key in GOAL_KEYS] == [[[30]], [[7]], [[3, -3]]]

    assert list(export_policy(agent, env, tmp_path / "policy.pt2")) == GOAL_KEYS
    with torch.no_grad(), set_exploration_type(ExplorationType.DETERMINISTIC):
        data = env.rollout(5, agent.actor)
        policy = torch.export.load(tmp_path / "policy.pt2").module()
        assert_close(policy(*(data[key] for key in GOAL_KEYS)), data["action"])


def test_run_of_preprocessing_version_1_keeps_flat_observation(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(RunRequest, "get_preprocessing_version", lambda request: 1)
        train_goal_env(tmp_path)
    train_goal_env(tmp_path, frames=80)
    agent = load_agent(tmp_path, GoalEnv, replay=True)
    assert agent.env_spec.observation_keys == ["observation"]
    assert agent.buffer[torch.tensor([2, 62])]["observation"].tolist() == [[20, 7, 2, -2]] * 2


IMAGE, VECTOR = spaces.Box(0, 255, (16, 16, 3), np.uint8), spaces.Box(0.0, 1.0, (2,))


@pytest.mark.parametrize(
    ("entries", "expected_shapes"),
    [
        ({"observation": IMAGE, "time": VECTOR}, {"observation": (16, 16, 3), "vector": (2,)}),
        ({"observation": spaces.Tuple([VECTOR, spaces.Discrete(3)])}, {"observation": (5,)}),
        ({"observation": spaces.Tuple([VECTOR, IMAGE])}, {"observation": (2,), "image_0": (16, 16, 3)}),
    ],
)
def test_goal_keys_are_kept_beside_images_and_nested_entries(entries, expected_shapes):
    env = make_env(
        FixedLengthEnv(observation_space=spaces.Dict({"achieved_goal": VECTOR, "desired_goal": VECTOR, **entries}))
    )
    check_env_specs(env)
    shapes = {key: spec.shape for key, spec in env.observation_spec.items() if key != "is_init"}
    assert shapes == {"achieved_goal": (2,), "desired_goal": (2,), **expected_shapes}
