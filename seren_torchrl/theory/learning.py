"""The Switcher learning from samples, with the other two agents and the uncertainty held fixed."""

import numpy as np
from numpy.typing import ArrayLike

from seren_torchrl._utils.errors import SerenError
from seren_torchrl.theory.problem import SwitchingProblem
from seren_torchrl.theory.sampling import sample_trajectory
from seren_torchrl.theory.validation import Array, check_step_schedule, parse_array


def q_learning(
    problem: SwitchingProblem, steps: int, *, gate: ArrayLike = 0.5, decay: float = 0.7, seed: int = 0
) -> Array:
    """Learn ``Q``, ``[S, 2]``, by moving ``Q(s, g)`` towards ``r + γ·max_g′ Q(s′, g′)`` (Proposition 3).

    ``Q(s, 1)`` estimates ``Mv(s)``, so no model is needed. It reaches ``Q*`` if every ``(s, g)`` keeps being visited.

    Args:
        problem: The Switcher's problem.
        steps: The length of the trajectory, which starts in state 0.
        gate: The behavior policy's switch probability: a scalar or ``[S]``.
        decay: An entry's nth update has the step size ``n^-decay``.
        seed: Seeds the trajectory.

    Examples:
        >>> problem = SwitchingProblem([[[1.0], [1.0]]], [[1.0, 3.0]], [0], [1], cost=0.5, gamma=0.5)
        >>> q_learning(problem, 2000).round(2)
        array([[3.5, 5. ]])
    """
    check_step_schedule(steps, decay)
    values = [[0.0, 0.0] for _ in range(problem.num_states)]
    visits = [[0, 0] for _ in range(problem.num_states)]
    for state, g, reward, next_state in sample_trajectory(problem, gate, steps, seed):
        visits[state][g] += 1
        target = reward + problem.gamma * max(values[next_state])
        values[state][g] += visits[state][g] ** -decay * (target - values[state][g])
    return np.array(values)


def literal_q_learning(
    problem: SwitchingProblem, steps: int, *, gate: ArrayLike = 0.5, decay: float = 0.7, seed: int = 0
) -> Array:
    """Learn ``v``, ``[S]``, by moving ``v(s)`` towards ``max(Mv(s), r + γ·v(s′))`` (Proposition 3 as printed).

    M comes from the model, and ``(r, s′)`` from the Exploiter's steps. If those are random the limit can lie above
    ``v*``, as if the Switcher observed s′ before choosing. The arguments are as for :func:`q_learning`.

    Examples:
        >>> problem = SwitchingProblem([[[1.0], [1.0]]], [[1.0, 3.0]], [0], [1], cost=0.5, gamma=0.5)
        >>> literal_q_learning(problem, 2000).round(2)
        array([5.])
    """
    check_step_schedule(steps, decay)
    mdp = problem.mdp
    values, visits = np.zeros(problem.num_states), [0] * problem.num_states
    for state, g, reward, next_state in sample_trajectory(problem, gate, steps, seed):
        if g:
            continue
        visits[state] += 1
        intervention = mdp.rewards[state, 1] + mdp.gamma * (mdp.transitions[state, 1] @ values)
        target = max(intervention, reward + mdp.gamma * values[next_state])
        values[state] += visits[state] ** -decay * (target - values[state])
    return values


def linear_q_learning(
    problem: SwitchingProblem,
    features: ArrayLike,
    steps: int,
    *,
    gate: ArrayLike = 0.5,
    decay: float = 0.7,
    seed: int = 0,
) -> Array:
    """Learn r, ``[p]``, by :func:`q_learning` on ``Q = Φr`` (equation 44), for ``features`` Φ, ``[S, 2, p]``.

    Step t has the size ``t^-decay / max ‖Φ(s, g)‖²``. The run weights each ``(s, g)`` by ``stationary_weights(problem,
    gate)``. Convergence is assured if their :func:`contraction_modulus` is below 1; otherwise r may diverge.

    Examples:
        >>> problem = SwitchingProblem([[[1.0], [1.0]]], [[1.0, 3.0]], [0], [1], cost=0.5, gamma=0.5)
        >>> linear_q_learning(problem, [[[1.0, 0.0], [0.0, 1.0]]], 10_000).round(1)
        array([3.5, 5. ])
    """
    check_step_schedule(steps, decay)
    basis = parse_array("features", features, problem.num_states, 2, None)
    # Normalize the step size, or large features would overshoot in the early updates.
    scale = float((basis**2).sum(-1).max()) or 1.0
    coefficients = np.zeros(basis.shape[-1])
    try:
        with np.errstate(over="raise", invalid="raise"):
            for step, (state, g, reward, next_state) in enumerate(sample_trajectory(problem, gate, steps, seed), 1):
                state_features = basis[state, g]
                td_error = (
                    reward
                    + problem.gamma * max((basis[next_state] @ coefficients).tolist())
                    - state_features @ coefficients
                )
                coefficients += step**-decay / scale * td_error * state_features
    except FloatingPointError as overflow:
        raise SerenError("Linear Q-learning diverged with these features; see contraction_modulus.") from overflow
    return coefficients
