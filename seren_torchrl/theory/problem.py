"""The Switcher's problem, with the other two agents and the uncertainty held fixed."""

import numpy as np
from numpy.typing import ArrayLike

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.theory.mdp import FiniteMDP, random_mdp
from seren_torchrl.theory.validation import check_non_negative, parse_array, parse_policy


class SwitchingProblem:
    """Equation 5: maximize the discounted sum of ``L(s, a_g) - β·g``.

    ``a_0`` is the Exploiter's action and ``a_1`` the Explorer's.

    Args:
        transitions: The task's ``P(s′ | s, a)``, ``[S, A, S]``.
        uncertainty: ``L(s, a) ≥ 0``, ``[S, A]``.
        exploiter: The Exploiter's actions ``[S]``, or their probabilities ``[S, A]``.
        explorer: The same for the Explorer.
        cost: The switching cost β.
        gamma: The Switcher's discount, below 1.

    Attributes:
        mdp: The same problem as a :class:`FiniteMDP` whose two actions are g = 0 and g = 1.

    Examples:
        >>> problem = SwitchingProblem([[[1.0], [1.0]]], [[1.0, 3.0]], [0], [1], cost=0.5, gamma=0.5)
        >>> problem.mdp.rewards
        array([[1. , 2.5]])
    """

    def __init__(
        self,
        transitions: ArrayLike,
        uncertainty: ArrayLike,
        exploiter: ArrayLike,
        explorer: ArrayLike,
        *,
        cost: float,
        gamma: float,
    ) -> None:
        check_non_negative("cost", cost)
        self.uncertainty = parse_array("uncertainty", uncertainty, None, None)
        if (self.uncertainty < 0).any():
            raise SetupError("uncertainty must be at least 0 everywhere.")
        self.transitions = FiniteMDP(transitions, self.uncertainty, gamma).transitions
        self.num_states, self.num_actions = self.uncertainty.shape
        self.exploiter = parse_policy("exploiter", exploiter, self.num_states, self.num_actions)
        self.explorer = parse_policy("explorer", explorer, self.num_states, self.num_actions)
        self.cost, self.gamma = cost, gamma
        policies = np.stack([self.exploiter, self.explorer], 1)
        rewards = np.einsum("sga,sa->sg", policies, self.uncertainty) - [0, cost]
        self.mdp = FiniteMDP(policies @ self.transitions, rewards, gamma)

    def scaled(self, factor: float) -> SwitchingProblem:
        """Return the problem with L multiplied by ``factor``, and the same policies and cost."""
        check_non_negative("factor", factor)
        uncertainty = factor * self.uncertainty
        return SwitchingProblem(
            self.transitions, uncertainty, self.exploiter, self.explorer, cost=self.cost, gamma=self.gamma
        )


def random_problem(
    states: int, actions: int, *, cost: float = 0.1, gamma: float = 0.9, seed: int = 0
) -> SwitchingProblem:
    """Sample a problem with :func:`random_mdp`'s transitions, L uniform on [0, 1), and two random stochastic policies.

    Examples:
        >>> random_problem(5, 3).mdp.transitions.shape
        (5, 2, 5)
    """
    task = random_mdp(states, actions, gamma=gamma, seed=seed)
    exploiter, explorer = np.random.default_rng([seed, 1]).dirichlet(np.full(actions, 0.3), (2, states))
    return SwitchingProblem(task.transitions, task.rewards, exploiter, explorer, cost=cost, gamma=gamma)
