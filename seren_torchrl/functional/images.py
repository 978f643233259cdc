"""Detection of image observations, and conversions of their layout."""

from collections.abc import Sequence

import torch
from torch import Tensor

MIN_SIDE_PIXELS = 16
MAX_PLANES = 16


def is_image(shape: Sequence[int], dtype: torch.dtype) -> bool:
    """Check for an image or a frame stack: at least 16 pixels per side, and at most 16 planes.

    A matrix without channels counts only if it is uint8, since one-hot grids have that shape too.
    """
    if len(shape) not in (3, 4) and (len(shape) != 2 or dtype != torch.uint8):
        return False
    planes, *sides = get_planes_shape(shape)
    return planes <= MAX_PLANES and min(sides) >= MIN_SIDE_PIXELS


def is_channels_last(shape: Sequence[int]) -> bool:
    """Check whether an image is ``[..., H, W, C]``, and not ``[..., C, H, W]``."""
    return len(shape) > 2 and shape[-1] < shape[-3]


def get_planes_shape(shape: Sequence[int]) -> tuple[int, int, int]:
    """Return the number of planes (channels times stacked frames), the height and the width."""
    height, width = shape[-3:-1] if is_channels_last(shape) else shape[-2:]
    return torch.Size(shape).numel() // max(1, height * width), height, width


def to_planes(images: Tensor, shape: Sequence[int]) -> Tensor:
    """Reshape ``[*batch, *shape]`` to ``[rows, planes, H, W]``."""
    return (images.movedim(-1, -3) if is_channels_last(shape) else images).reshape(-1, *get_planes_shape(shape))


def from_planes(planes: Tensor, batch: Sequence[int], shape: Sequence[int]) -> Tensor:
    """Invert :func:`to_planes`."""
    if is_channels_last(shape):
        return planes.reshape(*batch, *shape[:-3], shape[-1], *shape[-3:-1]).movedim(-3, -1)
    return planes.reshape(*batch, *shape)


def count_new_frames(shape: Sequence[int]) -> int:
    """Estimate how many planes change per step. An image with 4 planes is assumed to be a frame stack."""
    planes = get_planes_shape(shape)[0]
    return planes // shape[0] if len(shape) == 4 else 1 if planes == 4 else planes
