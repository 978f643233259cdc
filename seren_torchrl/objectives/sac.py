"""Soft actor-critic for continuous actions."""

from typing import Any, Literal

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.functional.ensemble import compute_member_mean, compute_pair_minimum
from seren_torchrl.modules.cache import cache_forward_passes
from seren_torchrl.modules.ensemble import EnsembleValueModule
from seren_torchrl.modules.modes import is_training_pass, mark_training_pass, use_eval_mode
from seren_torchrl.modules.policies import Policy
from seren_torchrl.objectives.roles import ExplorerRole, Role
from seren_torchrl.objectives.temperature import EntropyRegularizedLoss
from seren_torchrl.switching.critics import ExplorerCritic

type TargetEntropy = float | Literal["auto"] | None


class ContinuousSACLoss(EntropyRegularizedLoss):
    """Regresses every member on the minimum of two target members, and trains an actor (SAC; Haarnoja et al., 2018).

    It accepts the Exploiter's or the Explorer's ``role``. The other arguments are those of :class:`SACExploiterLoss`.
    """

    def __init__(
        self,
        actor_network: TensorDictModuleBase,
        role: Role,
        *,
        target_entropy: TargetEntropy,
        pessimistic_actor: bool,
        backup_entropy: bool,
        **options: Any,
    ) -> None:
        actions = role.value_network.actions
        if actions.discrete:
            raise SetupError(f"{type(self).__name__} needs continuous actions. Use a DQN loss for discrete ones.")
        entropy = -float(actions.size) if target_entropy == "auto" else target_entropy
        super().__init__(actor_network, role, target_entropy=entropy, **options)
        self.pessimistic_actor = pessimistic_actor
        self.backup_entropy = backup_entropy

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        ensemble = self.value_network
        with torch.no_grad():
            next_tensordict, alpha = cache_forward_passes(tensordict["next"]), self.log_alpha.exp()
            action, log_prob = self._sample_action(next_tensordict)
            next_value = compute_pair_minimum(self.compute_target_members(next_tensordict, action))
            next_value = self.add_exact_term(next_value, next_tensordict, action)
            if self.backup_entropy:
                next_value = next_value - alpha * log_prob
        outputs, values = ensemble.predict(tensordict, tensordict[self.tensor_keys.action])

        action, log_prob = self._sample_action(mark_training_pass(tensordict))
        members = ensemble.members(tensordict, action, weights=ensemble.network.get_detached_weights())
        action_value = compute_pair_minimum(members) if self.pessimistic_actor else compute_member_mean(members)
        actor_loss = alpha * log_prob - self.compute_actor_objective(action_value, tensordict, action)
        return TensorDict(
            {
                "loss_value": self.compute_value_loss(tensordict, outputs, values, next_value),
                "loss_actor": self.reduce_loss(actor_loss.squeeze(-1), tensordict),
                **self.compute_temperature_outputs(tensordict, alpha, -log_prob.detach()),
                **self.compute_statistics(values, values),
            }
        )

    def _sample_action(self, tensordict: TensorDictBase) -> tuple[Tensor, Tensor]:
        actor: Any = self.actor_network
        if isinstance(actor, Policy):
            return actor.sample(tensordict)
        with use_eval_mode(actor, not is_training_pass(tensordict)):
            distribution = actor.get_dist(tensordict.copy())
        action = distribution.rsample()
        return action, distribution.log_prob(action).reshape(*tensordict.batch_size, -1).sum(-1, keepdim=True)


class SACExploiterLoss(ContinuousSACLoss):
    """Trains the Exploiter by SAC on the executed action (SEREN, equation 2).

    Members regress on ``r + γ·(min Q̄(s′, a′) - α·log π(a′ | s′))``, with the minimum over a random pair. It returns
    ``"loss_value"``, ``"loss_actor"``, ``"loss_alpha"``, ``"alpha"``, ``"entropy"`` and, for two or more members, the
    ``"spread"`` and ``"disagreement"`` that calibration and the cost track.

    Args:
        actor_network: A :class:`TanhGaussianPolicy`, or a TorchRL ``ProbabilisticActor``.
        value_network: The Exploiter's ensemble.
        gamma: The discount.
        temperature: The initial α.
        target_entropy: The entropy that α is tuned to. ``"auto"`` is minus the action's size, and None keeps α fixed.
        pessimistic_actor: Whether the actor maximizes the minimum of two members, as in plain SAC, or their mean.
        backup_entropy: Whether the critics' target includes the entropy.
        reduction: ``"mean"``, ``"sum"`` or ``"none"``, over the batch.

    Examples:
        >>> from torchrl.objectives import SoftUpdate
        >>> from seren_torchrl import EnsembleMLP, TanhGaussianPolicy, make_env
        >>> env = make_env("Pendulum-v1")
        >>> policy = TanhGaussianPolicy(EnsembleMLP(3, 2), env.action_spec)
        >>> ensemble = EnsembleValueModule(EnsembleMLP(3 + 1, 1, num_members=3), env.action_spec)
        >>> loss = SACExploiterLoss(policy, ensemble)
        >>> updater = SoftUpdate(loss, tau=0.02)
        >>> losses = loss(env.rollout(5))
        >>> (losses["loss_value"] + losses["loss_actor"] + losses["loss_alpha"]).backward()
    """

    def __init__(
        self,
        actor_network: TensorDictModuleBase,
        value_network: EnsembleValueModule,
        *,
        gamma: float = 0.99,
        temperature: float = 0.1,
        target_entropy: TargetEntropy = "auto",
        pessimistic_actor: bool = False,
        backup_entropy: bool = True,
        reduction: str = "mean",
    ) -> None:
        super().__init__(
            actor_network,
            Role(value_network),
            gamma=gamma,
            temperature=temperature,
            target_entropy=target_entropy,
            pessimistic_actor=pessimistic_actor,
            backup_entropy=backup_entropy,
            reduction=reduction,
        )


class SACExplorerLoss(ContinuousSACLoss):
    """Trains the Explorer by SAC on the executed action, whichever policy chose it (SEREN, equation 3).

    With an exact term, ``F(s, a)`` regresses on ``γ·[U(s′, a′) + min F̄(s′, a′)]`` and the actor differentiates
    through U in the action. Without one, the critic learns from ``("next", "explorer_reward")``. Arguments and
    outputs are as for :class:`SACExploiterLoss`, with a fixed temperature and no entropy in the target by default.

    Examples:
        >>> from torchrl.objectives import SoftUpdate
        >>> from seren_torchrl import EnsembleMLP, TanhGaussianPolicy, ValueDisagreement, make_env
        >>> env = make_env("Pendulum-v1")
        >>> uncertainty = ValueDisagreement(EnsembleValueModule(EnsembleMLP(4, 1, num_members=3), env.action_spec))
        >>> critic = ExplorerCritic(EnsembleValueModule(EnsembleMLP(4, 1, num_members=2), env.action_spec), uncertainty)
        >>> loss = SACExplorerLoss(TanhGaussianPolicy(EnsembleMLP(3, 2), env.action_spec), critic)
        >>> updater = SoftUpdate(loss, tau=0.02)
        >>> sorted(loss(env.rollout(5)).keys())
        ['alpha', 'entropy', 'loss_actor', 'loss_value']
    """

    def __init__(
        self,
        actor_network: TensorDictModuleBase,
        critic: ExplorerCritic,
        *,
        gamma: float = 0.95,
        temperature: float = 0.05,
        target_entropy: TargetEntropy = None,
        pessimistic_actor: bool = True,
        backup_entropy: bool = False,
        reduction: str = "mean",
    ) -> None:
        super().__init__(
            actor_network,
            ExplorerRole(critic),
            gamma=gamma,
            temperature=temperature,
            target_entropy=target_entropy,
            pessimistic_actor=pessimistic_actor,
            backup_entropy=backup_entropy,
            reduction=reduction,
        )
