"""The exact solution as the oracle for the neural Switcher's loss."""

import numpy as np
import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl.data import Categorical
from torchrl.objectives import SoftUpdate

import seren_torchrl as seren
from seren_torchrl import theory
from tests.helpers import assert_close, make_tabular_ensemble

STATES, ACTIONS, COST, GAMMA = 5, 3, 0.15, 0.7
ALL_STATES = TensorDict(observation=torch.eye(STATES), batch_size=[STATES])

pytestmark = pytest.mark.parametrize("exact", [True, False], ids=["exact term", "rewards"])


class OracleCase:
    """One random problem, both as tables and as the package's modules."""

    def __init__(self, exact, network):
        task, rng = theory.random_mdp(STATES, ACTIONS, seed=1), np.random.default_rng(0)
        preferences = task.rewards * np.array([0, 1]).reshape(2, 1, 1) + rng.random((2, STATES, ACTIONS)) / 2
        self.proposals = torch.as_tensor(preferences.argmax(-1))
        self.problem = theory.SwitchingProblem(
            task.transitions, task.rewards, *preferences.argmax(-1), cost=COST, gamma=GAMMA
        )
        self.solution = theory.solve(self.problem)
        uncertainty = torch.as_tensor(task.rewards).float()
        lookup = TensorDictModule(lambda x, a: uncertainty[x.argmax(-1), a], ["observation", "action"], ["uncertainty"])
        terms = (seren.ModuleUncertainty(lookup, Categorical(ACTIONS)), seren.FixedCost(COST)) if exact else ()
        self.critic = seren.SwitcherCritic(network, *terms)
        # With so large an ε, a loss that sampled the proposals would miss the oracle.
        self.policies = [
            seren.GreedyPolicy(make_tabular_ensemble(preference.tolist()), epsilon=0.9) for preference in preferences
        ]

        # Every (s, g, s′) once, weighted by its probability, makes the loss an exact expectation.
        state, g, next_state = torch.cartesian_prod(torch.arange(STATES), torch.arange(2), torch.arange(STATES)).T
        self.probabilities = torch.as_tensor(self.problem.mdp.transitions).float().flatten()
        self.batch = ALL_STATES[state].set("switch", g.bool()[:, None])
        self.batch["next"] = ALL_STATES[next_state].set("terminated", torch.zeros(len(next_state), 1, dtype=torch.bool))
        if not exact:
            self.batch["next", "switcher_reward"] = (uncertainty[state, self.proposals[g, state]] - COST * g)[:, None]

    def make_loss(self, **options):
        return seren.QSwitcherLoss(self.critic, *self.policies, gamma=GAMMA, reduction="none", **options)

    def take_gradient_step(self, loss, optimizer):
        optimizer.zero_grad()
        (loss(self.batch)["loss_value"] @ self.probabilities).backward()
        optimizer.step()

    def compute_values(self):
        return self.critic.mean(ALL_STATES, self.proposals).detach()


def test_tabular_gradient_step_equals_q_operator(exact):
    case = OracleCase(exact, make_tabular_ensemble(torch.randn(STATES, 2).tolist()))
    loss = case.make_loss(delay_value=False)
    optimizer = torch.optim.SGD(loss.parameters(), lr=0.5)
    for _ in range(45):
        expected = theory.q_operator(case.problem, case.compute_values().numpy())
        case.take_gradient_step(loss, optimizer)
        assert_close(case.compute_values(), expected)
    assert_close(case.compute_values(), case.solution.action_values)


def test_network_learns_exact_values_and_gate(exact):
    case = OracleCase(exact, seren.EnsembleValueModule(seren.EnsembleMLP(STATES, 2), Categorical(2)))
    loss = case.make_loss()
    optimizer, updater = torch.optim.Adam(loss.parameters(), lr=3e-3), SoftUpdate(loss, tau=0.3)
    for _ in range(300):
        case.take_gradient_step(loss, optimizer)
        updater.step()
    assert_close(case.compute_values(), case.solution.action_values, atol=2e-3, rtol=0)
    switch = seren.LearnedGate(case.critic, epsilon=0)(ALL_STATES, case.proposals)
    assert switch.flatten().tolist() == case.solution.intervene.tolist()
    assert 0 < switch.sum() < STATES
