"""A run's checkpoints: TorchRL's checkpoint format, with checksummed files that hold no code."""

import json
import logging
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from torchrl.checkpoint import Checkpoint, CheckpointAdapter, CheckpointError
from torchrl.envs import EnvBase

from seren_torchrl._utils.errors import SerenError, SetupError
from seren_torchrl._utils.files import describe_write_error, sync_to_disk
from seren_torchrl.data.arrays import load_state, save_state
from seren_torchrl.envs.normalizers import EnvNormalizers

logger = logging.getLogger(__name__)

_PART_NAMES = ("agent", "learning", "run")
_CHECKPOINT_NAME = r"checkpoint-[0-9]{12}"
_TEMPORARY_NAME = re.compile(rf"\.({_CHECKPOINT_NAME})\.(stage|backup|delete)-[0-9a-f]{{32}}")
_READ_ERRORS = (CheckpointError, OSError, ValueError, AttributeError, KeyError, TypeError)


class Checkpoints:
    """The two latest checkpoints of a run. Each has the parts ``"agent"``, ``"learning"`` and ``"run"``.

    Any other entry of ``directory``, such as a user's backup, is ignored and never deleted.
    """

    def __init__(self, directory: Path, metadata: Mapping[str, Any] | None = None) -> None:
        self.directory = directory
        self._metadata = metadata or {}  # Added to the manifest of each checkpoint that is saved.
        self._latest_paths: list[Path] = []  # The last two that this object has resumed from or saved.

    def list_paths(self) -> list[Path]:
        """Return the checkpoints' directories, newest first."""
        return sorted(filter(_is_checkpoint, self.directory.glob("checkpoint-*")), reverse=True)

    def save(self, frames: int, parts: Mapping[str, Any]) -> None:
        """Write a checkpoint, flush it to disk, and then delete all others but its predecessor."""
        path = self._get_path(frames)
        try:
            if path.exists() and not _is_checkpoint(path):
                _rename_with_prefix(path, "moved")
            _make_checkpoint(parts).save(path, metadata={"frames": frames, **self._metadata})
            for written_path in (*path.rglob("*"), path, self.directory):
                sync_to_disk(written_path)
            if self._latest_paths[-1:] != [path]:
                self._latest_paths = [*self._latest_paths[-1:], path]
            # If the newest checkpoint was rewritten, its predecessor is the second newest.
            retained_paths = self._latest_paths if len(self._latest_paths) == 2 else [path, *self.list_paths()[:2]]
            for old_path in set(self.list_paths()).difference(retained_paths):
                shutil.rmtree(old_path.rename(old_path.with_name(f".{old_path.name}.delete-{uuid4().hex}")))
        except OSError as error:
            kept_note = f" {self.list_paths()[0]} is kept." if self.list_paths() else ""
            raise SerenError(
                f"Cannot write the checkpoint at frame {frames}: {describe_write_error(error)}{kept_note}"
            ) from error

    def load(self, *part_names: str) -> dict[str, Any]:
        """Return the named parts of the run's last checkpoint. If it is damaged or missing, raise ``SetupError``."""
        paths = self.list_paths()
        if not paths:
            raise SetupError(f"There is no checkpoint in {self.directory}. Restore a copy, or train the run again.")
        remedy = "Restore a copy, or repeat the training command to retrain from the previous checkpoint."
        if (final_path := self._get_final_path()) and final_path > paths[0]:
            raise SetupError(f"{final_path} is missing, though summary.json reports that frame. {remedy}")
        try:
            return _read_parts(paths[0], *part_names)
        except _READ_ERRORS as error:
            raise SetupError(f"{paths[0]} is damaged ({' '.join(str(error).split())}). {remedy}") from error

    def needs_repair(self) -> bool:
        """Return whether the run has checkpoints, but its last one is damaged or missing."""
        try:
            self.load(*_PART_NAMES)
        except SetupError:
            return bool(self.list_paths())
        return False

    def load_for_resume(self, frames: int | None = None) -> dict[str, Any]:
        """Return all parts of the newest intact checkpoint, or of the one at ``frames``. Needs the run's lock.

        Damaged checkpoints are renamed, and the temporary directories of an interrupted save are deleted.
        """
        for path in sorted(self.directory.glob(".checkpoint-*")):
            if match := _TEMPORARY_NAME.fullmatch(path.name):
                # A backup is the only copy if the process was killed while it replaced a checkpoint.
                is_only_copy = match[2] == "backup" and not path.with_name(match[1]).exists()
                path.rename(path.with_name(match[1])) if is_only_copy else shutil.rmtree(path)
        damaged_paths = []
        for path in self.list_paths() if frames is None else set(self.list_paths()) & {self._get_path(frames)}:
            try:
                parts = _read_parts(path, *_PART_NAMES)
            except _READ_ERRORS as error:
                logger.warning(f"{path} is damaged, so it is not used. {error}")
                damaged_paths.append(path)
                continue
            for damaged_path in damaged_paths:
                _rename_with_prefix(damaged_path, "damaged")
            self._latest_paths = [path]
            return parts
        cause = "every checkpoint is damaged" if damaged_paths else "there is no checkpoint"
        raise SetupError(f"In {self.directory}, {cause}. Restore a copy, or set out to another directory.")

    def _get_path(self, frames: int) -> Path:
        return self.directory / f"checkpoint-{frames:012d}"

    def _get_final_path(self) -> Path | None:
        """Return the path of the checkpoint that the run's summary reports, if it has a summary."""
        with suppress(*_READ_ERRORS):
            return self._get_path(json.loads((self.directory.parent / "summary.json").read_bytes())["frames"])
        return None


def restore_normalizers(env: EnvBase, checkpoints: Checkpoints) -> None:
    """Give the normalizers inside ``env`` the statistics of the run's last checkpoint, and freeze them."""
    normalizers = EnvNormalizers(env)
    if normalizers.running_names or checkpoints.list_paths():
        normalizers.load_state_dict(checkpoints.load("run")["run"].get("normalizers"))
        normalizers.freeze()


class _ArraysAdapter(CheckpointAdapter):
    """Replaces TorchRL's adapter, which has no checksums, unpickles some payloads, and gets SIGBUS on a full disk."""

    adapter_id = "seren_torchrl.arrays"

    def save(self, component: Any, path: Path, **_: Any) -> None:
        path.mkdir(parents=True)
        save_state(path / "state.npz", component)

    def load(self, component: Any, path: Path, **_: Any) -> Any:
        return load_state(path / "state.npz")


def _is_checkpoint(path: Path) -> bool:
    if not (re.fullmatch(_CHECKPOINT_NAME, path.name) and path.is_dir()):
        return False
    with suppress(*_READ_ERRORS):  # A damaged manifest, or one of format 1 or 2, has no frame count to compare.
        return Checkpoint.manifest(path)["metadata"]["frames"] == int(path.name[-12:])
    return True


def _rename_with_prefix(path: Path, prefix: str) -> None:
    path.rename(path.with_name(f"{prefix}-{path.name}-{uuid4().hex[:6]}"))


def _read_parts(path: Path, *part_names: str) -> dict[str, Any]:
    return _make_checkpoint({name: {} for name in part_names}).load(path).values


def _make_checkpoint(parts: Mapping[str, Any]) -> Checkpoint:
    checkpoint = Checkpoint()
    for name, part in parts.items():
        checkpoint.register(name, part, adapter=_ArraysAdapter())
    return checkpoint
