"""Algorithms that learn from samples of the replay buffer."""

from collections.abc import Mapping
from typing import Any, Self

from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.data import TensorDictReplayBuffer
from torchrl.envs import Transform
from torchrl.objectives import LossModule

from seren_torchrl._accelerated.optimizers import FusedSoftUpdate
from seren_torchrl.algorithms.base import Algorithm, SampleTransforms, TrainingContext
from seren_torchrl.data.transforms.masks import BootstrapMaskTransform
from seren_torchrl.data.transforms.nstep import NStepTransform
from seren_torchrl.data.transforms.sequences import SequenceTransform
from seren_torchrl.modules.ensemble import EnsembleValueModule
from seren_torchrl.modules.factory import NetworkFactory
from seren_torchrl.modules.hyperparameters import CriticConfig
from seren_torchrl.objectives.base import AgentLoss
from seren_torchrl.switching.critics import ExplorerCritic
from seren_torchrl.uncertainty.base import CriticSource, UncertaintySource

MAX_ROWS_PER_SAMPLE = 65_536


class OffPolicyAlgorithm(Algorithm):
    """Runs one update per ``config.update_interval`` frames, each from a sample of ``config.batch_size`` rows.

    With a ``sequence_length`` above 1, each row is a sequence of that length.
    """

    def __init__(self, loss: LossModule, config: Any, *, sequence_length: int = 1, **modules: Any) -> None:
        super().__init__(loss, config, **modules)
        self.sequence_length = sequence_length
        self.reads_later_steps = sequence_length > 1

    def select_sample_transforms(self, transforms: SampleTransforms) -> list[Any]:
        sequences = [SequenceTransform(transforms.storage, self.sequence_length)] if self.sequence_length > 1 else []
        return [*sequences, *transforms.preprocessing]

    def run_pending_updates(self, start: int, end: int) -> None:
        interval, batch_size, context = self.config.update_interval, self.config.batch_size, self.context
        pending_count = int(end / interval) - int(start / interval)
        if pending_count <= 0:
            return
        # Sampling has a large cost per call, so several batches are drawn at once. The exceptions are images, which
        # would overflow the CPU cache, and prioritized buffers, whose priorities would be stale.
        samples_one_batch = self.is_prioritized or (context.has_images and context.device.type == "cpu")
        batches_per_sample = 1 if samples_one_batch else max(1, MAX_ROWS_PER_SAMPLE // batch_size)
        self.recent_outputs = []
        with context.stream:
            for completed_count in range(0, pending_count, batches_per_sample):
                sample = self.buffer.sample(min(batches_per_sample, pending_count - completed_count) * batch_size)
                for batch in context.scale_rewards(sample).split(batch_size):
                    self.updates += 1
                    self.recent_outputs.append(self.step(batch))

    @property
    def is_prioritized(self) -> bool:
        """Whether ``buffer`` accepts priorities."""
        return isinstance(self.buffer, TensorDictReplayBuffer)


class TDAlgorithm(OffPolicyAlgorithm):
    """Trains an :class:`AgentLoss` off-policy, with Polyak targets, bootstrap masks, n-step returns and priorities.

    A subclass defines :meth:`make_exploiter` and :meth:`make_explorer`, and is passed to :func:`register`.

    Attributes:
        discrete: Whether it needs discrete or continuous actions, or None if it takes both.
        exploiter_config: The frozen dataclass of the ``exploiter`` settings, a subclass of :class:`CriticConfig`.
        explorer_config: Likewise, for ``explorer``.

    Examples:
        >>> from seren_torchrl import DQNExploiterLoss, GreedyPolicy, make_agent, make_env, register
        >>> class PlainDQN(TDAlgorithm):
        ...     discrete = True
        ...
        ...     @classmethod
        ...     def make_exploiter(cls, networks, config, critic):
        ...         return GreedyPolicy(critic, epsilon=0.1), DQNExploiterLoss(critic, gamma=config.gamma, double=False)
        >>> register("learner", "plain_dqn", PlainDQN)
        >>> type(make_agent(make_env("CartPole-v1"), "base", learner="plain_dqn").learners["exploiter"]).__name__
        'PlainDQN'
    """

    discrete: bool | None = None
    exploiter_config: type = CriticConfig
    explorer_config: type | None = None
    loss: AgentLoss

    def __init__(self, loss: AgentLoss, config: CriticConfig, **modules: Any) -> None:
        super().__init__(loss, config, **modules)
        self.reads_later_steps = config.n_steps > 1

    @classmethod
    def build_exploiter(cls, networks: NetworkFactory, config: Any) -> Self:
        """Create the Exploiter's critic, policy and loss."""
        critic = cls.make_critic(networks, config)
        policy, loss = cls.make_exploiter(networks, config, critic)
        return cls(loss, config, policy=policy, critic=critic)

    @classmethod
    def build_explorer(
        cls, networks: NetworkFactory, config: Any, uncertainty: UncertaintySource | None, critics: CriticSource | None
    ) -> Self:
        """Create the Explorer's critic, policy and loss."""
        critic = cls.make_explorer_critic(networks, config, uncertainty, critics)
        policy, loss = cls.make_explorer(networks, config, critic)
        return cls(loss, config, policy=policy, critic=critic)

    @classmethod
    def make_critic(cls, networks: NetworkFactory, config: Any) -> EnsembleValueModule:
        """Create the ensemble of either role. Override it to change the value head."""
        return networks.make_critic(config)

    @classmethod
    def make_explorer_critic(
        cls, networks: NetworkFactory, config: Any, uncertainty: UncertaintySource | None, critics: CriticSource | None
    ) -> ExplorerCritic:
        """Create the Explorer's critic, with ``uncertainty`` as its exact term."""
        return ExplorerCritic(cls.make_critic(networks, config), uncertainty)

    @classmethod
    def make_exploiter(
        cls, networks: NetworkFactory, config: Any, critic: EnsembleValueModule
    ) -> tuple[TensorDictModuleBase, AgentLoss]:
        """Create the Exploiter's policy and loss."""
        raise NotImplementedError

    @classmethod
    def make_explorer(
        cls, networks: NetworkFactory, config: Any, critic: ExplorerCritic
    ) -> tuple[TensorDictModuleBase, AgentLoss]:
        """Create the Explorer's policy and loss."""
        raise NotImplementedError

    def make_write_transforms(self) -> list[Transform]:
        config, mask_key = self.config, self.loss.tensor_keys.member_mask
        if not config.mask_probability:
            return []
        return [BootstrapMaskTransform(config.members, config.mask_probability, mask_key=mask_key)]

    def select_sample_transforms(self, transforms: SampleTransforms) -> list[Any]:
        config, rewards = self.config, transforms.rewards
        if config.n_steps > 1:
            options: dict[str, Any] = {"reward_keys": [self.loss.tensor_keys.reward], "rewards": rewards}
            n_step_transform = NStepTransform(transforms.storage, config.n_steps, gamma=config.gamma, **options)
            return [n_step_transform, *transforms.preprocessing, *transforms.augmentation]
        reward_transforms = [] if rewards is None or self.loss.role.exact else [rewards.clone()]
        return [*transforms.preprocessing, *reward_transforms, *transforms.augmentation]

    def prepare_training(self, context: TrainingContext) -> None:
        super().prepare_training(context)
        loss = self.loss
        self.target_updater = (
            FusedSoftUpdate(loss, loss.get_target_pairs, self.config.tau) if loss.delay_value else None
        )

    def step(self, batch: TensorDictBase) -> Mapping[str, Tensor]:
        if not self.is_prioritized:
            return super().step(batch)
        self.optimizer.sync_learning_rate()
        outputs = self.select_update().update(batch)  # A recording would not write the priorities into the batch.
        self.buffer.update_priority(batch["index"], batch[self.loss.tensor_keys.priority])
        return outputs

    def update(self, batch: TensorDictBase) -> TensorDictBase:
        outputs = super().update(batch)
        if self.target_updater is not None:
            self.target_updater.step()
        return outputs

    def get_hyperparameters(self) -> list[Mapping[str, Any]]:
        return super().get_hyperparameters() + ([] if self.target_updater is None else [vars(self.target_updater)])
