"""Q-learning."""

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.functional.ensemble import compute_member_mean, gather_action
from seren_torchrl.functional.td import add_immediate_reward, compute_greedy_value
from seren_torchrl.modules.cache import cache_forward_passes
from seren_torchrl.modules.ensemble import EnsembleValueModule
from seren_torchrl.objectives.base import AgentLoss, gather_outputs
from seren_torchrl.objectives.roles import ExplorerRole, Role, SwitcherRole
from seren_torchrl.switching.critics import ExplorerCritic, SwitcherCritic


class QLearningLoss(AgentLoss):
    """Regresses every member on the greedy value of the target members' mean (DQN; Mnih et al., 2015).

    It accepts any ``role``. The other arguments are those of :class:`DQNExploiterLoss`.
    """

    def __init__(
        self,
        role: Role,
        *,
        gamma: float,
        double: bool = True,
        delay_value: bool = True,
        shared_target: bool = True,
        gap_gain: float = 0.0,
        reduction: str = "mean",
    ) -> None:
        if not role.value_network.actions.discrete:
            raise SetupError(f"{type(self).__name__} needs discrete actions. Use a SAC loss for continuous ones.")
        if not 0 <= gap_gain < 1:
            raise SetupError(f"gap_gain must be at least 0 and below 1, not {gap_gain}.")
        super().__init__(role, gamma=gamma, delay_value=delay_value, reduction=reduction)
        self.double_dqn = double
        self.shared_target = shared_target
        self.gap_gain = gap_gain

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        ensemble, role, keys = self.value_network, self.role, self.tensor_keys
        aggregate = compute_member_mean if self.shared_target else Tensor.detach
        with torch.no_grad():
            next_tensordict, selector = cache_forward_passes(tensordict["next"]), None
            immediate_reward = role.compute_immediate_reward(next_tensordict, keys)
            if self.double_dqn and self.delay_value:
                selector = add_immediate_reward(aggregate(ensemble.members(next_tensordict)), immediate_reward)
            next_values = add_immediate_reward(
                aggregate(self.compute_target_members(next_tensordict)), immediate_reward
            )
            next_value = compute_greedy_value(next_values, selector, role.get_decision_mask(next_tensordict))
        outputs, members = ensemble.predict(tensordict)
        index = role.get_decision_index(tensordict, keys)
        values = executed_values = gather_action(members, index)
        if self.gap_gain:  # Adding to the prediction is equivalent to subtracting from its target.
            greedy_value = compute_greedy_value(aggregate(members.detach()), None, role.get_decision_mask(tensordict))
            values = executed_values + self.gap_gain * (greedy_value - aggregate(executed_values.detach()))
        loss = self.compute_value_loss(
            tensordict, gather_outputs(outputs, index, ensemble.head.size), values, next_value
        )
        return TensorDict({"loss_value": loss, **self.compute_statistics(executed_values, members)})


class DQNExploiterLoss(QLearningLoss):
    """Trains the Exploiter by Q-learning on ``(Q_m(s, a) - r - γ·Q̄(s′, a′))²`` for the executed a (SEREN, equation 2).

    It returns ``"loss_value"`` and, for two or more members, the ``"spread"`` and ``"disagreement"`` that calibration
    and the cost track. ``"disagreement"`` averages over all actions. Dueling is an option of the network.

    Args:
        value_network: The Exploiter's ensemble.
        gamma: The discount.
        double: Whether to select a′ with the current weights, and evaluate it with the target's.
        delay_value: Whether to keep target weights. Using the current ones equals copying them after every update,
            and saves a forward pass.
        shared_target: If False, each member regresses on its own greedy value, as in bootstrapped DQN.
        gap_gain: Advantage learning (Bellemare et al., 2016): the fraction of ``max_b Q(s, b) - Q(s, a)`` to subtract
            from the target. The greedy action keeps its value, and the action gap grows by ``1 / (1 - gap_gain)``.
        reduction: ``"mean"``, ``"sum"`` or ``"none"``, over the batch.

    Examples:
        >>> from torchrl.objectives import SoftUpdate
        >>> from seren_torchrl import EnsembleMLP, make_env
        >>> env = make_env("CartPole-v1")
        >>> ensemble = EnsembleValueModule(EnsembleMLP(4, 2, num_members=3, dueling=True), env.action_spec)
        >>> loss = DQNExploiterLoss(ensemble)
        >>> updater = SoftUpdate(loss, tau=0.05)
        >>> sorted(loss(env.rollout(5)).keys())
        ['disagreement', 'loss_value', 'spread']
    """

    def __init__(
        self,
        value_network: EnsembleValueModule,
        *,
        gamma: float = 0.99,
        double: bool = True,
        delay_value: bool = True,
        shared_target: bool = True,
        gap_gain: float = 0.0,
        reduction: str = "mean",
    ) -> None:
        super().__init__(
            Role(value_network),
            gamma=gamma,
            double=double,
            delay_value=delay_value,
            shared_target=shared_target,
            gap_gain=gap_gain,
            reduction=reduction,
        )


class DQNExplorerLoss(QLearningLoss):
    """Trains the Explorer by Q-learning on the executed action (SEREN, equation 3), and returns ``"loss_value"``.

    If ``critic`` has an exact term, ``F(s, a)`` regresses on ``γ·max_a′ [U(s′, a′) + F̄(s′, a′)]``. Otherwise it learns
    from ``("next", "explorer_reward")``. The other arguments are those of :class:`DQNExploiterLoss`.

    Examples:
        >>> from torchrl.objectives import SoftUpdate
        >>> from seren_torchrl import EnsembleMLP, ValueDisagreement, make_env
        >>> env = make_env("CartPole-v1")
        >>> uncertainty = ValueDisagreement(EnsembleValueModule(EnsembleMLP(4, 2, num_members=3), env.action_spec))
        >>> critic = ExplorerCritic(EnsembleValueModule(EnsembleMLP(4, 2), env.action_spec), uncertainty)
        >>> loss = DQNExplorerLoss(critic)
        >>> updater = SoftUpdate(loss, tau=0.05)
        >>> loss(env.rollout(5))["loss_value"].backward()
    """

    def __init__(
        self,
        critic: ExplorerCritic,
        *,
        gamma: float = 0.95,
        double: bool = True,
        delay_value: bool = True,
        reduction: str = "mean",
    ) -> None:
        super().__init__(ExplorerRole(critic), gamma=gamma, double=double, delay_value=delay_value, reduction=reduction)


class QSwitcherLoss(QLearningLoss):
    """Trains a :class:`LearnedGate` by Q-learning over g (SEREN, equation 5), and returns ``"loss_value"``.

    If ``critic`` has an exact term, ``H(s, g)`` regresses on ``γ·max_g′ [U(s′, a_g′) - c·g′ + H̄(s′, g′)]``, with the
    policies' deterministic actions as the proposals. Otherwise it learns from ``("next", "switcher_reward")``.

    Args:
        critic: The gate's critic. Its network may be an ensemble.
        exploiter: The Exploiter's policy, for the exact term.
        explorer: The Explorer's policy, for the exact term.
        gamma: The discount.
        double: Whether to select g′ with the current weights, and evaluate it with the target's.
        delay_value: Whether to keep target weights.
        reduction: ``"mean"``, ``"sum"`` or ``"none"``, over the batch.

    Examples:
        >>> from torchrl.objectives import SoftUpdate
        >>> from seren_torchrl import make_agent, make_env
        >>> env = make_env("CartPole-v1")
        >>> actor = make_agent(env, gate="learned").actor
        >>> loss = QSwitcherLoss(actor.gate.critic, actor.exploiter, actor.explorer)
        >>> updater = SoftUpdate(loss, tau=0.02)
        >>> loss(env.rollout(5, actor))["loss_value"].backward()
    """

    def __init__(
        self,
        critic: SwitcherCritic,
        exploiter: TensorDictModuleBase | None = None,
        explorer: TensorDictModuleBase | None = None,
        *,
        gamma: float = 0.9,
        double: bool = True,
        delay_value: bool = True,
        reduction: str = "mean",
    ) -> None:
        role = SwitcherRole(critic, exploiter, explorer)
        super().__init__(role, gamma=gamma, double=double, delay_value=delay_value, reduction=reduction)
