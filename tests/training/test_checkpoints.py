"""Damaged, missing and foreign entries in ``checkpoints/``, and failures of the file system."""

import errno
import os
import shutil
import stat

import numpy as np
import pytest

from seren_torchrl import Interrupted, SerenError, SetupError, load_agent
from seren_torchrl.cli.main import main
from seren_torchrl.training.checkpoints import Checkpoints
from tests.helpers import FixedLengthEnv
from tests.training.helpers import assert_same_run, train_small_run


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    """An uninterrupted run with checkpoints at frames 140 and 160. Tests must not change it."""
    run_directory = tmp_path_factory.mktemp("finished")
    train_small_run(run_directory, checkpoint_seconds=0)
    return run_directory


def damage_checkpoint(checkpoint, damage, part_name):
    (path,) = checkpoint.glob(f"*/*-{part_name}/state.npz")
    content = path.read_bytes()
    middle = len(content) // 2 if part_name == "agent" else content.index(b"moments")
    if damage == "missing":
        shutil.rmtree(checkpoint)
    elif damage == "no manifest":
        (checkpoint / "manifest.json").unlink()
    elif damage == "pickle":
        np.savez(path, tree=np.array([FixedLengthEnv], object))
    else:
        path.write_bytes(content[:middle] + (b"" if damage == "truncated" else b"M" + content[middle + 1 :]))


@pytest.mark.parametrize("damage", ["changed byte", "truncated", "no manifest", "pickle"])
def test_resume_falls_back_from_a_damaged_checkpoint(damage, finished_run, tmp_path, stop_at, caplog):
    stop_at(100)
    with pytest.raises(Interrupted):
        train_small_run(tmp_path, checkpoint_seconds=0)
    newest = Checkpoints(tmp_path / "checkpoints").list_paths()[0]
    damage_checkpoint(newest, damage, "learning")
    train_small_run(tmp_path)
    assert f"{newest} is damaged" in caplog.text and "from frame 80" in caplog.text
    assert_same_run(tmp_path, finished_run)


@pytest.mark.parametrize("damage", ["truncated", "no manifest", "missing"])
def test_results_need_the_last_checkpoint_which_training_repairs(damage, finished_run, tmp_path, capsys):
    shutil.copytree(finished_run, tmp_path, dirs_exist_ok=True)
    damage_checkpoint(tmp_path / "checkpoints/checkpoint-000000000160", damage, "agent")
    with pytest.raises(SetupError, match=r"checkpoint-000000000160 is (damaged|missing)"):
        load_agent(tmp_path)
    for command in ("export", "eval"):
        assert main([command, str(tmp_path)]) == 2
        assert "checkpoint-000000000160 is" in capsys.readouterr().err
    assert not (tmp_path / "policy.pt2").exists()
    train_small_run(tmp_path)
    assert_same_run(tmp_path, finished_run)


def test_foreign_entries_are_ignored_and_kept(finished_run, tmp_path):
    train_small_run(tmp_path, frames=80)
    directory = tmp_path / "checkpoints"
    newest = directory / "checkpoint-000000000080"
    copies = [f"{newest.name} copy", f"{newest.name}.bak", f".{newest.name}.backup-mine", "checkpoint-best"]
    copies += ["checkpoint-80", "checkpoint-999999999999", "checkpoint-000000000160.torchrl"]
    files = ["checkpoint-000000000500", "checkpoint-notes.txt", ".checkpoint-notes", f"{newest.name}.zip"]
    for name in copies:
        shutil.copytree(newest, directory / name)
    for name in files:
        (directory / name).write_text("a user's file")
    train_small_run(tmp_path)
    assert_same_run(tmp_path, finished_run)
    assert {path.name for path in directory.iterdir()} == {*copies, *files, newest.name, "checkpoint-000000000160"}


def test_results_without_a_checkpoint_are_not_overwritten(finished_run, tmp_path):
    shutil.copytree(finished_run, tmp_path, dirs_exist_ok=True)
    shutil.rmtree(tmp_path / "checkpoints")
    with pytest.raises(SetupError, match="no checkpoint"):
        train_small_run(tmp_path, frames=200)
    assert train_small_run(tmp_path)["frames"] == 160


@pytest.mark.parametrize("error_number", [errno.ENOSPC, errno.EACCES])
def test_failed_write_keeps_the_last_checkpoint(error_number, finished_run, tmp_path, monkeypatch):
    savez, call_indices = np.savez, iter(range(999))

    def savez_or_fail(file, **arrays):
        if next(call_indices) < 3 * 5 + 1:
            return savez(file, **arrays)
        file.write(b"PK")
        raise OSError(error_number, os.strerror(error_number))

    message = rf"frame 100: {os.strerror(error_number)}.*0080 is kept"
    with monkeypatch.context() as patch, pytest.raises(SerenError, match=message) as error:
        patch.setattr(np, "savez", savez_or_fail)
        train_small_run(tmp_path, checkpoint_seconds=0)
    assert ("disk space" in str(error.value)) == (error_number == errno.ENOSPC)
    train_small_run(tmp_path)
    assert_same_run(tmp_path, finished_run)


@pytest.mark.parametrize(
    ("error_number", "directories_only", "is_fatal"),
    [(errno.EINVAL, False, False), (errno.ENOTSUP, False, False), (errno.EIO, True, False), (errno.EIO, False, True)],
)
def test_fsync_stops_a_run_only_if_data_is_lost(error_number, directories_only, is_fatal, tmp_path, monkeypatch):
    def fail_fsync(descriptor):
        if not directories_only or stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(os, "fsync", fail_fsync)
    if is_fatal:
        with pytest.raises(SerenError, match=r"Input/output error\. Fix that"):
            train_small_run(tmp_path, frames=20)
    else:
        train_small_run(tmp_path, frames=20)
        assert load_agent(tmp_path).frames == 20
