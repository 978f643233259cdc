"""The preprocessing of ``make_env`` as functions of tensors, for a policy that runs without the environment."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor
from torchrl.envs import EnvBase

from seren_torchrl.envs.action_masks import ActionMaskWrapper
from seren_torchrl.envs.encoders import Encoder, convert_like
from seren_torchrl.envs.gymnasium import ACTION_MASK, GymnasiumEnv
from seren_torchrl.envs.layers import find_layer
from seren_torchrl.envs.normalizers import EnvNormalizers
from seren_torchrl.envs.preprocessing import Feature, PreprocessingWrapper, encode_features
from seren_torchrl.envs.spec import EnvSpec
from seren_torchrl.envs.torchrl import list_transform_features, make_identity_feature


class PolicyAdapter:
    """Converts batches of the raw observations of ``env`` to a policy's input, and its actions to the environment's."""

    def __init__(self, env: EnvBase, env_spec: EnvSpec) -> None:
        self._dtypes = {key: spec.dtype for key, spec in env_spec.observation_specs.items()}
        self._scaling = EnvNormalizers(env).get_observation_scaling()
        self._action_offset: np.ndarray | None = None
        self._mask_encoder: Encoder | None = None
        self._mask_input_indices: list[int] = []
        if isinstance(env, GymnasiumEnv):
            self._read_gymnasium_env(env)
            return
        specs = env.observation_spec_unbatched
        keys = dict.fromkeys([*env_spec.observation_keys, *([ACTION_MASK] if ACTION_MASK in specs else [])])
        features = {feature.key: feature for feature in list_transform_features(env)}
        self._features = [features.get(key) or make_identity_feature(key, specs[key]) for key in keys]

    def _read_gymnasium_env(self, env: GymnasiumEnv) -> None:
        gym_env = env.envs[0]
        if (start := getattr(gym_env.action_space, "start", None)) is not None:
            self._action_offset = np.array(start)
        if isinstance(gym_env, PreprocessingWrapper):
            self._features = list(gym_env.features)
        else:
            space: Any = gym_env.observation_space
            self._features = [Feature((), Encoder("observation", space.shape, space.dtype), "observation")]
        if (wrapper := find_layer(gym_env, ActionMaskWrapper)) is None:
            return
        if wrapper.source.kind == "observation":
            mask_path, self._mask_encoder = wrapper.source.path, wrapper.encoder
            paths = [feature.path[: len(mask_path)] for feature in self._features]
            self._mask_input_indices = [i for i, path in enumerate(paths) if path == mask_path]
        else:
            self._features.append(Feature((), wrapper.encoder, ACTION_MASK))

    def make_example_inputs(self) -> dict[str, Tensor]:
        """Return zeros of each input's shape and dtype, by name and in order."""
        examples = {}
        for encoder in (feature.encoder for feature in self._features):
            # A stacked observation can have an entry of the same name as the current mask.
            name = f"current_{encoder.name}" if encoder.name in examples else encoder.name
            examples[name] = torch.from_numpy(np.zeros(encoder.input_shape, encoder.input_dtype))
        return examples

    def get_vocabularies(self) -> dict[str, Sequence[str]]:
        """Return, for each text input, the word of each token index."""
        encoders = (feature.encoder for feature in self._features)
        return {encoder.name: encoder.vocabulary for encoder in encoders if encoder.vocabulary}

    def encode_inputs(self, raw_inputs: Sequence[Tensor]) -> TensorDict:
        """Convert one tensor ``[batch, ...]`` per input to the policy's input."""
        batch_size = raw_inputs[0].shape[0]
        entries = encode_features(self._features, raw_inputs)
        for key in self._scaling.keys() & entries.keys():
            loc, scale = self._scaling[key]
            entries[key] = (entries[key] - loc) / scale
        entries |= {key: entries[key].to(dtype) for key, dtype in self._dtypes.items()}
        if self._mask_encoder is not None:
            mask = torch.cat([raw_inputs[i].reshape(batch_size, -1) for i in self._mask_input_indices], 1)
            entries[ACTION_MASK] = self._mask_encoder.encode(mask.reshape(batch_size, *self._mask_encoder.input_shape))
        return TensorDict(entries, [batch_size])

    def decode_action(self, action: Tensor) -> Tensor:
        """Add the action space's ``start`` to the policy's ``action``."""
        return action if self._action_offset is None else action + convert_like(self._action_offset, action)
