"""Proposition 2: where the Switcher intervenes, and how that depends on the uncertainty."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from seren_torchrl import theory
from tests.theory.examples import make_deterministic_problem, make_single_state_problem


def test_intervention_rule_is_optimal_gate():
    gates, mixed_gate_count = list(itertools.product([False, True], repeat=5)), 0
    for seed in range(20):
        problem = theory.random_problem(5, 3, seed=seed)
        solution = theory.solve(problem)
        rule = np.isclose(theory.intervention_operator(problem, solution.values), solution.values, rtol=1e-10)
        values = np.array([theory.policy_values(problem.mdp, gate) for gate in gates])
        assert_array_equal(rule, gates[values.sum(-1).argmax()])
        assert_array_equal(rule, solution.intervene)
        assert_allclose(values.max(0), solution.values)
        mixed_gate_count += 0 < rule.sum() < 5
    assert mixed_gate_count >= 10


def test_switch_count_decreases_with_uncertainty_and_is_zero_below_threshold():
    switching_problem_count = 0
    for seed in range(20):
        problem = theory.random_problem(8, 3, cost=0.01, seed=seed)
        threshold = problem.cost * (1 - problem.gamma) / problem.uncertainty.max()
        gates = [theory.solve(problem.scaled(factor)).intervene for factor in np.geomspace(1, threshold, 20)]
        counts = np.array([theory.discounted_interventions(problem, gate) for gate in gates])
        assert not gates[-1].any()
        assert (np.diff(counts, axis=0) <= 1e-9).all()
        switching_problem_count += gates[0].any()
    assert switching_problem_count >= 15


@pytest.mark.parametrize(("level", "expected"), [(0.099, False), (0.101, True)])
def test_uncertainty_threshold_is_tight(level, expected):
    """One switch costs β = 1 and yields L at every later step."""
    problem = make_deterministic_problem([[0, 1], [1, 1]], [[0, level], [level, level]], cost=1, gamma=0.9)
    assert theory.solve(problem).intervene.tolist() == [expected, False]


def test_zero_cost_switches_at_any_uncertainty():
    assert theory.solve(make_single_state_problem(0, 1e-30, cost=0, gamma=0.9)).intervene.all()


def test_solve_does_not_intervene_on_tie():
    problem = make_single_state_problem(0.1, 0.3, cost=0.2, gamma=0.9)
    solution = theory.solve(problem)
    assert_allclose(theory.intervention_operator(problem, solution.values), solution.values)
    assert not solution.intervene.any()


def test_intervention_set_is_not_monotone_in_uncertainty():
    """State 0 chooses between one large gain and state 1, whose small gains each need a switch."""
    problem = make_deterministic_problem([[1, 2], [1, 1], [2, 2]], [[0, 1], [0, 0.3], [0, 0]], cost=0.1, gamma=0.9)
    assert theory.solve(problem).intervene.tolist() == [False, True, False]
    assert theory.solve(problem.scaled(0.25)).intervene.tolist() == [True, False, False]


def test_value_gap_rule_ignores_future_costs():
    """Two switches at 0.6 each lead to a gain of 0.9, and the Explorer's values include only the gain."""
    problem = make_deterministic_problem([[2, 1], [2, 2], [2, 2]], [[0, 0], [0, 1], [0, 0]], cost=0.6, gamma=0.9)
    explorer = theory.optimal_action_values(theory.FiniteMDP(problem.transitions, problem.uncertainty, 0.9))
    assert (explorer[:, 1] - problem.cost > explorer[:, 0]).tolist() == [True, True, False]
    assert theory.solve(problem).intervene.tolist() == [False, True, False]


def test_stationary_weights_and_switch_count_match_closed_form():
    problem = make_deterministic_problem([[0, 1], [0, 0]], np.zeros((2, 2)), cost=1, gamma=0.5)
    assert_allclose(theory.stationary_weights(problem, [0.5, 0]), [[1 / 3, 1 / 3], [1 / 3, 0]])
    assert_array_equal(theory.stationary_weights(problem, 0) > 0, [[True, False], [False, False]])
    assert_allclose(theory.discounted_interventions(problem, [True, False]), [4 / 3, 2 / 3])
