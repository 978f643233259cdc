"""TD3."""

from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torch.func import functional_call

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.functional.ensemble import compute_member_mean, compute_pair_minimum
from seren_torchrl.modules.cache import cache_forward_passes
from seren_torchrl.modules.ensemble import EnsembleValueModule
from seren_torchrl.modules.modes import mark_training_pass, use_eval_mode
from seren_torchrl.modules.policies import Policy, propose_action
from seren_torchrl.objectives.base import AgentLoss, to_source_params
from seren_torchrl.objectives.roles import ExplorerRole, Role
from seren_torchrl.switching.critics import ExplorerCritic


class TwinDelayedLoss(AgentLoss):
    """Regresses every member on the minimum of two target members at a smoothed action (TD3; Fujimoto et al., 2018).

    It accepts the Exploiter's or the Explorer's ``role``. The other arguments are those of :class:`TD3ExploiterLoss`.
    """

    def __init__(
        self,
        actor_network: TensorDictModuleBase,
        role: Role,
        *,
        gamma: float,
        policy_noise: float = 0.2,
        noise_clip: float = 0.5,
        policy_delay: int = 2,
        reduction: str = "mean",
    ) -> None:
        if role.value_network.actions.discrete:
            raise SetupError(f"{type(self).__name__} needs continuous actions. Use a DQN loss for discrete ones.")
        super().__init__(role, gamma=gamma, reduction=reduction)
        self.actor_network = actor_network
        self._actor_weight_names = list(self._get_actor_weights())
        self.register_target("actor_network", self.actor_network_params)
        self.policy_noise = policy_noise
        self.noise_clip = noise_clip
        self.policy_delay = policy_delay
        self.out_keys.insert(1, "loss_actor")

    @property
    def actor_network_params(self) -> TensorDictBase:
        """The actor's current weights, under the name that TorchRL's updaters look for."""
        return to_source_params(self._get_actor_weights())

    def get_target_pairs(self) -> tuple[list[Tensor], list[Tensor]]:
        targets, sources = super().get_target_pairs()
        targets += self.get_target_weights("actor_network", self._actor_weight_names)
        return targets, sources + [weight.detach() for weight in self._get_actor_weights().values()]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        ensemble = self.value_network
        with torch.no_grad():
            next_tensordict = cache_forward_passes(tensordict["next"])
            action = self._compute_target_action(next_tensordict)
            next_value = compute_pair_minimum(self.compute_target_members(next_tensordict, action))
            next_value = self.add_exact_term(next_value, next_tensordict, action)
        outputs, values = ensemble.predict(tensordict, tensordict[self.tensor_keys.action])

        action = propose_action(self.actor_network, mark_training_pass(tensordict), ensemble.action_key)
        members = ensemble.members(tensordict, action, weights=ensemble.network.get_detached_weights())
        objective = self.compute_actor_objective(compute_member_mean(members), tensordict, action)
        return TensorDict(
            {
                "loss_value": self.compute_value_loss(tensordict, outputs, values, next_value),
                "loss_actor": self.reduce_loss(-objective.squeeze(-1), tensordict),
                **self.compute_statistics(values, values),
            }
        )

    def _compute_target_action(self, tensordict: TensorDictBase) -> Tensor:
        actor, actions, names = self.actor_network, self.value_network.actions, self._actor_weight_names
        weights = dict(zip(names, self.get_target_weights("actor_network", names), strict=True))
        with use_eval_mode(actor, not isinstance(actor, Policy)):
            action = functional_call(actor, weights, (tensordict.copy(),))[self.value_network.action_key]
        noise = (self.policy_noise * torch.randn_like(action)).clamp(-self.noise_clip, self.noise_clip)
        return (action + noise * (actions.high - actions.low) / 2).clamp(actions.low, actions.high)

    def _get_actor_weights(self) -> dict[str, Tensor]:
        """Return the actor's parameters and running statistics. Its input scaling is shared with the target."""
        statistics = {name: buffer for name, buffer in self.actor_network.named_buffers() if "running_" in name}
        return dict(self.actor_network.named_parameters()) | statistics


class TD3ExploiterLoss(TwinDelayedLoss):
    """Trains the Exploiter by TD3 on the executed action (SEREN, equation 2; Fujimoto et al., 2018).

    Members regress on ``r + γ·min Q̄(s′, π̄(s′) + noise)``, and the actor maximizes their mean. The loss returns
    ``"loss_value"``, ``"loss_actor"`` and, for two or more members, ``"spread"`` and ``"disagreement"``.

    Args:
        actor_network: A :class:`DeterministicPolicy`, or any differentiable TorchRL policy.
        value_network: The Exploiter's ensemble.
        gamma: The discount.
        options: ``policy_noise`` (0.2) and ``noise_clip`` (0.5), as fractions of half the action range; ``reduction``;
            and ``policy_delay`` (2). An :class:`Agent` updates the actor and the targets once per ``policy_delay``
            updates. Your own loop must apply that delay itself.

    Examples:
        >>> from torchrl.objectives import SoftUpdate
        >>> from seren_torchrl import DeterministicPolicy, EnsembleMLP, make_env
        >>> env = make_env("Pendulum-v1")
        >>> ensemble = EnsembleValueModule(EnsembleMLP(3 + 1, 1, num_members=3), env.action_spec)
        >>> loss = TD3ExploiterLoss(DeterministicPolicy(EnsembleMLP(3, 1), env.action_spec), ensemble)
        >>> updater = SoftUpdate(loss, tau=0.02)
        >>> sorted(loss(env.rollout(5)).keys())
        ['disagreement', 'loss_actor', 'loss_value', 'spread']
    """

    def __init__(
        self,
        actor_network: TensorDictModuleBase,
        value_network: EnsembleValueModule,
        *,
        gamma: float = 0.99,
        **options: Any,
    ) -> None:
        super().__init__(actor_network, Role(value_network), gamma=gamma, **options)


class TD3ExplorerLoss(TwinDelayedLoss):
    """Trains the Explorer by TD3 on the executed action, whichever policy chose it (SEREN, equation 3).

    ``critic`` is used as in :class:`SACExplorerLoss`. The other arguments are those of :class:`TD3ExploiterLoss`.

    Examples:
        >>> from torchrl.objectives import SoftUpdate
        >>> from seren_torchrl import make_agent, make_env
        >>> env = make_env("Pendulum-v1")
        >>> actor = make_agent(env, learner="td3", gate="value_gap").actor
        >>> loss = TD3ExplorerLoss(actor.explorer, actor.gate.critic)
        >>> updater = SoftUpdate(loss, tau=0.02)
        >>> sorted(loss(env.rollout(5)).keys())
        ['loss_actor', 'loss_value']
    """

    def __init__(
        self, actor_network: TensorDictModuleBase, critic: ExplorerCritic, *, gamma: float = 0.95, **options: Any
    ) -> None:
        super().__init__(actor_network, ExplorerRole(critic), gamma=gamma, **options)
