"""Each logger, against its real package, on local files."""

import csv
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from seren_torchrl import SetupError, train
from seren_torchrl.training import loggers


def train_with_logger(name, out):
    """Return the ``(frames, eval_return)`` of a run that was extended twice, once from an older checkpoint."""
    pytest.importorskip(name)
    environ = {key: value for key, value in os.environ.items() if not key.startswith(("MLFLOW", "WANDB"))}
    environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(out.parent)}
    script = (
        "import shutil\nfrom seren_torchrl import train\n"
        "for frames in (40, 60, 80):\n"
        f"    train('CartPole-v1', frames=frames, eval={{'interval': 20}}, logger='{name}', out='run')\n"
        "    frames == 60 and shutil.rmtree('run/checkpoints/checkpoint-000000000060')"
    )
    result = subprocess.run([sys.executable, "-c", script], cwd=out.parent, env=environ, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    rows = csv.DictReader((out / "metrics.csv").read_text().splitlines())
    return [(int(row["frames"]), pytest.approx(float(row["eval_return"]))) for row in rows]


def test_tensorboard_receives_each_row_once(tmp_path):
    expected = train_with_logger("tensorboard", tmp_path / "run")
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(tmp_path / "run/tensorboard")).Reload().Scalars("eval_return")
    assert [(event.step, event.value) for event in events] == expected


@pytest.mark.filterwarnings("ignore")
def test_mlflow_receives_each_row_once(tmp_path):
    expected = train_with_logger("mlflow", tmp_path / "run")
    with closing(sqlite3.connect(tmp_path / "run/mlflow.db")) as connection:
        assert (
            connection.execute("select step, value from metrics where key = 'eval_return' order by step").fetchall()
            == expected
        )


@pytest.mark.filterwarnings("ignore")
def test_wandb_resumes_the_same_run(tmp_path):
    train_with_logger("wandb", tmp_path / "run")
    files = list(tmp_path.glob("run/wandb/offline-run-*/run-*.wandb"))
    assert len({path.name for path in files}) == 1  # One run id for all continuations.
    assert all(b"eval_return" in path.read_bytes() for path in files)


def test_missing_package_is_rejected_before_training(tmp_path, monkeypatch):
    monkeypatch.setattr(loggers, "find_spec", lambda name: None)
    with pytest.raises(SetupError, match=r"pip install.*wandb"):
        train("CartPole-v1", logger="wandb", out=tmp_path / "run")
    assert not list(tmp_path.iterdir())
