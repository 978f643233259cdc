"""DQN and bootstrapped DQN."""

from dataclasses import dataclass
from typing import Any

from seren_torchrl._utils.fields import FRACTION, FRACTION_BELOW_ONE, NON_NEGATIVE, define_setting
from seren_torchrl.algorithms.off_policy import TDAlgorithm
from seren_torchrl.modules.ensemble import EnsembleValueModule
from seren_torchrl.modules.factory import NetworkFactory
from seren_torchrl.modules.hyperparameters import CriticConfig
from seren_torchrl.modules.policies import BootstrappedPolicy, GreedyPolicy
from seren_torchrl.objectives.base import AgentLoss
from seren_torchrl.objectives.dqn import DQNExploiterLoss, DQNExplorerLoss
from seren_torchrl.switching.critics import ExplorerCritic


@dataclass(frozen=True)
class DQNConfig(CriticConfig):
    """The settings of a Q-network."""

    double: bool = define_setting(True, "Whether to use double Q-learning.")
    dueling: bool = define_setting(False, "Whether the critic has dueling heads.")
    epsilon: float = define_setting(0.0, "ε, the probability of a uniformly random action while exploring.", FRACTION)

    def get_loss_options(self) -> dict[str, Any]:
        """Return the keyword arguments that every Q-learning loss takes."""
        return {"gamma": self.gamma, "double": self.double, "delay_value": self.tau < 1}


@dataclass(frozen=True)
class DQNExploiterConfig(DQNConfig):
    """The settings of a DQN Exploiter."""

    epsilon_frames: int = define_setting(0, "The frames over which ε is annealed from 1 to `epsilon`.", NON_NEGATIVE)
    gap_gain: float = define_setting(
        0.0, "Advantage learning, which widens the action gap by `1 / (1 − gap_gain)`.", FRACTION_BELOW_ONE
    )

    def apply_epsilon_schedule(self, policy: Any) -> None:
        """Set the ``epsilon_schedule`` of a :class:`GreedyPolicy`."""
        if self.epsilon_frames:
            policy.epsilon_schedule = [(0, 1.0), (self.epsilon_frames, self.epsilon)]


class DQN(TDAlgorithm):
    """Trains an ε-greedy policy by Q-learning (Mnih et al., 2015)."""

    discrete = True
    exploiter_config = DQNExploiterConfig
    explorer_config = DQNConfig
    policy_class: type[GreedyPolicy] = GreedyPolicy
    shared_target = True

    @classmethod
    def make_critic(cls, networks: NetworkFactory, config: DQNConfig) -> EnsembleValueModule:
        return networks.make_critic(config, dueling=config.dueling)

    @classmethod
    def make_exploiter(
        cls, networks: NetworkFactory, config: DQNExploiterConfig, critic: EnsembleValueModule
    ) -> tuple[GreedyPolicy, AgentLoss]:
        policy = cls.policy_class(critic, epsilon=config.epsilon)
        config.apply_epsilon_schedule(policy)
        options = config.get_loss_options()
        return policy, DQNExploiterLoss(critic, shared_target=cls.shared_target, gap_gain=config.gap_gain, **options)

    @classmethod
    def make_explorer(
        cls, networks: NetworkFactory, config: DQNConfig, critic: ExplorerCritic
    ) -> tuple[GreedyPolicy, AgentLoss]:
        return GreedyPolicy(critic, epsilon=config.epsilon), DQNExplorerLoss(critic, **config.get_loss_options())


class BootstrappedDQN(DQN):
    """Gives each of the Exploiter's members its own target, and acts on one per episode (Osband et al., 2016)."""

    policy_class = BootstrappedPolicy
    shared_target = False
