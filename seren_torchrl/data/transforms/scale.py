"""Scaling of sampled rewards to a magnitude that networks can learn."""

import math

import torch
from tensordict import NestedKey, TensorDictBase, unravel_key
from torch import Tensor

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.data.transforms.base import ReplayTransform

_MIN_REWARD = 1e-30  # A smaller magnitude counts as zero, which keeps the gain finite.


class RewardScaleTransform(ReplayTransform):
    """Multiplies sampled rewards by ``gain``, which makes learning independent of their unit.

    Initial weights, Adam's step and SAC's temperature all assume rewards of order 1. The first batch with a non-zero
    reward sets the gain, so that its largest magnitude becomes 1. After that the gain decreases only as far as
    ``limit`` requires, because every change invalidates the learned values.

    Args:
        limit: The largest magnitude of a scaled reward.
        reward_key: The reward, under ``"next"``.

    Examples:
        >>> from tensordict import TensorDict
        >>> transform = RewardScaleTransform(limit=100)
        >>> rewards = [0.0, -0.5, 20.0, 400.0, -0.5]
        >>> [transform(TensorDict(next={"reward": reward}))["next", "reward"].item() for reward in rewards]
        [0.0, -1.0, 40.0, 100.0, -0.125]
    """

    largest: Tensor
    gain: Tensor

    def __init__(self, *, limit: float = 100.0, reward_key: NestedKey = "reward") -> None:
        super().__init__()
        if not limit >= 1:
            raise SetupError(f"limit must be at least 1, not {limit}.")
        self.limit = limit
        self.reward_key = unravel_key(("next", reward_key))
        self.register_buffer("largest", torch.zeros(()))
        self.register_buffer("gain", torch.ones(()))

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        reward = tensordict[self.reward_key]
        if (peak := reward.abs().max()) > self.largest.clamp_min(_MIN_REWARD):
            self.gain.copy_(self.gain.minimum(self.limit / peak) if self.largest else self._compute_initial_gain(peak))
            self.largest.copy_(peak)
        return tensordict.copy().set(self.reward_key, reward * self.gain)

    def _compute_initial_gain(self, peak: Tensor) -> Tensor:
        return 1 / peak


class RewardCeilingTransform(RewardScaleTransform):
    """Scales sampled rewards as :class:`RewardScaleTransform` does, but only once one exceeds ``limit``.

    Examples:
        >>> from tensordict import TensorDict
        >>> transform = RewardCeilingTransform(limit=100)
        >>> [transform(TensorDict(next={"reward": reward}))["next", "reward"].item() for reward in (0.5, 400.0, 0.5)]
        [0.5, 100.0, 0.125]
    """

    def _compute_initial_gain(self, peak: Tensor) -> Tensor:
        return torch.where(peak > self.limit, 1 / peak, 1)


class RewardFloorTransform(ReplayTransform):
    """Scales sampled rewards up, where necessary, so that the largest magnitude so far is at least ``floor``.

    Smaller rewards would be below the noise of Adam's steps and the residual of the priors. Scaling starts at the first
    positive reward: negative rewards do not indicate its magnitude, and amplifying them discourages exploration.

    Args:
        floor: The lower bound of the largest scaled magnitude.
        reward_key: The reward, under ``"next"``.

    Examples:
        >>> from tensordict import TensorDict
        >>> transform = RewardFloorTransform(0.5)
        >>> rewards = [-0.125, 0.25, -0.125, 8.0, -0.125]
        >>> [transform(TensorDict(next={"reward": reward}))["next", "reward"].item() for reward in rewards]
        [-0.125, 0.5, -0.25, 8.0, -0.125]
    """

    largest: Tensor

    def __init__(self, floor: float = 0.1, *, reward_key: NestedKey = "reward") -> None:
        super().__init__()
        if not 0 < floor < math.inf:
            raise SetupError(f"floor must be above 0, not {floor}.")
        self.floor = floor
        self.reward_key = unravel_key(("next", reward_key))
        self.register_buffer("largest", torch.zeros(()))

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        if self.largest >= self.floor:
            return tensordict
        reward = tensordict[self.reward_key]
        if not (self.largest or reward.max() > _MIN_REWARD):
            return tensordict
        self.largest.clamp_(min=reward.abs().max().item())
        return tensordict.copy().set(self.reward_key, reward * (self.floor / self.largest).clamp_min(1))
