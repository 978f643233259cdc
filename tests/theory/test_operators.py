"""The operators, Lemma 3 and the exact solution."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from seren_torchrl import theory
from tests.theory.examples import make_deterministic_problem, make_single_state_problem


def test_operators_match_closed_form():
    transitions = [[[1, 0], [0.5, 0.5]], [[0, 1], [1, 0]]]
    problem = theory.SwitchingProblem(transitions, [[0, 2], [4, 0]], [0, 0], [[0.5, 0.5], [0, 1]], cost=1, gamma=0.5)
    # In state 0 the Explorer collects 1 on average, and reaches state 1 a quarter of the time.
    assert_allclose(theory.intervention_operator(problem, [2, 10]), [1 - 1 + 0.5 * 4, 0 - 1 + 0.5 * 2])
    assert_allclose(theory.continuation_operator(problem, [2, 10]), [0 + 0.5 * 2, 4 + 0.5 * 10])
    assert_allclose(theory.bellman_operator(problem, [2, 10]), [2, 9])
    assert_allclose(theory.q_operator(problem, [[2, -3], [7, 10]]), [[1, 2], [9, 0]])
    # v(1) = 4 / (1 - 0.5), and v(0) = 0.5·(0.75·v(0) + 0.25·8).
    solution = theory.solve(problem)
    assert_allclose(solution.action_values, [[0.8, 1.6], [8, -0.2]])
    assert solution.intervene.tolist() == [True, False]


@pytest.mark.parametrize("gamma", [0.0, 0.5, 0.99])
def test_lemma_3_contraction_in_the_maximum_norm(gamma):
    rng = np.random.default_rng(0)
    shapes = {theory.intervention_operator: 6, theory.bellman_operator: 6, theory.q_operator: (6, 2)}
    for seed in range(30):
        problem = theory.random_problem(6, 3, gamma=gamma, seed=seed)
        for operator, shape in shapes.items():
            first = rng.normal(size=shape)
            second = first + rng.uniform(-0.2, 1, shape)
            gap = np.abs(operator(problem, first) - operator(problem, second)).max()
            assert gap <= gamma * np.abs(first - second).max() + 1e-12
            # A shift attains the modulus, so no smaller one would do.
            assert_allclose(operator(problem, first + 1) - operator(problem, first), gamma, atol=1e-12)


def test_lemma_3_fails_in_the_stationary_norm():
    problem = make_deterministic_problem([[0, 1], [0, 1]], np.zeros((2, 2)), cost=0, gamma=0.9)
    frequency = theory.stationary_weights(problem, 0.5).sum(-1)
    first, second = np.array([0.0, 1.0]), np.zeros(2)
    gap = theory.bellman_operator(problem, first) - theory.bellman_operator(problem, second)
    assert np.sqrt(frequency @ gap**2 / (frequency @ (first - second) ** 2)) == pytest.approx(0.9 * np.sqrt(2))


def test_step_iii_of_lemma_3_is_false():
    """It would make Mv and Cv equal."""
    problem = make_single_state_problem(0, 0, cost=1, gamma=0.5)
    assert_allclose(theory.continuation_operator(problem, [3]) - theory.intervention_operator(problem, [3]), 1)


def test_equation_16_with_max_over_actions_never_intervenes():
    for seed in range(20):
        problem = theory.random_problem(6, 3, seed=seed)
        unconstrained_mdp = theory.FiniteMDP(problem.transitions, problem.uncertainty, problem.gamma)
        values = np.random.default_rng(seed).normal(size=6)
        margin = unconstrained_mdp.backup(values).max(-1) - theory.intervention_operator(problem, values)
        assert margin.min() >= problem.cost - 1e-12


@pytest.mark.parametrize("seed", range(10))
def test_iteration_reaches_the_exact_solution_at_rate_gamma(seed):
    problem = theory.random_problem(7, 3, gamma=0.8, seed=seed)
    solution = theory.solve(problem)
    values = np.random.default_rng(seed).normal(0, 10, 7)
    first_error = np.abs(values - solution.values).max()
    for step in range(1, 130):
        values = theory.bellman_operator(problem, values)
        assert np.abs(values - solution.values).max() <= 0.8**step * first_error + 1e-12
    assert_allclose(theory.q_operator(problem, solution.action_values), solution.action_values, atol=1e-12)


@pytest.mark.parametrize("seed", range(5))
def test_optimal_values_match_best_policy(seed):
    mdp = theory.random_mdp(4, 3, seed=seed)
    best = np.max([theory.policy_values(mdp, policy) for policy in itertools.product(range(3), repeat=4)], 0)
    assert_allclose(theory.optimal_action_values(mdp).max(-1), best)
