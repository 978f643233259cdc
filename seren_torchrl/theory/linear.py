"""Proposition 1: the Switcher's values as ``Q(s, g) = Φ(s, g)·r``."""

import itertools

import numpy as np
from numpy.typing import ArrayLike

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.theory.mdp import compute_tie_tolerance
from seren_torchrl.theory.problem import SwitchingProblem
from seren_torchrl.theory.validation import Array, parse_array

MAX_STATE_COUNT = 14


def weighted_norm(action_values: ArrayLike, weights: ArrayLike) -> float:
    """Compute ``‖Q‖ = √Σ d(s, g)·Q(s, g)²``. Both arguments are ``[S, 2]``; ``weights`` d are normalized to sum to 1.

    Examples:
        >>> weighted_norm([[1.0, 7.0]], [[0.5, 0.5]])
        5.0
    """
    values = parse_array("action_values", action_values, None, 2)
    return float(np.sqrt((_parse_weights(weights, len(values)) * values**2).sum()))


def project(action_values: ArrayLike, features: ArrayLike, weights: ArrayLike) -> Array:
    """Compute ``ΠQ``, ``[S, 2]``: the ``Φr`` nearest to Q in :func:`weighted_norm` (equation 6). Φ is ``[S, 2, p]``.

    Examples:
        >>> project([[0.0, 4.0]], features=[[[1.0], [1.0]]], weights=[[0.75, 0.25]])
        array([[1., 1.]])
    """
    values = parse_array("action_values", action_values, None, 2)
    basis = parse_array("features", features, len(values), 2, None)
    return basis @ (_compute_least_squares_matrix(basis, _parse_weights(weights, len(values))) @ values.ravel())


def projected_fixed_points(problem: SwitchingProblem, features: ArrayLike, weights: ArrayLike) -> Array:
    """Find the isolated solutions r of ``ΠB(Φr) = Φr``, ``[count, p]``. There may be none, one or several.

    For a given greedy gate the equation is linear, so all ``2^S`` gates are tried, for at most 14 states.

    Args:
        problem: The Switcher's problem.
        features: Φ, ``[S, 2, p]``.
        weights: The projection's weights, ``[S, 2]``, such as :func:`stationary_weights`.

    Examples:
        >>> problem = SwitchingProblem([[[1.0], [1.0]]], [[1.0, 3.0]], [0], [1], cost=0.5, gamma=0.5)
        >>> projected_fixed_points(problem, features=[[[1.0], [1.0]]], weights=[[0.5, 0.5]])
        array([[3.5]])
    """
    states, mdp = problem.num_states, problem.mdp
    if states > MAX_STATE_COUNT:
        raise SetupError(
            f"projected_fixed_points enumerates all gates, so it takes {MAX_STATE_COUNT} states at most, not {states}."
        )
    basis = parse_array("features", features, states, 2, None)
    feature_count, state_indices = basis.shape[-1], np.arange(states)
    least_squares = _compute_least_squares_matrix(basis, _parse_weights(weights, states))
    immediate, future = (
        least_squares @ mdp.rewards.ravel(),
        mdp.gamma * least_squares @ mdp.transitions.reshape(-1, states),
    )
    fixed_points: list[Array] = []
    for gate in itertools.product((0, 1), repeat=states):
        system = np.eye(feature_count) - future @ basis[state_indices, gate]
        if np.linalg.svd(system, compute_uv=False)[-1] < 1e-12:
            continue
        coefficients = np.asarray(np.linalg.solve(system, immediate))
        values = basis @ coefficients
        is_greedy = (values[state_indices, gate] >= values.max(-1) - compute_tie_tolerance(values)).all()
        # Tied gates give the same point again.
        if is_greedy and all(
            np.abs(basis @ other - values).max() > 1e3 * compute_tie_tolerance(values) for other in fixed_points
        ):
            fixed_points.append(coefficients)
    return np.reshape(fixed_points, (len(fixed_points), feature_count))


def contraction_modulus(problem: SwitchingProblem, weights: ArrayLike) -> float:
    """Compute a κ with ``‖BQ - BQ′‖ ≤ κ·‖Q - Q′‖`` in :func:`weighted_norm`: ``γ·√max_{s,g} (dP)(s) / d(s, g)``.

    If κ < 1, Proposition 1 holds for any features with κ instead of γ. For :func:`stationary_weights` it is
    ``γ / √p``, where p is the gate's smallest probability of either choice, so never below ``γ·√2``.

    Examples:
        >>> problem = SwitchingProblem([[[1.0], [1.0]]], [[1.0, 3.0]], [0], [1], cost=0.5, gamma=0.4)
        >>> contraction_modulus(problem, [[0.75, 0.25]])
        0.8
    """
    normalized_weights = _parse_weights(weights, problem.num_states)
    next_state_weights = np.einsum("sg,sgt->t", normalized_weights, problem.mdp.transitions)
    reached = next_state_weights > 0
    min_weights = normalized_weights.min(-1)[reached]
    if not min_weights.all():
        return np.inf if problem.gamma else 0.0
    return float(problem.gamma * np.sqrt((next_state_weights[reached] / min_weights).max()))


def _parse_weights(weights: ArrayLike, states: int) -> Array:
    array = parse_array("weights", weights, states, 2)
    if (array < 0).any() or not array.any():
        raise SetupError("weights must be at least 0, and not all 0.")
    return array / array.sum()


def _compute_least_squares_matrix(features: Array, weights: Array) -> Array:
    """Return the matrix ``[p, 2·S]`` that maps a flattened Q to its weighted least-squares coefficients."""
    sqrt_weights = np.sqrt(weights).ravel()
    design = sqrt_weights[:, None] * features.reshape(len(sqrt_weights), -1)
    if np.linalg.matrix_rank(design) < design.shape[1]:
        raise SetupError("features must be linearly independent over the pairs (s, g) that have weight.")
    return np.linalg.pinv(design) * sqrt_weights
