"""Assembly of encoded observation entries into the networks' inputs, for environments and exported policies."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from tensordict import NestedKey
from torch import Tensor

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.envs.encoders import Encoder, EntryPath, OneHotEncoder, format_path
from seren_torchrl.envs.gymnasium import ACTION_MASK, reset_env
from seren_torchrl.functional.images import is_image

logger = logging.getLogger(__name__)

#: The entries of a goal-conditioned observation, as in Gymnasium-Robotics' ``GoalEnv``.
GOAL_KEYS = frozenset(("observation", "achieved_goal", "desired_goal"))


@dataclass(frozen=True)
class Feature:
    """One raw observation entry and its destination.

    Attributes:
        path: The entry's path in the raw observation.
        encoder: Encodes the entry.
        key: The TensorDict key that receives the result.
        flatten: Whether the result is flattened to float32 and concatenated with the other features of ``key``.
    """

    path: EntryPath
    encoder: Encoder
    key: NestedKey
    flatten: bool = False


def encode_features(features: Sequence[Feature], raw_inputs: Sequence[Tensor]) -> dict[NestedKey, Tensor]:
    """Encode one tensor ``[batch, *input_shape]`` per feature, and return the entries by key."""
    entries: dict[NestedKey, Tensor] = {}
    for feature, values in zip(features, raw_inputs, strict=True):
        encoded = feature.encoder.encode(values)
        if feature.flatten:
            encoded = encoded.reshape(values.shape[0], -1).float()
        entries[feature.key] = torch.cat([entries[feature.key], encoded], 1) if feature.key in entries else encoded
    return entries


def make_features(encoders: Mapping[EntryPath, Encoder], *, keep_goal_keys: bool) -> list[Feature]:
    """Assign each image to its own key, and all other entries to one vector.

    The keys are ``"image_0"``, ``"image_1"``, ... and ``"vector"``, or ``"observation"`` if there is only one. A
    ``Box`` observation and the only output of a suite's own encoder keep their shape and dtype. With
    ``keep_goal_keys``, an observation that has all of ``GOAL_KEYS`` keeps those keys, except for images nested in them.
    """
    if not encoders:
        raise SetupError("The observation is only text. Wrap the environment to encode it as numbers.")
    if len(encoders) == 1:
        ((path, encoder),) = encoders.items()
        if type(encoder) is not OneHotEncoder and not (path and type(encoder) is Encoder):
            return [Feature(path, encoder, "observation")]
    image_paths = [path for path, encoder in encoders.items() if _outputs_image(encoder)]
    keys = {path: f"image_{image_paths.index(path)}" if path in image_paths else "vector" for path in encoders}
    if keep_goal_keys and {path[0] for path in encoders if path} >= GOAL_KEYS:
        keys |= {
            path: str(path[0]) for path in keys if path[0] in GOAL_KEYS and (len(path) == 1 or path not in image_paths)
        }
    single_key = len(set(keys.values())) == 1
    return [
        Feature(path, encoder, "observation" if single_key else keys[path], flatten=path not in image_paths)
        for path, encoder in encoders.items()
    ]


def _outputs_image(encoder: Encoder) -> bool:
    return is_image(encoder.output_shape, torch.uint8 if encoder.output_dtype == np.uint8 else torch.float32)


def report_dropped_text(paths: Sequence[Sequence[str | int]]) -> None:
    """Log a warning that names the text entries at ``paths``, which the networks do not read."""
    if paths:
        logger.warning(f"Text is left out of the observation: {', '.join(map(format_path, paths))}.")


class PreprocessingWrapper(gym.Wrapper):
    """Encodes the observation as one ``Box``, or as a ``Dict`` of boxes if there are several keys.

    Args:
        env: The environment with raw observations.
        features: The entries to encode.
        mask_size: If positive, ``info["action_mask"]``, a bool vector of this size, joins the observation.
        validate: Called with each raw observation, to raise on information that the features would lose.
    """

    def __init__(
        self,
        env: gym.Env,
        features: Sequence[Feature],
        mask_size: int = 0,
        validate: Callable[[Any], None] | None = None,
    ) -> None:
        super().__init__(env)
        self.features, self._mask_size, self._validate = features, mask_size, validate
        boxes: dict[Any, gym.Space] = {}
        for feature in features:
            encoder = feature.encoder
            if feature.flatten:
                size = sum(math.prod(other.encoder.output_shape) for other in features if other.key == feature.key)
                boxes[feature.key] = gym.spaces.Box(-np.inf, np.inf, (size,))
            elif encoder.output_dtype == np.uint8:
                boxes[feature.key] = gym.spaces.Box(0, 255, encoder.output_shape, np.uint8)
            else:
                boxes[feature.key] = gym.spaces.Box(-np.inf, np.inf, encoder.output_shape)
        if mask_size:
            boxes[ACTION_MASK] = gym.spaces.Box(0, 1, (mask_size,), np.bool_)
        self.observation_space = gym.spaces.Dict(boxes) if len(boxes) > 1 else boxes["observation"]

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = reset_env(self.env, **kwargs)
        return self._encode(observation, info), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._encode(observation, info), reward, terminated, truncated, info

    def _encode(self, observation: Any, info: dict[str, Any]) -> Any:
        if self._validate is not None:
            self._validate(observation)
        entries = {}
        vector_parts: dict[NestedKey, list[np.ndarray]] = {}
        for feature in self.features:
            encoded = feature.encoder.encode_value(reduce(getitem, feature.path, observation))
            if feature.flatten:
                vector_parts.setdefault(feature.key, []).append(encoded)
            else:
                entries[feature.key] = encoded
        for key, parts in vector_parts.items():
            if len(parts) == 1:
                entries[key] = parts[0].astype(np.float32).ravel()
            else:
                entries[key] = np.concatenate(parts, axis=None, dtype=np.float32)
        if self._mask_size:
            entries[ACTION_MASK] = info[ACTION_MASK]
        return entries if len(entries) > 1 else entries["observation"]
