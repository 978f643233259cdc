import re
import subprocess
import sys
from importlib.util import find_spec

import gymnasium as gym
import numpy as np
import pytest
import torch
from torchrl.envs import check_env_specs

from seren_torchrl import SetupError, load_agent, make_env, train
from tests.helpers import add_small_settings, assert_close

MAZE, CARTPOLE = "PointMaze_Large-v3", "dm_control/cartpole-swingup_sparse-v0"
requires_robotics = pytest.mark.skipif(not find_spec("gymnasium_robotics"), reason="needs the robotics extra")
requires_dm_control = pytest.mark.skipif(not find_spec("dm_control"), reason="needs dm_control")
ENV_IDS = [pytest.param(MAZE, marks=requires_robotics), pytest.param(CARTPOLE, marks=requires_dm_control)]


@pytest.mark.parametrize(
    ("env_id", "module_name", "extra"),
    [(MAZE, "gymnasium_robotics", "robotics"), (CARTPOLE, "dm_control", "dm-control")],
)
def test_error_names_missing_extra(env_id, module_name, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module_name, None)
    monkeypatch.delitem(sys.modules, "seren_torchrl.envs.suites.dm_control", raising=False)
    monkeypatch.delitem(gym.registry, env_id, raising=False)
    with pytest.raises(SetupError, match=re.escape(f"pip install '.[{extra}]'")):
        make_env(env_id)
    with pytest.raises(SetupError, match="CartPole-v1"):
        make_env("CartPol-v1")


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_specs_match_data_and_seed_determines_episode(env_id):
    check_env_specs(make_env(env_id, num_envs=2))
    first, repeated, other = (make_env(env_id, num_envs=2, seed=seed).reset()["observation"] for seed in (0, 0, 1))
    assert torch.equal(first, repeated)
    assert not torch.equal(first, other)
    assert not torch.equal(first[0], first[1])


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_run_resumes_exactly_and_reloads_in_new_process(env_id, tmp_path, caplog):
    settings = {"method": "base", "warmup_frames": 20, "eval": {"episodes": 1, "max_steps": 5}, "progress": False}
    settings = add_small_settings(env_id, settings | {"action_repeat": 2, "update_mode": "eager"})
    for name, frames in [("direct", 80), ("resumed", 40), ("resumed", 80)]:
        summary = train(env_id, **settings, frames=frames, out=tmp_path / name)
    assert summary["recipe"] == "continuous"
    assert ("success_rate" in summary) == (env_id == MAZE)
    assert "restore" not in caplog.text
    direct, resumed = (load_agent(tmp_path / name, replay=True).buffer[:] for name in ("direct", "resumed"))
    assert_close(resumed["observation"], direct["observation"], rtol=0, atol=0)
    command = [sys.executable, "-m", "seren_torchrl", "eval", str(tmp_path / "resumed"), "episodes=1"]
    assert "at frame 80" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


@requires_robotics
def test_incompatible_robotics_task_is_rejected_with_cause():
    with pytest.raises(SetupError, match="joint types"):
        make_env("FetchReach-v4")


@requires_dm_control
def test_control_suite_episode_matches_original_and_is_truncated():
    env = make_env("dm_control/cartpole-swingup-v0", seed=0, action_repeat=2)
    from dm_control import suite

    original, state = suite.load("cartpole", "swingup"), env.reset()
    original.reset()
    with original.physics.reset_context():
        original.physics.set_state(env.envs[0].unwrapped.simulator.physics.get_state())
    data = env.rollout(1000, tensordict=state, auto_reset=False)
    assert len(data) == 500
    assert data["next", "truncated"][-1]
    assert not data["next", "terminated"].any()
    for row in data:
        first, second = (original.step(row["action"].double().numpy()) for _ in range(2))
        assert_close(row["next", "reward"], [first.reward + second.reward])
        assert_close(row["next", "observation"], np.concatenate(list(second.observation.values())))
