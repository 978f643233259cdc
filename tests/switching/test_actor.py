import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl.data import Bounded, Categorical
from torchrl.envs import ExplorationType, GymEnv, set_exploration_type
from torchrl.modules import MLP, QValueActor, RandomPolicy
from torchrl.weight_update import SharedMemWeightSyncScheme

from seren_torchrl import ImpulseSwitchActor, SetupError, StochasticGate, make_agent, make_env
from tests.helpers import ConstantGate, make_collector, make_constant_policy, make_linear, make_states


def make_actor(gate, **options):
    return ImpulseSwitchActor(
        make_constant_policy(0), make_constant_policy(1), gate, action_spec=Categorical(2), **options
    )


@pytest.mark.parametrize("batch", [(), (3,), (3, 3), (2, 1, 3)])
@pytest.mark.parametrize("shape", [(), (3,), (3, 3)])
def test_actor_switches_each_environment_independently(batch, shape):
    switch, key = torch.rand(batch) < 0.5, ("agent", "control")
    policies = make_constant_policy(torch.zeros(shape), key), make_constant_policy(torch.ones(shape), key)
    actor = ImpulseSwitchActor(
        *policies, ConstantGate(switch), action_spec=Bounded(0.0, 1.0, shape), action_key=key, switch_key="g"
    )
    data = actor(TensorDict(observation=torch.zeros(*batch, 2), batch_size=batch))
    assert torch.equal(data["g"], switch.unsqueeze(-1))
    assert torch.equal(data[key].reshape(*batch, -1).mean(-1), switch.float())
    assert set(data.keys(True, True)) == {"observation", key, "g", "acted"}


@pytest.mark.parametrize(("state_indices", "expected_calls"), [((0, 0), [0]), ((1, 1), [1]), ((0, 1), [0, 1])])
def test_actor_skips_unselected_policy_when_gate_ignores_proposals(state_indices, expected_calls):
    actor, calls = make_actor(StochasticGate(make_linear([[99, 0], [0, 99]]))), []
    for index, policy in enumerate((actor.exploiter, actor.explorer)):
        policy.register_forward_hook(lambda *_, index=index: calls.append(index))
    assert actor(make_states(*state_indices))["action"].tolist() == list(state_indices)
    assert calls == expected_calls


@pytest.mark.parametrize("mode", [ExplorationType.DETERMINISTIC, ExplorationType.MODE, ExplorationType.MEAN])
@pytest.mark.parametrize("warmup", [0, 1000])
def test_actor_runs_only_exploiter_in_deterministic_modes(mode, warmup):
    actor = make_actor(ConstantGate(True), warmup_frames=warmup)
    with set_exploration_type(mode):
        data = actor(make_states(*[0] * 50))
    assert not data["action"].any()
    assert not data["switch"].any()
    assert actor.frames == 0


def test_actor_explores_when_exploration_type_is_unset():
    assert make_env("CartPole-v1").rollout(3, make_actor(ConstantGate(True)))["switch"].all()


@pytest.mark.parametrize("num_envs", [None, 4])
def test_warmup_lasts_warmup_frames_in_torchrl_collector(num_envs):
    actor = make_actor(ConstantGate(False), warmup_frames=40)
    (data,) = make_collector(make_env("CartPole-v1", num_envs=num_envs), actor, 80, 80)
    warmup, after_warmup = data.chunk(2, -1)
    assert warmup["switch"].all()
    assert warmup["action"].unique().tolist() == [0, 1]
    assert not after_warmup["switch"].any()
    assert not after_warmup["action"].any()


def test_warmup_actions_span_asymmetric_bounds():
    actor = ImpulseSwitchActor(make_constant_policy([3.0]), action_spec=Bounded(2.0, 10.0, (1,)), warmup_frames=1)
    action = actor(make_states(*[0] * 2000))["action"]
    assert 2 <= action.min() < 2.1
    assert 9.9 < action.max() <= 10


def test_actor_supports_torchrl_policies_and_one_hot_actions():
    env = GymEnv("CartPole-v1")
    exploiter = QValueActor(MLP(4, 2, num_cells=[8]), spec=env.action_spec)
    gate = StochasticGate(MLP(4, 2, num_cells=[8]))
    actor = ImpulseSwitchActor(exploiter, RandomPolicy(env.action_spec), gate, action_spec=env.action_spec)
    (data,) = make_collector(env, actor, 50, 50)
    assert (data["action"].sum(-1) == 1).all()
    assert 0 < data["switch"].sum() < 50


def test_weight_sync_passes_frame_count_and_cost_to_workers():
    agent = make_agent(make_env("Pendulum-v1"), gate="value_gap", cost="fixed", beta=1e9, warmup_frames=10_000)
    schemes = {"policy": SharedMemWeightSyncScheme(atomic=True)}
    collector = make_collector(
        make_env("Pendulum-v1"), agent.actor, 60, num_collectors=1, sync=True, weight_sync_schemes=schemes
    )
    try:
        batches = iter(collector)
        assert next(batches)["switch"].all()
        agent.actor.set_frames(10_000)
        collector.update_policy_weights_()
        assert not next(batches)["switch"].any()
        agent.cost.beta.fill_(-1e9)
        collector.update_policy_weights_()
        assert next(batches)["switch"].all()
    finally:
        collector.shutdown()
        schemes["policy"].shutdown()


@pytest.mark.parametrize("gate", ["learned", "value_gap"])
def test_actor_evaluates_discrete_ensemble_once_per_step(gate):
    env, calls = make_env("CartPole-v1"), []
    agent = make_agent(env, gate=gate, warmup_frames=0)
    agent.losses["exploiter"].value_network.network.register_forward_hook(lambda *_: calls.append(1))
    state = env.reset()
    with torch.no_grad():
        agent.actor(agent.actor(state))
    assert len(calls) == 2


def test_actor_rejects_recurrent_policies():
    policy = TensorDictModule(lambda x: (x, x), ["observation"], ["action", ("next", "hidden")])
    with pytest.raises(SetupError, match="Recurrent"):
        ImpulseSwitchActor(policy, action_spec=Categorical(2))
