"""Theorem 1: all three learn together."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from seren_torchrl import theory


@pytest.mark.parametrize("seed", range(6))
def test_exploiter_converges_and_switching_stops(seed):
    mdp = theory.random_mdp(4, 2, gamma=0.7, seed=seed)
    run = theory.learn_together(mdp, 25_000, seed=seed)
    assert_allclose(run.exploiter, theory.optimal_action_values(mdp), atol=0.05)
    assert run.interventions[:1000].any() and not run.interventions[-5000:].any()
    assert run.uncertainty.max() < 1e-3
    assert run.visits.sum() == 25_000


def test_all_agents_converge_on_deterministic_mdp():
    mdp = theory.FiniteMDP(np.eye(2)[[[0, 1], [0, 1]]], [[0.1, 0], [0, 1]], 0.5)
    run = theory.learn_together(mdp, 10_000, epsilon=0.8, explorer_gamma=0.5, switcher_gamma=0.5, decay=0.6)
    assert_allclose(run.exploiter, [[0.6, 1], [0.5, 2]], atol=1e-3)
    assert_allclose(run.explorer, 0, atol=1e-3)
    assert_allclose(run.switcher, [[0, -0.05]] * 2, atol=1e-3)


def test_first_update_matches_closed_form():
    """The Explorer proposes action 1, with L = 8, and the Switcher intervenes at a cost of 0.5."""
    mdp = theory.FiniteMDP([[[1], [1]]], [[0, 1]], 0.5)
    options = {"cost": 0.5, "epsilon": 0, "explorer_gamma": 0.25, "switcher_gamma": 0.5, "mask_probability": 0}
    run = theory.learn_together(mdp, 1, members=[[[4, -2]], [[4, 2]]], **options)
    assert_array_equal(run.visits, [[0, 1]])
    assert_allclose(run.exploiter, [[4, 1 + 0.5 * 4]])
    assert_allclose(run.explorer, [[0, 0.25 * 8]])
    assert_allclose(run.switcher, [[0, -0.5 + 0.5 * 7.5]])


def test_action_with_uncertainty_below_cost_is_never_explored():
    """The second arm has reward 1, but the members estimate 0 ± 0.1, and L = 0.02 is below β = 0.05."""
    bandit, members = theory.FiniteMDP([[[1], [1]]], [[0.5, 1]], 0), [[[0.5, -0.1]], [[0.5, 0.1]]]
    greedy_run = theory.learn_together(bandit, 1000, epsilon=0, members=members)
    assert_array_equal(greedy_run.visits, [[1000, 0]])
    assert_allclose(greedy_run.exploiter, [[0.5, 0]])
    for options in ({"epsilon": 0.3}, {"epsilon": 0, "cost": 0.01}):
        assert_allclose(
            theory.learn_together(bandit, 1000, members=members, **options).exploiter, [[0.5, 1]], atol=0.01
        )


def test_members_can_agree_on_wrong_value():
    """The better action is tried before its successor's value is known, and the shared target makes L zero."""
    mdp = theory.FiniteMDP(np.eye(2)[[[0, 1], [0, 0]]], [[0.2, 0], [1, 1]], 0.5)
    members = [[[0.4, -1], [0, 0]], [[0.4, 1], [0, 0]]]
    run = theory.learn_together(mdp, 2000, cost=1e-6, epsilon=0, members=members, mask_probability=0)
    assert run.interventions[0] and not run.interventions[-1000:].any()
    assert run.uncertainty.max() == 0
    assert_allclose(theory.optimal_action_values(mdp)[0], [0.2 + 1 / 3, 2 / 3])
    assert_allclose(run.exploiter[0], [0.4, 0])


def test_zero_epsilon_often_gives_suboptimal_policy():
    suboptimal_counts = dict.fromkeys([0, 0.3], 0)
    for seed in range(10):
        mdp = theory.random_mdp(4, 2, gamma=0.7, seed=seed)
        best = theory.optimal_action_values(mdp).max(-1)
        for epsilon in suboptimal_counts:
            policy = theory.learn_together(mdp, 8000, epsilon=epsilon, seed=seed).exploiter.argmax(-1)
            suboptimal_counts[epsilon] += (best - theory.policy_values(mdp, policy)).max() > 0.05
    assert suboptimal_counts[0] >= 5 and suboptimal_counts[0.3] == 0
