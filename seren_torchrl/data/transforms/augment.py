"""Image augmentation for sampled batches (Kostrikov et al., 2020)."""

from collections.abc import Sequence

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor, nn

from seren_torchrl._utils.keys import to_key_list
from seren_torchrl.data.storage import get_step_keys
from seren_torchrl.data.transforms.base import ReplayTransform
from seren_torchrl.functional.images import from_planes, to_planes


class Augmentation(ReplayTransform):
    """Augments the images under ``image_keys``, at the root and under ``"next"``, each with independent noise."""

    def __init__(self, image_keys: Sequence[NestedKey]) -> None:
        super().__init__()
        self.image_keys = to_key_list(image_keys)

    def augment(self, planes: Tensor) -> Tensor:
        """Return the augmented ``planes [rows, planes, H, W]``."""
        raise NotImplementedError

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        tensordict, batch_size = tensordict.copy(), tensordict.batch_size
        for root_key in self.image_keys:
            for key in get_step_keys(root_key):
                shape = tensordict[key].shape[len(batch_size) :]
                tensordict.set(key, from_planes(self.augment(to_planes(tensordict[key], shape)), batch_size, shape))
        return tensordict


class IntensityTransform(Augmentation):
    """Multiplies each image by ``1 + scale·clip(N(0, 1), -2, 2)``. The result is float32, in the input's range.

    Examples:
        >>> from tensordict import TensorDict
        >>> gray = torch.full((8, 4, 84, 84), 100, dtype=torch.uint8)
        >>> batch = IntensityTransform()(TensorDict({"observation": gray, ("next", "observation"): gray}, [8]))
        >>> bool((batch["observation"] - 100).abs().max() < 10.001)
        True
    """

    def __init__(self, scale: float = 0.05, *, image_keys: Sequence[NestedKey] = ("observation",)) -> None:
        super().__init__(image_keys)
        self.scale = scale

    def augment(self, planes: Tensor) -> Tensor:
        noise = torch.randn(len(planes), 1, 1, 1, device=planes.device).clamp_(-2, 2)
        return planes.to(torch.float32, copy=True).mul_(1 + self.scale * noise)


class RandomShiftTransform(Augmentation):
    """Shifts each image by up to ``pixels`` along each axis, with edge padding. Stacked frames shift together.

    Examples:
        >>> from tensordict import TensorDict
        >>> images = torch.zeros(8, 96, 96, 3, dtype=torch.uint8)
        >>> batch = RandomShiftTransform()(TensorDict({"observation": images, ("next", "observation"): images}, [8]))
        >>> batch["observation"].shape, batch["observation"].dtype
        (torch.Size([8, 96, 96, 3]), torch.uint8)
    """

    def __init__(self, pixels: int = 4, *, image_keys: Sequence[NestedKey] = ("observation",)) -> None:
        super().__init__(image_keys)
        self.pixels = pixels

    def augment(self, planes: Tensor) -> Tensor:
        rows, _, height, width = planes.shape
        padded = nn.functional.pad(planes, (self.pixels,) * 4, "replicate")
        top, left = torch.randint(2 * self.pixels + 1, (2, rows), device=planes.device)
        return padded.unfold(2, height, 1).unfold(3, width, 1)[torch.arange(rows, device=planes.device), :, top, left]
