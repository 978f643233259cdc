import subprocess
import sys
from functools import reduce
from operator import getitem

import gymnasium as gym
import numpy as np
import pytest
import torch
from torchrl.envs import ExplorationType, GymEnv, set_exploration_type

from seren_torchrl import export_policy, make_agent, make_env
from seren_torchrl.cli.main import main
from tests.agent.test_pixels import CONTINUOUS_ACTIONS, BrightHalfEnv
from tests.envs.test_user_envs import CUE_TASKS, CueEnv
from tests.helpers import assert_close, make_small_agent, run_training

pytestmark = pytest.mark.filterwarnings("ignore:The given buffer is not writable", "ignore::FutureWarning")


class TransitionRecorder(gym.Wrapper):
    """Records the observations and actions in the environment's own format."""

    def __init__(self, env):
        super().__init__(env)
        self.pairs = []

    def reset(self, **options):
        self.observation, info = self.env.reset(**options)
        return self.observation, info

    def step(self, action):
        self.pairs.append((self.observation, action))
        self.observation, *outputs = self.env.step(action)
        return self.observation, *outputs


@pytest.mark.parametrize(
    "name", ["CartPole-v1", "Hopper-v5", "MiniGrid-DoorKey-5x5-v0", "ALE/Breakout-v5", *list(CUE_TASKS)[1:], "pixels"]
)
def test_program_maps_raw_observations_to_exploiter_actions(name, tmp_path):
    env = make_env(
        CueEnv(*CUE_TASKS[name])
        if name in CUE_TASKS
        else BrightHalfEnv(CONTINUOUS_ACTIONS)
        if name == "pixels"
        else name,
        wrappers=[TransitionRecorder],
    )
    agent = run_training(make_small_agent(env), env, 40)
    names = export_policy(agent, env, tmp_path / "policy.pt2")
    pairs = env.envs[0].get_wrapper_attr("pairs")
    pairs.clear()
    with torch.no_grad(), set_exploration_type(ExplorationType.DETERMINISTIC):
        env.rollout(30, agent.actor, break_when_any_done=False)
    paths = [[int(x) if x.isdigit() else x for x in name.split(".") if x != "observation"] for name in names]
    inputs = [
        torch.tensor(np.stack([reduce(getitem, path, observation) for observation, _ in pairs])) for path in paths
    ]
    program, actions = torch.export.load(tmp_path / "policy.pt2").module(), np.stack([action for _, action in pairs])
    assert_close(program(*inputs), actions)
    assert_close(program(*(x[:1] for x in inputs)), actions[:1])


def test_program_encodes_torchrl_categories(tmp_path):
    env = make_env(GymEnv("FrozenLake-v1", categorical_action_encoding=True))
    agent = run_training(make_agent(env, "base", warmup_frames=20), env, 40)
    export_policy(agent, env, tmp_path / "policy.pt2")
    values = agent.actor.exploiter.critic.network(torch.eye(16))[0]
    assert torch.equal(torch.export.load(tmp_path / "policy.pt2").module()(torch.arange(16)), values.argmax(-1))


def test_exported_file_runs_without_this_package(tmp_path, capsys):
    run = ["env=DeepSea-v0", "env_kwargs.size=4", "frames=800", "method=bootstrapped", "exploiter.members=5"]
    assert main(["train", *run, f"out={tmp_path}"]) == main(["export", str(tmp_path)]) == 0
    assert "it takes observation [batch, 4, 4] torch.float32" in capsys.readouterr().out
    script = (
        "import sys, torch; sys.modules.update(seren_torchrl=None, torchrl=None, tensordict=None);"
        "print(torch.export.load('policy.pt2').module()(torch.eye(16).reshape(16, 4, 4)[::5]).tolist())"
    )
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    optimal_actions = make_env("DeepSea-v0", size=4).envs[0].unwrapped.right_action.diagonal().tolist()
    assert result.stdout == f"{optimal_actions}\n", result.stderr
    assert b"site-packages" not in (tmp_path / "policy.pt2").read_bytes()
