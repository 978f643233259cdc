"""The Switcher's operators and their fixed point."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from seren_torchrl.theory.mdp import compute_tie_tolerance, optimal_action_values
from seren_torchrl.theory.problem import SwitchingProblem
from seren_torchrl.theory.validation import Array, parse_array


class Solution(NamedTuple):
    """The Switcher's optimum.

    Attributes:
        values: ``v* = Tv*``, ``[S]``.
        action_values: ``Q*(s, g)``, ``[S, 2]``: the columns are ``Cv*`` and ``Mv*``.
        intervene: Where ``Mv* = v*`` (equation 7), ``[S]``, except that a tie goes to the Exploiter.
    """

    values: Array
    action_values: Array
    intervene: NDArray[np.bool_]


def intervention_operator(problem: SwitchingProblem, values: ArrayLike) -> Array:
    """Apply section 4's ``Mv(s) = E[L(s, a) - β + γ·v(s′)]`` for the Explorer's action a, ``[S]`` to ``[S]``.

    Examples:
        >>> problem = SwitchingProblem([[[1.0], [1.0]]], [[1.0, 3.0]], [0], [1], cost=0.5, gamma=0.5)
        >>> intervention_operator(problem, [2.0])
        array([3.5])
    """
    return problem.mdp.backup(values)[:, 1]


def continuation_operator(problem: SwitchingProblem, values: ArrayLike) -> Array:
    """Apply ``Cv(s) = E[L(s, a) + γ·v(s′)]`` for the Exploiter's action a, ``[S]`` to ``[S]``.

    Examples:
        >>> problem = SwitchingProblem([[[1.0], [1.0]]], [[1.0, 3.0]], [0], [1], cost=0.5, gamma=0.5)
        >>> continuation_operator(problem, [2.0])
        array([2.])
    """
    return problem.mdp.backup(values)[:, 0]


def bellman_operator(problem: SwitchingProblem, values: ArrayLike) -> Array:
    """Apply ``Tv = max(Mv, Cv)``, ``[S]`` to ``[S]``: equation 16, with the Exploiter's action instead of ``max_a``.

    Examples:
        >>> problem = SwitchingProblem([[[1.0], [1.0]]], [[1.0, 3.0]], [0], [1], cost=0.5, gamma=0.5)
        >>> bellman_operator(problem, [2.0])
        array([3.5])
    """
    return problem.mdp.backup(values).max(-1)


def q_operator(problem: SwitchingProblem, action_values: ArrayLike) -> Array:
    """Apply Proposition 1's ``BQ(s, g) = E[L(s, a_g) - β·g + γ·max_g′ Q(s′, g′)]``, ``[S, 2]`` to ``[S, 2]``.

    Examples:
        >>> problem = SwitchingProblem([[[1.0], [1.0]]], [[1.0, 3.0]], [0], [1], cost=0.5, gamma=0.5)
        >>> q_operator(problem, [[2.0, 0.0]])
        array([[2. , 3.5]])
    """
    return problem.mdp.backup(parse_array("action_values", action_values, problem.num_states, 2).max(-1))


def solve(problem: SwitchingProblem) -> Solution:
    """Compute the fixed point of T and B, exact to rounding, and Proposition 2's intervention rule.

    Examples:
        >>> solve(SwitchingProblem([[[1.0], [1.0]]], [[1.0, 3.0]], [0], [1], cost=0.5, gamma=0.5))
        Solution(values=array([5.]), action_values=array([[3.5, 5. ]]), intervene=array([ True]))
    """
    action_values = optimal_action_values(problem.mdp)
    continuation_values, intervention_values = action_values.T
    return Solution(
        action_values.max(-1),
        action_values,
        intervention_values > continuation_values + compute_tie_tolerance(action_values),
    )
