"""Temporal-difference targets and state values."""

import torch
from torch import Tensor


def compute_td_target(reward: Tensor | None, next_value: Tensor, terminated: Tensor, gamma: float | Tensor) -> Tensor:
    """Compute ``r + γ·V(s′)``, with ``V(s′) = 0`` where ``terminated``. A truncated step bootstraps.

    Args:
        reward: ``[*batch, 1]``, or None for a critic that learns only the discounted future.
        next_value: ``[*batch, 1]``, or ``[M, *batch, 1]`` for one target per member.
        terminated: Booleans ``[*batch, 1]``.
        gamma: A number, or one discount per row, ``[*batch, 1]``.

    Returns:
        The target, shaped as ``next_value``.
    """
    future = (gamma * next_value).masked_fill_(terminated, 0)
    return future if reward is None else future.add_(reward)


def add_immediate_reward(learned_value: Tensor, immediate_reward: Tensor | None) -> Tensor:
    """Add a critic's exact term to its learned value. ``immediate_reward`` is None if it has none."""
    return learned_value if immediate_reward is None else learned_value + immediate_reward


def masked_argmax(values: Tensor, mask: Tensor | None) -> Tensor:
    """Return the index ``[*batch]`` of the largest of ``values [*batch, A]`` where ``mask [*batch, A]`` is true."""
    return (values if mask is None else values.where(mask, -torch.inf)).argmax(-1)


def compute_greedy_value(values: Tensor, selector: Tensor | None = None, mask: Tensor | None = None) -> Tensor:
    """Compute the value of the greedy action, from ``values [*batch, A]`` to ``[*batch, 1]``.

    The action maximizes ``selector [*batch, A]`` if it is given (double Q-learning; van Hasselt et al., 2016), and
    ``values`` otherwise, among the actions where ``mask [*batch, A]`` is true.
    """
    if selector is None and mask is None:
        return values.amax(-1, keepdim=True)
    return values.gather(-1, masked_argmax(values if selector is None else selector, mask).unsqueeze(-1))


def compute_soft_value(values: Tensor, log_probs: Tensor, temperature: Tensor) -> Tensor:
    """Compute ``Σ_a π(a)·(Q(a) - α·log π(a))``, from ``[*batch, A]`` to ``[*batch, 1]``."""
    return (log_probs.exp() * (values - temperature * log_probs)).sum(-1, keepdim=True)
