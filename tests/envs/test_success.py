import csv
import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from seren_torchrl import make_env, train
from seren_torchrl.analysis.report import write_report
from seren_torchrl.cli.main import main
from seren_torchrl.training.evaluation import run_evaluation
from tests.helpers import add_small_settings, make_constant_policy


class SuccessEnv(gym.Env):
    """Has episodes of 4 steps. The flag ``key`` is true only at ``success_step`` of every fourth episode."""

    observation_space = spaces.Box(0.0, 1.0, (1,))
    action_space = spaces.Box(-1.0, 1.0, (1,))

    def __init__(self, key="success", success_step=4, convert=bool, period=4):
        self.key, self.success_step, self.convert, self.period = key, success_step, convert, period
        self.episode_count = 0

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.step_count += 1
        flag = self.episode_count % self.period == 0 and self.step_count == self.success_step
        self.episode_count += self.step_count == 4
        return np.zeros(1, np.float32), 0.0, False, self.step_count == 4, {self.key: self.convert(flag)}


def evaluate_success(env, **options):
    return run_evaluation(make_constant_policy([0.0]), env, **{"max_steps": None, **options}).success_rate


@pytest.mark.parametrize("action_repeat", [1, 2])
@pytest.mark.parametrize("success_step", [1, 4])
@pytest.mark.parametrize(
    ("key", "convert"), [("success", bool), ("is_success", np.float32), ("success", np.atleast_1d)]
)
def test_success_rate_counts_episodes_with_flag_at_any_step(key, convert, success_step, action_repeat):
    env = make_env(SuccessEnv(key, success_step, convert), action_repeat=action_repeat)
    assert evaluate_success(env, episodes=8) == 0.25


def test_success_rate_excludes_unused_envs_of_last_batch():
    assert evaluate_success(make_env(SuccessEnv(period=1), num_envs=3), episodes=4) == 1
    assert evaluate_success(make_env(SuccessEnv(), num_envs=3), episodes=4) == 0.75


def test_success_does_not_carry_over_automatic_reset():
    assert evaluate_success(make_env(SuccessEnv(), num_envs=2), frames=32) == 0.25


def test_capped_episode_fails_and_task_without_flag_has_no_rate():
    assert evaluate_success(make_env(SuccessEnv()), max_steps=3) == 0
    assert evaluate_success(make_env(SuccessEnv(key="distance"))) is None


@pytest.mark.parametrize("key", ["success", "distance"])
def test_outputs_have_success_rate_only_for_task_with_flag(key, tmp_path, capsys, monkeypatch):
    registration = gym.envs.registration.EnvSpec("Success-v0", SuccessEnv, kwargs={"key": key})
    monkeypatch.setitem(gym.registry, "Success-v0", registration)
    run_directory, has_flag = tmp_path / "run", key == "success"
    settings = add_small_settings("Success-v0", {"method": "base", "frames": 20, "eval": {"episodes": 40}})
    train("Success-v0", **settings, out=run_directory, progress=False)

    # Each of the 20 evaluation environments succeeds in the first of its two episodes.
    (row,) = csv.DictReader((run_directory / "metrics.csv").read_text().splitlines())
    assert row.get("success_rate") == ("0.5" if has_flag else None)
    summary = json.loads((run_directory / "summary.json").read_text())
    assert summary.get("success_rate", "absent") == (0.5 if has_flag else "absent")
    main(["eval", str(run_directory), "episodes=40"])
    assert capsys.readouterr().out.endswith("; success rate 0.5\n" if has_flag else "at frame 20\n")
    report_directory = write_report(run_directory, out=tmp_path / "report").page.parent
    assert (report_directory / "success_rate.png").exists() == has_flag
    tables = [path.read_text().splitlines()[1:] for path in report_directory.glob("final_success_rates.csv")]
    assert tables == ([["Success-v0,base,1,0.5,0.5,0.5"]] if has_flag else [])
