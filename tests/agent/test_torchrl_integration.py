"""The agent with TorchRL's losses, buffers, environments and trainer."""

from functools import partial

import pytest
import torch
from tensordict.nn import TensorDictSequential
from torch import nn
from torchrl.data import (
    LazyMemmapStorage,
    LazyTensorStorage,
    ReplayBuffer,
    SamplerWithoutReplacement,
    TensorDictReplayBuffer,
)
from torchrl.envs import DoubleToFloat, GymEnv, ParallelEnv
from torchrl.modules import MLP, GRUModule, ValueOperator
from torchrl.objectives import SACLoss, SoftUpdate
from torchrl.trainers import ReplayBufferTrainer, Trainer

from seren_torchrl import CriticDisagreement, RelativeCost, SetupError, TargetRateCost, make_agent, make_env
from tests.agent.helpers import make_gated_agent, make_torchrl_setup
from tests.helpers import assert_close, clone_state_dict, find_changed_keys, make_collector, run_training


@pytest.mark.parametrize(("name", "source_name"), [("sac", None), ("td3", None), ("sac", "dynamics"), ("dqn", "rnd")])
def test_agent_trains_beside_torchrl_loss_and_user_buffer(name, source_name):
    env, policy, loss = make_torchrl_setup(name)
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(50), batch_size=8)
    optimizer, updater = torch.optim.Adam(loss.parameters(), 0.01), SoftUpdate(loss, tau=0.1)
    agent = make_gated_agent(env, exploiter_policy=policy, uncertainty=source_name or loss, buffer=buffer)
    for batch in make_collector(env, agent.actor, 80):
        buffer.extend(batch)
        optimizer.zero_grad()
        sum(value for key, value in loss(buffer.sample()).items() if key.startswith("loss")).backward()
        optimizer.step()
        updater.step()
        loss_parameters = [weight.clone() for weight in loss.parameters()]
        agent.update()
        assert all(map(torch.equal, loss_parameters, loss.parameters(), strict=True))
    assert "exploiter" not in agent.learners and all(learner.updates for learner in agent.learners.values())
    assert isinstance(agent.cost, TargetRateCost if source_name else RelativeCost)
    assert agent.uncertainty.scale.value != 1 and agent.cost() > 0
    if not source_name:  # The source must read the stacked critic copies that the loss trains.
        sample = buffer.sample().select("observation", "action")
        evaluate_critics = loss._vmap_qvalue_network00 if name == "td3" else loss._vmap_qnetworkN0
        members = evaluate_critics(sample.expand(2, 8) if name == "td3" else sample, loss.qvalue_network_params)[
            "state_action_value"
        ]
        assert_close(agent.source(sample), members.var(0))


def test_critic_disagreement_disables_dropout_and_batch_norm_updates():
    env, policy, _ = make_torchrl_setup("sac")
    network = MLP(4, 1, num_cells=[8], dropout=0.5, norm_class=nn.BatchNorm1d, norm_kwargs={"num_features": 8})
    loss = SACLoss(policy, ValueOperator(network, ["observation", "action"]), action_spec=env.action_spec)
    source = CriticDisagreement(loss, env.action_spec)
    transitions = env.rollout(5)
    initial_parameters = loss.qvalue_network_params.data.clone()
    assert torch.equal(source(transitions), source(transitions))
    assert (loss.qvalue_network_params.data == initial_parameters).all()


def test_agent_rejects_invalid_user_components():
    env, policy, loss = make_torchrl_setup("dqn")
    for settings, message in [({"uncertainty": loss}, "Use another source"), ({}, "name a source")]:
        with pytest.raises(SetupError, match=message):
            make_agent(env, exploiter_policy=policy, **settings)
    with pytest.raises(SetupError, match="flat circular buffer"):
        make_agent(env, buffer=ReplayBuffer(storage=LazyTensorStorage(10, ndim=2)))
    with pytest.raises(SetupError, match="ignore this buffer's sampler"):
        make_agent(env, buffer=ReplayBuffer(storage=LazyTensorStorage(10), sampler=SamplerWithoutReplacement()))
    with pytest.raises(SetupError, match=r"exploiter\.n_steps=1"):
        make_agent(
            env, buffer=ReplayBuffer(storage=LazyTensorStorage(10), transform=DoubleToFloat()), exploiter={"n_steps": 2}
        )
    with pytest.raises(SetupError, match="Omit device"):
        make_agent(env, exploiter_policy=policy, device="cuda")
    agent_without_buffer = make_agent(env, exploiter_policy=policy, uncertainty="rnd")
    env.rollout(3, agent_without_buffer.actor)
    with pytest.raises(SetupError, match="buffer="):
        agent_without_buffer.update()
    gru = GRUModule(4, 4, in_key="observation", out_key="hidden_state")
    with pytest.raises(SetupError, match="Recurrent"):
        make_agent(env, exploiter_policy=TensorDictSequential(gru, policy), uncertainty="rnd")


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("use_seren_loss", [False, True])
def test_agent_trains_in_torchrl_trainer(use_seren_loss):
    env, policy, loss = make_torchrl_setup("sac")
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(100), batch_size=8)
    if use_seren_loss:
        agent = make_gated_agent(env)
        actor, loss, trained_loss = agent.actor, agent.losses["exploiter"], agent.losses["exploiter"]
    else:
        agent = make_gated_agent(env, exploiter_policy=policy, uncertainty=loss, buffer=buffer)
        actor, trained_loss = agent.actor, agent.losses["switcher"]
    initial_state, updater = clone_state_dict(trained_loss), SoftUpdate(loss, tau=0.1)
    trainer = Trainer(
        collector=make_collector(env, actor, 60),
        total_frames=60,
        frame_skip=1,
        optim_steps_per_batch=2,
        loss_module=loss,
        optimizer=torch.optim.Adam(loss.parameters()),
        progress_bar=False,
    )
    ReplayBufferTrainer(buffer).register(trainer)
    trainer.register_op("post_optim", updater.step)
    if not use_seren_loss:
        trainer.register_op("post_steps", agent.update)
    trainer.train()
    assert {name for name, _ in trained_loss.named_parameters()} <= find_changed_keys(trained_loss, initial_state)


def test_memmap_storage_gives_same_weights_as_tensor_storage(tmp_path):
    def train_agent(buffer):
        torch.manual_seed(0)
        env = make_env("Pendulum-v1", seed=0)
        return run_training(make_gated_agent(env, buffer=buffer), env, 60)

    memmap_agent = train_agent(ReplayBuffer(storage=LazyMemmapStorage(100, scratch_dir=tmp_path)))
    assert (tmp_path / "member_mask.memmap").exists()
    assert not find_changed_keys(
        memmap_agent, clone_state_dict(train_agent(ReplayBuffer(storage=LazyTensorStorage(100))))
    )


def test_user_buffer_transforms_apply_to_every_learner():
    env = make_env("Pendulum-v1")
    buffer = ReplayBuffer(storage=LazyTensorStorage(50), transform=DoubleToFloat())
    agent = make_gated_agent(env, buffer=buffer)
    buffer.extend(env.rollout(5, agent.actor).apply(lambda x: x.double() if x.is_floating_point() else x))
    assert {learner.buffer.sample(2)["observation"].dtype for learner in agent.learners.values()} == {torch.float32}


def test_agent_trains_on_parallel_env():
    env = ParallelEnv(2, partial(GymEnv, "CartPole-v1"), mp_start_method="fork")
    agent = run_training(make_gated_agent(env, exploiter={"n_steps": 3}, min_burst=2), env, 60)
    env.close(raise_if_closed=False)
    assert agent.learners["exploiter"].buffer[:]["steps_to_next_obs"].float().mean() > 2.5
    assert all(learner.updates for learner in agent.learners.values())
