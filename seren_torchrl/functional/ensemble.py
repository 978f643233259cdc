"""Statistics over the members of an ensemble, which are always the first dimension."""

import torch
from torch import Tensor

#: The lower bound of ``√L``. It keeps ratios finite, and the square root differentiable, where members agree exactly.
MIN_DISAGREEMENT = 1e-6


def compute_member_mean(members: Tensor) -> Tensor:
    """Average ``members [M, ...]`` to ``[...]``."""
    return members.mean(0) if members.shape[0] > 1 else members.squeeze(0)


def compute_member_variance(members: Tensor) -> Tensor:
    """Compute ``L = Σ_m (Q_m - mean Q)² / (M - 1)`` (SEREN, equation 4), from ``[M, ...]`` to ``[...]``."""
    # Several times faster than Tensor.var along a short leading dimension.
    deviation = members - members.mean(0)
    return (deviation * deviation).sum(0) / (members.shape[0] - 1)


def compute_disagreement(variance: Tensor) -> Tensor:
    """Compute ``√L`` from the variance L, bounded below by ``MIN_DISAGREEMENT``."""
    return (variance + MIN_DISAGREEMENT**2).sqrt()


def compute_mean_disagreement(members: Tensor) -> Tensor:
    """Compute the scalar mean of ``√L`` over all but the first dimension of ``members [M, ...]``."""
    return compute_disagreement(compute_member_variance(members)).mean()


def compute_pair_minimum(members: Tensor) -> Tensor:
    """Take the minimum of two members, from ``[M, ...]`` to ``[...]``.

    With M > 2 the pair is random, as in REDQ (Chen et al., 2021): the minimum of all would fall as M grows.
    """
    if members.shape[0] > 2:
        members = members[torch.rand(members.shape[0], device=members.device).argsort()[:2]]
    return torch.minimum(*members.unbind(0)) if members.shape[0] == 2 else members.squeeze(0)


def gather_action(values: Tensor, index: Tensor) -> Tensor:
    """Select ``values [M, *batch, A]`` at ``index [*lead, *batch, 1]``, giving ``[M, *lead, *batch, 1]``."""
    for _ in range(index.ndim + 1 - values.ndim):
        values = values.unsqueeze(1)
    index = index.expand(values.shape[0], *index.shape)
    return values.expand(*index.shape[:-1], -1).gather(-1, index)


def reduce_member_errors(errors: Tensor, mask: Tensor | None = None) -> Tensor:
    """Average ``errors [M, *batch, 1]`` to ``[*batch]``. An error counts as 0 where ``mask [*batch, M]`` is false."""
    if mask is not None:
        errors = errors * mask.movedim(-1, 0).unsqueeze(-1)
    return errors.mean((0, -1))


@torch.no_grad()
def compute_value_statistics(executed_values: Tensor, members: Tensor) -> dict[str, Tensor]:
    """Compute the two scalars that calibration and the relative cost track.

    Args:
        executed_values: The members' values of the executed actions, ``[M, *batch, 1]``.
        members: The values over which disagreement is averaged, ``[M, *batch, N]``.

    Returns:
        ``"spread"``, the standard deviation across the batch of the mean executed value, and ``"disagreement"``, the
        mean ``√L``. Empty if M is 1.
    """
    if len(members) == 1:
        return {}
    spread = compute_member_mean(executed_values).std(correction=0)
    return {"spread": spread, "disagreement": compute_mean_disagreement(members)}
