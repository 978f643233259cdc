"""Locks a run directory and writes its files."""

import csv
import io
import json
import math
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from secrets import token_hex
from typing import Any

from filelock import FileLock, Timeout

from seren_torchrl._utils.errors import SerenError, SetupError
from seren_torchrl._utils.files import describe_write_error, write_atomically
from seren_torchrl.config.record import RunRecord, read_record, read_summary
from seren_torchrl.config.schema import Config
from seren_torchrl.training.checkpoints import Checkpoints


def has_started(path: Path) -> bool:
    """Return whether ``path`` holds a run that has collected frames or results, and so must not be overwritten."""
    has_frames = any(
        int(checkpoint.name.partition("-")[2]) for checkpoint in Checkpoints(path / "checkpoints").list_paths()
    )
    has_results = (path / "metrics.csv").exists() or (path / "summary.json").exists()
    return (path / "config.yaml").exists() and (has_frames or has_results)


def read_finished_summary(path: Path, config: Config) -> dict[str, Any] | None:
    """Return the summary of the run in ``path`` if it has reached ``config.frames`` or ``config.eval.stop_at``."""
    summary = read_summary(path)
    if summary is None or summary["frames"] > config.frames:
        return None
    return summary if summary["frames"] == config.frames or config.eval.should_stop(summary["eval_return"]) else None


def make_default_path(config: Config) -> Path:
    """Return a new directory under ``runs/``, for a run without ``out``."""
    env_name = re.sub(r"[^\w.-]+", "_", config.env).strip("_")
    return Path("runs", f"{env_name}-{config.method}-seed{config.seed}-{datetime.now():%Y%m%d-%H%M%S}-{token_hex(2)}")


class RunDirectory:
    """Creates the directory ``path`` and locks it for one run, until :meth:`close`.

    Args:
        path: A new or empty directory, or one that holds a run.
        record: The run's settings, which are written to ``config.yaml`` and into every checkpoint.
        started: The result of :func:`has_started` when ``record`` was resolved.
    """

    def __init__(self, path: Path, record: RunRecord, started: bool) -> None:
        self.path, self.started = path, started
        self._config_text = record.to_yaml()
        self.checkpoints = Checkpoints(path / "checkpoints", metadata={"config": self._config_text})
        self._lock = FileLock(path / ".lock", timeout=0)
        busy_error = SetupError(f"Another run is using {path}. Wait for it, or set out to another directory.")
        try:
            path.mkdir(parents=True, exist_ok=True)
            names = [entry.name for entry in path.iterdir() if not entry.name.startswith(".")]
            if names and ("config.yaml" not in names or not read_record(path / "config.yaml").format_version):
                raise SetupError(f"{path} is not empty, and holds no run to continue. Set out to another directory.")
            self._lock.acquire()
        except Timeout as error:
            raise busy_error from error
        except OSError as error:
            raise SetupError(
                f"Cannot write the run to {path}: {error.strerror}. Set out to another directory."
            ) from error
        if has_started(path) != started:
            self.close()
            raise busy_error

    def close(self) -> None:
        self._lock.release()

    def write_config(self) -> None:
        """Write ``config.yaml``. If a finished run is being extended, keep its summary as ``summary-FRAMES.json``."""
        if summary := read_summary(self.path):
            (self.path / "summary.json").replace(self.path / f"summary-{int(summary['frames'])}.json")
        self._write_file("config.yaml", self._config_text)

    def write_metrics(self, rows: Sequence[Mapping[str, float]]) -> None:
        """Write all of ``metrics.csv``, with NaN as an empty cell."""
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(rows[0])
        for row in rows:
            writer.writerow(map(_format_cell, row.values()))
        self._write_file("metrics.csv", text.getvalue())

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        self._write_file("summary.json", json.dumps(summary, indent=2) + "\n")

    def _write_file(self, name: str, text: str) -> None:
        try:
            write_atomically(self.path / name, text)
        except OSError as error:
            raise SerenError(f"Cannot write {self.path / name}: {describe_write_error(error)}") from error


def _format_cell(value: float) -> str:
    return str(value) if isinstance(value, int) else "" if math.isnan(value) else f"{value:.6g}"
