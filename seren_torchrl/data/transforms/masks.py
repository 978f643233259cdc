"""Bootstrap masks, which assign each ensemble member a random subset of the transitions."""

import torch
from tensordict import NestedKey, TensorDictBase

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.data.transforms.base import ReplayTransform


class BootstrapMaskTransform(ReplayTransform):
    """Adds a mask ``[*batch, M]`` that is true for the members that train on each transition (Osband et al., 2016).

    A mask is generated once: on a replay buffer when the transition is written, or as a collector's ``postproc``.
    Sampling, or writing a transition that has a mask, does not change it.

    Args:
        num_members: The ensemble size M.
        hide_probability: The probability that a transition is masked out for a member.
        mask_key: The losses' ``member_mask`` key.

    Examples:
        >>> from tensordict import TensorDict
        >>> from torchrl.data import LazyTensorStorage, ReplayBuffer
        >>> buffer = ReplayBuffer(storage=LazyTensorStorage(100), transform=BootstrapMaskTransform(3))
        >>> _ = buffer.extend(TensorDict(observation=torch.randn(10, 4), batch_size=[10]))
        >>> buffer.sample(5)["member_mask"].shape
        torch.Size([5, 3])
    """

    changes_samples = False

    def __init__(self, num_members: int, hide_probability: float = 0.2, *, mask_key: NestedKey = "member_mask") -> None:
        super().__init__()
        if not 0 <= hide_probability < 1:
            raise SetupError(f"hide_probability must be at least 0 and below 1, not {hide_probability}.")
        self.num_members = num_members
        self.hide_probability = hide_probability
        self.mask_key = mask_key

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        if tensordict.get(self.mask_key, None) is not None:
            return tensordict
        device = tensordict.device or next(iter(tensordict.values(True, True))).device
        mask = torch.rand(*tensordict.batch_size, self.num_members, device=device) >= self.hide_probability
        # Copy, because a collector reuses its tensordict, which would then keep the first masks.
        return tensordict.copy().set(self.mask_key, mask)

    def _inv_call(self, tensordict: TensorDictBase) -> TensorDictBase:
        return self.forward(tensordict)
