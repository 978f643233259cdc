"""TD3."""

from dataclasses import dataclass

from seren_torchrl._utils.fields import AT_LEAST_ONE, NON_NEGATIVE, define_setting
from seren_torchrl.algorithms.actor_critic import ActorCriticAlgorithm, ContinuousExplorerConfig, make_policy
from seren_torchrl.modules.continuous import DeterministicPolicy
from seren_torchrl.modules.ensemble import EnsembleValueModule
from seren_torchrl.modules.factory import NetworkFactory
from seren_torchrl.modules.hyperparameters import ActorCriticConfig
from seren_torchrl.modules.policies import Policy
from seren_torchrl.objectives.base import AgentLoss
from seren_torchrl.objectives.td3 import TD3ExploiterLoss, TD3ExplorerLoss
from seren_torchrl.switching.critics import ExplorerCritic


@dataclass(frozen=True)
class TD3Config(ActorCriticConfig):
    """The settings of a TD3 learner."""

    action_noise: float = define_setting(
        0.1, "The standard deviation of the exploration noise, as a fraction of half the action range.", NON_NEGATIVE
    )
    policy_delay: int = define_setting(2, "Critic updates per update of the actor and the targets.", AT_LEAST_ONE)


@dataclass(frozen=True)
class TD3ExplorerConfig(TD3Config, ContinuousExplorerConfig):
    """The settings of a TD3 Explorer."""


class TD3(ActorCriticAlgorithm):
    """Trains a deterministic policy by twin delayed DDPG (Fujimoto et al., 2018)."""

    exploiter_config = TD3Config
    explorer_config = TD3ExplorerConfig

    @classmethod
    def make_exploiter(
        cls, networks: NetworkFactory, config: TD3Config, critic: EnsembleValueModule
    ) -> tuple[Policy, AgentLoss]:
        policy = make_policy(DeterministicPolicy, networks, config, critic, 1, noise=config.action_noise)
        return policy, TD3ExploiterLoss(policy, critic, gamma=config.gamma, policy_delay=config.policy_delay)

    @classmethod
    def make_explorer(
        cls, networks: NetworkFactory, config: TD3Config, critic: ExplorerCritic
    ) -> tuple[Policy, AgentLoss]:
        policy = make_policy(DeterministicPolicy, networks, config, critic.network, 1, noise=config.action_noise)
        return policy, TD3ExplorerLoss(policy, critic, gamma=config.gamma, policy_delay=config.policy_delay)
