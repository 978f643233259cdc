import gymnasium as gym
import torch
from tensordict import TensorDict

from seren_torchrl import RewardFloorTransform, RewardScaleTransform, make_agent, make_env
from seren_torchrl.envs.wrappers import scale_rewards
from tests.helpers import assert_close, make_small_agent, run_training


def test_reward_scale_is_set_by_first_rewards_and_only_decreases():
    transform = RewardScaleTransform(limit=10)
    batches = [[0.0, 0.0], [-0.25, 0.125], [1.0, -0.25], [20.0, -0.25], [-0.25, 0.0]]
    scaled = [transform(TensorDict(next={"reward": torch.tensor(rewards)}))["next", "reward"] for rewards in batches]
    assert_close(torch.stack(scaled), [[0, 0], [-1, 0.5], [4, -1], [10, -0.125], [-0.125, 0]])


def test_continuous_recipe_is_invariant_to_reward_scale_and_stores_raw_rewards():
    def train_with_scale(factor):
        torch.manual_seed(0)
        env = make_env(scale_rewards(gym.make("Pendulum-v1"), factor), seed=0)
        return run_training(make_small_agent(env, warmup_frames=40), env, 120)

    # Multiplying by a power of two adds no rounding error.
    small_scale_agent, large_scale_agent = train_with_scale(1 / 128), train_with_scale(128)
    assert large_scale_agent.learners["exploiter"].updates == 20
    assert all(
        map(torch.equal, small_scale_agent.losses.parameters(), large_scale_agent.losses.parameters(), strict=True)
    )
    assert torch.equal(
        small_scale_agent.buffer[:]["next", "reward"] * 128**2, large_scale_agent.buffer[:]["next", "reward"]
    )


def test_reward_floor_starts_at_first_positive_reward_and_never_scales_down():
    transform = RewardFloorTransform(1)
    batches = [[-0.125, 0.0], [0.125, -0.25], [-0.125, 0.0], [0.5, -0.125], [4.0, -0.125], [0.125, 0.0]]
    scaled = [transform(TensorDict(next={"reward": torch.tensor(rewards)}))["next", "reward"] for rewards in batches]
    assert_close(torch.stack(scaled), [[-0.125, 0], [0.5, -1], [-0.5, 0], [1, -0.25], [4, -0.125], [0.125, 0]])


def test_discrete_recipe_is_invariant_to_small_reward_scales():
    def train_with_scale(factor):
        torch.manual_seed(0)
        env = make_env(scale_rewards(gym.make("CartPole-v1"), factor), seed=0)
        return run_training(make_small_agent(env, warmup_frames=40), env, 120).losses.parameters()

    assert all(map(torch.equal, train_with_scale(2**-5), train_with_scale(2**-20), strict=True))
    assert not all(map(torch.equal, train_with_scale(2**-5), train_with_scale(1), strict=True))


def test_reward_floor_is_skipped_with_intrinsic_bonus():
    env = make_env("DeepSea-v0", size=4)
    for method, expected in (("seren", True), ("rnd", False)):
        transforms = make_agent(env, method).reward_scale
        assert any(isinstance(transform, RewardFloorTransform) for transform in transforms) == expected
