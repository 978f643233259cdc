"""Parses ``key=value`` arguments into a nested dictionary of settings."""

import os
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any, cast

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.config.nested import Settings
from seren_torchrl.config.record import read_record
from seren_torchrl.config.schema import COMPONENT_GROUPS

# Ids and paths are not parsed: Hydra's grammar would reject many, and would read "007" as 7.
_VERBATIM_KEYS = ("env", "out", "config")
_SWEEP_ARGUMENT_NAMES = {"out": "out", "jobs": "jobs", "hydra/launcher": "launcher"}


def parse_settings(arguments: Sequence[str], defaults: Settings | None = None) -> Settings:
    """Parse ``arguments``, in Hydra's override syntax, into the arguments of ``train``.

    They override the YAML file named by ``config=``, which overrides ``defaults``. A run's ``config.yaml`` is not
    merged: its path is returned as ``"config"``.
    """
    choices = [_parse_values(argument) for argument in arguments]
    for argument, values in zip(arguments, choices, strict=True):
        if len(values) > 1:
            raise SetupError(f"'{argument}' gives several values. Add -m to sweep, or write a list such as [64,64].")
        if argument.lstrip("+").startswith(("hydra/", "hydra.")):
            raise SetupError(f"'{argument}' is for sweeps. Add -m.")
    return _build_settings(arguments, [values[0] for values in choices], defaults or {})


def parse_sweep(arguments: Sequence[str], defaults: Settings | None = None) -> dict[str, Any]:
    """Parse the arguments of ``sweep``, with a run for each combination of values such as ``seed=0,1``."""
    arguments = list(
        {argument.partition("=")[0]: argument for argument in arguments}.values()
    )  # Keeps each key's last.
    runs = [_build_settings(arguments, values, defaults or {}) for values in product(*map(_parse_values, arguments))]
    sweep_options = [{name: run.pop(key, None) for key, name in _SWEEP_ARGUMENT_NAMES.items()} for run in runs]
    for options, run in zip(sweep_options, runs, strict=True):
        hydra = run.pop("hydra", {})
        if not isinstance(hydra, dict) or set(hydra) - {"launcher"} or not isinstance(hydra.get("launcher", {}), dict):
            raise SetupError("Of Hydra's settings, a sweep takes hydra/launcher=NAME and hydra.launcher.KEY=VALUE.")
        options["launcher_options"] = hydra.get("launcher")
        if options != sweep_options[0]:
            raise SetupError("out, jobs and the launcher must have a single value in a sweep.")
    return {"over": runs, **sweep_options[0]}


def _build_settings(arguments: Sequence[str], values: Sequence[Any], defaults: Settings) -> Settings:
    overrides = OmegaConf.create()
    for argument, value in zip(arguments, values, strict=True):
        try:
            OmegaConf.update(overrides, argument.partition("=")[0].lstrip("+"), value)
        except (OmegaConfBaseException, ValueError, TypeError) as error:
            raise _make_parse_error(argument, error) from error
    try:
        path = Path(overrides.pop("config")).expanduser() if "config" in overrides else None
        file_settings = _load_yaml(path) if path else {}
        is_in_run_directory = path and path.name == "config.yaml" and path.with_name("checkpoints").is_dir()
        if path is None or not ("format_version" in file_settings or is_in_run_directory):
            return _merge_and_interpolate(defaults, file_settings, overrides)
        stored_values = read_record(path).values
        # A run's file is untrusted, so arguments can refer only to its plain top-level values, as in ${seed}.
        context = {name: value for name, value in stored_values.items() if isinstance(value, int | float | str)}
        context = {name: value for name, value in context.items() if "${" not in str(value)}
        # The stored settings replace a script's defaults, except for entries such as out, which are not stored.
        defaults = {name: value for name, value in defaults.items() if name not in {*stored_values, *COMPONENT_GROUPS}}
        settings = _merge_and_interpolate(context, defaults, overrides)
        return {"config": str(path), **{name: settings[str(name)] for name in (*defaults, *overrides)}}
    except (OmegaConfBaseException, TypeError) as error:
        raise SetupError(f"Cannot combine the settings: {str(error).splitlines()[0]}") from error


def _merge_and_interpolate(*layers: Any) -> Settings:
    return cast(Settings, OmegaConf.to_container(OmegaConf.merge(*layers), resolve=True))


def _parse_values(argument: str) -> list[Any]:
    """Return the values of ``KEY=VALUE``: several for a sweep, and otherwise one."""
    key, equals, text = argument.partition("=")
    if not equals or not key or not text:
        raise SetupError(f"Expected KEY=VALUE, not '{argument}'. See seren train --help.")
    if key in _VERBATIM_KEYS:
        return [text] if key == "out" or os.path.isfile(text) else [item.strip() for item in text.split(",")]
    try:
        parser = OverridesParser.create()
        override = parser.parse_override(argument)
        items = override.sweep_string_iterator() if override.is_sweep_override() else [text]
        values = [parser.parse_override(f"{key}={item}").value() for item in items]
    except HydraException as error:
        raise _make_parse_error(argument, error) from error
    if not values:
        raise SetupError(f"'{argument}' gives no values.")
    return values


def _make_parse_error(argument: str, error: Exception) -> SetupError:
    return SetupError(f"Cannot read '{argument}': {str(error).splitlines()[0]}")


def _load_yaml(path: Path) -> DictConfig:
    try:
        with path.open("rb") as file:  # Given bytes, the YAML parser detects the encoding.
            contents = OmegaConf.load(file)
    except (OSError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise SetupError(f"Cannot read {path} as YAML: {' '.join(str(error).split())}") from error
    if not isinstance(contents, DictConfig):
        raise SetupError(f"{path} must hold 'key: value' lines.")
    return contents
