"""Finite Markov decision processes and their exact values."""

import numpy as np
from numpy.typing import ArrayLike

from seren_torchrl.theory.validation import (
    Array,
    check_count,
    check_discount,
    parse_array,
    parse_policy,
    parse_probabilities,
)


class FiniteMDP:
    """The task ``⟨S, A, P, R, γ⟩``. It is continuing: model a terminal state as an absorbing state with zero reward.

    Args:
        transitions: ``P(s′ | s, a)``, ``[S, A, S]``.
        rewards: ``R(s, a)``, ``[S, A]``.
        gamma: The discount, below 1.

    Examples:
        >>> FiniteMDP([[[1.0], [1.0]]], rewards=[[0.0, 1.0]], gamma=0.5).num_actions
        2
    """

    def __init__(self, transitions: ArrayLike, rewards: ArrayLike, gamma: float) -> None:
        check_discount("gamma", gamma)
        self.rewards = parse_array("rewards", rewards, None, None)
        self.num_states, self.num_actions = self.rewards.shape
        self.transitions = parse_probabilities("transitions", transitions, *self.rewards.shape, self.num_states)
        self.gamma = gamma

    def backup(self, values: ArrayLike) -> Array:
        """Compute ``R(s, a) + γ·Σ_s′ P(s′ | s, a)·v(s′)``, ``[S]`` to ``[S, A]``."""
        return self.rewards + self.gamma * self.transitions @ parse_array("values", values, self.num_states)


def random_mdp(states: int, actions: int, *, gamma: float = 0.9, seed: int = 0) -> FiniteMDP:
    """Sample an MDP with rewards uniform on [0, 1) and dense Dirichlet(0.3) transition probabilities.

    Examples:
        >>> random_mdp(5, 3).transitions.shape
        (5, 3, 5)
    """
    check_count("states", states)
    check_count("actions", actions)
    rng = np.random.default_rng(seed)
    return FiniteMDP(rng.dirichlet(np.full(states, 0.3), (states, actions)), rng.random((states, actions)), gamma)


def policy_values(mdp: FiniteMDP, policy: ArrayLike) -> Array:
    """Compute ``v^π = (I - γ·P^π)⁻¹ R^π``, ``[S]``, for actions ``[S]`` or probabilities ``[S, A]``.

    Examples:
        >>> policy_values(FiniteMDP([[[1.0], [1.0]]], [[0.0, 1.0]], 0.5), [[0.5, 0.5]])
        array([1.])
    """
    probabilities = parse_policy("policy", policy, mdp.num_states, mdp.num_actions)
    policy_transitions = np.einsum("sa,sat->st", probabilities, mdp.transitions)
    return np.asarray(
        np.linalg.solve(np.eye(mdp.num_states) - mdp.gamma * policy_transitions, (probabilities * mdp.rewards).sum(-1))
    )


def optimal_action_values(mdp: FiniteMDP) -> Array:
    """Compute ``Q*``, ``[S, A]``, by policy iteration, which ends after finitely many linear solves.

    Examples:
        >>> optimal_action_values(FiniteMDP([[[1.0], [1.0]]], [[0.0, 1.0]], 0.5))
        array([[1., 2.]])
    """
    policy = np.zeros(mdp.num_states, dtype=int)
    while True:
        action_values = mdp.backup(policy_values(mdp, policy))
        improvable = action_values.max(-1) > action_values[np.arange(mdp.num_states), policy] + compute_tie_tolerance(
            action_values
        )
        if not improvable.any():
            return action_values
        policy = np.where(improvable, action_values.argmax(-1), policy)


def compute_tie_tolerance(values: Array) -> float:
    """Return the difference below which two ``values`` are tied. It is relative, since L has no natural scale."""
    return 1e-12 * float(np.abs(values).max())
