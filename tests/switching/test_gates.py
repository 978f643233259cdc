import math

import pytest
import torch

from seren_torchrl import (
    ExplorerCritic,
    FixedCost,
    LearnedGate,
    StochasticGate,
    SwitcherCritic,
    ValueDisagreement,
    ValueGapGate,
)
from tests.helpers import assert_close, make_linear, make_states, make_tabular_ensemble

PROPOSALS = torch.tensor([[0, 0], [1, 1]])


def make_source():
    return ValueDisagreement(make_tabular_ensemble([[0, 0], [0, 0]], [[2, 4], [2, 2]]))  # L = [[2, 8], [2, 2]]


@pytest.mark.parametrize(("cost", "expected"), [(0.5, [True, True]), (1, [True, False]), (5, [False, False])])
def test_value_gap_gate_switches_where_gap_exceeds_cost(cost, expected):
    critic = ExplorerCritic(make_tabular_ensemble([[1, 0], [0, 1]]), make_source())  # Gaps of 5 and 1.
    assert ValueGapGate(critic, FixedCost(cost))(make_states(0, 1), PROPOSALS).flatten().tolist() == expected


def test_learned_gate_maximizes_uncertainty_minus_cost_plus_future_value():
    critic = SwitcherCritic(make_tabular_ensemble([[1, 0], [0, 1]]), make_source(), FixedCost(3))
    assert_close(critic.mean(make_states(0, 1), PROPOSALS), [[2 + 1, 8 - 3], [2, 2 - 3 + 1]])
    assert LearnedGate(critic, epsilon=0)(make_states(0, 1), PROPOSALS).flatten().tolist() == [True, False]


def test_stochastic_gate_switches_with_softmax_probability():
    gate = StochasticGate(make_linear([[math.log(3), 0], [0, 0]]))
    assert gate(make_states(*[0] * 4000), None).float().mean() == pytest.approx(0.25, abs=0.02)
