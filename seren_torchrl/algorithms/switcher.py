"""The builders of the gates, each with the loss that trains it, if it has one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tensordict.nn import TensorDictModuleBase
from torch import nn
from torchrl.data import Categorical
from torchrl.objectives import LossModule

from seren_torchrl._utils.errors import SetupError
from seren_torchrl._utils.fields import define_setting
from seren_torchrl.algorithms.dqn import DQNConfig
from seren_torchrl.algorithms.sac import SACConfig
from seren_torchrl.modules.factory import NetworkFactory
from seren_torchrl.objectives.discrete_sac import SWITCHER_ENTROPY, SACSwitcherLoss
from seren_torchrl.objectives.dqn import QSwitcherLoss
from seren_torchrl.switching.critics import ExplorerCritic, SwitcherCritic
from seren_torchrl.switching.gates import Gate, LearnedGate, RandomGate, StochasticGate, ValueGapGate
from seren_torchrl.uncertainty.base import UncertaintySource


@dataclass(frozen=True)
class StochasticGateConfig(SACConfig):
    """The settings of ``gate=stochastic``."""

    dueling: bool = define_setting(False, "Whether the critic has dueling heads.")
    cross_entropy: bool = define_setting(True, "Whether the gate is fitted by cross-entropy, or by SAC's actor loss.")


@dataclass(frozen=True)
class GeneralGateConfig(StochasticGateConfig, DQNConfig):
    """The settings of a registered gate without a ``config_class``: the union of the built-in gates' settings."""


@dataclass(frozen=True)
class GateContext:
    """The components that a gate's builder can use.

    Attributes:
        networks: Creates networks for the environment.
        exploiter: The Exploiter's policy.
        explorer: The Explorer's policy.
        explorer_critic: The Explorer's critic, or None if its algorithm has none.
        uncertainty: The shared source.
        cost: Returns c when called.
        exact: Whether critics have the uncertainty as an exact term.
    """

    networks: NetworkFactory
    exploiter: TensorDictModuleBase
    explorer: TensorDictModuleBase
    explorer_critic: ExplorerCritic | None
    uncertainty: UncertaintySource
    cost: nn.Module
    exact: bool

    def make_switcher_critic(self, config: DQNConfig | StochasticGateConfig) -> SwitcherCritic:
        """Create a critic over g from the ``switcher`` settings."""
        network = self.networks.make_critic(config, Categorical(2), dueling=config.dueling)
        return SwitcherCritic(network, self.uncertainty, self.cost) if self.exact else SwitcherCritic(network)


@dataclass(frozen=True)
class GateBuilder:
    """What the setting ``gate=NAME`` selects.

    Attributes:
        build: Creates the gate and its loss, or None, from a :class:`GateContext` and the whole configuration.
        config_class: The frozen dataclass of the ``switcher`` settings, or None if it has none.
        reads_cost: Whether its decision depends on the cost.
        reads_schedule: Whether it depends on ``switch_schedule``.
        reads_explorer_critic: Whether it depends on the Explorer's critic.
    """

    build: Callable[[GateContext, Any], tuple[nn.Module, LossModule | None]]
    config_class: type | None = None
    reads_cost: bool = True
    reads_schedule: bool = False
    reads_explorer_critic: bool = False


def _build_learned_gate(context: GateContext, config: Any) -> tuple[Gate, LossModule]:
    critic = context.make_switcher_critic(config.switcher)
    loss = QSwitcherLoss(critic, context.exploiter, context.explorer, **config.switcher.get_loss_options())
    return LearnedGate(critic, epsilon=config.switcher.epsilon), loss


def _build_value_gap_gate(context: GateContext, config: Any) -> tuple[Gate, None]:
    if context.explorer_critic is None:
        raise SetupError(f"gate=value_gap needs the Explorer's action values, and learner={config.learner} has none.")
    return ValueGapGate(context.explorer_critic, context.cost), None


def _build_stochastic_gate(context: GateContext, config: Any) -> tuple[Gate, LossModule]:
    networks, switcher = context.networks, config.switcher
    network = networks.make_actor_network(switcher, 2, networks.encoder_owner)
    gate, critic = (
        StochasticGate(network, observation_keys=networks.observation_keys),
        context.make_switcher_critic(switcher),
    )
    options = {**switcher.get_loss_options(SWITCHER_ENTROPY), "cross_entropy": switcher.cross_entropy}
    return gate, SACSwitcherLoss(gate, critic, context.exploiter, context.explorer, **options)


def _build_random_gate(context: GateContext, config: Any) -> tuple[Gate, None]:
    return RandomGate(config.switch_schedule), None


LEARNED_GATE_BUILDER = GateBuilder(_build_learned_gate, DQNConfig)
VALUE_GAP_GATE_BUILDER = GateBuilder(_build_value_gap_gate, reads_explorer_critic=True)
STOCHASTIC_GATE_BUILDER = GateBuilder(_build_stochastic_gate, StochasticGateConfig)
RANDOM_GATE_BUILDER = GateBuilder(_build_random_gate, reads_cost=False, reads_schedule=True)
