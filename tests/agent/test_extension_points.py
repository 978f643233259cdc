"""A source, a value head and an on-policy algorithm can be added without a change to the core."""

from dataclasses import dataclass

import gymnasium as gym
import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl.data import LazyTensorStorage, ReplayBuffer
from torchrl.envs import StepCounter
from torchrl.objectives import LossModule

import seren_torchrl as seren
from seren_torchrl import SetupError, make_agent, make_env
from seren_torchrl.algorithms.dqn import DQN
from seren_torchrl.config import registry
from tests.helpers import FixedLengthEnv, make_small_agent, run_training


@pytest.fixture(autouse=True)
def _isolate_registry(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {"uncertainty": {}, "gate": {}, "learner": {}})


class StepIndexSource(seren.UncertaintySource):
    """Numbers the steps as they are collected, and returns that number."""

    exact, evaluated_at, out_keys = False, "collection", ("step_index",)
    step_count = 0

    def write_keys(self, transitions):
        self.step_count += len(transitions)
        return transitions.set("step_index", torch.arange(self.step_count - len(transitions), self.step_count))

    def forward(self, tensordict, action=None):
        return tensordict["step_index"].float().unsqueeze(-1)


def test_source_writes_keys_and_is_evaluated_at_collection():
    env = make_env("CartPole-v1")
    stored = run_training(make_small_agent(env, uncertainty=StepIndexSource(), calibrate=False), env, 60).buffer[:]
    assert stored["next", "explorer_reward"].flatten().tolist() == stored["step_index"].tolist() == list(range(60))
    with pytest.raises(SetupError, match="buffer that you write to"):
        make_agent(env, uncertainty=StepIndexSource(), buffer=ReplayBuffer(storage=LazyTensorStorage(10)))


def test_replay_stores_the_keys_that_a_source_reads():
    env = make_env("Pendulum-v1").append_transform(StepCounter())
    module = TensorDictModule(lambda count, action: count * action.square(), ["step_count", "action"], ["uncertainty"])
    agent = run_training(make_small_agent(env, uncertainty=module), env, 40)
    assert agent.buffer[:]["next", "step_count"].flatten().tolist() == list(range(1, 41))
    assert "step_count" not in run_training(make_small_agent(env), env, 20).buffer[:]


def test_registered_source_has_its_own_settings():
    @dataclass(frozen=True)
    class ScaledConfig(seren.SourceConfig):
        scale: float = 1.0

    def build_source(networks, ensemble, config):
        return lambda observation, action: config.scale * action.square()

    seren.register("uncertainty", "scaled", build_source, config_class=ScaledConfig)
    env = make_env("Pendulum-v1")
    agent = make_agent(env, uncertainty="scaled", source={"scale": 3})
    assert agent.source(env.reset(), torch.tensor([2.0])).item() == 12
    with pytest.raises(SetupError, match=r"source\.scale has no effect"):
        make_agent(env, uncertainty="rnd", source={"scale": 3})


class BernoulliHead(seren.ValueHead):
    """Represents a value in [0, 1] by the logits of two bins."""

    size = 2

    def compute_values(self, outputs):
        return outputs.unflatten(-1, (-1, 2)).softmax(-1)[..., 1]

    def compute_errors(self, outputs, values, target):
        return -(outputs.log_softmax(-1) * torch.cat([1 - target, target], -1)).sum(-1, keepdim=True)


def test_value_head_defines_decoding_and_loss():
    class CategoricalDQN(DQN):
        @classmethod
        def make_critic(cls, networks, config):
            return networks.make_critic(config, head=BernoulliHead())

    seren.register("learner", "categorical", CategoricalDQN)
    env = make_env(
        lambda: FixedLengthEnv(gym.spaces.Discrete(3), reward_function=lambda action: [0.2, 0.9, 0.5][action])
    )
    agent = run_training(make_small_agent(env, method="base", learner="categorical", exploiter={"lr": 0.03}), env, 300)
    assert agent.losses["exploiter"].value_network.mean(env.reset()).tolist() == pytest.approx(
        [0.2, 0.9, 0.5], abs=0.02
    )


class RecordingLoss(LossModule):
    """Keeps each minibatch."""

    in_keys, out_keys = (("exploiter", "serial_number"),), ("loss_weight",)

    def __init__(self):
        super().__init__()
        self.weight, self.batches = torch.nn.Parameter(torch.ones(())), []

    def forward(self, tensordict):
        self.batches.append(tensordict["exploiter", "serial_number"].tolist())
        return TensorDict(loss_weight=self.weight.square())


class RecordingAlgorithm(seren.OnPolicyAlgorithm):
    @classmethod
    def build_exploiter(cls, networks, config):
        numbers = iter(range(1000))
        policy = TensorDictModule(
            lambda: (torch.tensor(0), torch.tensor(next(numbers))), [], ["action", "serial_number"]
        )
        return cls(RecordingLoss(), config, policy=policy)


@pytest.mark.parametrize("frames_per_batch", [1, 25])
def test_on_policy_algorithm_sees_each_rollout_for_its_epochs(frames_per_batch):
    seren.register("learner", "recording", RecordingAlgorithm)
    env, settings = make_env("CartPole-v1"), {"rollout_frames": 12, "epochs": 2, "batch_size": 6}
    agent = make_agent(env, "base", learner="recording", warmup_frames=5, buffer_size=40, exploiter=settings)
    for _ in range(50 // frames_per_batch):
        agent.extend(env.rollout(frames_per_batch, agent.actor, break_when_any_done=False))
        agent.update()
    batches = agent.losses["exploiter"].batches
    epochs = [sorted(first + second) for first, second in zip(batches[::2], batches[1::2], strict=True)]
    assert epochs == [list(range(start, start + 12)) for start in (5, 5, 17, 17, 29, 29)]
    with pytest.raises(SetupError, match="defines no Explorer"):
        make_agent(env, learner="recording")
