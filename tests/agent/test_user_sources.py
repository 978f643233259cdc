"""Agents whose uncertainty comes from a user's function, module or ensemble."""

import pytest
import torch
from tensordict.nn import TensorDictModule

import seren_torchrl as seren
from seren_torchrl import make_env
from tests.helpers import assert_close, make_small_agent, run_training


def test_user_function_is_exact_term_and_next_state_module_gives_rewards():
    env = make_env("Pendulum-v1")
    agent = run_training(make_small_agent(env, uncertainty=lambda observation, action: action.square()), env, 40)
    transitions = agent.buffer[:]
    assert_close(agent.actor.gate.critic.uncertainty.source(transitions), transitions["action"].square())

    squared_velocity = TensorDictModule(
        lambda next_observation: next_observation[..., 2].square(), [("next", "observation")], ["uncertainty"]
    )
    agent = run_training(make_small_agent(env, uncertainty=squared_velocity, calibrate=False), env, 40)
    next_tensordict = agent.learners["explorer"].buffer.sample(8)["next"]
    assert_close(next_tensordict["explorer_reward"], next_tensordict["observation"][:, 2:].square())


def test_calibration_uses_one_step_transitions_with_n_step_exploiter():
    env = make_env("Pendulum-v1")
    keys = ["observation", ("next", "observation")]
    squared_displacement = TensorDictModule(
        lambda observation, next_observation: (next_observation - observation).square().sum(-1), keys, ["uncertainty"]
    )
    agent = run_training(make_small_agent(env, uncertainty=squared_displacement, exploiter={"n_steps": 10}), env, 100)
    assert agent.reward_transform(agent.buffer[:])["next", "explorer_reward"].mean() == pytest.approx(1, abs=0.35)


def test_user_ensemble_selects_relative_cost():
    env = make_env("CartPole-v1")
    ensemble = seren.EnsembleValueModule(seren.EnsembleMLP(4, 2, num_members=3), env.action_spec)
    agent = run_training(
        make_small_agent(env, exploiter_policy=seren.GreedyPolicy(ensemble), uncertainty=ensemble), env, 40
    )
    assert isinstance(agent.cost, seren.RelativeCost) and agent.cost() > 0


def test_user_source_inputs_are_not_scaled():
    env = make_env("CartPole-v1")

    class FeatureSubsetSource(seren.UncertaintySource):
        def __init__(self):
            super().__init__()
            self.network = seren.EnsembleMLP(2, 2)

        def forward(self, tensordict, action=None):
            return torch.ones(*tensordict.shape, 2) if action is None else torch.ones(*action.shape, 1)

        def errors(self, tensordict, action):
            return self.network(tensordict["observation"][:, :2]).square().mean((0, 2))

        def make_loss(self):
            return seren.SourceLoss(self)

    agent = run_training(make_small_agent(env, uncertainty=FeatureSubsetSource()), env, 40)
    assert (agent.source.network.scaler.gain == 1).all()
