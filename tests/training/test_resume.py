"""A run that is interrupted and resumed equals an uninterrupted run."""

import itertools
import json
import os
import random
import re
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from minigrid.wrappers import PositionBonus
from torchrl.envs import GymEnv

from seren_torchrl import Interrupted, SetupError, evaluate, load_agent, load_env
from seren_torchrl._utils.seeding import derive_seed
from seren_torchrl.cli.main import main
from seren_torchrl.envs import episodes
from seren_torchrl.training.checkpoints import Checkpoints
from seren_torchrl.training.runtime import get_global_generator_state
from tests.helpers import DEVICES, SMALL_SETTINGS, FixedLengthEnv
from tests.training.helpers import assert_same_run, read_run_state, train_small_run


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("CartPole-v1", {"gate": "learned", "num_envs": 3, "min_burst": 3, "repeat_actions": True}),
        ("CartPole-v1", {"method": "bootstrapped", "exploiter": {"members": 4, "n_steps": 3}}),
        ("FrozenLake-v1", {"uncertainty": "episodic", "num_envs": 3}),
        ("DeepSea-v0", {"uncertainty": "counts", "cost": "target_rate", "num_envs": 32}),
        ("MiniGrid-DoorKey-5x5-v0", {"method": "random_switch", "switch_schedule": [[0, 1], [200, 0]]}),
        ("Pendulum-v1", {"learner": "td3", "uncertainty": "latent", "round_frames": 10, "update_mode": "traced"}),
        ("Hopper-v5", {"method": "paper"}),
        ("ALE/Breakout-v5", {"exploiter": {"hidden": [8], "batch_size": 2, "update_interval": 8}}),
    ],
    ids=str,
)
def test_interrupted_run_equals_uninterrupted_run(env, settings, tmp_path, stop_at, caplog):
    train_small_run(tmp_path / "direct", env, **settings)
    stop_at(20, 80, 130)  # In the warm-up, at an evaluation, and after the replay buffer has wrapped.
    for _ in range(3):
        with pytest.raises(Interrupted, match="To continue"):
            train_small_run(tmp_path / "resumed", env, **settings)
    train_small_run(tmp_path / "resumed", env, **settings)
    assert_same_run(tmp_path / "resumed", tmp_path / "direct")
    assert "environment" not in caplog.text


def test_killed_process_resumes_exactly(tmp_path):
    settings = ["env=CartPole-v1", "frames=1600", "eval.interval=100", "eval.max_steps=10", "update_mode=eager"]
    assert main(["train", *settings, f"out={tmp_path / 'direct'}"]) == 0
    out, rng = tmp_path / "killed", random.Random(0)
    command = [sys.executable, "-m", "seren_torchrl", "train", *settings, f"out={out}", "checkpoint_seconds=0"]
    checkpoints, stage_count = Checkpoints(out / "checkpoints"), 0
    for signal_number in (signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGTERM, signal.SIGKILL):
        previous_paths, process = (
            checkpoints.list_paths()[:1],
            subprocess.Popen(command, stderr=subprocess.PIPE, text=True),
        )
        while checkpoints.list_paths()[:1] == previous_paths and process.poll() is None:
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.05))
        while (
            not stage_count and process.poll() is None
        ):  # Pause the first process repeatedly until it is inside a save.
            process.send_signal(signal.SIGSTOP)
            os.waitpid(process.pid, os.WUNTRACED)
            stage_count = len(list(checkpoints.directory.glob(".*.stage-*")))
            if not stage_count:
                process.send_signal(signal.SIGCONT)
                time.sleep(0.001)
        process.send_signal(signal_number)
        stderr = process.communicate(timeout=60)[1]
        assert process.returncode == (-signal_number if signal_number == signal.SIGKILL else 128 + signal_number), (
            stderr
        )
        assert "Traceback" not in stderr and ("To continue" in stderr) == (signal_number != signal.SIGKILL)
    assert main(command[3:-1]) == 0
    assert_same_run(out, tmp_path / "direct")
    assert len(list(checkpoints.directory.iterdir())) == 2


def test_larger_frames_extends_run_and_keeps_its_results(tmp_path):
    train_small_run(tmp_path / "direct", frames=200)
    short_summary = train_small_run(tmp_path / "extended", frames=120)
    files = {path: path.read_bytes() for path in (tmp_path / "extended").rglob("*") if path.is_file()}
    assert train_small_run(tmp_path / "extended", frames=120) == short_summary | {"already_finished": True}
    with pytest.raises(SetupError, match="at frame 120 already"):
        train_small_run(tmp_path / "extended", frames=100)
    assert all(path.read_bytes() == content for path, content in files.items())
    train_small_run(tmp_path / "extended", frames=200, threads=2, update_mode="traced", checkpoint_seconds=5)
    assert read_run_state(tmp_path / "extended")[1][1:] == read_run_state(tmp_path / "direct")[1][1:]
    assert [row["frames"] for row in read_run_state(tmp_path / "extended")[1][0]] == ["40", "80", "120", "160", "200"]
    assert (
        json.loads((tmp_path / "extended/summary-120.json").read_text())["eval_return"] == short_summary["eval_return"]
    )


@pytest.mark.parametrize("device", DEVICES[1:])
def test_run_resumes_on_another_device(device, tmp_path):
    for frames, run_device in ((80, "cpu"), (120, device), (160, "cpu")):
        assert (
            train_small_run(tmp_path, frames=frames, device=run_device, num_envs=3, repeat_actions=True)["frames"]
            == frames
        )


def test_replay_buffer_grows_when_run_is_extended(tmp_path):
    settings = {"buffer_size": 150, "exploiter": {**SMALL_SETTINGS["exploiter"], "n_steps": 3}}
    for name, lengths in {"direct": [200], "extended": [80, 120, 200]}.items():
        for frames in lengths:
            train_small_run(tmp_path / name, frames=frames, **settings)
    assert_same_run(tmp_path / "extended", tmp_path / "direct")


def test_signal_handler_stays_installed_during_final_save(tmp_path, stop_at, monkeypatch):
    stop_requests, save = [], Checkpoints.save
    monkeypatch.setattr(
        Checkpoints,
        "save",
        lambda *args: stop_requests.append(signal.getsignal(signal.SIGINT).requested) or save(*args),
    )
    stop_at(60)
    with pytest.raises(Interrupted):
        train_small_run(tmp_path)
    assert stop_requests == [False, True]


class CurriculumWrapper(gym.Wrapper):
    """Scales rewards by a level that rises with the episode count, which a nested object holds."""

    def __init__(self, env):
        super().__init__(env)
        self.progress, self.action_counts = SimpleNamespace(episodes=0), Counter()

    def reset(self, **kwargs):
        self.progress.episodes += 1
        return self.env.reset(**kwargs)

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        self.action_counts[(self.progress.episodes % 2, str(action))] += 1
        return observation, reward * self.progress.episodes + 1 / max(self.action_counts.values()), *rest


class PrivateGeneratorEnv(FixedLengthEnv):
    """Draws its rewards from generators that ``reset`` does not seed."""

    def __init__(self):
        super().__init__(episode_length=7)
        self.generators = [np.random.default_rng(0), np.random.RandomState(0), random.Random(0)]

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, sum(generator.random() for generator in self.generators), *rest


STATEFUL_ENVS = {
    "curriculum": lambda: CurriculumWrapper(gym.make("CartPole-v1")),
    "numpy": lambda: FixedLengthEnv(reward_function=lambda action: np.random.normal(action), episode_length=7),
    "python": lambda: FixedLengthEnv(reward_function=lambda action: random.gauss(action), episode_length=7),
    "private generators": PrivateGeneratorEnv,
    "minigrid bonus": lambda: PositionBonus(gym.make("MiniGrid-Empty-5x5-v0", max_steps=9)),
}


@pytest.mark.parametrize("factory", STATEFUL_ENVS.values(), ids=STATEFUL_ENVS)
def test_state_across_episodes_is_restored(factory, tmp_path, stop_at):
    train_small_run(tmp_path / "direct", factory, num_envs=2)
    stop_at(80)
    with pytest.raises(Interrupted):
        train_small_run(tmp_path / "resumed", factory, num_envs=2)
    np.random.seed(1)
    train_small_run(tmp_path / "resumed", factory, num_envs=2)
    assert_same_run(tmp_path / "resumed", tmp_path / "direct")


class ResetCountEnv(FixedLengthEnv):
    """Rewards each step with the number of resets."""

    def __init__(self):
        super().__init__(episode_length=7)
        self.reset_count = 0

    def reset(self, **kwargs):
        self.reset_count += 1
        return super().reset(**kwargs)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(self.reset_count), *rest


@pytest.mark.parametrize(("interval", "first_frames"), [(40, 60), (40, 80), (0, 60)])
def test_extension_evaluates_stateful_env_like_a_direct_run(interval, first_frames, tmp_path):
    settings = {"env": ResetCountEnv, "eval": {"interval": interval, "episodes": 1}}
    expected = train_small_run(tmp_path / "direct", frames=120, **settings)["eval_return"]
    train_small_run(tmp_path / "extended", frames=first_frames, **settings)
    assert train_small_run(tmp_path / "extended", frames=120, **settings)["eval_return"] == expected


def test_train_restores_the_callers_global_generators(tmp_path):
    expected = get_global_generator_state()
    train_small_run(tmp_path, STATEFUL_ENVS["numpy"], frames=20)
    assert get_global_generator_state() == expected


@pytest.mark.parametrize("attribute", ["levels", "episode_count"])
def test_state_that_cannot_be_restored_is_named(attribute, tmp_path, caplog):
    class HiddenStateEnv(FixedLengthEnv):
        def __init__(self):
            super().__init__(episode_length=7)
            self.lock, self.levels, self.episode_count = threading.Lock(), itertools.count(), 0

        def reset(self, **kwargs):
            self.episode_count += 1
            return super().reset(**kwargs)

    for frames in (40, 60):
        train_small_run(tmp_path, HiddenStateEnv, frames=frames)
    assert re.search(rf"Cannot restore the environment's .*HiddenStateEnv\.{attribute}", caplog.text)


@pytest.mark.parametrize("kind", ["opaque", "native", "endless"])
def test_episode_that_cannot_be_restored_restarts_with_a_warning(kind, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(episodes, "MAX_ACTION_BYTES", 400 if kind == "endless" else 10_000)
    factory = {
        "opaque": lambda: gym.wrappers.TransformAction(
            gym.make("Reacher-v5"), lambda action: action * np.float32(random.random()), None
        ),
        "native": lambda: GymEnv("CartPole-v1"),
        "endless": lambda: FixedLengthEnv(episode_length=None),
    }[kind]
    settings = {"recipe": "discrete" if kind != "opaque" else "continuous"}
    settings["exploiter"] = SMALL_SETTINGS["exploiter"] | {"update_interval": 2}
    train_small_run(tmp_path, factory, frames=80, **settings)
    assert train_small_run(tmp_path, factory, **settings)["updates"] == 55
    assert "starts a new episode" in caplog.text


@pytest.mark.parametrize(("num_envs", "frame_counts"), [(1, [7, 67, 73, 131, 160]), (3, [113, 155])])
def test_extension_from_inside_a_round_equals_a_direct_run(num_envs, frame_counts, tmp_path):
    settings = {"env": "Pendulum-v1", "num_envs": num_envs, "buffer_size": 100}
    train_small_run(tmp_path / "direct", frames=frame_counts[-1], **settings)
    for frames in frame_counts:
        summary = train_small_run(tmp_path / "extended", frames=frames, **settings)
        agent = load_agent(tmp_path / "extended")
        env = load_env(tmp_path / "extended", seed=derive_seed(0, "evaluation episodes"))
        assert agent.frames == frames
        assert evaluate(agent.actor, env, max_steps=10).item() == pytest.approx(summary["eval_return"], rel=1e-6)
    assert_same_run(tmp_path / "extended", tmp_path / "direct")
