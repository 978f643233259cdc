"""Converts settings that hold Python objects to and from the plain values of ``config.yaml``."""

import os
import zlib
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from torchrl.envs import EnvBase

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.config.nested import Settings
from seren_torchrl.config.record import is_network_key
from seren_torchrl.envs.layers import unwrap_env
from seren_torchrl.training.fingerprint import get_value_fingerprint


def serialize_value(value: Any) -> Any:
    """Convert ``value`` to YAML's types. An object that has no such form becomes ``{"__python__": name}``."""
    if isinstance(value, Mapping):
        return {str(key): serialize_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [serialize_value(item) for item in value]
        return {"__tuple__": items} if isinstance(value, tuple) else items
    if isinstance(value, np.generic | os.PathLike):
        return value.item() if isinstance(value, np.generic) else os.fspath(value)
    if value is None or type(value) in (bool, int, float, str):
        return value
    return {"__python__": _get_object_name(value)}


def deserialize_value(value: Any) -> Any:
    """Invert :func:`serialize_value`. Raise ``SetupError`` for an object that was only named."""
    if isinstance(value, list):
        return [deserialize_value(item) for item in value]
    if not isinstance(value, Mapping):
        return value
    if "__python__" in value:
        raise SetupError(
            f"The environment took {value['__python__']}, which was made in Python. Pass an instance as env."
        )
    if "__tuple__" in value:
        return tuple(deserialize_value(value["__tuple__"]))
    return {key: deserialize_value(item) for key, item in value.items()}


def serialize_networks(settings: Mapping[str, Any], prefix: str = "") -> Settings:
    """Return ``settings`` with each user's network as ``"module:name"``, or as a name and a checksum if it has none."""
    serialized = {}
    for name, value in settings.items():
        if is_network_key(f"{prefix}{name}"):
            value = _serialize_callable(value) if callable(value) else serialize_value(value)
        elif isinstance(value, Mapping) and not prefix:
            value = serialize_networks(value, f"{name}.")
        serialized[name] = value
    return serialized


def describe_env(source: Any, env: EnvBase) -> str:
    """Return ``<name arguments>`` for the environment ``env``, which was made in Python from ``source``."""
    simulator = unwrap_env(env)
    spec = getattr(simulator, "spec", None)
    is_partial = isinstance(source, partial)
    keywords = {**getattr(spec, "kwargs", {}), **(source.keywords if is_partial else {})}
    arguments = [str(serialize_value(value)) for value in (source.args if is_partial and spec is None else ())]
    arguments += [f"{name}={serialize_value(value)}" for name, value in keywords.items()]
    return f"<{' '.join([getattr(spec, 'id', type(simulator).__name__), *arguments])}>"


def _serialize_callable(function: Any) -> Any:
    module, name = getattr(function, "__module__", None), getattr(function, "__qualname__", "<>")
    if module not in (None, "__main__") and name.isidentifier():
        return f"{module}:{name}"
    return {"__python__": f"{getattr(function, '__name__', type(function).__name__)} {get_value_fingerprint(function)}"}


def _get_object_name(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"array {zlib.crc32(value.tobytes()):08x}"
    if isinstance(value, partial):
        return f"{_get_object_name(value.func)} {serialize_value([*value.args, value.keywords])}"
    return getattr(value, "__name__", type(value).__name__)
