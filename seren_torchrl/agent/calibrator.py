"""Tracking of the uncertainty's scale and the cost."""

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor, nn

from seren_torchrl._utils.references import set_unregistered_references
from seren_torchrl.data.transforms.nstep import FIRST_NEXT_KEY
from seren_torchrl.envs.spec import EnvSpec
from seren_torchrl.functional.ensemble import compute_disagreement, compute_value_statistics
from seren_torchrl.switching.costs import Cost
from seren_torchrl.uncertainty.base import CriticSource, UncertaintySource
from seren_torchrl.uncertainty.calibrated import CalibratedUncertainty


class UncertaintyCalibrator(nn.Module):
    """Updates the scale σ and the cost c after each update of the first role that the agent trains.

    Args:
        source: Computes the raw uncertainty L.
        calibrated: Holds σ, or is None if the uncertainty is not calibrated.
        cost: The cost, or None if there is no gate.
        env_spec: The environment.
        reuses_loss_outputs: Whether the source is the ensemble of the loss whose outputs :meth:`update` receives.

    Attributes:
        latest_uncertainty: The mean ``√L`` of the latest batch.
    """

    source: UncertaintySource
    calibrated: CalibratedUncertainty | None
    cost: Cost | None
    latest_uncertainty: Tensor

    def __init__(
        self,
        source: UncertaintySource,
        calibrated: CalibratedUncertainty | None,
        cost: Cost | None,
        env_spec: EnvSpec,
        *,
        reuses_loss_outputs: bool,
    ) -> None:
        super().__init__()
        set_unregistered_references(self, source=source, calibrated=calibrated, cost=cost)
        self._action_key: NestedKey = env_spec.action_key
        self._reward_key: NestedKey = env_spec.reward_key
        self._reuses_loss_outputs = reuses_loss_outputs
        self._evaluates_all_actions = source.exact and env_spec.discrete
        self.register_buffer("latest_uncertainty", torch.zeros(()))

    @torch.no_grad()
    def update(self, outputs: TensorDictBase, batch: TensorDictBase) -> None:
        """Update σ and c from a ``batch`` of transitions and a loss's ``outputs`` for it."""
        source, action, has_disagreement = self.source, batch[self._action_key], self._reuses_loss_outputs
        if isinstance(source, CriticSource) and not has_disagreement:
            members = source.members(batch, action)
            outputs, has_disagreement = compute_value_statistics(members, members), not self._evaluates_all_actions
        if not source.exact and FIRST_NEXT_KEY in batch:  # Such a source reads one-step transitions.
            batch = batch.copy().set("next", batch[FIRST_NEXT_KEY])
        if has_disagreement:
            uncertainty = outputs["disagreement"]
        else:
            uncertainty = compute_disagreement(source(batch, None if self._evaluates_all_actions else action)).mean()
        self.latest_uncertainty.copy_(uncertainty)
        if self.calibrated is not None:
            self.calibrated.update(uncertainty)
        if self.cost is not None and "spread" in outputs:
            self.cost.update(outputs["spread"], outputs["disagreement"], batch["next", self._reward_key])
