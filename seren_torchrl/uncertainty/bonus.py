"""Uncertainty as an intrinsic reward."""

import torch
from tensordict import NestedKey, TensorDictBase, unravel_key

from seren_torchrl._utils.references import set_unregistered_references
from seren_torchrl.data.transforms.base import ReplayTransform
from seren_torchrl.uncertainty.base import SourceLike


class UncertaintyBonusTransform(ReplayTransform):
    """Adds ``scale·L(s, a)`` to each sampled reward, the single-agent alternative in section 3.4 of the SEREN paper.

    Args:
        uncertainty: Computes L. It is held by reference, and is not registered as a submodule.
        scale: The weight of the bonus.
        action_key: The executed action.
        reward_key: The reward, under ``"next"``.

    Examples:
        >>> from tensordict import TensorDict
        >>> step = TensorDict(action=1, next={"reward": torch.tensor([2.0])})
        >>> UncertaintyBonusTransform(lambda data, action: torch.tensor([3.0]), 0.5)(step)["next", "reward"]
        tensor([3.5000])
    """

    uncertainty: SourceLike

    def __init__(
        self,
        uncertainty: SourceLike,
        scale: float,
        *,
        action_key: NestedKey = "action",
        reward_key: NestedKey = "reward",
    ) -> None:
        super().__init__()
        set_unregistered_references(self, uncertainty=uncertainty)
        self.scale = scale
        self.action_key = action_key
        self.reward_key = unravel_key(("next", reward_key))

    @torch.no_grad()
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        reward, bonus = tensordict[self.reward_key], self.uncertainty(tensordict, tensordict[self.action_key])
        return tensordict.copy().set(self.reward_key, reward + self.scale * bonus.reshape(reward.shape))
