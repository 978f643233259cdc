"""Conversion of every form of action mask to one bool vector over all combinations of the discrete actions."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any, Literal

import gymnasium as gym
import numpy as np
import torch
from torchrl.data import Binary, TensorSpec

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.envs.encoders import Array, Encoder, EntryPath, convert_like, get_namespace, iterate_leaves
from seren_torchrl.envs.gymnasium import ACTION_MASK, ACTION_MASK_NAMES, reset_env
from seren_torchrl.envs.layers import list_layers, replace_layer
from seren_torchrl.modules.action_space import ActionSpace, get_action_counts


class ActionMaskEncoder(Encoder):
    """Maps a raw mask to a bool mask ``[..., N]`` over the N action combinations, the last action varying fastest.

    The layout is inferred from ``example``. It is one element per combination, in any shape; or one mask per action
    dimension, concatenated or in a tuple; or, for binary actions, one element per action. Such an element says whether
    the action may be 1, unless the mask uses Gymnasium's values: 0 and 1 force that value, and 2 allows both.

    Args:
        action_spec: The unbatched spec of the discrete actions.
        example: One raw mask.
        high: The upper bound that the mask's space declares.
        joint: Read a mask of N elements as one per combination, even if a per-dimension mask has the same size.
    """

    def __init__(self, action_spec: TensorSpec, example: Any, *, high: float = 1, joint: bool = False) -> None:
        values = self.read(example)
        super().__init__(ACTION_MASK, values.shape, values.dtype)
        action_count, counts = ActionSpace(action_spec).size, get_action_counts(action_spec)
        self.output_shape, self.output_dtype, self._high = (action_count,), np.dtype(bool), 1
        # A combination is allowed unless one of the elements at its indices has the corresponding forbidding value.
        combinations = np.indices(counts).reshape(len(counts), -1).T
        self._forbidding_values, self._is_joint = np.zeros_like(combinations[:, :1]), False
        if len(counts) > 1 and values.size == sum(counts) and not (joint and values.size == action_count):
            if values.size == action_count and values.ndim > 1:
                raise SetupError(
                    f"An action mask of shape {values.shape} is ambiguous for 2×2 actions. Use a tuple with one mask "
                    "per action dimension, or Discrete(4) actions."
                )
            self._indices = combinations + np.cumsum([0, *counts[:-1]])
        elif values.size == action_count:
            self._indices, self._is_joint = np.arange(action_count)[:, None], True
        elif isinstance(action_spec, Binary) and values.size == len(counts):
            self._indices = np.arange(len(counts))[None]
            self._high = 2 if 2 in (high, values.max()) else 1
            self._forbidding_values = 1 - combinations if self._high == 2 else combinations - 1
        else:
            raise SetupError(
                f"The action mask has shape {values.shape}, which does not match actions with {counts} values. "
                f"Expected {action_count} elements (one per combination) or one mask per action dimension."
            )

    def read(self, value: Any) -> np.ndarray:
        if isinstance(value, tuple | list) and not np.isscalar(value[0]):
            parts = [self.read(part) for part in value]
            is_nested_array = isinstance(value, list) and len({part.shape for part in parts}) == 1
            return np.stack(parts) if is_nested_array else np.concatenate(parts, axis=None)
        return np.asarray(value)

    def encode_value(self, value: Any) -> np.ndarray:
        # This runs at every step, so it has a shortcut for a valid array with one element per combination.
        if isinstance(value, np.ndarray) and value.shape == self.output_shape and self._is_joint:
            mask = value == 1
            if np.count_nonzero(mask) == np.count_nonzero(value):
                return mask
        return super().encode_value(value)

    def encode(self, values: Array) -> Array:
        flat = values.reshape(*self.get_batch_shape(values), -1)
        if not torch.compiler.is_exporting() and (invalid := (flat != 0) & (flat != 1) & (flat != self._high)).any():
            raise SetupError(f"The action mask contains {flat[invalid][0]}. Expected 1 (allowed) or 0 (forbidden).")
        selected = flat[..., convert_like(self._indices, values)]
        return (selected != convert_like(self._forbidding_values, values)).all(-1)


def fill_empty_masks(mask: Array, done: Any) -> Array:
    """Allow every action where ``mask [..., N]`` allows none and the episode is ``done``, for finite targets."""
    empty = ~mask.any(-1)[..., None]
    if (empty & get_namespace(mask).logical_not(done)).any():
        raise SetupError("The action mask allows no action, but the episode has not ended. Allow one, or terminate.")
    return mask | empty


@dataclass(frozen=True)
class MaskSource:
    """The location of a Gymnasium environment's action mask.

    Attributes:
        kind: ``"attribute"`` is a method without arguments, or a property, on any layer of the environment.
        path: The mask's path in the observation or in ``info``, or the attribute's name.
    """

    kind: Literal["attribute", "observation", "info"]
    path: EntryPath = ()

    def read(self, env: gym.Env, observation: Any, info: Mapping[Any, Any]) -> Any:
        """Return the raw mask that accompanies ``observation`` and ``info``, or None if ``info`` has none."""
        if self.kind == "attribute":
            attribute = env.get_wrapper_attr(str(self.path[0]))
            return attribute() if callable(attribute) else attribute
        return info.get(self.path[0]) if self.kind == "info" else reduce(getitem, self.path, observation)


def find_mask_source(env: gym.Env, info: Mapping[str, Any]) -> MaskSource | None:
    """Find the action mask of ``env``, given the ``info`` of a reset. Call :func:`expose_mask_entry` first."""
    if _find_mask_layer(env) is env:
        return MaskSource("observation", _find_mask_path(env.observation_space))
    sources = [MaskSource("info", (name,)) for name in ACTION_MASK_NAMES if name in info]
    for name in ACTION_MASK_NAMES:
        attribute = env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None
        if callable(attribute) and not _has_required_arguments(attribute):
            return MaskSource("attribute", (name,))
        if isinstance(attribute, np.ndarray | torch.Tensor | list | tuple):
            sources.append(MaskSource("attribute", (name,)))
    return next(iter(sources), None)


def _has_required_arguments(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    return False


def _check_action_wrappers(env: gym.Env, source: MaskSource) -> None:
    """Raise a SetupError if a wrapper of ``env`` renumbers the actions that the mask at ``source`` refers to."""
    for layer in list_layers(env)[0]:
        if _supplies_mask(layer, source):
            return
        if isinstance(layer, gym.ActionWrapper) and not isinstance(layer, gym.wrappers.StickyAction):
            raise SetupError(
                f"{type(layer).__name__} changes the actions, but the action mask comes from a layer inside it. "
                "Make that wrapper convert the mask too, in its own action_masks() or step()."
            )


def _supplies_mask(layer: gym.Env, source: MaskSource) -> bool:
    """Check whether ``layer`` may produce or rewrite the mask at ``source``."""
    if source.kind == "attribute":
        return hasattr(layer, str(source.path[0]))
    is_builtin = type(layer).__module__.startswith(("gymnasium.wrappers", "seren_torchrl"))
    return not is_builtin and type(layer).step not in (gym.Wrapper.step, gym.ActionWrapper.step)


def expose_mask_entry(env: gym.Env) -> gym.Env:
    """Copy a mask entry of the observation to ``info`` if an outer wrapper flattens, stacks or removes the entry."""
    layer = _find_mask_layer(env)
    if layer is None or layer is env or isinstance(layer, _MaskInfoWrapper):
        return env
    return replace_layer(env, layer, _MaskInfoWrapper(layer))


def _find_mask_layer(env: gym.Env) -> gym.Env | None:
    """Return the outermost layer whose observation has a mask entry for a single time step."""
    mask_layer = None
    for layer in list_layers(env)[0]:
        if isinstance(layer, gym.wrappers.FrameStackObservation):
            mask_layer = None
        elif mask_layer is None and _find_mask_path(getattr(layer, "observation_space", None)):
            mask_layer = layer
    return mask_layer


def _find_mask_path(space: Any) -> EntryPath:
    paths = (
        path[: i + 1] for path, _ in iterate_leaves(space) for i, key in enumerate(path) if key in ACTION_MASK_NAMES
    )
    return next(paths, ())


class _MaskInfoWrapper(gym.Wrapper):
    """Copies the observation's mask entry to ``info["action_mask"]``."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._path = _find_mask_path(env.observation_space)

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = reset_env(self.env, **kwargs)
        return observation, {**info, ACTION_MASK: reduce(getitem, self._path, observation)}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        info = {**info, ACTION_MASK: reduce(getitem, self._path, observation)}
        return observation, reward, terminated, truncated, info


class ActionMaskWrapper(gym.Wrapper):
    """Reads the mask from ``source``, and writes it as a bool vector ``[N]`` to ``info["action_mask"]``."""

    def __init__(self, env: gym.Env, source: MaskSource, encoder: ActionMaskEncoder) -> None:
        super().__init__(env)
        self.source, self.encoder = source, encoder

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = reset_env(self.env, **kwargs)
        return observation, self._add_mask(observation, info, done=False)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, self._add_mask(observation, info, terminated or truncated)

    def _add_mask(self, observation: Any, info: dict[str, Any], done: bool) -> dict[str, Any]:
        raw_mask = self.source.read(self.env, observation, info)
        if raw_mask is None and not done:
            raise SetupError("The environment returned no action mask for one step. Return one at every step.")
        if raw_mask is None:
            return {**info, ACTION_MASK: np.ones(self.encoder.output_shape, bool)}
        mask = self.encoder.encode_value(raw_mask)
        return {**info, ACTION_MASK: mask if np.count_nonzero(mask) else fill_empty_masks(mask, done)}


def make_mask_encoder(
    env: gym.Env, source: MaskSource, action_spec: TensorSpec, observation: Any, info: Mapping[str, Any]
) -> ActionMaskEncoder:
    """Create the encoder for the mask at ``source``, from the ``observation`` and ``info`` of a reset."""
    _check_action_wrappers(env, source)
    root_space: Any = env.observation_space
    space = reduce(getitem, source.path, root_space) if source.kind == "observation" else None
    high = space.high.max() if isinstance(space, gym.spaces.Box) else 1
    return ActionMaskEncoder(action_spec, source.read(env, observation, info), high=high)
