"""TorchRL's ``LossModule`` conventions, for every loss that ``make_agent`` builds."""

from copy import deepcopy

import pytest
import torch
from torchrl.objectives import HardUpdate, SoftUpdate

from seren_torchrl import DQNExploiterLoss, QSwitcherLoss, SetupError, make_agent, make_env
from tests.helpers import (
    assert_close,
    clone_state_dict,
    find_changed_keys,
    make_small_agent,
    make_tabular_ensemble,
    make_transition_pair,
)

CASES = [
    (env, gate, rewards, name)
    for env, gate in [("CartPole-v1", "learned"), ("Pendulum-v1", "stochastic")]
    for rewards in ("exact", "fresh")
    for name in ("exploiter", "explorer", "switcher")
]


@pytest.fixture(params=CASES, ids="-".join)
def loss_case(request):
    env, gate, rewards, name = request.param
    env = make_env(env, seed=0)
    # With tau < 1, the Explorer's loss has a target network too.
    agent = make_small_agent(env, gate=gate, rewards=rewards, warmup_frames=0, explorer={"tau": 0.05})
    batch = agent.reward_transform(env.rollout(12, agent.actor, break_when_any_done=False)).detach()
    return agent, agent.losses[name], batch


def compute_seeded_loss(loss, batch):
    torch.manual_seed(1)
    return loss(batch)


def test_loss_backpropagates_only_to_its_own_networks(loss_case):
    agent, loss, batch = loss_case
    other_parameter_ids = {
        id(weight) for other in agent.losses.values() if other is not loss for weight in other.parameters()
    }
    parameter_ids, outputs = {id(weight) for weight in loss.parameters()}, loss(batch)
    assert not parameter_ids & other_parameter_ids
    initial_state = clone_state_dict(agent)
    sum(value for key, value in outputs.items() if key.startswith("loss_")).backward()
    assert {id(weight) for weight in agent.parameters() if weight.grad is not None} == parameter_ids
    assert not find_changed_keys(agent, initial_state)
    assert not any("scale." in key or "cost" in key for key in loss.state_dict())


def test_actor_loss_does_not_reach_critic(loss_case):
    _, loss, batch = loss_case
    critic_parameters = list(loss.value_network.network.parameters())
    for key, value in loss(batch).items():
        if key.startswith("loss_"):
            grads = torch.autograd.grad(value, critic_parameters, allow_unused=True, retain_graph=True)
            assert all((grad is not None) == (key == "loss_value") for grad in grads)


def test_loss_follows_in_keys_and_out_keys_and_writes_only_priority(loss_case):
    _, loss, batch = loss_case
    batch = batch.select(*loss.in_keys)
    original_batch = batch.clone()
    assert set(loss(batch).keys()) == set(loss.out_keys)
    assert batch.pop(loss.tensor_keys.priority).shape == (12,)
    assert (batch == original_batch).all()


def test_loss_is_invariant_to_batch_shape_and_key_names(loss_case):
    _, loss, batch = loss_case
    expected = compute_seeded_loss(loss, batch)
    assert_close(compute_seeded_loss(loss, batch.reshape(3, 4))["loss_value"], expected["loss_value"])
    assert compute_seeded_loss(loss, batch[0])["loss_value"].shape == ()
    batch.rename_key_(("next", loss.tensor_keys.reward), ("next", "a", "task_reward"))
    batch.rename_key_(("next", "terminated"), ("next", "is_terminal"))
    loss.set_keys(reward=("a", "task_reward"), terminated="is_terminal")
    decision_key = "switch" if "switch" in loss.in_keys else "action"
    batch.rename_key_(decision_key, "decision")
    loss.set_keys(**{decision_key: "decision"})
    assert (compute_seeded_loss(loss, batch) == expected).all()


@pytest.mark.parametrize("copied", [False, True])
def test_torchrl_updaters_update_loss_targets(loss_case, copied):
    _, loss, batch = loss_case
    loss = deepcopy(loss).to("cpu") if copied else loss
    soft_update, hard_update = SoftUpdate(loss, tau=0.25), HardUpdate(loss, value_network_update_interval=1)
    target = loss.target_value_network_params["bias_1"]
    initial_target = target.clone()
    loss.value_network.network.bias_1.data += 4
    initial_loss = compute_seeded_loss(loss, batch)["loss_value"]
    soft_update.step()
    assert_close(target, initial_target + 1)
    assert compute_seeded_loss(loss, batch)["loss_value"] != initial_loss
    hard_update.step()
    assert_close(target, initial_target + 4)


def test_loss_warns_without_target_updater():
    with pytest.warns(UserWarning, match="No target network updater"):
        DQNExploiterLoss(make_tabular_ensemble([[0, 0], [0, 0]]))(make_transition_pair([0, 1], reward=[0.0, 0.0]))


def test_switcher_loss_rejects_switch_actor_as_policy():
    actor = make_agent(make_env("CartPole-v1"), gate="learned").actor
    with pytest.raises(SetupError, match="not the switch actor"):
        QSwitcherLoss(actor.gate.critic, actor, actor)
