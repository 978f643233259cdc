import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from seren_torchrl import SetupError, make_env
from seren_torchrl.envs.normalizers import EnvNormalizers
from seren_torchrl.envs.wrappers import ActionCost, FixedMaze, SparseCheetah
from tests.helpers import FixedLengthEnv, assert_close, make_constant_policy


def make_maze(**cells):
    pytest.importorskip("gymnasium_robotics")
    return FixedMaze(gym.make("PointMaze_Large-v3"), **cells)


def test_action_cost_applies_to_each_simulator_step():
    wrappers = [{"seren_torchrl.envs.wrappers:ActionCost": {"weight": 0.2}}]
    env = make_env(FixedLengthEnv(spaces.Box(-1.0, 1.0, (2,)), episode_length=3), wrappers=wrappers, action_repeat=2)
    # Each simulator step has the reward 1 − 0.2 · (0.25 + 1).
    assert_close(env.rollout(5, make_constant_policy([0.5, -1.0]))["next", "reward"].flatten(), [1.5, 0.75])


def test_fixed_maze_starts_in_start_cell_and_terminates_in_goal_cell():
    env = make_maze()
    # The maze has 9 rows and 12 columns of unit cells, centered on the origin.
    for seed in range(5):
        observation, _ = env.reset(seed=seed)
        assert observation == pytest.approx([-4.5, 3, 0, 0], abs=0.25)
        assert env.unwrapped.goal == pytest.approx([4.5, -3], abs=0.25)
    assert env.step(np.zeros(2))[1:4] == (0, False, False)
    env.unwrapped.point_env.set_state(np.array([4.5, -3]), np.zeros(2))
    assert env.step(np.zeros(2))[1:4] == (1, True, False)


@pytest.mark.parametrize("goal_cell", [(0, 0), (9, 1), (-2, 1), (1, 1)])
def test_fixed_maze_rejects_invalid_goal_cell(goal_cell):
    with pytest.raises(SetupError, match="two free cells"):
        make_maze(goal_cell=goal_cell)


@pytest.mark.parametrize("excludes_position", [True, False])
@pytest.mark.parametrize(("position", "expected_reward"), [(4.8, -0.015), (5.2, 0.985), (-5.2, -0.015)])
def test_sparse_cheetah_rewards_position_beyond_distance(position, expected_reward, excludes_position):
    original = make_env("HalfCheetah-v5", exclude_current_positions_from_observation=excludes_position).envs[0]
    env, simulator = SparseCheetah(original), original.unwrapped
    env.reset(seed=0)
    simulator.set_state(np.r_[position, simulator.data.qpos[1:]], simulator.data.qvel)
    observation, reward, *_ = env.step(np.full(6, 0.5))
    assert reward == pytest.approx(expected_reward)
    assert np.array_equal(observation, np.r_[simulator.data.qpos, simulator.data.qvel])


def test_sparse_cheetah_is_truncated_at_step_500():
    data = make_env("HalfCheetah-v5", wrappers=[SparseCheetah]).rollout(1000)["next"]
    assert data["observation"].shape == (500, 18)
    assert data["truncated"][-1]
    assert not data["terminated"].any()


def test_export_rejects_normalizer_inside_observation_wrapper():
    env = make_env("HalfCheetah-v5", wrappers=["NormalizeObservation", SparseCheetah])
    env.rollout(2)
    with pytest.raises(SetupError, match="SparseCheetah changes"):
        EnvNormalizers(env).get_observation_scaling()


@pytest.mark.parametrize(
    ("env_id", "wrapper", "message"),
    [
        ("CartPole-v1", lambda env: ActionCost(env, 0.2), "Box actions"),
        ("Pendulum-v1", lambda env: ActionCost(env, -0.2), "at least 0"),
        ("Pendulum-v1", FixedMaze, "needs a PointMaze"),
        ("Walker2d-v5", SparseCheetah, "needs a HalfCheetah"),
    ],
)
def test_inapplicable_wrapper_is_rejected(env_id, wrapper, message):
    with pytest.raises(SetupError, match=message):
        make_env(env_id, wrappers=[wrapper])
