"""Sampling transitions from tabular probabilities."""

from bisect import bisect_right
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from seren_torchrl.theory.problem import SwitchingProblem
from seren_torchrl.theory.validation import Array, parse_gate


def compute_cdf_thresholds(probabilities: Array) -> list:
    """Return cumulative probabilities for ``bisect_right(row, uniform)``, which is faster than ``Generator.choice``."""
    return probabilities.cumsum(-1)[..., :-1].tolist()


def sample_trajectory(
    problem: SwitchingProblem, gate: ArrayLike, steps: int, seed: int
) -> Iterator[tuple[int, int, float, int]]:
    """Yield ``(s, g, L(s, a_g) - β·g, s′)`` along one trajectory from state 0."""
    switch_probabilities = parse_gate(gate, problem.num_states)[:, 1].tolist()
    policies = [compute_cdf_thresholds(problem.exploiter), compute_cdf_thresholds(problem.explorer)]
    transitions, uncertainty = compute_cdf_thresholds(problem.transitions), problem.uncertainty.tolist()
    state = 0
    for gate_draw, action_draw, state_draw in np.random.default_rng(seed).random((steps, 3)).tolist():
        g = int(gate_draw < switch_probabilities[state])
        action = bisect_right(policies[g][state], action_draw)
        next_state = bisect_right(transitions[state][action], state_draw)
        yield state, g, uncertainty[state][action] - problem.cost * g, next_state
        state = next_state
