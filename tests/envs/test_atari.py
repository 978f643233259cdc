from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from tensordict.nn import TensorDictModule

from seren_torchrl import UniformPolicy, evaluate, make_agent, make_env
from seren_torchrl.envs.layers import unwrap_env
from tests.helpers import assert_close, make_small_agent, run_training


def test_id_gets_atari_100k_protocol():
    env = make_env("ALE/Pong-v5", seed=0)
    ale = unwrap_env(env).ale
    assert (ale.getFloat("repeat_action_probability"), ale.getInt("max_num_frames_per_episode")) == (0, 108_000)
    noops = {(env.reset(), ale.getEpisodeFrameNumber())[1] for _ in range(6)}
    assert len(noops) > 2 and noops <= set(range(1, 31))
    state = env.reset()
    start, steps = ale.getEpisodeFrameNumber(), env.rollout(5, auto_reset=False, tensordict=state)
    assert ale.getEpisodeFrameNumber() - start == 20
    assert (steps["observation"].shape, steps["observation"].dtype) == ((5, 4, 84, 84), torch.uint8)
    assert torch.equal(steps["observation"][:, 1:], steps["next", "observation"][:, :3])


def test_frame_limit_truncates():
    last = make_env("ALE/Pong-v5", max_num_frames_per_episode=60).rollout(20)["next"][-1]
    assert last["truncated"] and not last["terminated"]


@pytest.mark.parametrize("write_to_buffer", [False, True])
def test_storage_clips_rewards_and_terminates_on_life_loss(write_to_buffer):
    env = make_env("ALE/MsPacman-v5", seed=0)
    agent = make_agent(env, buffer_size=2000)
    game = env.rollout(2000, agent.actor)
    (agent.buffer if write_to_buffer else agent).extend(game)
    stored, raw = agent.buffer[:]["next"], game["next"]
    assert (raw["done"].sum(), raw["life_lost"].sum(), stored["terminated"].sum()) == (1, 3, 3)
    assert raw["reward"].max() >= 10
    assert torch.equal(stored["reward"], raw["reward"].sign())
    life_loss_step = int(raw["life_lost"].flatten().nonzero()[0])
    windows = agent.learners["exploiter"].buffer[life_loss_step - 10 : life_loss_step + 2]
    assert windows["steps_to_next_obs"].flatten().tolist() == [10, *range(10, 0, -1), 10]
    assert windows["next", "terminated"].flatten().tolist() == [False, *[True] * 10, False]


def test_evaluation_returns_raw_game_score():
    env = make_env("ALE/MsPacman-v5")
    (score,) = evaluate(UniformPolicy(env.action_spec), env)
    assert score >= 60 and score % 10 == 0


def test_obs_type_sets_observation_shape():
    shapes = [make_env("ALE/Pong-v5", obs_type=obs_type).reset()["observation"].shape for obs_type in ("ram", "rgb")]
    assert shapes == [(128,), (4, 84, 84, 3)]


def roll_out(env, seed, step_count=40):
    env.set_seed(seed)
    actions = iter(torch.randint(4, (step_count,), generator=torch.Generator().manual_seed(0)))
    return env.rollout(step_count, TensorDictModule(lambda: next(actions), [], ["action"]))["next"]


@pytest.mark.parametrize(
    "source",
    [
        partial(make_env, "ALE/Breakout-v5", max_episode_steps=7),
        partial(make_env, "ALE/Breakout-v5", max_episode_steps=7, obs_type="ram"),
        lambda: make_env(gym.make("ale_py:BreakoutNoFrameskip-v4", max_episode_steps=7)),
    ],
)
def test_max_episode_steps_counts_agent_steps(source):
    env = source()
    state = env.reset()
    start = unwrap_env(env).ale.getEpisodeFrameNumber()
    assert len(env.rollout(20, auto_reset=False, tensordict=state)) == 7
    assert 1 <= start <= 30 and unwrap_env(env).ale.getEpisodeFrameNumber() == start + 28


@pytest.mark.parametrize("is_factory", [False, True])
def test_instances_and_factories_get_preprocessing_of_id(is_factory):
    factory = partial(gym.make, "ale_py:ALE/Breakout-v5", repeat_action_probability=0)
    policy = TensorDictModule(lambda: torch.ones(2, dtype=torch.int64), [], ["action"])
    expected = make_env("ALE/Breakout-v5", num_envs=2, seed=0).rollout(5, policy)["next"]
    source = factory if is_factory else factory()
    for _ in range(2):  # The second call sees an instance that is already preprocessed.
        assert (make_env(source, num_envs=2, seed=0).rollout(5, policy)["next"] == expected).all()


def test_users_own_preprocessing_is_kept():
    game = gym.wrappers.AtariPreprocessing(gym.make("ale_py:ALE/Pong-v5", frameskip=1), frame_skip=2, screen_size=42)
    assert make_env(game).rollout(2)["observation"].shape == (2, 42, 42)


def test_ram_is_scaled_to_unit_interval():
    env = make_env("ALE/Pong-v5", obs_type="ram")
    assert_close(env.reset()["observation"], unwrap_env(env).ale.getRAM() / 255)


@pytest.mark.parametrize("options", [{"continuous": True}, {"obs_type": "ram"}])
def test_variants_train(options):
    env = make_env("ALE/Breakout-v5", **options)
    agent = run_training(make_small_agent(env, warmup_frames=8, buffer_size=100), env, 24, 8)
    assert agent.learners["exploiter"].updates > 0
    assert agent.buffer[:]["observation"].shape[1:] == ((4, 84, 84) if "continuous" in options else (128,))


@pytest.mark.parametrize("sticky_probability", [0, 0.25])
def test_reset_reproduces_episode_without_reloading_rom(sticky_probability, monkeypatch):
    env, fresh_env = (make_env("ALE/Boxing-v5", repeat_action_probability=sticky_probability) for _ in range(2))
    expected = roll_out(fresh_env, seed=1)
    other = roll_out(env, seed=2)
    monkeypatch.setattr(type(unwrap_env(env)), "load_game", lambda _: pytest.fail("The ROM was reloaded."))
    assert (roll_out(env, seed=1) == expected).all()
    assert not torch.equal(other["observation"], expected["observation"])


def test_sticky_actions_repeat_previous_action_per_frame(monkeypatch):
    env = make_env("ALE/Pong-v5", repeat_action_probability=0.25, frameskip=1, seed=0).envs[0]
    env.reset(seed=0)
    received, step = [], env.unwrapped.step
    monkeypatch.setattr(env.unwrapped, "step", lambda action: received.append(action) or step(action))
    for _ in range(600):
        env.step(3 if received and received[-1] == 2 else 2)
    assert np.mean(np.diff(received) == 0) == pytest.approx(0.25, abs=0.05)


def test_snapshot_reset_equals_rom_reload():
    reloading, restoring = (make_env("ALE/Breakout-v5", preprocessing_version=version) for version in (1, 2))
    for seed in range(2):
        assert (roll_out(reloading, seed) == roll_out(restoring, seed)).all()
