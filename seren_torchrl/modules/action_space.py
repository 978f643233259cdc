"""One interface over the supported action specs."""

import math

import torch
from torch import Tensor, nn
from torchrl.data import Binary, Bounded, Categorical, MultiCategorical, MultiOneHot, OneHot, TensorSpec

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.functional.td import masked_argmax

#: The maximum number of combinations of several discrete actions. Each is an output of every Q-network.
MAX_ACTIONS = 4096


class ActionSpace(nn.Module):
    """Converts and samples the actions of an unbatched discrete or ``Bounded`` spec, for any batch shape.

    Several discrete actions (``MultiCategorical``, ``MultiOneHot``, ``Binary``) count as one choice among all their
    combinations, in which the last one varies fastest.

    Attributes:
        shape: The shape of one action.
        discrete: Whether there are ``size`` actions, rather than ``size`` coordinates between ``low`` and ``high``.
    """

    low: Tensor
    high: Tensor
    table: Tensor | None
    weights: Tensor | None

    def __init__(self, spec: TensorSpec) -> None:
        super().__init__()
        self.shape = torch.Size(spec.shape)
        self.dtype: torch.dtype = spec.dtype
        self.discrete = isinstance(spec, OneHot | Categorical)
        table = weights = None
        if self.discrete:
            counts = get_action_counts(spec)
            self.size = math.prod(counts)
            if len(counts) > 1 and self.size > MAX_ACTIONS:
                raise SetupError(
                    f"The {len(counts)} actions have {self.size:,} combinations, and Q-learning supports "
                    f"at most {MAX_ACTIONS:,}. Wrap the environment to have fewer, or to take a Box."
                )
            if isinstance(spec, OneHot) or len(counts) > 1:
                table, weights = (
                    x.to(spec.device) for x in _make_index_tables(counts, one_hot=isinstance(spec, OneHot))
                )
            low, high = torch.zeros(()), torch.zeros(())
        elif isinstance(spec, Bounded) and spec.dtype.is_floating_point:
            self.size = self.shape.numel()
            low, high = spec.space.low.float().clone(), spec.space.high.float().clone()
            if not (high - low).isfinite().all():
                raise SetupError("The actions are unbounded. Give every coordinate finite bounds.")
        else:
            raise SetupError(
                f"Actions of type {type(spec).__name__} ({spec.dtype}) are not supported. "
                "Use discrete actions, or floating-point actions with finite bounds."
            )
        self.register_buffer("table", table, persistent=False)
        self.register_buffer("weights", weights, persistent=False)
        self.register_buffer("low", low.to(spec.device), persistent=False)
        self.register_buffer("high", high.to(spec.device), persistent=False)

    def get_batch_shape(self, action: Tensor) -> torch.Size:
        """Return ``batch`` for an ``action [*batch, *shape]``."""
        return action.shape[: action.ndim - len(self.shape)]

    def to_index(self, action: Tensor) -> Tensor:
        """Convert discrete actions ``[*batch, *shape]`` to indices ``[*batch, 1]``."""
        index = action.long().reshape(*self.get_batch_shape(action), -1)
        return index if self.weights is None else (index * self.weights).sum(-1, keepdim=True)

    def from_index(self, index: Tensor) -> Tensor:
        """Convert indices ``[*batch]`` to discrete actions ``[*batch, *shape]``."""
        action = index if self.table is None else nn.functional.embedding(index, self.table)
        if action.shape != (shape := index.shape + self.shape):  # Even a no-op conversion takes a microsecond.
            action = action.reshape(shape)
        return action if action.dtype == self.dtype else action.to(self.dtype)

    def from_fraction(self, fraction: Tensor) -> Tensor:
        """Map ``[0, 1]`` to the action bounds. ``lerp`` is exact at both ends, so no action exceeds them."""
        return torch.lerp(self.low, self.high, fraction).to(self.dtype)

    def sample_uniform(self, batch: torch.Size, device: torch.device, mask: Tensor | None = None) -> Tensor:
        """Sample uniform actions ``[*batch, *shape]``, among those that ``mask [*batch, A]`` allows."""
        if self.discrete and mask is not None:
            return self.from_index(masked_argmax(torch.rand(mask.shape, device=device), mask))
        if self.discrete:
            return self.from_index(torch.randint(self.size, batch, device=device))
        return self.from_fraction(torch.rand(batch + self.shape, device=self.low.device)).to(device)


def get_action_counts(spec: TensorSpec) -> list[int]:
    """Return the number of categories of each action in a discrete spec."""
    size = spec.shape.numel()
    if isinstance(spec, Binary):
        return [2] * size
    if isinstance(spec, MultiCategorical):
        return spec.nvec.expand(spec.shape).flatten().tolist()
    counts = [int(n) for n in spec.nvec] if isinstance(spec, MultiOneHot) else [int(spec.space.n)]
    if size != (sum(counts) if isinstance(spec, OneHot) else 1):
        raise SetupError(
            f"The action spec, of shape {tuple(spec.shape)}, holds several actions. "
            "For a batched environment pass env.action_spec_unbatched."
        )
    return counts


def _make_index_tables(counts: list[int], *, one_hot: bool) -> tuple[Tensor, Tensor]:
    """Return the action of each index, ``[size, width]``, and the weights whose dot product recovers the index."""
    strides = torch.tensor([math.prod(counts[i + 1 :]) for i in range(len(counts))])
    codes = torch.arange(math.prod(counts)).unsqueeze(1) // strides % torch.tensor(counts)
    if not one_hot:
        return codes, strides
    table = torch.cat([nn.functional.one_hot(column, n) for column, n in zip(codes.T, counts, strict=True)], 1)
    return table, torch.cat([stride * torch.arange(n) for stride, n in zip(strides, counts, strict=True)])
