"""An agent behaves as PyTorch and TorchRL users expect a module to."""

import pickle
from copy import deepcopy
from functools import partial

import pytest
import torch
from omegaconf import OmegaConf
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch._dynamo.testing import CompileCounter
from torchrl.collectors import Collector
from torchrl.data import Categorical, LazyTensorStorage, ReplayBuffer
from torchrl.envs import ExplorationType, GymEnv, InitTracker, ParallelEnv, set_exploration_type
from torchrl.modules import get_primers_from_module
from torchrl.objectives import SoftUpdate, ValueEstimators

import seren_torchrl as seren
from seren_torchrl import SetupError, make_agent, make_env
from tests.helpers import clone_state_dict, find_changed_keys, make_collector, make_small_agent, run_training


@pytest.mark.parametrize("supplies_buffer", [False, True])
@pytest.mark.parametrize("batch_sizes", [[20] * 6, [10, 30, 10, 50, 20]])
def test_frames_are_counted_when_buffer_is_emptied_before_each_write(supplies_buffer, batch_sizes):
    env = make_env("CartPole-v1")
    agent = make_small_agent(
        env, **({"buffer": ReplayBuffer(storage=LazyTensorStorage(50))} if supplies_buffer else {})
    )
    for size in batch_sizes:
        agent.buffer.empty()
        agent.buffer.extend(env.rollout(size, agent.actor, break_when_any_done=False).detach())
        agent.update()
    assert (agent.frames, agent.learners["exploiter"].updates) == (120, 50)


@pytest.mark.parametrize("settings", [{"uncertainty": "rnd"}, {"gate": "learned"}], ids=str)
def test_requires_grad_round_trip_restores_exactly_the_trainable_parameters(settings):
    agent = make_small_agent(make_env("CartPole-v1"), **settings)
    expected = {name: [id(parameter) for parameter in loss.parameters()] for name, loss in agent.losses.items()}
    for module in (*agent.losses.values(), agent):
        assert all(parameter.requires_grad for parameter in module.requires_grad_(False).requires_grad_().parameters())
    assert {name: [id(parameter) for parameter in loss.parameters()] for name, loss in agent.losses.items()} == expected
    names = [name for name, _ in agent.named_parameters()]
    assert not [name for name in names if any(word in name for word in ("target", "prior", "teacher"))]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("env_id", "learner", "settings"), [("CartPole-v1", "dqn", {}), ("Pendulum-v1", "td3", {"action_noise": 0})]
)
def test_collector_compiles_actor(env_id, learner, settings):
    torch.compiler.reset()
    env, counter = make_env(env_id), CompileCounter()
    agent = make_small_agent(
        env, warmup_frames=0, gate="value_gap", cost="fixed", beta=1e9, learner=learner, exploiter=settings
    )
    (batch,) = make_collector(env, agent.actor, 6, 6, compile_policy={"backend": counter})
    with set_exploration_type(ExplorationType.DETERMINISTIC):
        expected = agent.actor(batch.select("observation"))["action"]
    assert counter.frame_count > 0 and not batch["switch"].any()
    torch.testing.assert_close(batch["action"], expected)


@pytest.mark.parametrize(("env_id", "settings"), [("CartPole-v1", {}), ("Pendulum-v1", {"learner": "td3"})], ids=str)
@pytest.mark.parametrize("update_mode", ["eager", "traced"])
def test_unpickled_agent_learns_as_the_original(env_id, settings, update_mode):
    env = make_env(env_id)
    agent = run_training(make_small_agent(env, update_mode=update_mode, **settings), env, 60)
    restored, batch = (
        pickle.loads(pickle.dumps(agent)),
        env.rollout(20, agent.actor, break_when_any_done=False).detach(),
    )
    for learner in (agent, restored):
        learner.extend(batch)
        learner.update()
    assert restored.frames == 80 and not find_changed_keys(restored, clone_state_dict(agent))


def test_make_agent_accepts_omegaconf_settings():
    settings = OmegaConf.create({"beta": 0.25, "exploiter": {"hidden": [8, 4], "lr": "${beta}"}})
    config = make_agent(make_env("CartPole-v1"), **settings).config
    assert (config.exploiter.hidden, config.exploiter.lr) == ([8, 4], 0.25)


@pytest.mark.parametrize("writes_directly", [False, True])
def test_init_random_frames_are_stored_as_switched(writes_directly):
    env = make_env("CartPole-v1")
    agent = make_small_agent(env, warmup_frames=0, cost="fixed", beta=1e9)
    for batch in make_collector(env, agent.actor, 40, init_random_frames=20):
        (agent.buffer if writes_directly else agent).extend(batch)
    assert agent.buffer[:]["switch"].flatten().tolist() == [True] * 20 + [False] * 20


def test_reward_transform_subtracts_cost_for_init_random_frames():
    env = make_env("CartPole-v1")
    agent = make_small_agent(env, warmup_frames=0, cost="fixed", beta=1e3)
    (batch,) = make_collector(env, agent.actor, 20, init_random_frames=20)
    rewards = agent.reward_transform(batch)["next"]
    assert (rewards["explorer_reward"] - rewards["switcher_reward"]).flatten().tolist() == pytest.approx([1e3] * 20)


def test_data_without_switch_is_rejected():
    env = make_env("CartPole-v1")
    with pytest.raises(SetupError, match="no 'switch' entry"):
        make_small_agent(env).buffer.extend(env.rollout(3))


def test_traced_updates_follow_schedulers_and_changed_hyperparameters():
    def train_agent(update_mode):
        torch.manual_seed(0)
        env = make_env("CartPole-v1", seed=0)
        agent = make_small_agent(env, method="base", update_mode=update_mode)
        learner = agent.learners["exploiter"]
        scheduler = torch.optim.lr_scheduler.ExponentialLR(learner.optimizer, 0.5)
        for batch in make_collector(env, agent.actor, 120):
            agent.extend(batch)
            agent.update()
            if learner.updates:
                scheduler.step()
            if agent.frames == 60:
                learner.loss.make_value_estimator(gamma=0.5)
            if agent.frames == 80:
                learner.target_updater.tau, learner.optimizer.param_groups[0]["max_grad_norm"] = 0.5, 0.01
        assert learner.optimizer.param_groups[0]["lr"] == 1e-3 / 32
        return agent

    assert not find_changed_keys(train_agent("traced"), clone_state_dict(train_agent("eager")))


def test_actor_calls_forward_of_policy_subclass():
    class LastActionPolicy(seren.UniformPolicy):
        def forward(self, tensordict):
            return tensordict.set("action", torch.full(tensordict.shape, 99))

    spec = Categorical(100)
    for gate in (seren.RandomGate(0), seren.RandomGate(1)):
        actor = seren.ImpulseSwitchActor(LastActionPolicy(spec), LastActionPolicy(spec), gate, action_spec=spec)
        assert actor(TensorDict(batch_size=[8]))["action"].tolist() == [99] * 8


def test_cached_values_are_not_used_for_replaced_observations():
    class MirroredGate(seren.Gate):
        def forward(self, tensordict, proposals):
            mirrored = tensordict.copy().set("observation", -tensordict["observation"])
            self.values = [ensemble.mean(tensordict), ensemble.mean(mirrored)]
            return torch.zeros(*tensordict.shape, 1, dtype=torch.bool)

    spec, observation = Categorical(2), torch.ones(3, 4)
    ensemble = seren.EnsembleValueModule(seren.EnsembleMLP(4, 2, num_members=2), spec)
    policy, gate = seren.GreedyPolicy(ensemble), MirroredGate()
    seren.ImpulseSwitchActor(policy, policy, gate, action_spec=spec)(
        TensorDict(observation=observation, batch_size=[3])
    )
    expected = [ensemble.network(sign * observation).mean(0) for sign in (1, -1)]
    torch.testing.assert_close(gate.values, expected)


def test_policy_outputs_pass_through_at_every_step():
    def make_policy(action):
        return TensorDictModule(lambda x: (torch.tensor(action), x + action), ["observation"], ["action", "features"])

    env = make_env("CartPole-v1")
    gate = seren.RandomGate(0)
    actor = seren.ImpulseSwitchActor(make_policy(0), make_policy(1), gate, action_spec=env.action_spec, warmup_frames=4)
    (batch,) = make_collector(env, actor, 10, 10)
    assert torch.equal(batch["exploiter", "features"], batch["observation"])
    assert torch.equal(batch["explorer", "features"], batch["observation"] + 1)


def test_commitment_state_is_stored_in_tensordict():
    spec, gate = Categorical(2), seren.RandomGate([(0, 1), (1, 0)])
    actor = seren.ImpulseSwitchActor(
        seren.UniformPolicy(spec), seren.UniformPolicy(spec), gate, action_spec=spec, min_burst=3
    )
    switched = actor(TensorDict())
    assert not actor(switched.apply(torch.zeros_like))["switch"]  # Another environment, with the same batch size.
    assert [actor(switched)["switch"].item() for _ in range(3)] == [True, True, False]


@pytest.mark.parametrize("has_primer", [False, True])
def test_parallel_env_keeps_bootstrapped_member_for_an_episode(has_primer):
    env = ParallelEnv(2, partial(GymEnv, "CartPole-v1"), mp_start_method="fork").append_transform(InitTracker())
    actor = make_small_agent(env, method="bootstrapped", warmup_frames=0).actor
    if has_primer:
        env = env.append_transform(get_primers_from_module(actor))
    (batch,) = Collector(env, actor, frames_per_batch=80, total_frames=80, auto_register_policy_transforms=False)
    env.close(raise_if_closed=False)
    member_changed = batch["member"][:, 1:] != batch["member"][:, :-1]
    assert member_changed.any() and not (member_changed & ~batch["is_init"][:, 1:]).any()


def test_make_value_estimator_sets_discount():
    env = make_env("CartPole-v1")
    loss = seren.DQNExploiterLoss(seren.EnsembleValueModule(seren.EnsembleMLP(4, 2), env.action_spec), reduction="none")
    SoftUpdate(loss, tau=0.1)
    batch = env.rollout(3)
    errors = loss.make_value_estimator(ValueEstimators.TD0, gamma=0)(batch)["loss_value"]
    torch.testing.assert_close(errors, (loss.value_network.mean(batch, batch["action"]).flatten() - 1).square())
    with pytest.raises(NotImplementedError, match="NStepTransform"):
        loss.make_value_estimator(ValueEstimators.GAE)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1", "ALE/Pong-v5"])
def test_state_dict_holds_each_tensor_once(env_id):
    agent = make_small_agent(make_env(env_id))
    saved = [tensor.data_ptr() for name, tensor in agent.state_dict().items() if tensor.numel() and "extra" not in name]
    assert len(saved) == len(set(saved))
    assert {parameter.data_ptr() for parameter in agent.parameters()} <= set(saved)


@pytest.mark.parametrize("method", ["bootstrapped", "random_switch"])
def test_state_keys_are_written_at_steps_that_skip_their_policy(method):
    env = make_env("CartPole-v1")
    actor = make_small_agent(env, method=method, learner="bootstrapped", warmup_frames=3).actor
    (batch,) = make_collector(env, actor, 8, 8)
    members = batch["member"].flatten()
    assert members[:3].tolist() == [-1] * 3 and (members[~batch["switch"].flatten()] >= 0).all()


@pytest.mark.parametrize("change", ["freeze one tensor", "freeze all", "load optimizer"])
def test_traced_updates_follow_frozen_parameters_and_loaded_optimizer_state(change):
    def train_agent(update_mode):
        torch.manual_seed(0)
        env = make_env("CartPole-v1", seed=0)
        agent = make_small_agent(env, method="base", update_mode=update_mode)
        learner = agent.learners["exploiter"]
        initial_optimizer_state = deepcopy(learner.optimizer.state_dict())
        frozen = list(learner.loss.parameters())[: 1 if change == "freeze one tensor" else None]
        for batch in make_collector(env, agent.actor, 120):
            agent.extend(batch)
            agent.update()
            if agent.frames == 60 and change == "load optimizer":
                learner.optimizer.load_state_dict(initial_optimizer_state)
            elif agent.frames == 60:
                expected = [parameter.requires_grad_(False).clone() for parameter in frozen]
        assert change == "load optimizer" or all(map(torch.equal, frozen, expected, strict=True))
        return agent

    assert not find_changed_keys(train_agent("traced"), clone_state_dict(train_agent("eager")))
