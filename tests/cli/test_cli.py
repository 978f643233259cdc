import json
import subprocess
import sys

import pytest

from seren_torchrl import load_agent
from seren_torchrl.cli.arguments import parse_settings
from seren_torchrl.cli.main import main
from tests.helpers import clone_state_dict, find_changed_keys


def run_seren(*arguments, cwd):
    return subprocess.run([sys.executable, "-m", "seren_torchrl", *arguments], cwd=cwd, capture_output=True, text=True)


@pytest.mark.parametrize("env", ["HalfCheetah-v5", "MiniGrid-Empty-5x5-v0"])
def test_train_prints_only_progress_and_result(env, tmp_path):
    result = run_seren("train", f"env={env}", "frames=1e2", "warmup_frames=80", "eval.max_steps=5", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    progress = [line for line in result.stderr.splitlines() if line]
    assert all("frames/s" in line for line in progress)
    assert "return" in progress[-1]
    assert "switch rate" in progress[-1]
    assert len(result.stdout.splitlines()) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]
    (summary,) = tmp_path.glob("runs/*/summary.json")
    assert json.loads(summary.read_text())["frames"] == 100


def test_help_lists_presets_without_importing_torch():
    command = [sys.executable, "-X", "importtime", "-m", "seren_torchrl", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "base, bootstrapped, ensemble, intrinsic, paper" in result.stdout
    assert " torch\n" not in result.stderr


def test_parse_settings_builds_nested_dictionary():
    arguments = [
        "frames=100_000",
        "exploiter.hidden=[8, 8]",
        "+env_kwargs.size=5",
        "out=my résultats/007",
        "env=a.b:C-v0",
    ]
    assert parse_settings(arguments) == {
        "frames": 100_000,
        "exploiter": {"hidden": [8, 8]},
        "env_kwargs": {"size": 5},
        "out": "my résultats/007",
        "env": "a.b:C-v0",
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_config_file_is_read_in_any_encoding(encoding, tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_bytes("frames: 1e3\r\nexploiter:\r\n  lr: 3e-4  # µ\r\n  tau: 0.5\r\n".encode(encoding))
    settings = parse_settings(["exploiter.tau=0.1", f"config={path}"])
    assert settings == {"frames": 1000, "exploiter": {"lr": 3e-4, "tau": 0.1}}


def test_run_config_reproduces_weights(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    assert main(["train", "env=CartPole-v1", "frames=200", "seed=3", f"out={first}"]) == 0
    assert main(["train", f"config={first / 'config.yaml'}", f"out={second}"]) == 0
    assert not find_changed_keys(load_agent(first), clone_state_dict(load_agent(second)))


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("frame=10", "Did you mean 'frames'"),
        ("frames=many", "frames"),
        ("CartPole-v1", "KEY=VALUE"),
        ("seed=0,1", "several values"),
        ("exploiter.hidden=[8", "Cannot read"),
        ("env=HalfCheeta-v5", "HalfCheetah"),
        ("env=a:b:c", "a:b:c"),
        ("env_kwargs.num_envs=2", "num_envs"),
        ("env_kwargs.max_episode_steps=0", "max_episode_steps"),
        ("exploiter.lr=???", "exploiter.lr"),
        ("out=${x", "Cannot read"),
        ("exploiter.members=1", "ensemble of one"),
        ("exploiter.gamma=2", "between 0 and 1"),
        ("buffer_size=1e12", "Use buffer_size="),
        ("device=cuda:99", "Use device=cpu"),
        ("out=/dev/null/run", "Set out to another directory"),
        ("logger=tensorbord", "Did you mean 'tensorboard'"),
        ("config=missing.yaml", "missing.yaml"),
    ],
)
def test_bad_input_prints_one_line_error(argument, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["train", argument]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


def test_settings_can_follow_flag(capsys, tmp_path):
    assert main(["train", "env=CartPole-v1", "-m", "sed=0,1", f"out={tmp_path}"]) == 2
    assert "Did you mean 'seed'" in capsys.readouterr().err


def test_run_config_replaces_script_defaults_and_is_visible_to_interpolation(tmp_path):
    assert main(["train", "env=CartPole-v1", "frames=1", "seed=3", f"out={tmp_path}"]) == 0
    path, defaults = str(tmp_path / "config.yaml"), {"env": "DeepSea-v0", "source": {"lr": 1}, "out": "runs/script"}
    settings = parse_settings([f"config={path}", "env_kwargs.mapping_seed=${seed}"], defaults)
    assert settings == {"config": path, "out": "runs/script", "env_kwargs": {"mapping_seed": 3}}
