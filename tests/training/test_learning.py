"""Learning on tasks with known answers, each compared with a control."""

import gymnasium as gym
import pytest

from seren_torchrl import make_agent, make_env, train
from tests.helpers import FixedLengthEnv, add_small_settings, run_training


@pytest.mark.parametrize("seed", [0, 1])
def test_seren_solves_deep_sea_and_base_does_not(seed, tmp_path):
    settings = {"env_kwargs": {"size": 16}, "frames": 8000, "seed": seed, "progress": False, "eval": {"interval": 0}}
    returns = [
        train("DeepSea-v0", method=method, out=tmp_path / method, **settings)["eval_return"]
        for method in ("seren", "base")
    ]
    assert returns[0] == pytest.approx(0.99)
    assert returns[1] <= 0


@pytest.mark.parametrize("actions", [gym.spaces.Discrete(2), gym.spaces.Box(-1.0, 1.0, (1,))])
@pytest.mark.parametrize(("terminal", "value"), [(True, 1), (False, 2)])
def test_truncation_bootstraps_and_termination_does_not(actions, terminal, value):
    env = make_env(lambda: FixedLengthEnv(actions, terminates=terminal))
    role_settings = {"gamma": 0.5, "tau": 0.5, "lr": 1e-2, "update_interval": 1, "hidden": [8], "temperature": 1e-3}
    defaults = dict.fromkeys(("exploiter", "explorer", "switcher"), role_settings)
    settings = {"gate": "learned", "rewards": "stored", "cost": "fixed", "beta": 0, "warmup_frames": 40}
    agent = make_agent(env, **add_small_settings(env, settings, defaults))
    agent.reward_transform.uncertainty = lambda data, action: data["next", "reward"]  # Every role gets 1.
    batch = run_training(agent, env, 300).buffer[:]
    for name, loss in agent.losses.items():
        decision = batch["switch"].squeeze(-1) if name == "switcher" else batch["action"]
        assert loss.value_network.mean(batch, decision).mean().item() == pytest.approx(value, abs=0.1)


@pytest.mark.parametrize("best_action", [11.0, 28.0])
def test_sac_finds_the_best_action_in_asymmetric_bounds(best_action, tmp_path):
    def make_toy_env():
        return FixedLengthEnv(
            gym.spaces.Box(10.0, 30.0, (1,)), reward_function=lambda action: -abs(action[0] - best_action) / 10
        )

    exploiter = {"update_interval": 1, "lr": 3e-3, "temperature": 0.01}
    summary = train(make_toy_env, frames=600, warmup_frames=200, exploiter=exploiter, out=tmp_path, progress=False)
    assert summary["eval_return"] > -0.1  # The middle of the range would give -0.8 or less.
