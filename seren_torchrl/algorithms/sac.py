"""Soft actor-critic."""

from dataclasses import dataclass
from typing import Any

from seren_torchrl._utils.fields import POSITIVE, define_setting
from seren_torchrl.algorithms.actor_critic import ActorCriticAlgorithm, ContinuousExplorerConfig, make_policy
from seren_torchrl.modules.continuous import TanhGaussianPolicy
from seren_torchrl.modules.ensemble import EnsembleValueModule
from seren_torchrl.modules.factory import NetworkFactory
from seren_torchrl.modules.hyperparameters import ActorCriticConfig
from seren_torchrl.modules.policies import Policy
from seren_torchrl.objectives.base import AgentLoss
from seren_torchrl.objectives.sac import SACExploiterLoss, SACExplorerLoss
from seren_torchrl.switching.critics import ExplorerCritic


@dataclass(frozen=True)
class SACConfig(ActorCriticConfig):
    """The settings of a SAC learner."""

    temperature: float = define_setting(0.1, "The initial temperature α.", POSITIVE)
    adapt_temperature: bool = define_setting(True, "Whether α is tuned to a target entropy.")

    def get_loss_options(self, target_entropy: float | str = "auto") -> dict[str, Any]:
        """Return the keyword arguments that every SAC loss takes."""
        entropy = target_entropy if self.adapt_temperature else None
        return {"gamma": self.gamma, "temperature": self.temperature, "target_entropy": entropy}


@dataclass(frozen=True)
class SACExploiterConfig(SACConfig):
    """The settings of a SAC Exploiter."""

    pessimistic_actor: bool = define_setting(
        False, "Whether the actor maximizes the minimum of two members, or their mean."
    )


@dataclass(frozen=True)
class SACExplorerConfig(SACConfig, ContinuousExplorerConfig):
    """The settings of a SAC Explorer."""

    backup_entropy: bool = define_setting(False, "Whether the critic's target includes the entropy.")


class SAC(ActorCriticAlgorithm):
    """Trains a squashed Gaussian policy by soft actor-critic (Haarnoja et al., 2018)."""

    exploiter_config = SACExploiterConfig
    explorer_config = SACExplorerConfig

    @classmethod
    def make_exploiter(
        cls, networks: NetworkFactory, config: SACExploiterConfig, critic: EnsembleValueModule
    ) -> tuple[Policy, AgentLoss]:
        policy = make_policy(TanhGaussianPolicy, networks, config, critic, 2)
        options = config.get_loss_options()
        return policy, SACExploiterLoss(policy, critic, pessimistic_actor=config.pessimistic_actor, **options)

    @classmethod
    def make_explorer(
        cls, networks: NetworkFactory, config: SACExplorerConfig, critic: ExplorerCritic
    ) -> tuple[Policy, AgentLoss]:
        policy = make_policy(TanhGaussianPolicy, networks, config, critic.network, 2)
        options = config.get_loss_options()
        return policy, SACExplorerLoss(policy, critic, backup_entropy=config.backup_entropy, **options)
