"""A run's recorded settings, its identity, and which of its files are trusted."""

import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from omegaconf import OmegaConf

from seren_torchrl import SetupError, load_agent, load_env, train
from seren_torchrl.cli.main import main
from tests.helpers import SMALL_SETTINGS, FixedLengthEnv
from tests.training.helpers import train_small_run


def test_resume_rejects_changed_learning_settings(tmp_path):
    train_small_run(tmp_path)
    with pytest.raises(SetupError, match=r"seed: 0 -> 1; explorer\.lr: 0\.003 -> 0\.5"):
        train_small_run(tmp_path, seed=1, explorer={**SMALL_SETTINGS["explorer"], "lr": 0.5})


def test_python_envs_are_identified_by_id_and_arguments(tmp_path):
    assert train_small_run(tmp_path, partial(gym.make, "Pendulum-v1", g=10), frames=20)["env"] == "<Pendulum-v1 g=10>"
    assert train_small_run(tmp_path, lambda: gym.make("Pendulum-v1", g=10), frames=40)["frames"] == 40
    for other in (gym.make("Pendulum-v1", g=1), lambda: gym.make("MountainCarContinuous-v0")):
        with pytest.raises(SetupError, match="env: <Pendulum-v1 g=10> -> "):
            train_small_run(tmp_path, other)


def test_env_kwargs_keep_their_types(tmp_path):
    def make_goal_env(goal, scale, location):
        return FixedLengthEnv(reward_function=lambda action: scale * (goal == (0, [1])))

    arguments = {"goal": (0, [1]), "scale": np.float64(5), "location": tmp_path}
    assert train_small_run(tmp_path / "a", make_goal_env, env_kwargs=arguments, frames=1)["eval_return"] == 5
    assert load_env(tmp_path / "a", make_goal_env).rollout(1)["next", "reward"] == 5
    train_small_run(tmp_path / "b", make_goal_env, env_kwargs=arguments | {"location": np.ones(2)}, frames=1)
    with pytest.raises(SetupError, match="made in Python"):
        load_env(tmp_path / "b", make_goal_env)
    with pytest.raises(SetupError, match=r"env_kwargs\.location"):
        train_small_run(tmp_path / "b", make_goal_env, env_kwargs=arguments | {"location": np.zeros(2)})


def test_run_without_frames_can_be_reconfigured(tmp_path):
    with pytest.raises(SetupError, match="whole-number"):
        train_small_run(tmp_path, uncertainty="counts")
    assert train_small_run(tmp_path, uncertainty="rnd")["frames"] == 160


def test_run_directory_is_locked(tmp_path):
    def start_second_run(action):
        with pytest.raises(SetupError, match="Another run is using"):
            train_small_run(tmp_path)
        return 7.0

    assert (
        train_small_run(tmp_path, lambda: FixedLengthEnv(reward_function=start_second_run), frames=1)["eval_return"]
        == 7
    )


def test_loading_imports_only_code_that_user_names(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("mine.py").write_text("import gymnasium as gym\ndef pole(): return gym.make('CartPole-v1')\n")
    assert (
        main(["train", "env=mine:pole", "env_wrappers=[{TimeLimit:{max_episode_steps:3}}]", "frames=20", "out=a"]) == 0
    )
    del sys.modules["mine"]
    with pytest.raises(SetupError, match="add env=mine:pole"):
        load_agent("a")
    assert main(["train", "config=a/config.yaml"]) == 2
    assert "If you trust it" in capsys.readouterr().err and "mine" not in sys.modules
    with pytest.raises(SetupError, match="has wrappers"):
        load_agent("a", "mine:pole")
    Path("a/config.yaml").rename("saved.yaml")
    Path("a/config.yaml").write_text("env: mine:pole")
    assert main(["train", "config=a/config.yaml"]) == 2 and "mine" not in sys.modules
    Path("saved.yaml").replace("a/config.yaml")
    assert load_agent("a", "mine:pole", env_wrappers=[]).frames == 20
    del sys.modules["mine"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("env: !!python/name:os.getcwd", "Cannot read"),
        ("method: ${oc.env:HOME}", "interpolation"),
        ("format_version: 99", "Upgrade"),
        ("gate: os:getcwd", "Unknown gate"),
        ("exploiter: {network: 'os:getcwd'}", "If you trust the code"),
    ],
)
def test_stored_settings_are_never_executed(line, message, tmp_path):
    train_small_run(tmp_path, frames=1)
    (tmp_path / "config.yaml").write_text((tmp_path / "config.yaml").read_text() + line)
    with pytest.raises(SetupError, match=message):
        train(config=tmp_path / "config.yaml", out=tmp_path / "repeat")
    with pytest.raises(SetupError, match=r"Cannot read|was edited"):
        load_agent(tmp_path)


def test_code_in_overrides_section_is_not_imported(tmp_path):
    train_small_run(tmp_path, frames=1)
    (tmp_path / "config.yaml").write_text((tmp_path / "config.yaml").read_text() + "overrides: {env: 'mine:pole'}")
    with pytest.raises(SetupError, match="add env=mine:pole"):
        train(config=tmp_path / "config.yaml", out=tmp_path / "repeat")


def test_train_and_load_agent_accept_omegaconf_containers(tmp_path):
    settings = OmegaConf.create(
        {
            "env": "DeepSea-v0",
            "env_kwargs": {"size": 4, "mapping_seed": "${seed}"},
            "env_wrappers": [{"TimeLimit": {"max_episode_steps": 3}}],
            "exploiter": {"hidden": [8]},
            "seed": 2,
            "frames": 20,
        }
    )
    assert train(**settings, out=tmp_path, progress=False)["frames"] == 20
    config = load_agent(tmp_path, env_wrappers=settings.env_wrappers).config
    assert (config.env_kwargs, config.exploiter.hidden) == ({"size": 4, "mapping_seed": 2}, [8])
    assert len(load_env(tmp_path, env_wrappers=settings.env_wrappers).rollout(9)) == 3
    with pytest.raises(SetupError, match="lr"):
        train(exploiter=OmegaConf.create({"lr": "???"}))
