"""Normalizers inside an environment: sharing, freezing and saving their statistics, and recovering raw rewards."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.wrappers import NormalizeObservation, NormalizeReward
from tensordict import NestedKey, TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import Composite, Unbounded
from torchrl.envs import (
    DTypeCastTransform,
    EnvBase,
    ObservationNorm,
    ParallelEnv,
    Transform,
    TransformedEnv,
    VecNorm,
    VecNormV2,
)

from seren_torchrl._accelerated.env_internals import get_vecnorm_statistics, hook_transform_step
from seren_torchrl._utils.errors import SetupError
from seren_torchrl.envs.episodes import OutputRecorder
from seren_torchrl.envs.layers import list_layers
from seren_torchrl.envs.wrappers import FixedMaze, SparseCheetah

logger = logging.getLogger(__name__)

#: The key, under ``"next"``, of the reward before normalization.
RAW_REWARD = "raw_reward"


class EnvNormalizers:
    """The normalizers of every simulator in ``env``.

    These are Gymnasium's ``NormalizeObservation`` and ``NormalizeReward``, TorchRL's ``VecNorm`` and ``VecNormV2``,
    and ``ObservationNorm``, whose ``init_stats`` gives each instance different statistics. Any other running
    normalizer, or one in another process, raises ``SetupError``.

    Attributes:
        running_names: The class names of one simulator's normalizers that update their statistics at each step.
    """

    def __init__(self, env: EnvBase) -> None:
        self._env = env
        self._layers = list_layers(env)
        self._stacks = [_find_normalizers(layers) for layers in self._layers]
        self._names = [normalizer.name for normalizer in self._stacks[0]]
        if any([normalizer.name for normalizer in stack] != self._names for stack in self._stacks):
            raise SetupError("The environments of one batch have different normalizers.")
        self.running_names = [normalizer.name for normalizer in self._stacks[0] if normalizer.is_running]
        # A normalizer of a whole batch is in every stack.
        self._normalizers = {id(item.layer): item for stack in self._stacks for item in stack}.values()

    def share_statistics(self, source: EnvNormalizers) -> None:
        """Make every simulator use the statistics of the first simulator of ``source``, by reference."""
        self._check_names(source._names)
        for stack in self._stacks:
            for normalizer, source_normalizer in zip(stack, source._stacks[0], strict=True):
                for name, statistics in source_normalizer.get_statistics().items():
                    setattr(normalizer.layer, name, statistics)

    def state_dict(self) -> dict[str, Any]:
        """Return a copy of the first simulator's statistics."""
        return {"names": self._names, "statistics": [normalizer.state_dict() for normalizer in self._stacks[0]]}

    def load_state_dict(self, state: dict[str, Any] | None) -> None:
        """Load saved statistics into every simulator. ``state`` is None for checkpoints of formats 1 and 2."""
        if state is None:
            if self.running_names:
                names = ", ".join(self.running_names)
                logger.warning(f"This run's format did not save the statistics of {names}, so they are estimated anew.")
            return
        self._check_names(state["names"])
        for stack in self._stacks:
            for normalizer, statistics in zip(stack, state["statistics"], strict=True):
                normalizer.load_state_dict(statistics)

    def _check_names(self, expected: list[str]) -> None:
        if self._names != expected:
            raise SetupError(
                f"The environment has the normalizers {self._names}, but the run has statistics for {expected}. "
                "Use the environment and the env_wrappers that it was trained with."
            )

    def freeze(self) -> None:
        """Stop updating the statistics. A normalizer that has none yet is left as it is, since it would give NaN."""
        for normalizer in self._normalizers:
            if normalizer.is_running and normalizer.has_statistics():
                normalizer.set_frozen(True)

    @contextmanager
    def preserve_statistics(self) -> Iterator[None]:
        """Freeze the statistics inside the block, and restore each normalizer afterwards."""
        with ExitStack() as stack:
            for normalizer in self._normalizers:
                if normalizer.is_running:
                    stack.callback(normalizer.set_frozen, normalizer.is_frozen())
                    if not normalizer.has_statistics():
                        stack.callback(normalizer.load_state_dict, normalizer.state_dict())
            if not all(normalizer.has_statistics() for normalizer in self._normalizers):
                logger.warning(
                    f"{', '.join(self.running_names)} has no statistics yet, so it adapts during this evaluation. "
                    "For a trained policy, pass the training environment or the result of load_env."
                )
            self.freeze()
            yield

    @contextmanager
    def record_raw_rewards(self) -> Iterator[tuple[EnvBase, NestedKey]]:
        """Yield the environment to step, and the key under ``"next"`` of its raw reward.

        The raw reward is the input of the innermost reward normalizer. Layers outside it, such as a clip, work in
        normalized units and only shape the training signal.
        """
        env = self._env
        with ExitStack() as stack:
            for normalizer in self._normalizers:
                stack.enter_context(normalizer.record_inputs())
            reward_normalizers = [[item for item in stack if item.normalizes_reward] for stack in self._stacks]
            innermost = {id(items[-1].layer) for items in reward_normalizers if items}
            if innermost:
                transform = _RawRewardTransform([item for item in self._normalizers if id(item.layer) in innermost])
                yield TransformedEnv(env, transform, auto_unwrap=False), RAW_REWARD
            else:
                yield env, env.reward_key

    def get_observation_scaling(self) -> dict[NestedKey, tuple[Tensor, Tensor]]:
        """Return ``(loc, scale)`` for each observation entry that a running normalizer maps to ``(x - loc) / scale``.

        Raises ``SetupError`` if that is not the last change to the entry, since export could not reproduce it.
        """
        scaling: dict[NestedKey, tuple[Tensor, Tensor]] = {}
        layers = self._layers[0]
        for normalizer in self._stacks[0]:
            for key in normalizer.observation_keys:
                if not normalizer.has_statistics():
                    raise SetupError(f"{normalizer.name} has no statistics. Use the trained environment from load_env.")
                outer_layers = layers[: layers.index(normalizer.layer)]
                blockers = [type(layer).__name__ for layer in outer_layers if _changes_observation(layer, key)]
                if blockers:
                    raise SetupError(
                        f"Cannot export the statistics of {normalizer.name}: {blockers[-1]} changes '{key}' after it. "
                        "Make the normalizer the last change to the observation, or use load_agent with load_env."
                    )
                scaling[key] = normalizer.get_loc_scale(key)
        return scaling


class _Normalizer(ABC):
    """Adapts one normalizing wrapper or transform. The defaults describe one with constant statistics."""

    is_running = normalizes_reward = False

    def __init__(self, layer: Any) -> None:
        self.layer, self.name = layer, type(layer).__name__
        self.observation_keys: list[NestedKey] = []
        #: The sum of the rewards that have entered the normalizer since this was last cleared.
        self.reward_sum: Any = 0.0

    @abstractmethod
    def get_statistics(self) -> dict[str, Any]:
        """Return the attributes of the layer that hold its statistics."""

    def state_dict(self) -> dict[str, Any]:
        return TensorDict(self.get_statistics()).cpu().clone().flatten_keys("/").to_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        saved = TensorDict(state).unflatten_keys("/")
        for name, statistics in self.get_statistics().items():
            if isinstance(statistics, Tensor):
                statistics.copy_(saved[name])
            elif name in saved:
                statistics.update(saved[name], clone=True, inplace=True)
            else:
                statistics.clear()

    def has_statistics(self) -> bool:
        return True

    def is_frozen(self) -> bool:
        return self.layer.frozen

    def set_frozen(self, frozen: bool) -> None:
        self.layer.frozen = frozen

    def record_inputs(self) -> AbstractContextManager[Any]:
        return ExitStack()

    def get_loc_scale(self, key: NestedKey) -> tuple[Tensor, Tensor]:
        return self.layer.loc[key].cpu().clone(), self.layer.scale[key].cpu().clone()

    def add_reward(self, reward: Any) -> None:
        self.reward_sum = self.reward_sum + reward


class _ObservationNormAdapter(_Normalizer):
    def get_statistics(self) -> dict[str, Any]:
        return {"loc": self.layer.loc, "scale": self.layer.scale}


class _VecNormAdapter(_Normalizer):
    is_running = True

    def __init__(self, layer: VecNorm | VecNormV2) -> None:
        super().__init__(layer)
        if isinstance(layer, VecNormV2) and not layer.stateful:
            raise SetupError("VecNormV2(stateful=False) has no statistics that can be shared. Use stateful=True.")
        reward_keys = {"reward", *layer.parent.reward_keys}
        self._in_keys = dict(zip(layer.out_keys, layer.in_keys, strict=True))
        self._reward_key = next((self._in_keys[key] for key in layer.out_keys if key in reward_keys), None)
        self.normalizes_reward = self._reward_key is not None
        self.observation_keys = [key for key, in_key in self._in_keys.items() if reward_keys.isdisjoint({key, in_key})]

    def get_statistics(self) -> dict[str, Any]:
        return get_vecnorm_statistics(self.layer)

    def has_statistics(self) -> bool:
        return any(value.any() for name, value in self.state_dict().items() if "_count" in name)

    def record_inputs(self) -> AbstractContextManager[Any]:
        return hook_transform_step(self.layer, self._record_reward)

    def _record_reward(self, next_tensordict: TensorDictBase) -> None:
        if self._reward_key is not None and (reward := next_tensordict.get(self._reward_key, None)) is not None:
            self.add_reward(reward.numpy(force=True))

    def get_loc_scale(self, key: NestedKey) -> tuple[Tensor, Tensor]:
        if self._in_keys[key] != key:
            raise SetupError(f"Cannot export the statistics of {self.name} unless its out_keys equal its in_keys.")
        return super().get_loc_scale(key)


class _GymnasiumAdapter(_Normalizer):
    is_running = True

    def __init__(self, layer: NormalizeObservation | NormalizeReward) -> None:
        super().__init__(layer)
        self.normalizes_reward = isinstance(layer, NormalizeReward)
        self.observation_keys = [] if self.normalizes_reward else ["observation"]
        self._attribute = "return_rms" if self.normalizes_reward else "obs_rms"

    @property
    def _moments(self) -> Any:
        return getattr(self.layer, self._attribute)

    def get_statistics(self) -> dict[str, Any]:
        return {self._attribute: self._moments}

    def state_dict(self) -> dict[str, Any]:
        return {name: torch.from_numpy(np.array(getattr(self._moments, name))) for name in ("mean", "var", "count")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        moments = self._moments
        moments.mean, moments.var = state["mean"].numpy().copy(), state["var"].numpy().copy()
        moments.count = state["count"].item()

    def has_statistics(self) -> bool:
        return self._moments.count >= 1

    def is_frozen(self) -> bool:
        return not self.layer.update_running_mean

    def set_frozen(self, frozen: bool) -> None:
        self.layer.update_running_mean = not frozen

    @contextmanager
    def record_inputs(self) -> Iterator[None]:
        inner_env = self.layer.env
        self.layer.env = OutputRecorder(inner_env, self.add_reward)
        try:
            yield
        finally:
            self.layer.env = inner_env

    def get_loc_scale(self, key: NestedKey) -> tuple[Tensor, Tensor]:
        state = self.state_dict()
        return state["mean"], (state["var"] + self.layer.epsilon).sqrt()


class _RawRewardTransform(Transform):
    """Writes the rewards that entered ``normalizers`` during a step to ``RAW_REWARD``."""

    def __init__(self, normalizers: list[_Normalizer]) -> None:
        super().__init__(in_keys=[], out_keys=[RAW_REWARD])
        self._normalizers = normalizers

    def _pop_rewards(self) -> list[np.ndarray]:
        rewards = [np.ravel(normalizer.reward_sum) for normalizer in self._normalizers]
        for normalizer in self._normalizers:
            normalizer.reward_sum = 0.0
        return rewards

    def _step(self, tensordict: TensorDictBase, next_tensordict: TensorDictBase) -> TensorDictBase:
        rewards = torch.from_numpy(np.concatenate(self._pop_rewards())).float()
        return next_tensordict.set(RAW_REWARD, rewards.reshape(*next_tensordict.batch_size, 1))

    def _reset(self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase) -> TensorDictBase:
        self._pop_rewards()  # Steps that a reset takes, such as no-ops, belong to no episode.
        return tensordict_reset.set(RAW_REWARD, torch.zeros(*tensordict_reset.batch_size, 1))

    def transform_observation_spec(self, observation_spec: Composite) -> Composite:
        return observation_spec.set(RAW_REWARD, Unbounded((*observation_spec.shape, 1), device=observation_spec.device))


def _find_normalizers(layers: list[Any]) -> list[_Normalizer]:
    normalizers: list[_Normalizer] = []
    is_remote = False
    for layer in layers:
        name = type(layer).__name__
        is_remote |= isinstance(layer, ParallelEnv | gym.vector.AsyncVectorEnv)
        if isinstance(layer, ObservationNorm):
            normalizers += [] if is_remote else [_ObservationNormAdapter(layer)]
        elif isinstance(layer, VecNorm | VecNormV2 | NormalizeObservation | NormalizeReward):
            if is_remote:
                raise SetupError(f"{name} is in another process, where it cannot be frozen. Use make_env's num_envs.")
            normalizers.append(_VecNormAdapter(layer) if isinstance(layer, Transform) else _GymnasiumAdapter(layer))
        elif _has_running_moments(layer):
            raise SetupError(
                f"{name} keeps running statistics that cannot be shared, frozen or saved. Use VecNormV2, or "
                "gymnasium.wrappers.NormalizeObservation or NormalizeReward on each single environment."
            )
    return normalizers


def _has_running_moments(layer: Any) -> bool:
    """Return whether ``layer`` is or holds an object like Gymnasium's ``RunningMeanStd``."""
    return any(
        {"mean", "var", "count"} <= set(dir(value))
        for value in (layer, *vars(layer).values())
        if (hasattr(value, "__dict__"))
    )


def _changes_observation(layer: Any, key: NestedKey) -> bool:
    if isinstance(layer, Transform):
        return key in [*layer.in_keys, *layer.out_keys] and not isinstance(layer, DTypeCastTransform)
    if not isinstance(layer, gym.Wrapper) or type(layer).__module__.startswith("seren_torchrl."):
        return isinstance(layer, FixedMaze | SparseCheetah)  # Export reproduces this package's other preprocessing.
    if isinstance(layer, gym.ObservationWrapper) or layer.observation_space != layer.env.observation_space:
        return True
    if isinstance(layer, gym.RewardWrapper | gym.ActionWrapper):
        return False
    # Any other wrapper can change the observation in step. Of Gymnasium's, only MaxAndSkipObservation does.
    return isinstance(layer, gym.wrappers.MaxAndSkipObservation) or not type(layer).__module__.startswith("gymnasium.")
