import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torchrl.envs import EnvBase, GymEnv, check_env_specs

from seren_torchrl import DeepSea, SetupError, make_env
from seren_torchrl.envs.gymnasium import GymnasiumEnv
from tests.helpers import FixedLengthEnv, make_collector, make_constant_policy


@pytest.mark.parametrize("num_envs", [None, 1, 3])
@pytest.mark.parametrize("name", ["CartPole-v1", "FrozenLake-v1", "Blackjack-v1", "MiniGrid-Empty-5x5-v0", "Hopper-v5"])
def test_specs_match_data(name, num_envs):
    env = make_env(name, num_envs=num_envs)
    check_env_specs(env)
    assert env.reset()["observation"].dtype == (torch.uint8 if "Grid" in name else torch.float32)


@pytest.mark.parametrize(
    "source", ["seren_torchrl.envs.deep_sea:DeepSea-v0", DeepSea, DeepSea(), lambda: GymEnv("DeepSea-v0")]
)
@pytest.mark.parametrize("num_envs", [None, 2])
def test_make_env_accepts_ids_factories_and_instances(source, num_envs):
    data = make_env(source, num_envs=num_envs).rollout(100)
    assert data["observation"].shape[-3:] == (14, 14, 14)


def test_instance_copies_are_independent_and_keep_modifications():
    hopper = make_env("Hopper-v5").envs[0]
    hopper.unwrapped.model.opt.gravity[2] = -1
    env = make_env(hopper, num_envs=2, seed=0)
    first, second = (member.unwrapped for member in env.envs)
    assert first.data is not second.data
    assert second.model.opt.gravity[2] == -1
    assert env.rollout(2)["next", "reward"].isfinite().all()


def test_transitions_match_simulator_across_episodes():
    env = make_env("CartPole-v1", num_envs=3, seed=0, max_episode_steps=20)
    (data,) = make_collector(env, None, 600, 600)
    simulator = gym.make("CartPole-v1").unwrapped
    for row in data.reshape(-1):
        simulator.reset()
        simulator.state = row["observation"].double().numpy()
        observation, reward, terminated, *_ = simulator.step(row["action"].item())
        assert np.allclose(observation, row["next", "observation"].numpy(), atol=1e-5)
        assert (reward, terminated) == (row["next", "reward"].item(), row["next", "terminated"].item())
    next_steps = data["next"][:, :-1]
    assert torch.equal(
        (next_steps["observation"] != data["observation"][:, 1:]).any(-1), next_steps["done"].squeeze(-1)
    )
    assert (next_steps["truncated"] & ~next_steps["terminated"]).any()
    assert next_steps["terminated"].any()


def test_seed_determines_episodes_and_envs_differ():
    def get_initial_observations(seed):
        env = make_env("CartPole-v1", num_envs=2, seed=seed)
        return torch.cat([env.reset()["observation"] for _ in range(3)])

    assert torch.equal(get_initial_observations(1), get_initial_observations(1))
    assert len(torch.cat([get_initial_observations(1), get_initial_observations(2)]).unique(dim=0)) == 12


def test_discrete_actions_are_offset_by_start():
    env = make_env(lambda: FixedLengthEnv(spaces.Discrete(3, start=-1)))
    env.rollout(1, make_constant_policy(0))
    assert env.envs[0].received_actions == [-1]


def test_float32_action_bounds_are_inside_float64_space():
    env = make_env(lambda: FixedLengthEnv(spaces.Box(-0.1, 0.3, (1,), np.float64)))
    for bound in (env.action_spec.space.low, env.action_spec.space.high):
        env.rollout(1, make_constant_policy(bound))
    assert np.concatenate(env.envs[0].received_actions) == pytest.approx([-0.1, 0.3])


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("CartPol-v1", {}, "CartPole"),
        ("nowhere:Env-v0", {}, "nowhere"),
        ("CartPole-v1", {"color": 1}, "color"),
        ("DeepSea-v0", {"size": 0}, "size"),
        (FixedLengthEnv(spaces.Box(-np.inf, np.inf, (1,))), {}, "finite bounds"),
        (FixedLengthEnv(), {"episode_length": 3}, "instance cannot take"),
        (lambda env=FixedLengthEnv(): env, {"num_envs": 2}, "same environment"),  # noqa: B008
        (42, {}, "int"),
    ],
)
def test_invalid_source_is_rejected(source, options, message):
    with pytest.raises(SetupError, match=message):
        make_env(source, **options)


@pytest.mark.parametrize("num_envs", [None, 3])
def test_step_and_maybe_reset_matches_torchrl_and_keeps_policy_state(num_envs):
    def run_steps(step_and_maybe_reset):
        env = make_env("CartPole-v1", num_envs=num_envs, seed=0)
        state, history = env.reset().set(("policy", "count"), torch.zeros(env.batch_size)), []
        for _ in range(30):
            state["policy", "count"] = state["policy", "count"] + 1
            step, state = step_and_maybe_reset(env, state.set("action", torch.ones(env.batch_size).long()))
            history.append(step)
        return torch.stack(history)

    actual, expected = run_steps(GymnasiumEnv.step_and_maybe_reset), run_steps(EnvBase.step_and_maybe_reset)
    assert actual["next", "done"].any()
    assert (actual == expected).all()


def test_unseeded_pickled_copies_generate_different_episodes():
    pickled_env = pickle.dumps(make_env("Pendulum-v1"))
    assert not torch.equal(*(pickle.loads(pickled_env).reset()["observation"] for _ in range(2)))


def test_torchrl_env_copies_generate_different_episodes():
    assert len(make_env(make_env("Pendulum-v1", seed=0), num_envs=3).reset()["observation"].unique(dim=0)) == 3
