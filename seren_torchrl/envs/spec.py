"""The keys, specs and suite of an environment, which is all that configuration and networks need from it."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import gymnasium as gym
import torch
from tensordict import NestedKey
from torchrl.data import MultiOneHot, NonTensor, OneHot, TensorSpec
from torchrl.envs import EnvBase

from seren_torchrl._utils.errors import SetupError, make_unknown_name_error
from seren_torchrl._utils.keys import to_key_list
from seren_torchrl.data.frames import FrameStorage
from seren_torchrl.data.linked import LinkedStorage
from seren_torchrl.data.sparse import SparseFormat
from seren_torchrl.data.storage import RowStorage
from seren_torchrl.envs.action_masks import find_mask_source
from seren_torchrl.envs.gymnasium import ACTION_MASK, GymnasiumEnv
from seren_torchrl.envs.layers import find_layer
from seren_torchrl.envs.preprocessing import PreprocessingWrapper
from seren_torchrl.envs.suites import get_env_suite
from seren_torchrl.envs.torchrl import (
    AUXILIARY_KEYS,
    check_autoreset_mode,
    find_encoders,
    is_transformed,
    list_transform_features,
)
from seren_torchrl.functional.images import count_new_frames, get_planes_shape, is_image
from seren_torchrl.modules.action_space import ActionSpace


@dataclass(frozen=True)
class EnvSpec:
    """Describes one unbatched environment.

    Attributes:
        observation_specs: The spec of each entry that the networks read, in input order.
        action_key: The key of the action.
        action_spec: The spec of the action, on the CPU.
        reward_key: The key of the reward, under ``"next"``.
        suite: The name of the environment suite, such as ``"atari"``, or None.
        auxiliary_keys: The observation entries that the networks do not read, such as ``"is_init"``.
        sparse_formats: The storage format of each observation entry that consists mostly of large one-hot vectors.
    """

    observation_specs: dict[NestedKey, TensorSpec]
    action_key: NestedKey
    action_spec: TensorSpec
    reward_key: NestedKey
    suite: str | None = None
    auxiliary_keys: frozenset[NestedKey] = frozenset()
    sparse_formats: dict[NestedKey, SparseFormat] = field(default_factory=dict)

    @classmethod
    def from_env(cls, env: EnvBase, observation_keys: Sequence[NestedKey] | None = None) -> EnvSpec:
        """Read the specs of ``env`` without stepping it.

        Args:
            env: Any TorchRL environment, batched or not.
            observation_keys: The entries that the networks read. By default, every numeric entry of the task's state.
        """
        if len(env.action_keys) != 1:
            raise SetupError(f"The environment has several action keys, {env.action_keys}. Combine them into one.")
        specs = _select_observation_specs(env, observation_keys)
        check_autoreset_mode(env)
        if encoded_keys := [key for key in find_encoders(env) if key in specs]:
            raise SetupError(f"'{encoded_keys[0]}' holds categories, not magnitudes. make_env(env) makes them one-hot.")
        action_spec = env.full_action_spec_unbatched[env.action_key].cpu()
        auxiliary_keys = frozenset(env.observation_spec.keys(True, True)).difference(specs)
        _check_action_mask(env, ActionSpace(action_spec))
        sparse_formats = _choose_sparse_formats(env, specs)
        return cls(
            specs, env.action_key, action_spec, env.reward_key, get_env_suite(env), auxiliary_keys, sparse_formats
        )

    @cached_property
    def observation_keys(self) -> list[NestedKey]:
        return list(self.observation_specs)

    @cached_property
    def image_keys(self) -> list[NestedKey]:
        return [key for key, spec in self.observation_specs.items() if is_image(spec.shape, spec.dtype)]

    @cached_property
    def discrete(self) -> bool:
        """Whether the actions are discrete."""
        return ActionSpace(self.action_spec).discrete

    def make_storage(self, capacity: int, *, linked: bool, device: torch.device | str) -> RowStorage:
        """Create the replay storage for these observations. It is a :class:`LinkedStorage` if ``linked`` is true."""
        options: dict[str, Any] = {
            "device": device,
            "sparse_formats": self.sparse_formats,
            "mask_size": self._get_mask_size(),
        }
        if not (linked or self.image_keys):
            return RowStorage(capacity, **options)
        storage_class = FrameStorage if self.image_keys else LinkedStorage
        return storage_class(capacity, observation_keys=self.observation_keys, **options)

    def estimate_row_bytes(self) -> int:
        """Estimate the memory that one transition takes in :meth:`make_storage`'s storage."""
        # 64 bytes cover the rewards, flags, links and bootstrap masks.
        row_bytes = 64 + self.action_spec.shape.numel() * self.action_spec.dtype.itemsize + 2 * self._get_mask_size()
        for key, spec in self.observation_specs.items():
            if key in self.sparse_formats:
                row_bytes += 2 * self.sparse_formats[key].packed_bytes
            elif key in self.image_keys:
                frame_size = math.prod(get_planes_shape(spec.shape)[1:])
                row_bytes += count_new_frames(spec.shape) * frame_size * spec.dtype.itemsize
            else:
                row_bytes += 2 * spec.shape.numel() * spec.dtype.itemsize
        return row_bytes

    def _get_mask_size(self) -> int:
        return ActionSpace(self.action_spec).size if self.discrete and ACTION_MASK in self.auxiliary_keys else 0


def _check_action_mask(env: EnvBase, action_space: ActionSpace) -> None:
    """Raise a SetupError if ``env`` has an action mask that is not the bool entry ``"action_mask"`` ``[N]``."""
    if not action_space.discrete:
        return
    spec = env.observation_spec_unbatched.get(ACTION_MASK, None)
    if spec is not None and (spec.dtype != torch.bool or spec.shape != (action_space.size,)):
        raise SetupError(
            f"'{ACTION_MASK}' has dtype {spec.dtype} and shape {tuple(spec.shape)}, but the agent reads a bool mask of "
            f"shape ({action_space.size},). make_env(env) converts it."
        )
    is_prepared = spec is not None or find_layer(env, GymnasiumEnv) is not None
    if not is_prepared and (gym_env := find_layer(env, gym.Env)) and find_mask_source(gym_env, {}):
        raise SetupError(f"The environment has an action mask, but no '{ACTION_MASK}' entry. make_env(env) adds it.")


def _choose_sparse_formats(env: EnvBase, specs: dict[NestedKey, TensorSpec]) -> dict[NestedKey, SparseFormat]:
    """Return a sparse format for each entry whose one-hot vectors are large enough to justify the decoding time."""
    nonzero_counts: Counter[NestedKey] = Counter()
    wrapper = find_layer(env, PreprocessingWrapper)
    for feature in list_transform_features(env) if wrapper is None else wrapper.features:
        nonzero_counts[feature.key] += feature.encoder.max_nonzero
    for key, spec in specs.items():
        if isinstance(spec, OneHot):
            nonzero_counts[key] = spec.shape[:-1].numel() * (len(spec.nvec) if isinstance(spec, MultiOneHot) else 1)
    formats = {}
    for key, spec in specs.items():
        if key in nonzero_counts and not is_image(spec.shape, spec.dtype) and not is_transformed(env, key):
            sparse_format = SparseFormat(spec.shape, spec.dtype, nonzero_counts[key])
            dense_bytes = spec.shape.numel() * spec.dtype.itemsize
            if dense_bytes >= max(1024, 4 * sparse_format.packed_bytes):
                formats[key] = sparse_format
    return formats


def _select_observation_specs(env: EnvBase, keys: Sequence[NestedKey] | None) -> dict[NestedKey, TensorSpec]:
    specs = dict(env.observation_spec_unbatched.items(True, True))
    # Beside an "observation", TorchRL's "pixels" are a rendering of it.
    excluded = AUXILIARY_KEYS | ({"pixels"} if "observation" in specs else set())
    keys = to_key_list(
        keys or [key for key, spec in specs.items() if key not in excluded and not isinstance(spec, NonTensor)]
    )
    if not keys:
        raise SetupError("The environment has no numeric observation.")
    for key in keys:
        if key not in specs:
            raise make_unknown_name_error("observation key", str(key), map(str, specs))
    return {key: specs[key] for key in keys}
