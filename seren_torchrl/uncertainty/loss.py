"""The loss of an uncertainty source that learns."""

from dataclasses import dataclass
from typing import Any

from tensordict import NestedKey, TensorDict, TensorDictBase
from torchrl.objectives import LossModule


class SourceLoss(LossModule):
    """Trains ``source`` in place on its ``errors(tensordict, action)``, and returns ``"loss_source"``.

    Args:
        source: Its ``errors`` method returns one loss per row, ``[*batch]``.
        reduction: ``"mean"``, ``"sum"`` or ``"none"``, over the batch.

    Examples:
        >>> from seren_torchrl import DynamicsDisagreement, make_env
        >>> env = make_env("Pendulum-v1")
        >>> source = DynamicsDisagreement({"observation": env.observation_spec["observation"]}, env.action_spec)
        >>> SourceLoss(source)(env.rollout(5))["loss_source"].backward()
    """

    @dataclass
    class _AcceptedKeys:
        """The executed action, and a sampler's importance weights. Observations are named by the source."""

        action: NestedKey = "action"
        priority_weight: NestedKey = "priority_weight"

    default_keys = _AcceptedKeys
    tensor_keys: _AcceptedKeys

    def __init__(self, source: Any, *, reduction: str = "mean") -> None:
        super().__init__()
        self.source = source
        self.reduction = reduction
        self.out_keys = ["loss_source"]

    @property
    def in_keys(self) -> list[NestedKey]:
        return [self.tensor_keys.action]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        errors = self.source.errors(tensordict, tensordict[self.tensor_keys.action])
        weights = self._maybe_get_priority_weight(tensordict)
        return TensorDict({"loss_source": self._reduce_loss(errors, tensordict, weights=weights)})
