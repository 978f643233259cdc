"""Preprocessing and validation of environments that are already TorchRL environments."""

from collections.abc import Sequence
from functools import partial, reduce
from operator import getitem
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from tensordict import NestedKey, TensorDictBase
from torchrl.data import (
    Binary,
    Bounded,
    Categorical,
    Composite,
    MultiCategorical,
    NonTensor,
    OneHot,
    TensorSpec,
    Unbounded,
)
from torchrl.envs import EnvBase, GymWrapper, Transform, default_info_dict_reader

from seren_torchrl._accelerated.env_internals import get_gym_env, wrap_gym_env
from seren_torchrl._utils.errors import SetupError
from seren_torchrl.envs.action_masks import (
    ActionMaskEncoder,
    ActionMaskWrapper,
    expose_mask_entry,
    fill_empty_masks,
    find_mask_source,
    make_mask_encoder,
)
from seren_torchrl.envs.encoders import (
    Encoder,
    EntryPath,
    OneHotEncoder,
    check_integer_cast,
    format_path,
    iterate_leaves,
)
from seren_torchrl.envs.gymnasium import ACTION_MASK, GymnasiumEnv, reset_env
from seren_torchrl.envs.layers import find_layer, list_layers
from seren_torchrl.envs.preprocessing import Feature, report_dropped_text
from seren_torchrl.envs.suites import get_env_suite, load_suite
from seren_torchrl.envs.suites.base import Suite

#: The observation entries that TorchRL's transforms and this package add, which are not the task's state.
AUXILIARY_KEYS = frozenset(
    "action_mask episode_reward explorer_reward is_init life_lost step_count switcher_reward traj_count".split()  # noqa: SIM905
)


class PreprocessingTransform(Transform):
    """Encodes each of ``features`` under its own key. A plain :class:`Encoder` only validates its entry."""

    def __init__(self, features: Sequence[Feature]) -> None:
        super().__init__()
        self.features = features

    def _call(self, next_tensordict: TensorDictBase) -> TensorDictBase:
        return self._encode(next_tensordict, next_tensordict.get("done", torch.tensor(True)))

    def _reset(self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase) -> TensorDictBase:
        # In a partial reset, the entries of the other environments are placeholders.
        return self._encode(tensordict_reset, ~tensordict.get("_reset", torch.tensor(True)))

    def _encode(self, tensordict: TensorDictBase, done: torch.Tensor) -> TensorDictBase:
        for feature in self.features:
            encoder, values = feature.encoder, tensordict.get(feature.key)
            if type(encoder) is Encoder:
                array = values.numpy(force=True)
                check_integer_cast(array, encoder.input_dtype, encoder.name)
                encoder.read(array)
                continue
            encoded = encoder.encode(values).to(_to_torch_dtype(encoder.output_dtype))
            tensordict.set(feature.key, fill_empty_masks(encoded, done) if feature.key == ACTION_MASK else encoded)
        return tensordict

    def transform_observation_spec(self, observation_spec: Composite) -> Composite:
        for feature in self.features:
            encoder, spec = feature.encoder, observation_spec[feature.key]
            if type(encoder) is not Encoder:
                shape = (*spec.shape[: spec.ndim - len(encoder.input_shape)], *encoder.output_shape)
                spec_class = Binary if feature.key == ACTION_MASK else Unbounded
                dtype = _to_torch_dtype(encoder.output_dtype)
                observation_spec[feature.key] = spec_class(shape=shape, device=spec.device, dtype=dtype)
        return observation_spec


def _to_torch_dtype(dtype: np.dtype) -> torch.dtype:
    return getattr(torch, dtype.name)


def prepare_torchrl_env(env: EnvBase, suite: Suite) -> EnvBase:
    """Encode the categories and the action mask of ``env``, and validate its integer entries at every step."""
    check_autoreset_mode(env)
    if not _is_preprocessed(env):
        _prepare_gym_env(env)
    specs = dict(env.observation_spec_unbatched.items(True, True))
    encoders = find_encoders(env, suite)
    if not _is_preprocessed(env):
        for key, spec in specs.items():
            if key not in {*AUXILIARY_KEYS, *encoders} and _is_integer_spec(spec):
                encoders[key] = make_identity_feature(key, spec).encoder
        if ACTION_MASK in specs and isinstance(env.action_spec_unbatched, Categorical | OneHot):
            spec = specs[ACTION_MASK]
            high = spec.space.high.max().item() if isinstance(spec, Bounded) else 1
            joint = spec.dtype == torch.bool and spec.ndim == 1
            example = np.zeros(spec.shape, _get_numpy_dtype(spec))
            encoders[ACTION_MASK] = ActionMaskEncoder(env.action_spec_unbatched, example, high=high, joint=joint)
    features = [Feature(_to_path(key), encoder, key) for key, encoder in encoders.items()]
    return env.append_transform(PreprocessingTransform(features)) if features else env


def report_text_entries(env: EnvBase) -> None:
    """Log a warning that names the observation entries of ``env`` that are not tensors."""
    specs = env.observation_spec.items(True, True)
    report_dropped_text([_to_path(key) for key, spec in specs if isinstance(spec, NonTensor)])


def find_encoders(env: EnvBase, suite: Suite | None = None) -> dict[NestedKey, Encoder]:
    """Return an encoder for each observation entry of ``env`` that still holds category indices or a suite's codes."""
    suite = suite or load_suite(get_env_suite(env))
    gym_env = None if _is_preprocessed(env) else find_layer(env, gym.Env)
    spaces, suite_encoders = {}, {}
    if gym_env is not None:
        spaces = dict(iterate_leaves(gym_env.observation_space))
        suite_encoders = suite.make_torchrl_encoders(gym_env)
    encoders: dict[NestedKey, Encoder] = {}
    for key, spec in env.observation_spec_unbatched.items(True, True):
        name = format_path(_to_path(key))
        # GymWrapper names a lone Box "pixels" if it resembles an image.
        path = () if key in ("observation", "pixels") and () in spaces else _to_path(key)
        if key in AUXILIARY_KEYS or isinstance(spec, Binary):
            continue
        if isinstance(spec, Categorical):
            count = int(spec.nvec.max() if isinstance(spec, MultiCategorical) else spec.space.n)
            starts = np.ravel(getattr(spaces.get(path), "start", 0))
            if count > 2:
                counts, dtype = np.full(starts.shape, count), _get_numpy_dtype(spec)
                encoders[key] = OneHotEncoder(
                    name, spec.shape, dtype, counts, starts, output_shape=(*spec.shape, count)
                )
        # After a transform of the user's, the entry may no longer hold the suite's codes.
        elif path in suite_encoders and spec.shape == suite_encoders[path].input_shape and not is_transformed(env, key):
            encoders[key] = suite_encoders[path]
    return encoders


def make_identity_feature(key: NestedKey, spec: TensorSpec) -> Feature:
    """Create a feature that keeps the values of the entry ``key``."""
    return Feature(_to_path(key), Encoder(format_path(_to_path(key)), spec.shape, _get_numpy_dtype(spec)), key)


def _get_numpy_dtype(spec: Any) -> np.dtype:
    """Return the NumPy equivalent of ``spec.dtype``."""
    return torch.empty(0, dtype=spec.dtype).numpy().dtype


def list_transforms(env: EnvBase) -> list[Transform]:
    """Return the transforms of every layer of ``env``."""
    return [layer for layer in list_layers(env)[0] if isinstance(layer, Transform)]


def list_transform_features(env: EnvBase) -> list[Feature]:
    """Return the features that :func:`prepare_torchrl_env` has set up for ``env``."""
    transforms = (transform for transform in list_transforms(env) if isinstance(transform, PreprocessingTransform))
    return [feature for transform in transforms for feature in transform.features]


def is_transformed(env: EnvBase, key: NestedKey) -> bool:
    """Return whether a transform of the user's writes the observation entry ``key``."""
    return any(key in (transform.out_keys or ()) for transform in list_transforms(env))


def check_autoreset_mode(env: EnvBase) -> None:
    """Raise a SetupError if ``env`` wraps a Gymnasium vector environment that resets on the step after an episode."""
    if (vector_env := find_layer(env, gym.vector.VectorEnv)) is None:
        return
    # Sync and async environments share their metadata with other instances, so their attribute takes precedence.
    mode = getattr(vector_env.unwrapped, "autoreset_mode", vector_env.metadata.get("autoreset_mode"))
    if mode not in (gym.vector.AutoresetMode.SAME_STEP, gym.vector.AutoresetMode.DISABLED):
        raise SetupError(
            "The vector environment uses next-step autoreset, so TorchRL records a transition that never happened "
            "after each episode. Pass one environment and set num_envs in make_env or train, or wrap a vector "
            "environment that has autoreset_mode=AutoresetMode.SAME_STEP."
        )


def _is_preprocessed(env: EnvBase) -> bool:
    return find_layer(env, GymnasiumEnv) is not None or bool(list_transform_features(env))


def _to_path(key: NestedKey) -> EntryPath:
    return (key,) if isinstance(key, str) else tuple(map(str, key))


def _is_integer_spec(spec: Any) -> bool:
    return (
        isinstance(spec, Bounded | Unbounded)
        and not isinstance(spec, NonTensor)
        and _get_numpy_dtype(spec).kind in "iu"
    )


def _prepare_gym_env(env: EnvBase) -> None:
    """Check the values that ``GymWrapper`` would cast, and pass on an action mask that it would discard."""
    layers = list_layers(env)[0]
    gym_env = next((layer for layer in layers if isinstance(layer, gym.Env)), None)
    if gym_env is None:
        return
    base_env = next(layer for layer in layers if not isinstance(layer, Transform))
    editable = isinstance(base_env, GymWrapper) and get_gym_env(base_env) is gym_env
    if editable and find_layer(gym_env, _IntegerCastCheck) is None:
        wrap_gym_env(base_env, _IntegerCastCheck)
    action_spec = env.action_spec_unbatched
    may_discard_mask = isinstance(action_spec, Categorical | OneHot) and ACTION_MASK not in env.observation_spec
    if editable and not may_discard_mask:
        return
    # The members of a batch cannot be wrapped, so only this first observation is checked.
    observation, info = reset_env(_IntegerCastCheck(expose_mask_entry(gym_env)))
    if not may_discard_mask or (source := find_mask_source(gym_env, info)) is None:
        return
    if not editable:
        raise SetupError(
            "The batched TorchRL environment discards the action mask of its Gymnasium environments. Pass one "
            "environment, and set num_envs in make_env or train."
        )
    encoder = make_mask_encoder(gym_env, source, action_spec, observation, info)
    wrap_gym_env(base_env, partial(ActionMaskWrapper, source=source, encoder=encoder))
    mask_spec = Binary(shape=encoder.output_shape, dtype=torch.bool, device=env.device)
    base_env.set_info_dict_reader(default_info_dict_reader([ACTION_MASK], {ACTION_MASK: mask_spec}))
    env.empty_cache()


class _IntegerCastCheck(gym.ObservationWrapper):
    """Raises a SetupError on an observation that a cast to its space's integer dtype would change."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        leaves = iterate_leaves(env.observation_space)
        self._dtypes = {path: space.dtype for path, space in leaves if space.dtype and space.dtype.kind in "biu"}

    def observation(self, observation: Any) -> Any:
        for path, dtype in self._dtypes.items():
            check_integer_cast(np.asarray(reduce(getitem, path, observation)), dtype, format_path(path))
        return observation
