"""The interface between an agent and the algorithms that train its roles."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.data import ReplayBuffer, Storage
from torchrl.envs import Transform
from torchrl.objectives import LossModule

from seren_torchrl._accelerated.optimizers import FusedAdam
from seren_torchrl._accelerated.tracing import RecordedUpdate, Step
from seren_torchrl._utils.seeding import RandomStream
from seren_torchrl.modules.factory import NetworkFactory
from seren_torchrl.uncertainty.base import CriticSource, UncertaintySource


@dataclass(frozen=True)
class SampleTransforms:
    """The transforms that an algorithm can apply to its samples.

    Attributes:
        storage: The shared storage, for a transform that reads later steps.
        preprocessing: The user's buffer's own transforms, and the move to the training device.
        rewards: Writes this role's reward, or None if it is stored.
        augmentation: The image augmentations.
    """

    storage: Storage
    preprocessing: list[Any]
    rewards: Transform | None
    augmentation: list[Transform]


@dataclass(frozen=True)
class TrainingContext:
    """What the agent provides once the networks are on their device.

    Attributes:
        buffer: This role's view of the shared storage.
        stream: The random stream of its sampling and updates.
        device: The training device.
        precision: ``"float32"`` or ``"bfloat16"``.
        update_mode: ``"eager"``, ``"traced"`` or ``"compiled"``.
        has_images: Whether the observations include images.
        scale_rewards: Scales the rewards of a sample. It is not on ``buffer``, which users may replace.
        after_update: Receives the loss's outputs and the batch after each update, or is None.
        get_storage_indices: Maps ``(start, end)``, in frames after the warm-up, to the indices of those frames.
    """

    buffer: ReplayBuffer
    stream: RandomStream
    device: torch.device
    precision: str
    update_mode: str
    has_images: bool
    scale_rewards: Callable[[TensorDictBase], TensorDictBase]
    after_update: Callable[[TensorDictBase, TensorDictBase], None] | None
    get_storage_indices: Callable[[int, int], Tensor]


class Algorithm:
    """Trains one loss. Subclass :class:`TDAlgorithm` or :class:`OnPolicyAlgorithm` to add a base learner.

    Args:
        loss: Its ``out_keys`` that start with ``loss_`` are minimized, and the agent stores its ``in_keys``.
        config: The role's settings, a :class:`NetworkConfig`.
        policy: The policy that the loss trains, for the Exploiter and the Explorer.
        critic: The Exploiter's :class:`EnsembleValueModule` or the Explorer's :class:`ExplorerCritic`, if it has one.

    Attributes:
        buffer: The buffer that it samples. You may replace it with any buffer that holds the same keys.
        optimizer: An Adam optimizer over the loss's parameters, to which you may attach a scheduler.
        updates: The number of updates that :meth:`run_pending_updates` has run.
        recent_outputs: The loss's outputs at each update of the latest call that ran any.
    """

    #: Whether its sample transforms read later steps of a transition's episode, as n-step returns do.
    reads_later_steps = False

    def __init__(
        self, loss: LossModule, config: Any, *, policy: TensorDictModuleBase | None = None, critic: Any = None
    ) -> None:
        self.loss, self.config, self.policy, self.critic = loss, config, policy, critic
        self.loss_keys = [key for key in loss.out_keys if key.startswith("loss_")]
        self.updates = 0
        self.recent_outputs: list[Mapping[str, Tensor]] = []
        self._recorded_updates: list[RecordedUpdate] = []

    @property
    def in_keys(self) -> list[NestedKey]:
        """The entries that the agent must store for it."""
        return list(getattr(self.loss, "in_keys", ()))  # LossModule does not require them.

    @property
    def buffer(self) -> ReplayBuffer:
        return self._buffer

    @buffer.setter
    def buffer(self, buffer: ReplayBuffer) -> None:
        self._buffer = buffer
        for recording in self._recorded_updates:  # A recording reads a fixed set of keys.
            recording.reset()

    def make_write_transforms(self) -> list[Transform]:
        """Create the transforms that add this role's entries to each transition as it is stored."""
        return []

    def select_sample_transforms(self, transforms: SampleTransforms) -> list[Any]:
        """Return the transforms of this role's samples, in order."""
        return transforms.preprocessing

    def prepare_training(self, context: TrainingContext) -> None:
        """Create the optimizer and the update. The agent calls this once, after moving the networks."""
        self.context, self.buffer = context, context.buffer
        config, device = self.config, context.device
        self.optimizer = FusedAdam(
            (parameter for parameter in self.loss.parameters() if parameter.requires_grad),
            config.lr,
            eps=config.adam_eps,
            max_grad_norm=config.max_grad_norm,
            capturable=context.update_mode != "eager" and device.type == "cuda",
        )
        autocast = torch.autocast(device.type, torch.bfloat16, cache_enabled=False)
        self._autocast_context = autocast if context.precision == "bfloat16" else nullcontext()
        is_compiled = context.update_mode == "compiled"
        self._forward = torch.compile(self.loss, fullgraph=True, dynamic=False) if is_compiled else self.loss
        self._recorded_update = self.record_update(self.update)

    def run_pending_updates(self, start: int, end: int) -> None:
        """Run the updates that are due between ``start`` and ``end`` frames after the warm-up."""
        raise NotImplementedError

    def step(self, batch: TensorDictBase) -> Mapping[str, Tensor]:
        """Run one update on ``batch`` in the configured ``update_mode``, and return the loss's outputs."""
        self.optimizer.sync_learning_rate()
        return self.select_update()(batch)

    def select_update(self) -> RecordedUpdate:
        """Return the update that :meth:`step` runs next."""
        return self._recorded_update

    def update(self, batch: TensorDictBase) -> TensorDictBase:
        """Minimize every loss once. It may be recorded, so it must not branch on the values of tensors."""
        return self.minimize_losses(batch, self.loss_keys)

    def minimize_losses(self, batch: TensorDictBase, loss_keys: list[str]) -> TensorDictBase:
        """Evaluate the loss, take one optimizer step on its ``loss_keys``, and return its detached outputs."""
        with self._autocast_context:
            outputs = self._forward(batch)
        self.optimizer.minimize([outputs[key] for key in loss_keys])
        if self.context.after_update is not None:
            self.context.after_update(outputs, batch)
        return outputs.detach()

    def record_update(self, update: Step) -> RecordedUpdate:
        """Wrap ``update`` so that it runs in the configured ``update_mode``."""
        mode, device = self.context.update_mode, self.context.device
        recording = RecordedUpdate(update, mode, device, self.optimizer, self.get_hyperparameters)
        self._recorded_updates.append(recording)
        return recording

    def get_hyperparameters(self) -> list[Mapping[str, Any]]:
        """Return the dictionaries that hold the update's Python scalars. A change to one triggers a new recording."""
        return [*self.optimizer.param_groups, *map(vars, self.loss.modules())]

    def state_dict(self) -> dict[str, Any]:
        """Return the optimizer's moments, the counters and the random stream. The loss holds the weights."""
        moments = [self.optimizer.state[parameter] for parameter in self.optimizer.param_groups[0]["params"]]
        latest_outputs = [dict(outputs.items()) for outputs in self.recent_outputs[-1:]]
        return {
            "moments": moments,
            "updates": self.updates,
            "recent": latest_outputs,
            "stream": self.context.stream.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for moments, saved_moments in zip(self.state_dict()["moments"], state["moments"], strict=True):
            for name, tensor in moments.items():
                tensor.copy_(saved_moments[name])  # In place, because a recording refers to the tensor.
        self.updates, self.recent_outputs = state["updates"], state["recent"]
        self.context.stream.load_state_dict(state["stream"])


class AlgorithmBuilder(Protocol):
    """What the setting ``learner=NAME`` selects: an :class:`Algorithm` subclass, or a :class:`BaseLearner`."""

    @property
    def discrete(self) -> bool | None:
        """Whether it needs discrete or continuous actions, or None if it takes both."""

    @property
    def exploiter_config(self) -> type:
        """The frozen dataclass of the ``exploiter`` settings."""

    @property
    def explorer_config(self) -> type | None:
        """The frozen dataclass of the ``explorer`` settings, or None if it cannot be the Explorer."""

    def build_exploiter(self, networks: NetworkFactory, config: Any) -> Algorithm:
        """Create the Exploiter's networks, policy and loss."""

    def build_explorer(
        self, networks: NetworkFactory, config: Any, uncertainty: UncertaintySource | None, critics: CriticSource | None
    ) -> Algorithm:
        """Create the Explorer's networks, policy and loss, given its exact term and the Exploiter's ``critics``."""
