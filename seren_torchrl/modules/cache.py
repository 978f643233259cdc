"""Sharing of forward passes between the modules that read one tensordict."""

from collections.abc import Callable, Sequence
from typing import Any
from uuid import uuid4

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor

from seren_torchrl._accelerated.tensordicts import get_root_entry

#: The nested tensordict that holds the cached outputs, beside the inputs that they were computed from.
CACHE_KEY = "forward_cache"


class CacheEntry:
    """The key of one module's output under ``CACHE_KEY``. A copy of the module gets a new key."""

    def __init__(self) -> None:
        self.key = uuid4().hex

    def __reduce__(self) -> tuple[Any, ...]:
        return CacheEntry, ()

    def get_or_compute(
        self,
        tensordict: TensorDictBase,
        in_keys: Sequence[NestedKey],
        compute: Callable[[], Tensor],
        batch_dim: int = 0,
    ) -> Tensor:
        """Return the cached output, or call ``compute`` and cache its result if ``tensordict`` has a cache.

        The cache is bypassed if an entry in ``in_keys`` has been replaced. With ``batch_dim=1`` the output is
        ``[M, *batch, N]``, and otherwise ``[*batch, N]``.
        """
        cache = get_root_entry(tensordict, CACHE_KEY)
        if cache is None or not _has_same_entries(cache, tensordict, in_keys):
            return compute()
        if (output := get_root_entry(cache, self.key)) is not None:
            return output.movedim(-2, 0) if batch_dim and output.ndim > 2 else output
        output = compute()
        cache.set(self.key, output.movedim(0, -2) if batch_dim and output.ndim > 2 else output)
        return output


def cache_forward_passes(tensordict: TensorDictBase) -> TensorDictBase:
    """Return a shallow copy of ``tensordict`` in which ensembles and encoders store their outputs for reuse.

    Discard the copy before any weights change. A compiled graph needs no cache, so none is added while compiling.
    """
    if torch.compiler.is_compiling():
        return tensordict.copy()
    return tensordict.copy().set(CACHE_KEY, tensordict.copy())


def copy_with_shared_cache(tensordict: TensorDictBase) -> TensorDictBase:
    """Return a shallow copy of ``tensordict`` that reads and writes the same cache."""
    cache = get_root_entry(tensordict, CACHE_KEY)
    return tensordict.copy() if cache is None else tensordict.copy().set(CACHE_KEY, cache)


def _has_same_entries(cache: TensorDictBase, tensordict: TensorDictBase, keys: Sequence[NestedKey]) -> bool:
    try:
        return all(cache[key] is tensordict[key] for key in keys)
    except KeyError:  # An input that was added after the cache.
        return False
