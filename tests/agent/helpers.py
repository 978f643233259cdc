"""Environments and agents that several of the agent's test modules use."""

import gymnasium as gym
from tensordict.nn import NormalParamExtractor, TensorDictModule, TensorDictSequential
from torch import nn
from torchrl.envs import GymEnv
from torchrl.modules import (
    MLP,
    Actor,
    AdditiveGaussianModule,
    ProbabilisticActor,
    QValueActor,
    TanhNormal,
    ValueOperator,
)
from torchrl.objectives import DQNLoss, SACLoss, TD3Loss

import seren_torchrl as seren
from seren_torchrl import make_env
from tests.helpers import make_small_agent


class ContinuousActionWrapper(gym.ActionWrapper):
    """Deep Sea with a continuous action."""

    action_space = gym.spaces.Box(-2.0, 2.0, (1,))

    def action(self, action):
        return int(action[0] > 0)


def make_deep_sea(discrete=True, **options):
    return make_env(
        lambda: seren.DeepSea(4) if discrete else ContinuousActionWrapper(seren.DeepSea(4)), seed=0, **options
    )


def make_gated_agent(env, **settings):
    return make_small_agent(env, gate="learned", **settings)


def make_torchrl_setup(name):
    """Create an environment, a collection policy and TorchRL's loss for the algorithm ``name``."""
    env = GymEnv("CartPole-v1" if name == "dqn" else "Pendulum-v1")
    spec, critic = env.action_spec, ValueOperator(MLP(4, 1, num_cells=[8]), ["observation", "action"])
    if name == "dqn":
        policy = QValueActor(MLP(4, 2, num_cells=[8]), spec=spec)
        return env, policy, DQNLoss(policy, action_space=spec)
    if name == "td3":
        actor = Actor(MLP(3, 1, num_cells=[8], activate_last_layer=True))
        return env, TensorDictSequential(actor, AdditiveGaussianModule(spec)), TD3Loss(actor, critic, action_spec=spec)
    network = nn.Sequential(MLP(3, 2, num_cells=[8]), NormalParamExtractor())
    keys = ["loc", "scale"]
    policy = ProbabilisticActor(TensorDictModule(network, ["observation"], keys), keys, distribution_class=TanhNormal)
    return env, policy, SACLoss(policy, critic, action_spec=spec)
