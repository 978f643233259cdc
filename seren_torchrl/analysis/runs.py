"""Finds and reads run directories. Nothing that their files name is imported, unpickled or interpolated."""

import csv
import io
import json
import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.config.nested import flatten_settings
from seren_torchrl.config.record import read_run_record, read_summary

_REQUIRED_SETTINGS = {"env": str, "method": str, "seed": int, "frames": int}
_COLUMNS = ("frames", "seconds", "eval_return", "success_rate", "switch_rate", "uncertainty", "cost")


@dataclass(frozen=True, eq=False)
class Run:
    """The contents of one run directory.

    Attributes:
        settings: The resolved settings, by dotted key.
        metrics: The columns that reports use, sorted by frames, with NaN for unknown values.
        summary: The contents of ``summary.json``, or None if the run has not finished.
        overridden_keys: The settings that the user changed from their presets.
        fingerprint: Identifies an environment or an uncertainty function that was created in Python.
    """

    path: Path
    settings: dict[str, Any]
    metrics: dict[str, np.ndarray]
    summary: dict[str, Any] | None
    overridden_keys: set[str] = field(default_factory=set)
    fingerprint: dict[str, Any] = field(default_factory=dict)

    @property
    def seed(self) -> int:
        return self.settings["seed"]

    @property
    def finished(self) -> bool:
        return self.summary is not None

    @property
    def frames(self) -> int:
        """The configured frame count, or the frame at which ``eval.stop_at`` ended the run."""
        may_have_stopped = self.finished and self.settings.get("eval.stop_at") is not None
        return self.evaluated_frames if may_have_stopped else self.settings["frames"]

    @property
    def ended_early(self) -> bool:
        return self.frames < self.settings["frames"]

    @property
    def evaluated_frames(self) -> int:
        """The frame count at the latest evaluation."""
        return int(np.nan_to_num(self.get_final_value("frames")))

    def get_final_value(self, column: str) -> float:
        """Return ``column`` from the summary, or else from the latest evaluation, or else NaN."""
        value = (self.summary or {}).get(column)
        if not isinstance(value, int | float):
            value = self.metrics[column][-1] if len(self.metrics[column]) else math.nan
        return float(value) if math.isfinite(value) else math.nan


def find_runs(directories: Iterable[str | os.PathLike[str]]) -> list[Run]:
    """Return every run in or below ``directories``, once each. Raise ``SetupError`` if a directory has none."""
    runs: dict[Path, Run | None] = {}
    for directory in map(Path, map(os.path.expanduser, directories)):
        if not os.path.isdir(directory):
            raise SetupError(f"{directory} is not a directory. Pass a run directory, or one that contains runs.")
        candidates = dict(_find_config_directories(directory))
        runs |= {real_path: _read_run(path) for real_path, path in candidates.items() if real_path not in runs}
        if not any(runs[real_path] for real_path in candidates):
            raise SetupError(f"No run in or below {directory}: found no config.yaml written by seren train.")
    if not runs:
        raise SetupError("Pass at least one run directory.")
    return [run for run in runs.values() if run]


def _find_config_directories(root: Path) -> Iterator[tuple[Path, Path]]:
    """Yield the resolved and the unresolved path of each directory that has a ``config.yaml``."""
    visited = set()
    for directory, subdirectories, file_names in os.walk(root, followlinks=True):
        real_path = Path(directory).resolve()
        subdirectories[:] = [] if real_path in visited else sorted(name for name in subdirectories if name[0] != ".")
        if "config.yaml" in file_names and real_path not in visited:
            yield real_path, Path(directory)
        visited.add(real_path)


def _read_run(directory: Path) -> Run | None:
    record, metrics_path = read_run_record(directory), directory / "metrics.csv"
    settings = dict(flatten_settings(record.values))
    if invalid_keys := [key for key, kind in _REQUIRED_SETTINGS.items() if not isinstance(settings.get(key), kind)]:
        if not metrics_path.exists():
            return None  # A user's own settings file.
        raise SetupError(f"Cannot read {directory / 'config.yaml'}: it has no valid {', '.join(invalid_keys)}.")
    # Read the summary first, so that a run that ends meanwhile is not reported as finished with rows missing.
    summary = read_summary(directory)
    try:
        data = metrics_path.read_bytes() if metrics_path.exists() else b""
        metrics = _parse_metrics(data.decode(json.detect_encoding(data)), finished=summary is not None)
    except (OSError, ValueError, csv.Error) as error:
        raise SetupError(f"Cannot read {metrics_path}: {' '.join(str(error).split())}") from error
    overridden_keys = dict(flatten_settings(record.overrides)).keys() - set(record.overrides_at_default)
    return Run(directory, settings, metrics, summary, overridden_keys, record.fingerprint)


def _parse_metrics(text: str, finished: bool) -> dict[str, np.ndarray]:
    header_line, *data_lines = text.strip().splitlines() or [""]
    delimiter = csv.Sniffer().sniff(header_line, delimiters=",;\t").delimiter if data_lines else ","
    lines = [row for row in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter) if "".join(row).strip()]
    header, *rows = lines or [[]]
    header = [name.strip() for name in header]
    if rows and not {"frames", "eval_return"} <= set(header):
        raise ValueError("its first line must name the columns frames and eval_return.")
    # The trainer ends every line with LF, so an unterminated last line is incomplete.
    if rows and not finished and not text.endswith("\n") and "\r" not in text:
        rows[-1:] = [rows[-1][:-1]] if len(rows[-1]) == len(header) else []
    decimal_mark = "." if "." in text else ","
    records = [dict(zip(header, row, strict=False)) for row in rows]
    table = {name: np.array([_parse_number(row.get(name, ""), decimal_mark) for row in records]) for name in _COLUMNS}
    frames, order = np.unique(table["frames"], return_index=True)
    return {name: column[order[np.isfinite(frames)]] for name, column in table.items()}


def _parse_number(cell: str, decimal_mark: str) -> float:
    try:
        value = float(cell.replace(decimal_mark, ".").strip() or "nan")
    except ValueError:
        raise ValueError(f"{cell!r} is not a number.") from None
    return value if math.isfinite(value) else math.nan
