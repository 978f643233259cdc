"""The base class of the off-policy algorithms for continuous actions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tensordict import TensorDictBase

from seren_torchrl._accelerated.tracing import RecordedUpdate
from seren_torchrl._utils.fields import NON_NEGATIVE, define_setting
from seren_torchrl.algorithms.base import TrainingContext
from seren_torchrl.algorithms.off_policy import TDAlgorithm
from seren_torchrl.modules.ensemble import EnsembleValueModule
from seren_torchrl.modules.factory import NetworkFactory
from seren_torchrl.modules.hyperparameters import ActorCriticConfig
from seren_torchrl.modules.policies import Policy
from seren_torchrl.switching.critics import ExplorerCritic
from seren_torchrl.switching.task_value import TaskValue
from seren_torchrl.uncertainty.base import CriticSource, UncertaintySource


@dataclass(frozen=True)
class ContinuousExplorerConfig(ActorCriticConfig):
    """The settings that every Explorer with continuous actions has."""

    task_weight: float = define_setting(
        0.0, "κ, the weight of the task's value in the actor's objective. It needs two Exploiter critics.", NON_NEGATIVE
    )


class ActorCriticAlgorithm(TDAlgorithm):
    """Trains a critic and a separate actor. Actor and targets are updated once per ``loss.policy_delay`` steps."""

    discrete = False

    @classmethod
    def make_explorer_critic(
        cls, networks: NetworkFactory, config: Any, uncertainty: UncertaintySource | None, critics: CriticSource | None
    ) -> ExplorerCritic:
        task_value = TaskValue(critics, config.task_weight) if critics is not None and config.task_weight else None
        return ExplorerCritic(cls.make_critic(networks, config), uncertainty, task_value=task_value)

    def prepare_training(self, context: TrainingContext) -> None:
        super().prepare_training(context)
        self._recorded_critic_update = self.record_update(self.update_critic)

    def select_update(self) -> RecordedUpdate:
        return self._recorded_critic_update if self.updates % self.loss.policy_delay else super().select_update()

    def update_critic(self, batch: TensorDictBase) -> TensorDictBase:
        """Minimize only ``"loss_value"``, and leave the targets unchanged."""
        return self.minimize_losses(batch, ["loss_value"])


def make_policy(
    policy_class: Callable[..., Policy],
    networks: NetworkFactory,
    config: ActorCriticConfig,
    critic: EnsembleValueModule,
    outputs_per_action_dim: int,
    **options: Any,
) -> Policy:
    """Create a continuous policy whose network reads the image encoder of ``critic``."""
    out_features = outputs_per_action_dim * networks.action_spec.shape.numel()
    network = networks.make_actor_network(config, out_features, critic.network)
    keys = {"observation_keys": networks.observation_keys, "action_key": networks.action_key}
    return policy_class(network, networks.action_spec, **keys, **options)
