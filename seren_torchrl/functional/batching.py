"""Conversions between arbitrary batch shapes and the flat rows that networks take."""

from collections.abc import Sequence

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor


def flatten_batch(tensor: Tensor, batch_size: torch.Size) -> Tensor:
    """Reshape ``[*batch, ...]`` to ``[rows, ...]``."""
    batch_ndim = len(batch_size)
    return tensor if batch_ndim == 1 else tensor.flatten(0, batch_ndim - 1) if batch_ndim else tensor.unsqueeze(0)


def get_rows(tensordict: TensorDictBase, keys: Sequence[NestedKey]) -> list[Tensor]:
    """Return the entry under each of ``keys`` as ``[rows, ...]``."""
    batch_size = tensordict.batch_size
    return [flatten_batch(tensordict[key], batch_size) for key in keys]


def repeat_rows(inputs: list[Tensor], row_count: int) -> list[Tensor]:
    """Tile each of ``inputs [rows, ...]`` to ``[row_count, ...]``, where ``row_count`` is a multiple of ``rows``."""
    return [rows if rows.shape[0] == row_count else torch.cat([rows] * (row_count // rows.shape[0])) for rows in inputs]


def concat_features(inputs: Sequence[Tensor]) -> Tensor:
    """Flatten and concatenate ``inputs [rows, ...]`` to float32 ``[rows, features]``."""
    return torch.cat([rows.reshape(rows.shape[0], -1).float() for rows in inputs], 1)


def select_by_condition(condition: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    """Apply ``torch.where`` to a ``condition [*batch, 1]`` and two tensors ``[*batch, ...]``."""
    if condition.ndim != if_false.ndim:
        condition = condition.reshape(condition.shape[:-1] + (1,) * (if_false.ndim - condition.ndim + 1))
    return torch.where(condition, if_true, if_false)
