"""Invalid arguments raise a SetupError that names them."""

import numpy as np
import pytest

from seren_torchrl import SetupError, theory
from tests.theory.examples import make_deterministic_problem

LOOP = [[[1], [1]]]
TASK, PROBLEM = theory.random_mdp(2, 2), theory.random_problem(2, 2)
ONES = np.ones((2, 2))


def make_problem(uncertainty=((0, 1),), exploiter=(0,), explorer=(1,), cost=0.1):
    return theory.SwitchingProblem(LOOP, uncertainty, exploiter, explorer, cost=cost, gamma=0.9)


CASES = {
    "gamma must be": lambda: theory.FiniteMDP(LOOP, [[0, 1]], 1),
    r"transitions must have shape \[1, 3, 1\]": lambda: theory.FiniteMDP(LOOP, [[0, 1, 2]], 0.9),
    "transitions must hold probabilities": lambda: theory.FiniteMDP([[[1], [0.5]]], [[0, 1]], 0.9),
    "rewards must be finite": lambda: theory.FiniteMDP(LOOP, [[0, np.nan]], 0.9),
    "rewards must be a rectangular": lambda: theory.FiniteMDP(LOOP, [[0], [1, 2]], 0.9),
    "states must be an integer": lambda: theory.random_mdp(0, 2),
    "uncertainty must be at least 0": lambda: make_problem(uncertainty=[[0, -1]]),
    "explorer's actions": lambda: make_problem(explorer=[2]),
    "exploiter must hold probabilities": lambda: make_problem(exploiter=[[2, -1]]),
    "cost must be": lambda: make_problem(cost=-1),
    "factor must be": lambda: PROBLEM.scaled(-1),
    "values must have shape": lambda: theory.bellman_operator(PROBLEM, ONES),
    "gate is the probability": lambda: theory.q_learning(PROBLEM, 10, gate=2),
    "steps must be": lambda: theory.literal_q_learning(PROBLEM, 1e3),
    "Robbins-Monro": lambda: theory.q_learning(PROBLEM, 10, decay=0.5),
    "features must have shape": lambda: theory.linear_q_learning(PROBLEM, ONES, 10),
    "linearly independent": lambda: theory.project(ONES, np.ones((2, 2, 2)), ONES),
    "weights must be at least 0": lambda: theory.weighted_norm(ONES, 0 * ONES),
    "14 states at most": lambda: theory.projected_fixed_points(theory.random_problem(15, 2), ONES, ONES),
    "closed classes": lambda: theory.stationary_weights(
        make_deterministic_problem([[0, 0], [1, 1]], ONES, cost=0, gamma=0.9), 0.5
    ),
    "epsilon must be": lambda: theory.learn_together(TASK, 10, epsilon=2),
    "mask_probability must be": lambda: theory.learn_together(TASK, 10, mask_probability=1),
    "at least 2 members": lambda: theory.learn_together(TASK, 10, members=[ONES]),
}


@pytest.mark.parametrize("message", CASES)
def test_invalid_argument_is_rejected(message):
    with pytest.raises(SetupError, match=message):
        CASES[message]()
