"""The actor and the temperature that the continuous and the discrete SAC loss share."""

import math

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.functional.distributions import compute_temperature_loss
from seren_torchrl.objectives.base import AgentLoss
from seren_torchrl.objectives.roles import Role


class EntropyRegularizedLoss(AgentLoss):
    """An :class:`AgentLoss` that also trains an actor and, given a ``target_entropy``, the temperature α.

    Its losses depend on disjoint parameters, so their sum can go through one backward pass and one optimizer.
    """

    log_alpha: Tensor

    def __init__(
        self,
        actor_network: nn.Module,
        role: Role,
        *,
        gamma: float,
        temperature: float,
        target_entropy: float | None,
        reduction: str,
    ) -> None:
        super().__init__(role, gamma=gamma, reduction=reduction)
        if not temperature > 0:
            raise SetupError(f"temperature must be above 0, not {temperature}.")
        self.actor_network = actor_network
        self.target_entropy = target_entropy
        self.out_keys[1:1] = ["loss_actor", "alpha", "entropy", *([] if target_entropy is None else ["loss_alpha"])]
        log_alpha = torch.tensor(math.log(temperature), device=next(self.value_network.parameters()).device)
        if target_entropy is None:
            self.register_buffer("log_alpha", log_alpha)
        else:
            self.log_alpha = nn.Parameter(log_alpha)

    def compute_temperature_outputs(
        self, tensordict: TensorDictBase, alpha: Tensor, entropy: Tensor
    ) -> dict[str, Tensor]:
        """Compute ``"alpha"``, ``"entropy"`` and any ``"loss_alpha"`` from each row's ``entropy [*batch, 1]``."""
        outputs = {"alpha": alpha, "entropy": entropy.detach().mean()}
        if self.target_entropy is not None:
            loss = compute_temperature_loss(self.log_alpha, entropy, self.target_entropy)
            outputs["loss_alpha"] = self.reduce_loss(loss.squeeze(-1), tensordict)
        return outputs
