import pytest
import torch
from torchrl.data import LazyTensorStorage, RandomSampler, TensorDictReplayBuffer

from seren_torchrl import DQNExploiterLoss, make_env
from tests.agent.helpers import make_gated_agent
from tests.helpers import assert_close, attach_updater, make_tabular_ensemble, make_transition_pair, run_training


class EvenIndexSampler(RandomSampler):
    """Assigns weight 1 to even indices and 0 to odd ones, and records priority updates."""

    def __init__(self):
        super().__init__()
        self.priorities = []

    def sample(self, storage, batch_size):
        index, _ = super().sample(storage, batch_size)
        return index, {"priority_weight": (index % 2 == 0).float()}

    def update_priority(self, index, priority, **_):
        self.priorities.append(priority)


@pytest.mark.parametrize("name", ["exploiter", "explorer", "switcher"])
def test_sampler_weights_loss_and_receives_td_errors(name):
    env, sampler = make_env("CartPole-v1"), EvenIndexSampler()
    agent = run_training(make_gated_agent(env, update_mode="traced"), env, 20)
    learner = agent.learners[name]
    learner.buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(20), sampler=sampler)
    learner.buffer.extend(agent.buffer[:].exclude("member_mask"))
    batch = learner.buffer.sample(16)
    value, errors = learner.loss(batch)["loss_value"], batch[learner.loss.tensor_keys.priority]
    assert_close(value, errors[batch["index"] % 2 == 0].mean())
    sampler.priorities.clear()
    learner.run_pending_updates(0, 4)
    assert [priority.shape for priority in sampler.priorities] == [(16,), (16,)]


def test_priority_includes_masked_members():
    data = make_transition_pair([0, 0], reward=[1.0, 2.0]).set("member_mask", torch.zeros(2, 2, dtype=torch.bool))
    attach_updater(DQNExploiterLoss(make_tabular_ensemble([[0, 0], [0, 0]], [[4, 0], [0, 0]])))(data)
    assert_close(data["td_error"], [(1 + 9) / 2, (4 + 4) / 2])
