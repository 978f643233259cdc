"""Saving and restoring the attributes of a Gymnasium environment's layers as plain data, without pickle.

This covers state that outlives an episode, such as a curriculum's level, which replaying one episode cannot restore.
A value is encoded as a JSON scalar, or as a list that starts with its kind.
"""

import copy
import io
import json
import logging
import os
import random
import sys
import zlib
from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Iterator
from enum import Enum
from functools import partial
from inspect import isclass, ismodule, isroutine
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec

from seren_torchrl.envs.encoders import Encoder

#: The kinds without data: a constant, an object with inaccessible state, and an iterator, whose position is not saved.
_CONSTANT, _OPAQUE, _ITERATOR = ["constant"], ["opaque"], ["iterator"]
_CONSTANT_TYPES = (
    gym.Env,
    gym.Space,
    EnvSpec,
    Encoder,
    np.dtype,
    os.PathLike,
    logging.Logger,
    partial,
    range,
    slice,
    bytes,
)
_SEQUENCE_TYPES = {"list": list, "tuple": tuple, "deque": deque, "set": set, "frozenset": frozenset}
_MAX_VALUES, _MAX_DEPTH, _MAX_ARRAY_BYTES, _MAX_CHECKSUM_BYTES = 100_000, 20, 1 << 20, 64 << 20


def list_wrappers(env: gym.Env) -> list[gym.Env]:
    """Return ``env`` and every environment inside it, ending with the simulator."""
    return [env, *list_wrappers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def save_attributes(env: gym.Env) -> list[dict[str, Any]]:
    """Return the encoded attributes of each layer of ``env``."""
    return [_encode_layer(layer) for layer in list_wrappers(env)]


def restore_attributes(env: gym.Env, saved_layers: list[dict[str, Any]]) -> list[str]:
    """Restore the result of :func:`save_attributes`, and return the names of the attributes that still differ.

    A layer that holds an opaque object is only compared, since its numbers may be handles of the old process.
    """
    layers, differing_names = list_wrappers(env), []
    if len(layers) != len(saved_layers):
        return ["wrappers"]
    for layer, saved in zip(layers, saved_layers, strict=True):
        if not has_opaque_state([saved]):
            _decode(layer, ["object", saved])
        for name, encoded in saved.items():
            actual = _encode_attribute(vars(layer).get(name))
            is_comparable = not {json.dumps(actual), json.dumps(encoded)} & {'["constant"]', '["opaque"]'}
            if (is_comparable and not _is_equal(actual, encoded)) or '["iterator"]' in json.dumps(encoded):
                differing_names.append(f"{type(layer).__name__}.{name}")
    return differing_names


def has_opaque_state(saved_layers: list[dict[str, Any]]) -> bool:
    """Return whether the layers hold state that is not in their attributes, such as a physics engine's."""
    return json.dumps(_OPAQUE) in json.dumps(saved_layers)


def _encode_layer(layer: gym.Env) -> dict[str, Any]:
    # The transition table of Gymnasium's tabular simulators is constant, and slow to encode.
    skipped_name = "P" if type(layer).__module__.startswith("gymnasium.envs.toy_text") else None
    return {name: _encode_attribute(value) for name, value in vars(layer).items() if name != skipped_name}


def _encode_attribute(value: Any) -> Any:
    budget = iter(range(_MAX_VALUES))

    def encode(value: Any, parents: tuple[int, ...]) -> Any:
        next(budget)
        encode_child = partial(encode, parents=(*parents, id(value)))
        if isinstance(value, Enum):
            return ["enum", value.name]
        if isinstance(value, np.ndarray | np.generic):
            return _encode_array(value)
        if isinstance(value, str):
            return _CONSTANT if os.sep in value else value  # Paths are machine-specific.
        if value is None or isinstance(value, int | float):
            return value
        if isinstance(value, _CONSTANT_TYPES) or isroutine(value) or isclass(value) or ismodule(value):
            return _CONSTANT
        if id(value) in parents or len(parents) > _MAX_DEPTH:
            return _CONSTANT if id(value) in parents else _OPAQUE
        if isinstance(value, torch.Tensor):
            return ["tensor", _encode_array(value.numpy(force=True))] if value.dtype != torch.bfloat16 else _OPAQUE
        if (generator_state := _get_generator_state(value)) is not None:
            return ["generator", encode_child(generator_state)]
        if isinstance(value, dict):
            return ["dict", [[encode_child(key), encode_child(item)] for key, item in value.items()]]
        for kind, sequence_type in _SEQUENCE_TYPES.items():
            if isinstance(value, sequence_type):
                items = [encode_child(item) for item in value]  # type: ignore[attr-defined]
                return [kind, sorted(items, key=json.dumps) if "set" in kind else items]
        is_builtin = type(value).__module__.partition(".")[0] in sys.stdlib_module_names
        if isinstance(value, SimpleNamespace) or (not is_builtin and getattr(value, "__dict__", None)):
            return ["object", {name: encode_child(item) for name, item in vars(value).items()}]
        return _ITERATOR if isinstance(value, Iterator) and not isinstance(value, io.IOBase) else _OPAQUE

    try:
        return encode(value, ())
    except StopIteration:
        return _OPAQUE


def _encode_array(value: np.ndarray | np.generic) -> list[Any]:
    if value.dtype.kind not in "biufcSU" or value.nbytes > _MAX_CHECKSUM_BYTES:
        return _OPAQUE
    if value.nbytes > _MAX_ARRAY_BYTES:  # Usually a constant data set, which is compared but not saved.
        return ["checksum", zlib.crc32(value.tobytes())]
    kind = "scalar" if isinstance(value, np.generic) else "array"
    return [kind, value.dtype.str, list(value.shape), b64encode(value.tobytes()).decode()]


def _get_generator_state(value: Any) -> Any:
    match value:
        case np.random.Generator():
            return value.bit_generator.state
        case np.random.RandomState() | torch.Generator():
            return value.get_state()
        case random.Random() if not isinstance(value, random.SystemRandom):
            return value.getstate()
    return None


def _is_equal(first: Any, second: Any) -> bool:
    return json.dumps(first, sort_keys=True) == json.dumps(second, sort_keys=True)  # NaN equals NaN.


def _decode(current: Any, encoded: Any) -> Any:
    """Return the value that ``encoded`` describes, or ``current`` where that needs an object that does not exist.

    Objects and generators are updated in place. Containers and arrays are replaced, since they may alias constants.
    """
    if _is_equal(_encode_attribute(current), encoded):
        return current
    match encoded:
        case ["array" | "scalar" as kind, dtype, shape, content]:
            array = np.frombuffer(b64decode(content), dtype).reshape(shape).copy()
            return array if kind == "array" else array[()]
        case ["tensor", ["array", *_] as array]:
            tensor = torch.from_numpy(_decode(None, array))
            if isinstance(current, torch.nn.Parameter):
                current.data = tensor.to(current.device)
                return current
            return tensor.to(current.device) if isinstance(current, torch.Tensor) else tensor
        case ["enum", name] if isinstance(current, Enum):
            return type(current).__members__.get(name, current)
        case ["generator", state] if isinstance(current, np.random.Generator):
            current.bit_generator.state = _decode(None, state)
        case ["generator", state] if _get_generator_state(current) is not None:
            (current.setstate if isinstance(current, random.Random) else current.set_state)(_decode(None, state))
        case ["dict", entries]:
            previous = current if isinstance(current, dict) else {}
            mapping = copy.copy(previous)  # Keeps the class, and a defaultdict's factory.
            mapping.clear()
            previous_keys = {json.dumps(_encode_attribute(key)): key for key in previous}
            for encoded_key, item in entries:
                key = _decode(previous_keys.get(json.dumps(encoded_key)), encoded_key)
                mapping[key] = _decode(previous.get(key), item)
            return mapping
        case [kind, items] if kind in _SEQUENCE_TYPES:
            previous_items = dict(enumerate(current)) if isinstance(current, list | tuple | deque) else {}
            values = [_decode(previous_items.get(index), item) for index, item in enumerate(items)]
            if kind == "deque":
                return deque(values, getattr(current, "maxlen", None))
            return getattr(current, "_make", _SEQUENCE_TYPES[kind])(values)  # _make keeps a named tuple's class.
        case ["object", attributes] if hasattr(current, "__dict__") and not isclass(current):
            for name, item in attributes.items():
                if (value := _decode(vars(current).get(name), item)) is not None or item is None:
                    vars(current)[name] = value
        case list():
            pass
        case _:
            return encoded
    return current
