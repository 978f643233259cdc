import itertools

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from seren_torchrl import DeepSea, SetupError


def run_episode(env, moves):
    """Return the episode's return and its columns. A true element of ``moves`` moves right."""
    grid, _ = env.reset()
    episode_return, columns = 0.0, []
    for row, right in enumerate(moves):
        ((observed_row, column),) = np.argwhere(grid)
        assert observed_row == row
        columns.append(column)
        grid, reward, terminated, truncated, _ = env.step(env.right_action[row, column] ^ (not right))
        episode_return += reward
        assert (terminated, truncated) == (row == env.size - 1, False)
    assert not grid.any()
    return episode_return, columns


def test_only_all_right_trajectory_is_rewarded():
    env = DeepSea(size=5)
    for moves in itertools.product([False, True], repeat=5):
        assert run_episode(env, moves)[0] == pytest.approx(all(moves) - 0.01 / 5 * sum(moves))


def test_column_is_clipped_at_zero():
    assert run_episode(DeepSea(size=5), [True, False, False, True, True])[1] == [0, 1, 0, 0, 1]


def test_action_mapping_depends_only_on_mapping_seed():
    env = DeepSea(mapping_seed=1)
    env.reset(seed=5)
    assert (env.right_action == DeepSea(mapping_seed=1).right_action).all()
    assert 0.3 < (env.right_action != DeepSea(mapping_seed=2).right_action).mean() < 0.7
    check_env(env, skip_render_check=True)


def test_decoy_is_rewarded_once_in_first_column():
    move_sequences = [[0, 0, 0, 0], [1, 1, 0, 0], [0, 0, 0, 1], [1, 1, 1, 1]]
    returns = [run_episode(DeepSea(4, decoy=0.1), moves)[0] for moves in move_sequences]
    assert returns == pytest.approx([0.1, 0.095, -0.0025, 0.99])


def test_noise_applies_only_off_optimal_path():
    env = DeepSea(5, noise=0.5)
    env.reset(seed=0)
    assert run_episode(env, [1] * 5)[0] == pytest.approx(0.99)
    assert np.std([run_episode(env, [0] * 5)[0] for _ in range(1000)]) == pytest.approx(0.5 * 4**0.5, rel=0.1)


@pytest.mark.parametrize("options", [{"noise": -1}, {"decoy": "0.1"}, {"noise": float("nan")}])
def test_invalid_reward_options_are_rejected(options):
    with pytest.raises(SetupError, match=next(iter(options))):
        DeepSea(**options)
