"""Small problems with closed-form solutions."""

import numpy as np

from seren_torchrl.theory import SwitchingProblem


def make_deterministic_problem(successors, uncertainty, *, cost, gamma):
    """``successors[s]`` and ``uncertainty[s]`` are pairs: for the Exploiter's action, and for the Explorer's."""
    states = len(successors)
    transitions = np.eye(states)[np.array(successors)]
    return SwitchingProblem(transitions, uncertainty, [0] * states, [1] * states, cost=cost, gamma=gamma)


def make_single_state_problem(exploiter_uncertainty, explorer_uncertainty, *, cost, gamma):
    return make_deterministic_problem([[0, 0]], [[exploiter_uncertainty, explorer_uncertainty]], cost=cost, gamma=gamma)
