"""Proposition 1: when its fixed point and its bound hold, and when they do not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from seren_torchrl import SerenError, theory
from tests.theory.examples import make_single_state_problem

DOUBLING_FEATURES = np.array([[[1.0], [2.0]]])


def make_informative_features(problem, seed):
    """A noisy copy of Q* and two columns of noise, so that the best fit is close."""
    features = np.random.default_rng(seed).normal(size=(problem.num_states, 2, 3))
    features[..., 0] = theory.solve(problem).action_values + 0.03 * features[..., 0]
    return features


def compute_bound_ratio(problem, features, weights, coefficients, modulus=None):
    """Return the error of Φr divided by Proposition 1's bound on it."""
    exact = theory.solve(problem).action_values
    best = theory.weighted_norm(theory.project(exact, features, weights) - exact, weights)
    bound = best / np.sqrt(1 - (problem.gamma if modulus is None else modulus) ** 2)
    return theory.weighted_norm(features @ coefficients - exact, weights) / bound


def compute_bound_ratios(weighting):
    """Return the bound ratios of 100 random problems' fixed points, split by whether their greedy gate is optimal."""
    optimal_gate_ratios, other_gate_ratios = [], []
    for seed in range(100):
        problem = theory.random_problem(5, 3, seed=seed)
        features, gate = make_informative_features(problem, seed), theory.solve(problem).intervene
        weights = weighting(problem, gate)
        for coefficients in theory.projected_fixed_points(problem, features, weights):
            optimal = ((features @ coefficients).argmax(-1) == gate).all()
            (optimal_gate_ratios if optimal else other_gate_ratios).append(
                compute_bound_ratio(problem, features, weights, coefficients)
            )
    return np.array(optimal_gate_ratios), np.array(other_gate_ratios)


def test_bound_holds_for_stationary_weights_if_greedy_gate_is_optimal():
    optimal_gate_ratios, other_gate_ratios = compute_bound_ratios(theory.stationary_weights)
    assert len(optimal_gate_ratios) >= 50 and optimal_gate_ratios.max() <= 1
    assert other_gate_ratios.max() > 1


@pytest.mark.parametrize(
    "weighting",
    [lambda problem, gate: np.eye(2)[gate.astype(int)], lambda problem, gate: theory.stationary_weights(problem, 0.5)],
    ids=["states weighted equally", "stationary for another gate"],
)
def test_bound_fails_with_other_weights(weighting):
    optimal_gate_ratios, _ = compute_bound_ratios(weighting)
    assert optimal_gate_ratios.max() > 1.5


@pytest.mark.parametrize("gate", [0.3, 0.5])
def test_modulus_below_one_gives_unique_bounded_fixed_point(gate):
    for seed in range(30):
        rng, problem = np.random.default_rng(seed), theory.random_problem(5, 3, gamma=0.5, seed=seed)
        features = make_informative_features(problem, seed) if seed % 2 else rng.normal(size=(5, 2, 3))
        weights = theory.stationary_weights(problem, gate)
        modulus = theory.contraction_modulus(problem, weights)
        assert modulus == pytest.approx(0.5 / np.sqrt(gate))
        (coefficients,) = theory.projected_fixed_points(problem, features, weights)
        assert compute_bound_ratio(problem, features, weights, coefficients, modulus) <= 1
        values = rng.normal(size=(5, 2))
        for _ in range(40):
            values = theory.project(theory.q_operator(problem, values), features, weights)
        assert_allclose(values, features @ coefficients, atol=1e-6)


def test_contraction_modulus_is_tight_bound():
    rng = np.random.default_rng(0)
    for seed in range(50):
        problem, weights = theory.random_problem(3, 2, seed=seed), rng.random((3, 2))
        first, second = rng.normal(size=(2, 3, 2))
        gap = theory.weighted_norm(theory.q_operator(problem, first) - theory.q_operator(problem, second), weights)
        assert gap <= theory.contraction_modulus(problem, weights) * theory.weighted_norm(first - second, weights)
    problem, weights = make_single_state_problem(0, 0, cost=0, gamma=0.9), [[0.75, 0.25]]
    ratio = theory.weighted_norm(theory.q_operator(problem, [[0, 1]]), weights) / theory.weighted_norm(
        [[0, 1]], weights
    )
    assert ratio == pytest.approx(1.8) == theory.contraction_modulus(problem, weights)
    assert theory.contraction_modulus(problem, [[1, 0]]) == np.inf


@pytest.mark.parametrize(
    ("exploiter_uncertainty", "cost", "gamma", "expected"),
    [(1, 0, 0.8, [5]), (1, 0, 0.9, []), (0, 1, 0.9, [-20 / 23, 5])],
)
def test_stationary_weights_allow_zero_one_or_two_fixed_points(exploiter_uncertainty, cost, gamma, expected):
    """With Q = (r, 2r) and even weights, 5r = exploiter_uncertainty - 2β + 3γ·max(r, 2r)."""
    problem = make_single_state_problem(exploiter_uncertainty, 0, cost=cost, gamma=gamma)
    fixed_points = theory.projected_fixed_points(problem, DOUBLING_FEATURES, theory.stationary_weights(problem, 0.5))
    assert_allclose(np.sort(fixed_points[:, 0]), expected)


def test_optimal_gate_weights_do_not_ensure_fixed_point():
    """The optimal gate never switches, so r = 1 + 0.9·max(r, 2r)."""
    problem = make_single_state_problem(1, 0, cost=0.1, gamma=0.9)
    weights = theory.stationary_weights(problem, theory.solve(problem).intervene)
    assert theory.projected_fixed_points(problem, DOUBLING_FEATURES, weights).shape == (0, 1)


def test_state_value_operator_can_lack_fixed_point():
    """``L + γ·P·max(MΛ, Λ)`` with the Exploiter's P and stationary weights: the Explorer moves to a rare state."""
    problem = theory.SwitchingProblem([[[0.9, 0.1], [0, 1]]] * 2, np.ones((2, 2)), [0, 0], [1, 1], cost=0.1, gamma=0.9)
    frequency, feature = theory.stationary_weights(problem, 0).sum(-1), np.array([1.0, 3.0])

    def apply_projected_operator(r):
        best = np.maximum(theory.intervention_operator(problem, r * feature), r * feature)
        return (frequency * feature) @ theory.continuation_operator(problem, best) / (frequency @ feature**2)

    assert apply_projected_operator(101) - apply_projected_operator(100) == pytest.approx(
        0.9 * (0.9 * 2.7 + 0.1 * 3) * 1.2 / 1.8
    )
    assert all(apply_projected_operator(r) > r for r in np.linspace(-50, 50, 101))


def test_one_hot_features_give_exact_solution():
    problem = theory.random_problem(4, 3)
    (coefficients,) = theory.projected_fixed_points(problem, np.eye(8).reshape(4, 2, 8), np.arange(1, 9).reshape(4, 2))
    assert_allclose(coefficients.reshape(4, 2), theory.solve(problem).action_values)


@pytest.mark.parametrize("seed", range(3))
def test_linear_q_learning_converges_to_on_policy_fixed_point(seed):
    problem = theory.random_problem(4, 3, gamma=0.5, seed=seed)
    features = np.random.default_rng(seed).uniform(-1, 1, (4, 2, 2))
    features[..., 0] = 1
    (coefficients,) = theory.projected_fixed_points(problem, features, theory.stationary_weights(problem, 0.4))
    assert_allclose(theory.linear_q_learning(problem, features, 40_000, gate=0.4, seed=seed), coefficients, atol=0.02)


def test_linear_q_learning_diverges_without_a_fixed_point():
    problem = make_single_state_problem(1, 0, cost=0, gamma=0.9)
    early_result, late_result = (
        theory.linear_q_learning(problem, DOUBLING_FEATURES, steps, decay=0.55)[0] for steps in (1000, 10_000)
    )
    assert late_result > 10 * early_result > 10 * theory.solve(problem).values[0]
    with pytest.raises(SerenError, match="diverged"):
        theory.linear_q_learning(problem.scaled(1e306), DOUBLING_FEATURES, 10_000, decay=0.55)
