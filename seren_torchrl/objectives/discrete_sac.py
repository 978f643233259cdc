"""Soft actor-critic over the Switcher's decision."""

import math

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase

from seren_torchrl.functional.ensemble import compute_pair_minimum, gather_action
from seren_torchrl.functional.td import compute_soft_value
from seren_torchrl.modules.cache import cache_forward_passes
from seren_torchrl.modules.modes import mark_training_pass
from seren_torchrl.objectives.base import gather_outputs
from seren_torchrl.objectives.roles import SwitcherRole
from seren_torchrl.objectives.temperature import EntropyRegularizedLoss
from seren_torchrl.switching.critics import SwitcherCritic
from seren_torchrl.switching.gates import StochasticGate

SWITCHER_ENTROPY = math.log(2) / 2


class SACSwitcherLoss(EntropyRegularizedLoss):
    """Trains a :class:`StochasticGate` by discrete SAC over g (SEREN, equation 5 and Table 2).

    The critic regresses on ``r_g + γ·Σ_g′ π(g′ | s′)·(min Q̄(s′, g′) - α·log π(g′ | s′))``. The loss returns
    ``"loss_value"``, ``"loss_actor"``, ``"loss_alpha"``, ``"alpha"`` and ``"entropy"``.

    Args:
        gate: The policy to train.
        temperature: The initial α.
        target_entropy: The entropy that α is tuned to, or None to keep α fixed. The default, half the maximum, is that
            of a switch rate of 11%. Discrete SAC's usual 98% of the maximum would hold the rate near 50%.
        cross_entropy: Whether to fit the policy to ``softmax(Q / α)`` by cross-entropy. The optimum is SAC's, but the
            gradient does not vanish when the logits saturate.

    The other arguments are those of :class:`QSwitcherLoss`.

    Examples:
        >>> from torchrl.data import Categorical
        >>> from torchrl.objectives import SoftUpdate
        >>> from seren_torchrl import EnsembleMLP, EnsembleValueModule, make_env
        >>> critic = SwitcherCritic(EnsembleValueModule(EnsembleMLP(3, 2, num_members=2), Categorical(2)))
        >>> loss = SACSwitcherLoss(StochasticGate(EnsembleMLP(3, 2)), critic)
        >>> updater = SoftUpdate(loss, tau=0.02)
        >>> data = make_env("Pendulum-v1").rollout(5)
        >>> data["switch"], data["next", "switcher_reward"] = torch.rand(5, 1) < 0.5, torch.rand(5, 1)
        >>> sorted(loss(data).keys())
        ['alpha', 'entropy', 'loss_actor', 'loss_alpha', 'loss_value']
    """

    actor_network: StochasticGate

    def __init__(
        self,
        gate: StochasticGate,
        critic: SwitcherCritic,
        exploiter: TensorDictModuleBase | None = None,
        explorer: TensorDictModuleBase | None = None,
        *,
        gamma: float = 0.98,
        temperature: float = 0.1,
        target_entropy: float | None = SWITCHER_ENTROPY,
        cross_entropy: bool = False,
        reduction: str = "mean",
    ) -> None:
        role = SwitcherRole(critic, exploiter, explorer)
        super().__init__(
            gate, role, gamma=gamma, temperature=temperature, target_entropy=target_entropy, reduction=reduction
        )
        self.cross_entropy = cross_entropy

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        gate, ensemble = self.actor_network, self.value_network
        with torch.no_grad():
            next_tensordict, alpha = cache_forward_passes(tensordict["next"]), self.log_alpha.exp()
            next_values = compute_pair_minimum(self.compute_target_members(next_tensordict))
            next_values = self.add_exact_term(next_values, next_tensordict)
            next_value = compute_soft_value(next_values, gate.compute_logits(next_tensordict).log_softmax(-1), alpha)
        inputs = cache_forward_passes(tensordict)
        outputs, members = ensemble.predict(inputs)
        with torch.no_grad():
            decision_values = self.add_exact_term(compute_pair_minimum(members), inputs)
        log_probs = gate.compute_logits(mark_training_pass(inputs)).log_softmax(-1)
        entropy = -(log_probs.exp() * log_probs).sum(-1, keepdim=True)
        if self.cross_entropy:
            actor_loss = -((decision_values / alpha).softmax(-1) * log_probs).sum(-1)
        else:
            actor_loss = -compute_soft_value(decision_values, log_probs, alpha).squeeze(-1)
        index = self.role.get_decision_index(tensordict, self.tensor_keys)
        outputs, values = gather_outputs(outputs, index, ensemble.head.size), gather_action(members, index)
        return TensorDict(
            {
                "loss_value": self.compute_value_loss(tensordict, outputs, values, next_value),
                "loss_actor": self.reduce_loss(actor_loss, tensordict),
                **self.compute_temperature_outputs(tensordict, alpha, entropy),
            }
        )
