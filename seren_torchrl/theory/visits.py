"""The stationary distribution and the discounted switch count of a gate."""

import numpy as np
from numpy.typing import ArrayLike

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.theory.mdp import FiniteMDP, policy_values
from seren_torchrl.theory.problem import SwitchingProblem
from seren_torchrl.theory.validation import Array, parse_gate


def stationary_weights(problem: SwitchingProblem, gate: ArrayLike) -> Array:
    """Compute the stationary distribution of ``(s, g)``, ``[S, 2]``, for switch probability ``gate``.

    ``gate`` is a scalar or ``[S]``.

    Examples:
        >>> problem = SwitchingProblem([[[1.0], [1.0]]], [[1.0, 3.0]], [0], [1], cost=0.5, gamma=0.5)
        >>> stationary_weights(problem, 0.25)
        array([[0.75, 0.25]])
    """
    states = problem.num_states
    probabilities = parse_gate(gate, states)
    policy_transitions = np.einsum("sg,sgt->st", probabilities, problem.mdp.transitions)
    equations = np.vstack([policy_transitions.T - np.eye(states), np.ones(states)])
    frequency, _, rank, _ = np.linalg.lstsq(equations, np.eye(states + 1)[-1], rcond=1e-12)
    if rank < states:
        raise SetupError(
            "gate splits the states into several closed classes, so the stationary weights are not unique."
        )
    # A transient state's 0 comes out as rounding noise of either sign.
    return np.where(frequency > 1e-14, frequency, 0)[:, None] * probabilities


def discounted_interventions(problem: SwitchingProblem, gate: ArrayLike) -> Array:
    """Compute the discounted number of switches ``E[Σ_t γ^t·g_t]`` from each state, ``[S]`` (equation 32).

    Examples:
        >>> problem = SwitchingProblem([[[1.0], [1.0]]], [[1.0, 3.0]], [0], [1], cost=0.5, gamma=0.5)
        >>> discounted_interventions(problem, [True])
        array([2.])
    """
    switch_count_mdp = FiniteMDP(problem.mdp.transitions, np.tile([0, 1], (problem.num_states, 1)), problem.gamma)
    return policy_values(switch_count_mdp, parse_gate(gate, problem.num_states))
