"""Proposition 3."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from seren_torchrl import theory
from tests.theory.examples import make_deterministic_problem, make_single_state_problem


def test_two_updates_match_closed_form():
    problem = make_single_state_problem(1, 3, cost=1, gamma=0.5)
    # Steps of 1 and 1/2: the targets are 2 and 3 when switching, and max(2, 1) and max(3, 2) for the literal rule.
    assert_allclose(theory.q_learning(problem, 2, gate=1, decay=1), [[0, 2.5]])
    assert_allclose(theory.literal_q_learning(problem, 2, gate=0, decay=1), [2.5])
    assert_allclose(2 * theory.linear_q_learning(problem, [[[0], [2]]], 2, gate=1, decay=1), [2.5])


@pytest.mark.parametrize("seed", range(6))
def test_q_learning_converges_to_the_exact_solution(seed):
    problem = theory.random_problem(5, 3, gamma=0.7, seed=seed)
    exact = theory.solve(problem).action_values
    early_result, late_result = (
        np.abs(theory.q_learning(problem, steps, seed=seed) - exact).max() for steps in (500, 50_000)
    )
    assert late_result < min(0.03, early_result)


def test_q_learning_needs_both_choices_explored():
    problem = make_single_state_problem(1, 3, cost=1, gamma=0.5)
    assert_allclose(theory.solve(problem).values, [4])
    assert_allclose(theory.q_learning(problem, 2000, gate=0).max(-1), [2], atol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_literal_q_learning_converges_with_deterministic_transitions(seed):
    rng = np.random.default_rng(seed)
    successors = np.stack([rng.integers(5, size=5), np.roll(np.arange(5), 1)], -1)
    problem = make_deterministic_problem(successors, rng.random((5, 2)), cost=0.1, gamma=0.7)
    assert_allclose(theory.literal_q_learning(problem, 20_000, seed=seed), theory.solve(problem).values, atol=2e-3)


def test_literal_q_learning_overestimates_with_stochastic_transitions():
    """From state 0 either agent reaches state 1 or 2 with equal probability, so switching has no benefit. L(1) = 1."""
    transitions = np.repeat([[[0, 0.5, 0.5]], [[1, 0, 0]], [[1, 0, 0]]], 2, 1)
    problem = theory.SwitchingProblem(transitions, [[0, 0], [1, 1], [0, 0]], [0] * 3, [1] * 3, cost=0.05, gamma=0.5)
    # v* = 0.25 + 0.25·v*. The literal rule takes Mv after reaching state 2: v = (0.5 + 0.2) / 2 + 0.25·v.
    assert theory.solve(problem).values[0] == pytest.approx(1 / 3)
    assert theory.q_learning(problem, 60_000, decay=0.9)[0].max() == pytest.approx(1 / 3, abs=0.01)
    assert theory.literal_q_learning(problem, 60_000, decay=0.9)[0] == pytest.approx(7 / 15, abs=0.01)


def test_q_learning_is_deterministic_given_seed():
    first, repeated, second = (theory.q_learning(theory.random_problem(4, 2), 100, seed=seed) for seed in (0, 0, 1))
    assert_array_equal(first, repeated)
    assert (first != second).any()
