"""Tensordict operations that skip TensorDict's validation."""

from typing import Any

from tensordict import TensorDict, TensorDictBase
from torch import Tensor

#: Create a TensorDict from ``(entries, batch_size=...)`` without validating the entries' shapes.
make_unchecked_tensordict = TensorDict._new_unsafe


def select_rows(rows: TensorDictBase, row_count: int, indices: Tensor) -> TensorDictBase:
    """Return ``rows[:row_count][indices]``, ten times faster for wide uint8 entries."""
    return rows._fast_apply(lambda x: x[:row_count].index_select(0, indices), batch_size=indices.shape)


def flatten_time_major(batch: TensorDictBase) -> TensorDictBase:
    """Return ``batch.transpose(0, 1).reshape(-1)`` for a ``[envs, time]`` batch, several times faster."""
    return batch._fast_apply(lambda x: x.transpose(0, 1).flatten(0, 1), batch_size=[batch.numel()], names=None)


def get_root_entry(tensordict: TensorDictBase, key: str) -> Any:
    """Return ``tensordict.get(key, None)`` without the argument parsing, which is most of that call's time."""
    return tensordict._get_str(key, None)
