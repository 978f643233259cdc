"""Users' own networks in training, resuming, sweeps, loading, evaluation and export."""

import re
import shlex
import sys
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from torchrl.envs import ExplorationType, set_exploration_type

from seren_torchrl import Interrupted, SetupError, evaluate, load_agent, load_env, sweep
from seren_torchrl._utils.seeding import derive_seed
from seren_torchrl.cli.main import main
from tests.training import custom_networks
from tests.training.custom_networks import make_encoder, make_mlp
from tests.training.helpers import assert_same_run, train_small_run

MLP_NAME = "tests.training.custom_networks:make_mlp"


class NoiseImageEnv(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 255, (20, 20, 1), np.uint8), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.integers(256, size=(20, 20, 1), dtype=np.uint8), {}

    def step(self, action):
        return self.np_random.integers(256, size=(20, 20, 1), dtype=np.uint8), float(action), False, False, {}


CASES = {
    "dqn": ("CartPole-v1", {"exploiter": {"network": make_mlp}, "explorer": {"network": {MLP_NAME: {"dropout": 0.5}}}}),
    "sac": ("Pendulum-v1", {"exploiter": {"network": MLP_NAME, "actor_network": partial(make_mlp, dropout=0.3)}}),
    "encoder": (NoiseImageEnv, {"exploiter": {"encoder": make_encoder}}),
}


@pytest.mark.parametrize("case", CASES)
def test_custom_networks_resume_exactly_and_load(case, tmp_path, stop_at):
    env, networks = CASES[case]
    settings = {**networks, "frames": 80, "warmup_frames": 40, "precision": "float32"}
    summary = train_small_run(tmp_path / "direct", env, **settings)
    stop_at(60)
    with pytest.raises(Interrupted):
        train_small_run(tmp_path / "resumed", env, **settings)
    train_small_run(tmp_path / "resumed", env, **settings)
    assert_same_run(tmp_path / "resumed", tmp_path / "direct")

    agent = load_agent(tmp_path / "resumed", env, **networks)
    assert any(value.any() for key, value in agent.state_dict().items() if key.endswith("running_mean"))
    eval_env = load_env(tmp_path / "resumed", env, seed=derive_seed(0, "evaluation episodes"))
    assert evaluate(agent.actor, eval_env, max_steps=10).item() == pytest.approx(summary["eval_return"], rel=1e-4)


def test_resume_rejects_other_network(tmp_path):
    train_small_run(tmp_path, frames=1, exploiter={"network": partial(make_mlp, dropout=0.1)})
    for exploiter in ({"network": partial(make_mlp, dropout=0.2)}, {"network": make_mlp}, {}):
        with pytest.raises(SetupError, match=r"exploiter\.network: "):
            train_small_run(tmp_path, frames=2, exploiter=exploiter)


def test_commands_import_network_only_when_it_is_named(tmp_path, capsys, monkeypatch):
    train_small_run(tmp_path, "Pendulum-v1", frames=80, exploiter={"actor_network": {MLP_NAME: {"dropout": 0.5}}})
    commands = [
        ["eval", str(tmp_path), "episodes=1"],
        ["export", str(tmp_path)],
        ["train", f"config={tmp_path / 'config.yaml'}", f"out={tmp_path / 'repeat'}", "frames=1"],
    ]
    monkeypatch.delitem(sys.modules, custom_networks.__name__)
    for command in commands:
        assert main(command) == 2
        (argument,) = shlex.split(re.search(r"If you trust the code, add (.*)", capsys.readouterr().err)[1])
    assert custom_networks.__name__ not in sys.modules
    assert [main([*command, argument]) for command in commands] == [0, 0, 0]

    agent = load_agent(tmp_path, exploiter={"actor_network": {MLP_NAME: {"dropout": 0.5}}})
    states = load_env(tmp_path, num_envs=3, seed=0).reset()
    with set_exploration_type(ExplorationType.DETERMINISTIC), torch.no_grad():
        expected = agent.actor(states.clone())["action"]
    policy = torch.export.load(tmp_path / "policy.pt2").module()
    torch.testing.assert_close(policy(states["observation"]), expected)


@pytest.mark.parametrize(
    ("exploiter", "message"),
    [({"network": MLP_NAME}, "other arguments"), ({"network": make_mlp, "lr": 0.1}, r"exploiter\.lr is not a custom")],
)
def test_load_agent_rejects_other_settings(exploiter, message, tmp_path):
    train_small_run(tmp_path, frames=1, exploiter={"network": {MLP_NAME: {"dropout": 0.5}}})
    with pytest.raises(SetupError, match=message):
        load_agent(tmp_path, exploiter=exploiter)


def test_baseline_does_not_need_network_of_unused_role(tmp_path):
    train_small_run(tmp_path / "seren", frames=1, explorer={"network": make_mlp})
    assert main(["train", f"config={tmp_path / 'seren/config.yaml'}", "method=base", f"out={tmp_path / 'base'}"]) == 0
    assert load_agent(tmp_path / "base").config.gate == "none"


def test_sweep_trains_named_and_importable_networks(tmp_path):
    networks = [make_mlp, {MLP_NAME: {"dropout": 0.5}}]
    settings = {"env": "CartPole-v1", "frames": 40, "warmup_frames": 20, "progress": False, "jobs": 1}
    results = sweep({"exploiter.network": networks}, out=tmp_path, **settings)
    for result, network, expected in zip(results, networks, (MLP_NAME, networks[1]), strict=True):
        agent = load_agent(result["out"], exploiter={"network": network})
        assert result["varied"] == {"exploiter.network": expected}
        assert any(value.any() for key, value in agent.state_dict().items() if key.endswith("running_mean"))
        assert result["updates"] == 10
