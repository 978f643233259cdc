import csv
import json
import math

import pytest
import torch
from torchrl.envs import GymEnv

from seren_torchrl import SetupError, evaluate, load_agent, make_agent, make_env, train
from tests.helpers import DEVICES, ConstantGate, FixedLengthEnv, add_small_settings, make_constant_policy


def train_short_run(out, env="CartPole-v1", **settings):
    defaults = {"frames": 120, "warmup_frames": 40, "eval": {"interval": 40, "episodes": 2, "max_steps": 20}}
    return train(env, out=out, progress=False, **add_small_settings(env, defaults | settings))


def load_weights(out):
    return load_agent(out).state_dict()


def read_metrics(out):
    return list(csv.DictReader((out / "metrics.csv").read_text().splitlines()))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("num_envs", [1, 4])
def test_train_writes_summary_metrics_and_checkpoint(tmp_path, num_envs, device):
    returned = train_short_run(tmp_path, frames=130, num_envs=num_envs, device=device)
    summary, rows = json.loads((tmp_path / "summary.json").read_text()), read_metrics(tmp_path)
    assert summary | {"out": str(tmp_path)} == returned
    assert [row["frames"] for row in rows] == ["40", "80", "120", "130"]
    assert (rows[0]["switch_rate"], rows[0]["exploiter_loss_value"]) == ("1", "")
    assert float(rows[-1]["eval_return"]) == pytest.approx(summary["eval_return"])
    assert summary["frames"] == 130
    assert summary["frames_per_second"] > 0
    assert summary["versions"]["torch"].startswith(torch.__version__.partition("+")[0])
    assert load_agent(tmp_path).actor.frames == 130


def test_stop_at_ends_run_and_higher_threshold_resumes_it(tmp_path):
    def train_until(stop_at):  # Every episode of this task returns 3.
        settings = {"method": "base", "frames": 200, "warmup_frames": 38, "eval": {"interval": 40, "stop_at": stop_at}}
        return train_short_run(tmp_path, lambda: FixedLengthEnv(episode_length=3), **settings)

    stopped = train_until(3)
    assert (stopped["frames"], stopped["eval_return"]) == (40, 3)
    assert stopped["switch_rate"] == 0.5  # Warm-up covers 2 of the last 4 frames.
    assert load_agent(tmp_path, lambda: FixedLengthEnv(episode_length=3)).frames == 40
    assert train_until(3) == stopped | {"already_finished": True}
    assert train_until(3.5)["frames"] == 200
    assert [row["frames"] for row in read_metrics(tmp_path)] == ["40", "80", "120", "160", "200"]
    with pytest.raises(SetupError, match=r"eval\.stop_at must be a finite return"):
        train_until(math.nan)


def test_metrics_report_switch_rate_and_train_return(tmp_path):
    summary = train_short_run(
        tmp_path, lambda: FixedLengthEnv(episode_length=3), method="base", frames=200, warmup_frames=184, num_envs=2
    )
    assert summary["switch_rate"] == 0.2  # Warm-up covers 4 of the last 20 frames.
    assert [(row["switch_rate"], row["train_return"]) for row in read_metrics(tmp_path)[-2:]] == [
        ("1", "3"),
        ("0.6", "3"),
    ]


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_evaluation_does_not_affect_weights(env, tmp_path):
    state = torch.get_rng_state()
    train_short_run(tmp_path / "on", env, gate="learned")
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(123)
    train_short_run(tmp_path / "off", env, gate="learned", eval={"interval": 0, "episodes": 1})
    train_short_run(tmp_path / "other", env, gate="learned", seed=1)
    on, off, other = (load_weights(tmp_path / name) for name in ("on", "off", "other"))
    torch.testing.assert_close(on, off, atol=0, rtol=0)
    assert not any(torch.equal(on[key], other[key]) for key in on if "weight_" in key)


@pytest.mark.parametrize("env_factory", [lambda: GymEnv("CartPole-v1"), lambda: make_env("CartPole-v1")])
@pytest.mark.parametrize("instance", [False, True])
def test_train_accepts_torchrl_envs(env_factory, instance, tmp_path):
    assert train_short_run(tmp_path, env_factory() if instance else env_factory, num_envs=2)["updates"] == 40


def test_train_rejects_batched_env(tmp_path):
    with pytest.raises(SetupError, match="already batched"):
        train_short_run(tmp_path, make_env("CartPole-v1", num_envs=4))


def test_evaluation_does_not_step_user_instance(tmp_path):
    gym_env = FixedLengthEnv(episode_length=7)
    train_short_run(tmp_path, gym_env)
    assert len(gym_env.received_actions) == 120


def test_evaluate_uses_only_exploiter():
    env = make_env(lambda: FixedLengthEnv(reward_function=lambda action: 1 - action, episode_length=5), num_envs=2)
    actor = make_agent(env, warmup_frames=0).actor
    actor.exploiter, actor.explorer, actor.gate = make_constant_policy(0), make_constant_policy(1), ConstantGate(True)
    assert env.rollout(5, actor)["next", "reward"].sum() == 0
    assert evaluate(actor, env).tolist() == [5, 5]


def test_evaluate_runs_one_episode_per_env_up_to_max_steps():
    lengths = iter([2, 5, math.inf])
    env = make_env(lambda: FixedLengthEnv(episode_length=next(lengths)), num_envs=3)
    assert evaluate(make_constant_policy(0), env, max_steps=9).tolist() == [2, 5, 9]


def test_rejected_run_writes_nothing(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(SetupError, match="not empty"):
        train_short_run(tmp_path)
    with pytest.raises(SetupError, match="Cannot write"):
        train_short_run(tmp_path / "notes.txt" / "run")
    with pytest.raises(SetupError, match="frames"):
        train_short_run(tmp_path / "run", frames=0)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_evaluate_frame_budget_completes_started_episodes():
    lengths = iter([2, 5, math.inf])
    env = make_env(lambda: FixedLengthEnv(episode_length=next(lengths)), num_envs=3)
    assert evaluate(make_constant_policy(0), env, max_steps=6, frames=21).tolist() == [2, 2, 2, 2, 5, 5, 6]
    assert [len(gym_env.received_actions) for gym_env in env.envs] == [8, 10, 6]


@pytest.mark.parametrize("num_envs", [None, 3])
def test_evaluate_epsilon_takes_random_actions(num_envs):
    env = make_env(
        lambda: FixedLengthEnv(reward_function=lambda action: action, episode_length=1000), num_envs=num_envs
    )
    assert evaluate(make_constant_policy(0), env, epsilon=0.2).mean() == pytest.approx(100, abs=30)


def test_final_frames_apply_only_to_last_evaluation(tmp_path):
    train_short_run(
        tmp_path, lambda: FixedLengthEnv(episode_length=5), eval={"interval": 60, "episodes": 2, "final_frames": 50}
    )
    assert [row["eval_episodes"] for row in read_metrics(tmp_path)] == ["2", "10"]
