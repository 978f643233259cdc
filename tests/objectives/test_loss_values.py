"""Analytic values of each loss on two transitions from state 0 to state 1: one truncated, one terminated."""

import math

import pytest
import torch
from tensordict.nn import NormalParamExtractor, TensorDictModule
from torch import nn
from torchrl.modules import ProbabilisticActor, TanhNormal

import seren_torchrl as seren
from tests.helpers import (
    UNIT_ACTION_SPEC,
    assert_close,
    attach_updater,
    make_constant_policy,
    make_linear,
    make_linear_ensemble,
    make_tabular_ensemble,
    make_transition_pair,
)

LOSS_OPTIONS = {"gamma": 0.5, "reduction": "none"}


def make_source():
    return seren.ValueDisagreement(make_tabular_ensemble([[0, 0], [0, 0]], [[2, 2], [2, 4]]))  # L = [[2, 2], [2, 8]]


def test_dqn_exploiter_loss_matches_expected_values():
    ensemble = make_tabular_ensemble([[1, 2], [2, 4]], [[3, 6], [4, 8]])  # The mean at state 1 is [3, 6].
    outputs = attach_updater(seren.DQNExploiterLoss(ensemble, **LOSS_OPTIONS))(
        make_transition_pair([0, 1], reward=[1.0, 1.0])
    )
    assert_close(outputs["loss_value"], [((1 - 4) ** 2 + (3 - 4) ** 2) / 2, ((2 - 1) ** 2 + (6 - 1) ** 2) / 2])
    assert_close(outputs["spread"], 1)
    assert_close(outputs["disagreement"], (math.sqrt(2) + math.sqrt(8)) / 2)


@pytest.mark.parametrize(("double", "next_value"), [(True, 2), (False, 4)])
def test_double_dqn_selects_with_online_weights_and_evaluates_with_targets(double, next_value):
    ensemble = make_tabular_ensemble([[0, 0], [2, 4]])
    loss = attach_updater(seren.DQNExploiterLoss(ensemble, double=double, **LOSS_OPTIONS))
    next(ensemble.parameters()).data *= -1
    assert_close(loss(make_transition_pair([0, 0], reward=[0.0, 0.0]))["loss_value"], [(0.5 * next_value) ** 2, 0])


@pytest.mark.parametrize(("allowed", "gap"), [([True, True], 2), ([True, False], 0)])
def test_advantage_learning_lowers_target_by_gap_to_best_allowed_action(allowed, gap):
    ensemble = make_tabular_ensemble([[1, 2], [2, 4]], [[3, 6], [4, 8]])  # The means are [2, 4] and [3, 6].
    data = make_transition_pair([0, 1], reward=[1.0, 1.0]).set("action_mask", torch.tensor([allowed, [True, True]]))
    outputs = attach_updater(seren.DQNExploiterLoss(ensemble, gap_gain=0.25, **LOSS_OPTIONS))(data)
    target = 4 - 0.25 * gap
    assert_close(
        outputs["loss_value"], [((1 - target) ** 2 + (3 - target) ** 2) / 2, ((2 - 1) ** 2 + (6 - 1) ** 2) / 2]
    )
    assert_close(outputs["spread"], 1)


def test_n_step_target_discounts_by_gamma_to_the_n():
    data = make_transition_pair([0, 0], reward=[1.0, 1.0]).set("steps_to_next_obs", torch.tensor([3, 3]))
    loss = attach_updater(seren.DQNExploiterLoss(make_tabular_ensemble([[0, 0], [16, 0]]), **LOSS_OPTIONS))
    assert_close(loss(data)["loss_value"], [(1 + 16 / 8) ** 2, 1])


def test_member_mask_blocks_gradient_of_masked_rows():
    ensemble, data = (
        make_tabular_ensemble([[1, 2], [0, 0]], [[3, 6], [0, 0]]),
        make_transition_pair([0, 1], reward=[0.0, 0.0]),
    )
    data["member_mask"] = torch.tensor([[True, False], [False, True]])
    attach_updater(seren.DQNExploiterLoss(ensemble))(data)["loss_value"].backward()
    assert_close(next(ensemble.parameters()).grad[..., 0], [[0.5, 0], [0, 3]])  # 2·error / (2 members · 2 rows)


def test_dqn_explorer_loss_uses_exact_term():
    critic = seren.ExplorerCritic(make_tabular_ensemble([[1, 3], [5, 2]]), make_source())  # Q at state 1 is [7, 10].
    outputs = attach_updater(seren.DQNExplorerLoss(critic, **LOSS_OPTIONS))(make_transition_pair([0, 1]))
    assert_close(outputs["loss_value"], [(1 - 5) ** 2, 3**2])


def test_dqn_explorer_loss_uses_explorer_reward():
    loss = attach_updater(
        seren.DQNExplorerLoss(seren.ExplorerCritic(make_tabular_ensemble([[1, 3], [6, 2]])), **LOSS_OPTIONS)
    )
    assert_close(
        loss(make_transition_pair([0, 1], explorer_reward=[2.0, 1.0]))["loss_value"], [(1 - 5) ** 2, (3 - 1) ** 2]
    )


@pytest.mark.parametrize(("cost", "next_value"), [(1, 8 - 1 + 1), (6, 2 + 4)])
def test_q_switcher_loss_uses_exact_term_and_switch_decision(cost, next_value):
    critic = seren.SwitcherCritic(make_tabular_ensemble([[1, 3], [4, 1]]), make_source(), seren.FixedCost(cost))
    loss = attach_updater(seren.QSwitcherLoss(critic, make_constant_policy(0), make_constant_policy(1), **LOSS_OPTIONS))
    assert_close(loss(make_transition_pair([1, 0]))["loss_value"], [(1 - 0.5 * next_value) ** 2, 3**2])


def test_q_switcher_loss_uses_switcher_reward():
    loss = attach_updater(
        seren.QSwitcherLoss(seren.SwitcherCritic(make_tabular_ensemble([[1, 3], [4, 1]])), **LOSS_OPTIONS)
    )
    assert_close(
        loss(make_transition_pair([1, 0], switcher_reward=[2.0, -1.0]))["loss_value"], [(1 - 4) ** 2, (3 + 1) ** 2]
    )


@pytest.mark.parametrize("exact", [False, True])
def test_sac_switcher_loss_matches_expected_values(exact):
    network = make_tabular_ensemble([[1, 3], [4, 2]], [[1, 5], [6, 2]])  # The minimum is [[1, 3], [4, 2]].
    critic = seren.SwitcherCritic(network, *((make_source(), seren.FixedCost(2)) if exact else ()))
    gate, policies = (
        seren.StochasticGate(make_linear([[0, 0], [0, 0]])),
        (make_constant_policy(0), make_constant_policy(1)),
    )
    loss = seren.SACSwitcherLoss(gate, critic, *policies, temperature=2, target_entropy=0.1, **LOSS_OPTIONS)
    outputs, entropy_bonus = (
        attach_updater(loss)(make_transition_pair([1, 0], switcher_reward=[2.0, -1.0])),
        2 * math.log(2),
    )
    truncated_target, terminated_target = (
        (0.5 * (3 + 4 + entropy_bonus), 0) if exact else (2 + 0.5 * (3 + entropy_bonus), -1)
    )
    assert_close(
        outputs["loss_value"],
        [(1 - truncated_target) ** 2, ((3 - terminated_target) ** 2 + (5 - terminated_target) ** 2) / 2],
    )
    assert_close(outputs["loss_actor"], [-(2 + exact + entropy_bonus)] * 2)
    assert_close(outputs["loss_alpha"], [math.log(2) * (math.log(2) - 0.1)] * 2)


def test_cross_entropy_loss_has_gradient_at_saturated_gate():
    gate, critic = (
        seren.StochasticGate(make_linear([[0, 50], [0, 0]])),
        seren.SwitcherCritic(make_tabular_ensemble([[2, 0], [0, 0]])),
    )
    loss = attach_updater(seren.SACSwitcherLoss(gate, critic, temperature=2 / math.log(3), cross_entropy=True))
    outputs = loss(make_transition_pair([0, 0], switcher_reward=[0.0, 0.0]))
    outputs["loss_actor"].backward()
    assert_close(outputs["loss_actor"], 0.75 * 50)
    assert_close(gate.network.weight.grad[:, 0], [-0.75, 0.75])


class ConstantSamplePolicy(seren.TanhGaussianPolicy):
    """Always samples action 0.5 with log-density -2."""

    def __init__(self):
        super().__init__(nn.Linear(2, 2), UNIT_ACTION_SPEC)

    def sample(self, tensordict):
        return torch.full((2, 1), 0.5), torch.full((2, 1), -2.0)


@pytest.mark.parametrize(("pessimistic", "value"), [(False, 3.5), (True, 2)])
def test_sac_exploiter_loss_matches_expected_values(pessimistic, value):
    ensemble = make_linear_ensemble([1, 3, 2], [3, 5, 4])  # At a = 0.5: [2, 5] in state 0, [4, 7] in state 1.
    loss = seren.SACExploiterLoss(
        ConstantSamplePolicy(), ensemble, temperature=2, pessimistic_actor=pessimistic, **LOSS_OPTIONS
    )
    outputs = attach_updater(loss)(make_transition_pair([[0.0], [1.0]], reward=[1.0, 1.0]))
    target = 1 + 0.5 * (4 + 2 * 2)
    assert_close(
        outputs["loss_value"], [((1 - target) ** 2 + (3 - target) ** 2) / 2, ((3 - 1) ** 2 + (7 - 1) ** 2) / 2]
    )
    assert_close(outputs["loss_actor"], [2 * -2 - value] * 2)
    assert_close(outputs["loss_alpha"], [math.log(2) * (2 + 1)] * 2)


@pytest.mark.parametrize("exact", [False, True])
def test_sac_explorer_loss_matches_expected_values(exact):
    source = seren.ValueDisagreement(make_linear_ensemble([0, 0, 0], [0, 2, 4]))  # At a = 0.5, L is 2 and then 8.
    critic = seren.ExplorerCritic(make_linear_ensemble([1, 3, 2]), source if exact else None)
    loss = attach_updater(seren.SACExplorerLoss(ConstantSamplePolicy(), critic, temperature=2, **LOSS_OPTIONS))
    outputs = loss(make_transition_pair([[0.0], [1.0]], explorer_reward=[3.0, 1.0]))
    assert_close(outputs["loss_value"], [(1 - 0.5 * (8 + 4)) ** 2, 3**2] if exact else [(1 - 5) ** 2, (3 - 1) ** 2])
    assert_close(outputs["loss_actor"], [2 * -2 - 2 - 2 * exact] * 2)


def make_task_value():
    """Create a term whose members are [2, 5] at a = 0.5 in state 0, so the mean is 3.5 and √L is 3 / √2."""
    return seren.TaskValue(seren.ValueDisagreement(make_linear_ensemble([1, 3, 2], [3, 5, 4])), weight=3)


@pytest.mark.parametrize("learner", ["sac", "td3"])
def test_task_value_changes_only_explorer_actor_loss(learner):
    def compute_outputs(task_value):
        critic = seren.ExplorerCritic(make_linear_ensemble([1, 3, 2]), task_value=task_value)
        if learner == "sac":
            loss = seren.SACExplorerLoss(ConstantSamplePolicy(), critic, **LOSS_OPTIONS)
        else:
            actor = seren.DeterministicPolicy(make_linear([[math.atanh(0.5)], [0]]), UNIT_ACTION_SPEC)
            loss = seren.TD3ExplorerLoss(actor, critic, policy_noise=0, **LOSS_OPTIONS)
        return attach_updater(loss)(make_transition_pair([[0.0], [1.0]], explorer_reward=[3.0, 1.0]))

    difference = compute_outputs(make_task_value()) - compute_outputs(None)
    assert_close(difference["loss_actor"], [-3.5 * math.sqrt(2)] * 2)
    assert_close(difference["loss_value"], [0, 0])


def test_task_value_gradient_reaches_action_but_not_weights():
    task_value, action = make_task_value(), torch.full((2, 1), 0.5, requires_grad=True)
    task_value(make_transition_pair([[0.0], [0.0]]), action).sum().backward()
    assert_close(action.grad.flatten(), [3 * math.sqrt(2)] * 2)
    assert all(weight.grad is None for weight in task_value.parameters())


def test_task_value_rejects_discrete_actions_and_non_critic_sources():
    with pytest.raises(seren.SetupError, match="continuous actions"):
        seren.ExplorerCritic(make_tabular_ensemble([[1, 3], [5, 2]]), task_value=make_task_value())
    with pytest.raises(seren.SetupError, match="not a CalibratedUncertainty"):
        seren.TaskValue(seren.CalibratedUncertainty(make_source()))


def make_probabilistic_actor():
    network = TensorDictModule(
        nn.Sequential(nn.Linear(2, 2), NormalParamExtractor()), ["observation"], ["loc", "scale"]
    )
    return ProbabilisticActor(network, ["loc", "scale"], distribution_class=TanhNormal)


@pytest.mark.parametrize(
    "make_actor", [lambda: seren.TanhGaussianPolicy(nn.Linear(2, 2), UNIT_ACTION_SPEC), make_probabilistic_actor]
)
def test_sac_explorer_actor_maximizes_uncertainty(make_actor):
    source = seren.ValueDisagreement(make_linear_ensemble([0, 0, 0], [2, 2, -2]))  # L = 2(1 - a)², greatest at -1.
    actor, data = make_actor(), make_transition_pair([[0.0], [0.0]])
    loss = attach_updater(seren.SACExplorerLoss(actor, seren.ExplorerCritic(make_linear_ensemble([0, 0, 0]), source)))
    optimizer = torch.optim.Adam(loss.parameters(), 0.05)
    for _ in range(100):
        optimizer.zero_grad()
        loss(data)["loss_actor"].backward()
        optimizer.step()
    assert (actor(data)["action"] < -0.9).all()
