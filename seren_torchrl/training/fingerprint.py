"""Fingerprints of environments, sources and functions that were created in Python, which ``config.yaml`` cannot name.

A fingerprint maps ``"Class.attribute"`` to a number or a checksum, for an environment and each of its wrappers and
transforms. It leaves out what would differ between two executions of one program: episode state, and values such as
timestamps and temporary paths.
"""

import dis
import inspect
import math
import os
import random
import re
import sys
import weakref
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import is_dataclass
from enum import Enum
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch.nn.parameter import is_lazy
from torchrl.envs import EnvBase, Transform

from seren_torchrl.config.record import RANDOM_ENTRY
from seren_torchrl.training.attribute_roles import classify_attributes

type Fingerprint = dict[str, Any]

_ENV_TYPES = (gym.Env, EnvBase, Transform)
_IGNORED_ATTRIBUTES = ("spec", "metadata", "render_mode", "device", "training")
_OPERATOR_OPCODES = ("LOAD_SMALL_INT", "BINARY_OP", "COMPARE_OP")
_MUTATING_METHODS = frozenset(("append", "extend", "add", "update", "pop", "clear"))
#: Objects from these modules are loggers, files, renderers and the like, so only their type is recorded.
_OPAQUE_MODULES = (sys.stdlib_module_names - {"types", "argparse"}) | {"numpy", "torch", "torchrl", "gymnasium"}
_MAX_DEPTH = 5
#: Each fingerprint reads all of an environment's arrays, which may be a large data set.
_MAX_RECORDED_ENVS = 8

#: By ``id`` of an object: the ``(initial, final)`` values of the fingerprint entries that training changed.
_training_changes: dict[int, dict[str, tuple[Any, Any]]] = {}


class FingerprintRecorder:
    """An identity wrapper for :func:`make_env` that fingerprints the first environments passed to it.

    Attributes:
        fingerprint: Their entries, with ``RANDOM_ENTRY`` for each one on which they disagree.
    """

    def __init__(self) -> None:
        self.fingerprint: Fingerprint | None = None
        self._env_count = 0

    def __call__(self, env: Any) -> Any:
        self._env_count += 1
        if self._env_count > _MAX_RECORDED_ENVS:
            return env
        entries = get_env_fingerprint(env)
        if self.fingerprint is not None:
            entries |= dict.fromkeys(_find_changes(self.fingerprint, entries), RANDOM_ENTRY)
        self.fingerprint = entries
        return env


@contextmanager
def ignore_training_changes(env: Any, source: Any) -> Iterator[None]:
    """Hide this block's changes from the fingerprints of ``env`` and ``source``, so that they can resume their run."""
    source = source.__self__ if isinstance(source, MethodType) else source
    components = [*_iterate_components(env, set()), *([source] if hasattr(source, "__weakref__") else [])]
    initial_entries = [_get_initial_entries(component) for component in components]
    try:
        yield
    finally:
        for component, entries in zip(components, initial_entries, strict=True):
            if id(component) not in _training_changes:
                weakref.finalize(component, _training_changes.pop, id(component), None)
            _training_changes[id(component)] = _find_changes(entries, _get_entries(component))


def find_fingerprint_conflicts(stored: Fingerprint, requested: Fingerprint) -> dict[str, tuple[Any, Any]]:
    """Return ``(stored, requested)`` by key for the entries that differ. An empty fingerprint matches any other."""
    changes = _find_changes(stored, requested) if stored and requested else {}
    if "classes" in changes:  # All attributes of the other classes differ as a consequence.
        return {"classes": changes["classes"]}
    return {key: pair for key, pair in changes.items() if RANDOM_ENTRY not in pair}


def get_env_fingerprint(env: Any) -> Fingerprint:
    """Return the fingerprint of a Gymnasium or TorchRL environment. ``"classes"`` lists its wrappers in order."""
    class_names: list[str] = []
    entries: Fingerprint = {}
    for component in _iterate_components(env, set()):
        class_name = type(component).__name__
        count = class_names.count(class_name)
        prefix = f"{class_name}{count + 1 if count else ''}."
        class_names.append(class_name)
        attributes = _get_initial_entries(component)
        entries |= {prefix + name.lstrip("_"): attributes[name] for name in sorted(attributes)}
    return {"classes": "/".join(class_names), **entries}


def get_source_fingerprint(source: Any) -> str:
    """Return a checksum of a user's uncertainty source, followed by its class unless it is a function."""
    if isinstance(source, MethodType):
        return f"{get_source_fingerprint(source.__self__)}.{source.__name__}"
    if isinstance(source, FunctionType | partial) or not hasattr(source, "__dict__"):
        return get_value_fingerprint(source)
    return f"{get_value_fingerprint(_get_initial_entries(source))} {type(source).__name__}"


def get_value_fingerprint(value: Any) -> Any:
    """Return a finite number, a boolean or None as it is, and otherwise a checksum, so that no secret is stored."""
    try:
        description = _describe_value(value, _MAX_DEPTH)
    except Exception:  # Converting an arbitrary object to an array may raise anything, and must not stop a run.
        description = type(value).__qualname__
    if description is None or (isinstance(description, int | float) and math.isfinite(description)):
        return description
    return f"#{zlib.crc32(ascii(description).encode()):08x}"


def _iterate_components(env: Any, visited: set[int]) -> Iterator[Any]:
    """Yield ``env`` and, recursively, the environments and transforms that it holds."""
    if not isinstance(env, _ENV_TYPES) or id(env) in visited:
        return
    visited.add(id(env))
    if not isinstance(env, gym.wrappers.OrderEnforcing | gym.wrappers.PassiveEnvChecker):
        yield env
    attributes = () if isinstance(env, Transform) else vars(env).values()  # A transform caches a copy of its parent.
    for value in [*attributes, *(env.children() if isinstance(env, torch.nn.Module) else ())]:
        for child in value if isinstance(value, list | tuple | torch.nn.ModuleList) else [value]:
            yield from _iterate_components(child, visited)


def _find_changes(old: Fingerprint, new: Fingerprint) -> dict[str, tuple[Any, Any]]:
    """Return ``(old, new)`` by key for the entries that differ. An absent entry counts as None."""
    return {key: (old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)}


def _get_initial_entries(component: Any) -> Fingerprint:
    """Return the entries of ``component`` without the changes that training made."""
    entries = _get_entries(component)
    for name, (initial, final) in _training_changes.get(id(component), {}).items():
        # A number that the user has set since is a new configuration. A log also grows in the user's own episodes.
        if entries.get(name) == final or isinstance(final, str):
            entries[name] = initial
            if initial is None:
                del entries[name]
    return entries


def _get_entries(component: Any) -> Fingerprint:
    attributes = _get_configuration(component)
    if isinstance(component, torch.nn.Module):
        for name, child in component.named_children():
            if not any(isinstance(module, _ENV_TYPES) for module in child.modules()):
                attributes[name] = child
    return {name: get_value_fingerprint(value) for name, value in attributes.items() if value is not None}


def _get_configuration(instance: Any) -> dict[str, Any]:
    """Return the attributes of ``instance`` that configure it, as opposed to those that hold state."""
    cls: type = type(instance)
    roles = classify_attributes(cls, isinstance(instance, _ENV_TYPES))
    is_module = isinstance(instance, torch.nn.Module)
    buffers = dict(instance.named_buffers(recurse=False)) if is_module else {}
    configuration = {}
    if "<locals>" in type(instance).__qualname__:  # Such a class can capture the arguments of a factory.
        members = vars(type(instance))
        methods = [member for member in members.values() if isinstance(member, FunctionType)]
        configuration = _get_captured_variables(methods)
        for name in members.keys() - roles.variable - set(_IGNORED_ATTRIBUTES):
            if not name.startswith("_") and not callable(members[name]):
                configuration[name] = members[name]
    for name, value in (vars(instance) | buffers).items():
        is_internal = name.startswith(("_np_random", "_cached", "_saved_kwargs", "_ezpickle"))
        is_internal |= name in buffers or (is_module and name.startswith("_"))
        is_module_registry = is_module and name in ("_parameters", "_buffers", "_modules")
        if is_module_registry or name.lstrip("_") in _IGNORED_ATTRIBUTES or isinstance(value, _ENV_TYPES):
            continue
        is_argument = name in roles.arguments or name.lstrip("_") in roles.arguments
        if is_argument or not (is_internal or name in roles.variable):
            configuration[name] = value
    return configuration


def _get_captured_variables(functions: Sequence[FunctionType]) -> dict[str, Any]:
    """Return the closure and global variables that ``functions`` read, except counters and logs that they write."""
    variables: dict[str, Any] = {}
    for function in functions:
        with suppress(ValueError):  # A closure variable may not be assigned yet.
            captured = inspect.getclosurevars(function)
            variables |= {**captured.globals, **captured.nonlocals}
    instructions = [instruction for function in functions for instruction in dis.get_instructions(function)]
    assigned_names = {
        instruction.argval for instruction in instructions if instruction.opname in ("STORE_DEREF", "STORE_GLOBAL")
    }
    mutates_containers = any(
        instruction.opname == "STORE_SUBSCR" or instruction.argrepr.partition(" ")[0] in _MUTATING_METHODS
        for instruction in instructions
    )
    skipped_types = (ModuleType, list, dict, set) if mutates_containers else ModuleType
    return {
        name: value
        for name, value in variables.items()
        if name not in assigned_names and not isinstance(value, skipped_types)
    }


def _get_generator_seed(generator: Any) -> Any:
    """Return the seed of a random generator, or else its state. Return "unseeded" where that can be determined."""
    if isinstance(generator, torch.Generator):
        return generator.initial_seed()
    if isinstance(generator, random.Random):
        return "unseeded" if isinstance(generator, random.SystemRandom) else generator.getstate()
    bit_generator = np.random.default_rng(generator).bit_generator
    sequence: Any = bit_generator.seed_seq
    if sequence is None:  # RandomState(seed) keeps no seed.
        return bit_generator.state
    # An unseeded generator takes 128 bits from the operating system.
    is_unseeded = isinstance(sequence.entropy, int) and sequence.entropy >= 2**64
    return "unseeded" if is_unseeded else [sequence.entropy, sequence.spawn_key]


def _describe_value(value: Any, depth: int) -> Any:
    """Convert ``value`` to built-in types that contain no memory address, down to ``depth`` levels."""
    describe = partial(_describe_value, depth=depth - 1)
    match value:
        case Enum() | gym.Space() | range():
            return re.sub(r" at 0x\w+", "", repr(value))  # MiniGrid's mission space shows a function's address.
        case np.generic():
            return value.item()
        case None | bool() | int() | float() | bytes():
            return value
        case str() | os.PathLike():
            return os.fspath(value).rpartition("site-packages")[2]  # A library's file may be installed anywhere.
        case np.random.Generator() | np.random.RandomState() | random.Random() | torch.Generator():
            return _describe_value(_get_generator_seed(value), _MAX_DEPTH)
        case type():
            return value.__qualname__
        case _ if depth <= 0 or isinstance(value, _ENV_TYPES):
            pass
        case torch.nn.Module():  # The architecture only, since the weights may be randomly initialized.
            layers = [(type(layer).__qualname__, describe(_get_configuration(layer))) for layer in value.modules()]
            return [layers, [tuple(weight.size()) for weight in value.parameters() if not is_lazy(weight)]]
        case Mapping():
            return sorted((ascii(describe(key)), ascii(describe(item))) for key, item in value.items())
        case list() | tuple():
            return [describe(item) for item in value]
        case set() | frozenset():
            return sorted(ascii(describe(item)) for item in value)
        case partial():
            return describe([value.func, value.args, value.keywords])
        case MethodType():
            return describe(value.__func__)
        case FunctionType():
            defaults = [value.__defaults__, value.__kwdefaults__]
            return [describe(value.__code__), describe(defaults), describe(_get_captured_variables([value]))]
        case CodeType():
            # Names, constants and operators. The rest of the bytecode changes between Python versions.
            instructions = dis.get_instructions(value)
            operands = (
                instruction
                for instruction in instructions
                if instruction.opcode in dis.hasconst or instruction.opname in _OPERATOR_OPCODES
            )
            return [value.co_names, *(describe(instruction.argval) for instruction in operands)]
        case torch.Tensor() if not is_lazy(value):
            return describe(value.detach().cpu().double().numpy())
        case _ if hasattr(type(value), "__array__") and not isinstance(value, torch.Tensor):
            array = np.asarray(value)
            return describe(array.tolist()) if array.dtype.hasobject else [array.shape, zlib.crc32(array.tobytes())]
        case _ if is_dataclass(value):
            return describe({name: getattr(value, name, None) for name in value.__dataclass_fields__})
        case _ if hasattr(value, "__dict__") and type(value).__module__.partition(".")[0] not in _OPAQUE_MODULES:
            return [type(value).__qualname__, describe(_get_configuration(value))]
    return getattr(value, "__name__", type(value).__qualname__)
