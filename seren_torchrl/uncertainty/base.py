"""The interface of every uncertainty source."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tensordict import NestedKey, TensorDictBase
from torch import Tensor, nn
from torchrl.objectives import LossModule

from seren_torchrl._utils.fields import define_setting
from seren_torchrl.modules.hyperparameters import UPDATE_INTERVAL, OffPolicyConfig


class UncertaintySource(nn.Module):
    """Measures an uncertainty L(s, a) ≥ 0 that falls as data is collected. Subclass it and write ``forward``.

    Pass the same object to the critics and the reward transform.

    Attributes:
        exact: Whether it can evaluate any action in a state, and so be a critic's exact term. Set it to False if
            ``forward`` reads ``"next"``, or has no gradient in a continuous action. The Explorer and the Switcher then
            learn from the rewards that :class:`UncertaintyRewardTransform` writes.
        evaluated_at: ``"sampling"`` to recompute those rewards for each sample, or ``"collection"`` to store them.
        observation_keys: The observations that its ensemble networks take, in order. If they are the agent's, the
            agent fits the networks' input scaling.
        in_keys: The entries that it reads besides the observations and the action. The agent stores them.
        out_keys: The entries that :meth:`write_keys` adds. The agent stores them.
        sequence_length: If above 1, its loss takes sequences ``[B, sequence_length]`` in place of transitions.
        reads_episodes: Whether :meth:`observe` needs ``("next", "done")`` and each row's environment index.
        supports_augmentation: Whether it can evaluate augmented images.

    Examples:
        >>> import torch
        >>> from tensordict import TensorDict
        >>> class ActionNorm(UncertaintySource):
        ...     def forward(self, tensordict, action=None):
        ...         return action.square().sum(-1, keepdim=True)
        >>> ActionNorm()(TensorDict(), torch.tensor([3.0, 4.0]))
        tensor([25.])
    """

    exact = True
    evaluated_at: Literal["sampling", "collection"] = "sampling"
    observation_keys: Sequence[NestedKey] = ()
    in_keys: Sequence[NestedKey] = ()
    out_keys: Sequence[NestedKey] = ()
    sequence_length = 1
    reads_episodes = False
    supports_augmentation = True

    def forward(self, tensordict: TensorDictBase, action: Tensor | None = None) -> Tensor:
        """Compute L, ``[*lead, *batch, 1]``, for observations ``[*batch]`` and ``action [*lead, *batch, ...]``.

        ``lead`` is empty, or ``[2]`` for the two proposals. Without ``action``, a source for discrete actions evaluates
        all of them, giving ``[*batch, A]``. Gradients must reach a continuous action, and must not reach any weights.
        """
        raise NotImplementedError

    def make_loss(self) -> LossModule | None:
        """Create the loss that trains the source, if it learns. Outputs that start with ``loss_`` are minimized."""
        return None

    def write_keys(self, transitions: TensorDictBase) -> TensorDictBase:
        """Add ``out_keys`` to new ``transitions [rows]`` before they are stored. Each step is passed once, in order."""
        return transitions

    def observe(self, transitions: TensorDictBase) -> None:
        """Update any counts with newly stored ``transitions [rows]``. Each step is passed once, in order."""


class CriticSource(UncertaintySource):
    """The base class of sources that measure the variance of several critics, whose values others may read."""

    def members(self, tensordict: TensorDictBase, action: Tensor | None = None) -> Tensor:
        """Compute each critic's value, ``[M, *lead, *batch, 1]``. No gradient reaches the weights."""
        raise NotImplementedError


#: A source, or a function with the signature of its ``forward``.
type SourceLike = Callable[[TensorDictBase, Tensor | None], Tensor]


@dataclass(frozen=True)
class SourceConfig(OffPolicyConfig):
    """The settings of a source that learns."""

    update_interval: float = define_setting(4.0, "Frames per update.", UPDATE_INTERVAL)


@dataclass(frozen=True)
class SourceBuilder:
    """What the setting ``uncertainty=NAME`` selects.

    Attributes:
        build: Creates the source from ``(networks, ensemble, config)``: the :class:`NetworkFactory`, the Exploiter's
            :class:`EnsembleValueModule` or None, and the ``source`` settings.
        config_class: The frozen dataclass of the ``source`` settings, or None if it has none.
        supports_augmentation: As for :class:`UncertaintySource`. If False, ``augment`` defaults to off.
        reads_exploiter_critics: Whether it needs two or more of the Exploiter's critics.
    """

    build: Callable[..., Any]
    config_class: type | None = None
    supports_augmentation: bool = True
    reads_exploiter_critics: bool = False
