"""Conversion of nested dictionaries to validated dataclasses."""

from collections.abc import Mapping
from dataclasses import Field, fields, is_dataclass, replace
from typing import Any

from omegaconf import MISSING, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from seren_torchrl._utils.errors import SetupError, make_unknown_name_error
from seren_torchrl.config.nested import Settings, merge_nested
from seren_torchrl.config.schema import COMPONENT_GROUPS, Config

_GROUPS = (*COMPONENT_GROUPS, "eval", "augment", "env_kwargs")


def convert_omegaconf(value: Any) -> Any:
    """Return ``value`` with every OmegaConf container in it replaced by dictionaries and lists."""
    if OmegaConf.is_config(value):
        try:
            return OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
        except OmegaConfBaseException as error:
            raise SetupError(f"Bad value for {error.full_key}: {str(error).splitlines()[0]}") from error
    if type(value) is dict:
        return {key: convert_omegaconf(item) for key, item in value.items()}
    return type(value)(map(convert_omegaconf, value)) if type(value) in (list, tuple) else value


def merge_settings(*layers: Mapping[str, Any]) -> Settings:
    """Merge ``layers`` as ``merge_nested`` does, after checking that each group is a mapping."""
    layers = tuple(map(convert_omegaconf, layers))
    for key, value in (item for layer in layers for item in layer.items()):
        if key in _GROUPS and not isinstance(value, Mapping):
            raise SetupError(f"{key} is a group of settings. Set one of them, as in {key}.NAME=VALUE.")
    return merge_nested(*layers)


def parse_run_settings(settings: Mapping[str, Any]) -> Config:
    """Validate the settings that do not depend on an environment, over the schema's defaults and without presets.

    The ``exploiter``, ``explorer``, ``switcher`` and ``source`` groups of the result are None.
    """
    values = {key: value for key, value in merge_settings(settings).items() if key not in COMPONENT_GROUPS}
    config = parse_dataclass(Config, values)
    if config.collector_backend == "ray" and not config.collectors:
        raise SetupError("collector_backend=ray needs workers. Set their number, as in collectors=2.")
    return config


def parse_dataclass[Schema](schema: type[Schema], values: Mapping[str, Any], prefix: str = "") -> Schema:
    """Create ``schema`` from ``values``. Raise ``SetupError`` for an unknown key, a wrong type or a bad value."""
    entries = {entry.name: entry for entry in fields(schema) if entry.name != "overrides"}  # type: ignore[arg-type]
    plain_values, object_values = {}, {}
    for key, value in values.items():
        if key not in entries:
            raise make_unknown_name_error("setting", f"{prefix}{key}", (prefix + name for name in entries))
        entry = entries[key]
        if is_dataclass(entry.type):
            object_values[key] = parse_dataclass(entry.type, value, f"{prefix}{key}.")  # type: ignore[arg-type]
        elif entry.metadata.get("is_code"):
            object_values[key] = value
        else:
            plain_values[key] = _normalize_value(value, entry, prefix + key)
    try:
        config: Any = OmegaConf.to_object(OmegaConf.merge(schema, plain_values))
    except OmegaConfBaseException as error:
        name = f"{prefix}{error.full_key}" if error.full_key else "a setting"
        raise SetupError(f"Bad value for {name}: {str(error).splitlines()[0]}") from error
    for key in plain_values:
        _validate_value(getattr(config, key), entries[key], prefix + key)
    return replace(config, **object_values)


def _normalize_value(value: Any, entry: Field[Any], name: str) -> Any:
    """Reject what OmegaConf would misreport, and convert a count such as ``1e5`` to an integer."""
    if isinstance(value, str) and value == MISSING:
        raise SetupError(f"{name} needs a value in place of {MISSING}.")
    if getattr(entry.type, "__origin__", None) is list and not isinstance(value, list | tuple):
        raise SetupError(f"{name} must be a list, such as [64,64], not {value}.")
    is_count = entry.type in (int, int | None) and isinstance(value, float) and value.is_integer()
    return int(value) if is_count else value


def _validate_value(value: Any, entry: Field[Any], name: str) -> None:
    choices, constraint = entry.metadata.get("choices"), entry.metadata.get("constraint")
    if value is not None and choices is not None and value not in choices():
        raise make_unknown_name_error(name, value, choices())
    if value is not None and constraint is not None and not constraint.is_satisfied(value):
        raise SetupError(f"{name} must be {constraint.description}, not {value}.")
