"""Reads and writes a run's ``config.yaml``. Reading imports neither PyTorch nor anything that the file names."""

import json
import re
import zlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.config.migrations import migrate_settings
from seren_torchrl.config.nested import NETWORK_FIELDS, Settings, flatten_settings

FORMAT_VERSION = 3

#: Settings that affect neither learning nor a reported score, so reports do not distinguish runs by them.
EXECUTION_SETTINGS = frozenset(
    ("out", "progress", "logger", "checkpoint_seconds", "device", "threads", "update_mode", "collector_backend")
)
#: The settings that select the task.
ENV_SETTINGS = ("env", "env_kwargs", "env_wrappers", "action_repeat")
#: The value of a fingerprint entry that differs between the environments of one factory.
RANDOM_ENTRY = "random"
#: The entries of ``config.yaml`` that are not settings.
_SECTION_TYPES: dict[str, type] = {
    "overrides": dict,
    "overrides_at_default": list,
    "fingerprint": dict,
    "preprocessing_version": int,
    "checksums": str,
}
_MAX_LISTED_DIFFERENCES = 8
_HEADER = "# To vary this run, edit a copy of this file and pass it as config=. Edited values become overrides.\n"


class _Loader(yaml.CSafeLoader):
    """A safe loader that reads ``3e-4`` as a number, as YAML 1.2 and the command line do."""


class _Dumper(yaml.SafeDumper):
    """A safe dumper that quotes the strings that :class:`_Loader` would read as numbers, and writes no aliases."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


for _resolver in (_Loader, _Dumper):
    _resolver.add_implicit_resolver(
        "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789")
    )


@dataclass(frozen=True)
class RunRecord:
    """The contents of a ``config.yaml``.

    Attributes:
        values: The resolved value of every setting, nested by group.
        overrides: The settings that the user chose, nested by group.
        overrides_at_default: Dotted keys of the overrides that equal their preset, which labels omit.
        fingerprint: Identifies an environment or an uncertainty function that was created in Python.
        preprocessing_version: The argument of :func:`make_env` with which the run was trained.
        format_version: The format in which the file was written, or 0 if it states none.
        edited_keys: Dotted keys whose value has changed since the file was written, found by their checksums. Keys
            of the ``overrides`` section start with ``overrides.``. None if the file has no checksums.
        has_deleted_keys: Whether keys have been deleted since the file was written.
    """

    values: Settings
    overrides: Settings
    overrides_at_default: list[str] = field(default_factory=list)
    fingerprint: dict[str, Any] = field(default_factory=dict)
    preprocessing_version: int = 1
    format_version: int = FORMAT_VERSION
    edited_keys: list[str] | None = None
    has_deleted_keys: bool = False

    def to_yaml(self) -> str:
        """Return the text of ``config.yaml``, in the current format."""
        contents = {"format_version": FORMAT_VERSION, **self.values, "overrides": self.overrides}
        contents |= {name: value for name in ("overrides_at_default", "fingerprint") if (value := getattr(self, name))}
        contents["preprocessing_version"] = self.preprocessing_version
        contents["checksums"] = " ".join(_compute_checksums(self.values, self.overrides).values())
        return _HEADER + yaml.dump(contents, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=118)


def affects_learning(key: str) -> bool:
    """Return whether the setting with the dotted ``key`` must keep its value when a run is resumed."""
    return key.partition(".")[0] not in {*EXECUTION_SETTINGS, "frames", "eval"}


def read_record(path: Path) -> RunRecord:
    """Read the file ``path`` as it is now, including any edits."""
    try:
        return _parse_record(path.read_bytes())
    except OSError as error:
        subdirectories = sorted(child.parent for child in path.parent.glob("*/config.yaml"))
        hint = f"Name one of its runs, such as {subdirectories[0]}" if subdirectories else ""
        raise SetupError(
            f"Cannot read {path}: {error.strerror}. {hint or f'Is {path.parent} a run directory?'}"
        ) from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise SetupError(f"Cannot read {path}: {' '.join(str(error).split())}") from error


def read_run_record(run_directory: Path) -> RunRecord:
    """Read the settings with which the run in ``run_directory`` was trained.

    Raises:
        SetupError: If ``config.yaml`` was edited or replaced in a way that affects learning.
    """
    path = run_directory / "config.yaml"
    record = read_record(path)
    if not record.format_version and (run_directory / "checkpoints").is_dir():
        raise SetupError(f"{path} has no format_version, so it is not the file that the run wrote. Restore it.")
    is_edited = bool(record.edited_keys or record.has_deleted_keys)
    if checkpointed_record := _read_checkpointed_record(run_directory):
        differences = find_differences(checkpointed_record.values, record.values)
        edits = format_differences({key: pair for key, pair in differences.items() if affects_learning(key)})
        record = checkpointed_record if is_edited else record
    elif record.edited_keys is not None:
        keys = [key for key in record.edited_keys if affects_learning(key.removeprefix("overrides."))]
        edits = ", ".join(keys) or ("a setting was deleted" if record.has_deleted_keys else "")
    else:  # Formats 1 and 2 repeat only these settings.
        summary = read_summary(run_directory) or {}
        keys = [key for key in ("env", "method", "recipe", "seed") if key in summary and key in record.values]
        edits = format_differences(
            find_differences(*({key: row[key] for key in keys} for row in (summary, record.values)))
        )
    if edits:
        raise SetupError(
            f"{path} was edited after the run was trained ({edits}). Restore those values. "
            "To train with other settings, pass an edited copy as config=, and another out directory."
        )
    return record


def read_summary(run_directory: Path) -> dict[str, Any] | None:
    """Read ``summary.json``. Return None if it is absent or incomplete, which means that the run has not finished."""
    path = run_directory / "summary.json"
    try:
        summary = json.loads(path.read_bytes())
    except OSError, ValueError:
        return None
    try:
        if not isinstance(summary, dict):
            raise ValueError("it is not a JSON object.")
        _get_format_version(summary)
    except ValueError as error:
        raise SetupError(f"Cannot read {path}: {error}") from error
    return summary


def find_differences(old_values: Mapping[str, Any], new_values: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Return ``(old, new)`` by dotted key, for each setting that differs. An absent setting counts as None."""
    old, new = dict(flatten_settings(old_values)), dict(flatten_settings(new_values))
    return {
        key: (old.get(key), new.get(key))
        for key in old | new
        if _normalize_value(old.get(key)) != _normalize_value(new.get(key))
    }


def format_differences(differences: Mapping[str, tuple[Any, Any]]) -> str:
    """Format the result of :func:`find_differences` as ``key: old -> new; ...``."""
    texts = [f"{key}: {old} -> {new}" for key, (old, new) in differences.items()]
    omitted_count = len(texts) - _MAX_LISTED_DIFFERENCES
    return "; ".join(texts[:_MAX_LISTED_DIFFERENCES]) + (f", and {omitted_count} more" if omitted_count > 0 else "")


def is_network_key(key: str) -> bool:
    """Return whether the dotted ``key`` is a setting that names a user's network."""
    group, _, name = key.partition(".")
    return name in NETWORK_FIELDS and group != "env_kwargs"


def check_code_is_named(values: Mapping[str, Any], named_keys: Collection[str]) -> None:
    """Raise ``SetupError`` if using a run's ``values`` would import code or read data that only its files name.

    Args:
        values: Settings from a run's files.
        named_keys: Dotted keys of the settings that the user has passed, whose stored values are not used.
    """
    for key, value in flatten_settings(values):
        if key in named_keys or not value:
            continue
        if "${" in str(value):
            raise SetupError(
                f"This run's setting {key} contains an interpolation. Stored settings must be plain values."
            )
        if key == "env" and str(value).startswith("<"):
            raise SetupError(f"This run's environment, {value}, was made in Python. Pass it as env=.")
        if key == "env" and ":" in str(value):
            raise SetupError(f"This run's environment imports a module. If you trust it, add env={value}")
        if key == "env_wrappers" or is_network_key(key):
            subject = "environment has wrappers" if key == "env_wrappers" else "agent has a custom network"
            if "__python__" in str(value):
                raise SetupError(f"This run's {subject}, made in Python. Pass {key} again.")
            raise SetupError(f"This run's {subject}. If you trust the code, add '{key}={format_override_value(value)}'")


def format_override_value(value: Any) -> str:
    """Format ``value`` in the command line's override grammar."""
    if isinstance(value, Mapping):
        items = (f"{str(key).replace(':', r'\:')}:{format_override_value(item)}" for key, item in value.items())
        return f"{{{','.join(items)}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(format_override_value, value))}]"
    return json.dumps(value, ensure_ascii=False)


def _parse_record(text: bytes | str) -> RunRecord:
    contents = yaml.load(text, _Loader)
    values = dict(contents) if isinstance(contents, dict) else {}
    version = _get_format_version(values)
    values.pop("format_version", None)
    values.pop("out", None)
    if version < 3:
        return RunRecord(*migrate_settings(values, max(version, 1)), format_version=version)
    sections = {name: values.pop(name, kind()) for name, kind in _SECTION_TYPES.items()}
    for name, kind in _SECTION_TYPES.items():
        if not isinstance(sections[name], kind):
            raise ValueError(f"{name} must be of type {kind.__name__}.")
    stored, current = set(sections.pop("checksums").split()), _compute_checksums(values, sections["overrides"])
    edited_keys = [key for key, checksum in current.items() if checksum not in stored] if stored else None
    has_deleted_keys = len(stored - set(current.values())) > len(edited_keys or ())
    return RunRecord(
        values, **sections, format_version=version, edited_keys=edited_keys, has_deleted_keys=has_deleted_keys
    )


def _read_checkpointed_record(run_directory: Path) -> RunRecord | None:
    for path in sorted(run_directory.glob(f"checkpoints/checkpoint-{'[0-9]' * 12}/manifest.json"), reverse=True):
        # The checkpoint may be damaged, rotated out meanwhile, or of a format that does not store the settings.
        with suppress(OSError, ValueError, LookupError, TypeError, yaml.YAMLError):
            return _parse_record(json.loads(path.read_bytes())["metadata"]["config"])
    return None


def _get_format_version(contents: Mapping[str, Any]) -> int:
    version = contents.get("format_version", 0)
    if not isinstance(version, int):
        raise ValueError(f"its format_version is {version!r}, which is not an integer.")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"its format_version is {version!r}, and this release reads up to {FORMAT_VERSION}. Upgrade seren-torchrl."
        )
    return version


def _compute_checksums(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, str]:
    """Return a checksum for each setting, so that an edit is found without the presets that produced the value."""
    leaves = [*flatten_settings(values), *flatten_settings(overrides, "overrides.")]
    return {key: f"{zlib.crc32(ascii([key, _normalize_value(value)]).encode()):08x}" for key, value in leaves}


def _normalize_value(value: Any) -> Any:
    """Return a form of ``value`` whose ``repr`` does not depend on key order or on a number's type."""
    if isinstance(value, Mapping):
        return sorted((str(key), ascii(_normalize_value(item))) for key, item in value.items())
    if isinstance(value, list | tuple):
        return [_normalize_value(item) for item in value]
    if isinstance(value, float):
        return int(value) if value.is_integer() else (str(value),)
    return value
