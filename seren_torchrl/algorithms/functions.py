"""An off-policy algorithm from two functions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tensordict.nn import TensorDictModuleBase

from seren_torchrl.algorithms.actor_critic import ActorCriticAlgorithm
from seren_torchrl.algorithms.dqn import DQN
from seren_torchrl.algorithms.off_policy import TDAlgorithm
from seren_torchrl.algorithms.sac import SACExploiterConfig, SACExplorerConfig
from seren_torchrl.algorithms.td3 import TD3Config
from seren_torchrl.modules.factory import NetworkFactory
from seren_torchrl.objectives.base import AgentLoss
from seren_torchrl.uncertainty.base import CriticSource, UncertaintySource


@dataclass(frozen=True)
class _ExploiterConfig(SACExploiterConfig, TD3Config):
    """The settings of SAC and TD3."""


@dataclass(frozen=True)
class _ExplorerConfig(SACExplorerConfig, TD3Config):
    """The settings of SAC and TD3."""


@dataclass(frozen=True)
class BaseLearner:
    """Defines an algorithm by two functions of ``(networks, config, critic)`` that return a policy and a loss.

    The critics and the update are those of DQN, or of SAC and TD3, and ``config`` holds those algorithms' settings. To
    change any of these, subclass :class:`TDAlgorithm`.

    Attributes:
        exploiter: Creates the Exploiter's policy and loss. ``critic`` is an :class:`EnsembleValueModule`.
        explorer: Creates the Explorer's policy and loss. ``critic`` is an :class:`ExplorerCritic`.
        discrete: Whether the actions are discrete.
    """

    exploiter: Callable[..., tuple[TensorDictModuleBase, AgentLoss]]
    explorer: Callable[..., tuple[TensorDictModuleBase, AgentLoss]]
    discrete: bool

    @property
    def exploiter_config(self) -> type:
        return DQN.exploiter_config if self.discrete else _ExploiterConfig

    @property
    def explorer_config(self) -> type:
        return DQN.explorer_config if self.discrete else _ExplorerConfig

    @property
    def _algorithm_class(self) -> type[TDAlgorithm]:
        return DQN if self.discrete else ActorCriticAlgorithm

    def build_exploiter(self, networks: NetworkFactory, config: Any) -> TDAlgorithm:
        critic = self._algorithm_class.make_critic(networks, config)
        policy, loss = self.exploiter(networks, config, critic)
        if self.discrete:
            config.apply_epsilon_schedule(policy)
        return self._algorithm_class(loss, config, policy=policy, critic=critic)

    def build_explorer(
        self, networks: NetworkFactory, config: Any, uncertainty: UncertaintySource | None, critics: CriticSource | None
    ) -> TDAlgorithm:
        critic = self._algorithm_class.make_explorer_critic(networks, config, uncertainty, critics)
        policy, loss = self.explorer(networks, config, critic)
        return self._algorithm_class(loss, config, policy=policy, critic=critic)
