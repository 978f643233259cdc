import pytest
import torch
from tensordict import TensorDict
from torchrl.data import Categorical
from torchrl.envs import ExplorationType, set_exploration_type

from seren_torchrl import ImpulseSwitchActor, RandomGate, UniformPolicy
from seren_torchrl.switching.gates import Gate
from tests.helpers import ConstantGate, make_constant_policy


class DeclaredConstantGate(ConstantGate, Gate):
    """A constant gate that subclasses ``Gate``, so that the actor follows its ``reads_proposals``."""


def make_observations(env_count, **entries):
    return TensorDict(observation=torch.zeros(env_count, 1), batch_size=[env_count], **entries)


def make_actor(gate, explorer=None, action_count=2, **options):
    return ImpulseSwitchActor(
        make_constant_policy(0),
        explorer or make_constant_policy(1),
        gate,
        action_spec=Categorical(action_count),
        **options,
    )


@pytest.mark.parametrize("reads_proposals", [True, False])
def test_commitment_lasts_min_burst_steps_or_until_episode_end(reads_proposals):
    gate = DeclaredConstantGate(False)
    gate.reads_proposals = reads_proposals
    actor, actions = make_actor(gate, min_burst=3), []
    for step_index, gate_decisions in enumerate([(1, 0, 1), (0, 1, 0), (0, 1, 0), (1, 0, 0), (0, 0, 0), (0, 0, 0)]):
        gate.switch = torch.tensor(gate_decisions).bool()
        with set_exploration_type(ExplorationType.DETERMINISTIC):
            assert not actor(make_observations(3))["switch"].any()
        step = actor(make_observations(3, is_init=torch.tensor([[False], [False], [step_index == 2]])))
        assert torch.equal(step["action"].bool(), step["switch"].squeeze(-1))
        actions.append(step["action"].tolist())
    assert list(zip(*actions, strict=True)) == [(1, 1, 1, 1, 0, 0), (0, 1, 1, 1, 0, 0), (1, 1, 0, 0, 0, 0)]


def test_commitment_repeats_action_k_steps_with_probability_one_over_k():
    gate = ConstantGate(True)
    actor = make_actor(gate, UniformPolicy(Categorical(1000)), 1000, repeat_actions=True)
    first_action, gate.switch = actor(make_observations(20_000))["action"], torch.tensor(False)
    for k in range(2, 102):
        step = actor(make_observations(20_000))
        is_repeated = step["switch"].squeeze(-1)
        assert torch.equal(step["action"], first_action * is_repeated)
        assert is_repeated.float().mean() == pytest.approx(1 / k if k <= 100 else 0, rel=0.2)


def test_commitment_stops_repeating_masked_action():
    actor = make_actor(RandomGate(1), UniformPolicy(Categorical(2)), repeat_actions=True)
    for allowed_action in (0, 1, 0):
        observations = make_observations(200, action_mask=torch.eye(2).bool()[[allowed_action] * 200])
        assert (actor(observations)["action"] == allowed_action).all()


def test_random_gate_schedule_follows_counted_and_assigned_frames():
    actor = make_actor(RandomGate([(10_000, 1.0), (30_000, 0.0)]), warmup_frames=10_000)
    rates = [actor(make_observations(10_000))["switch"].float().mean().item() for _ in range(4)]
    assert rates == pytest.approx([1, 1, 0.5, 0], abs=0.02)
    actor.set_frames(25_000)
    assert actor.gate.rate == 0.25
