"""The base class of the temporal-difference losses."""

from collections.abc import Mapping
from typing import Any, Self

from tensordict import NestedKey, TensorDict, TensorDictBase, TensorDictParams, unravel_key
from torch import Tensor
from torchrl.objectives import LossModule, ValueEstimators

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.functional.ensemble import compute_value_statistics, reduce_member_errors
from seren_torchrl.functional.td import add_immediate_reward, compute_td_target
from seren_torchrl.objectives.roles import LossKeys, Role


class AgentLoss(LossModule):
    """Trains the ensemble of ``role`` in place, with target weights, bootstrap masks, n-step discounts and priorities.

    A subclass writes ``forward``, in which it computes the next state's value and calls :meth:`compute_value_loss`.
    A loss registers only the networks that it trains, and writes only the priority into its input.

    Args:
        role: The Exploiter's, the Explorer's or the Switcher's.
        gamma: The discount.
        delay_value: Whether to keep target weights, which TorchRL's ``TargetNetUpdater`` updates.
        reduction: ``"mean"``, ``"sum"`` or ``"none"``, over the batch.

    Attributes:
        policy_delay: The number of critic updates per update of the actor and the targets.
    """

    _AcceptedKeys = LossKeys
    tensor_keys: LossKeys
    default_value_estimator = ValueEstimators.TD0
    policy_delay = 1

    def __init__(self, role: Role, *, gamma: float, delay_value: bool = True, reduction: str = "mean") -> None:
        super().__init__()
        self.role = role
        self.value_network = role.value_network
        self.default_keys = role.make_keys
        self.set_keys(**vars(role.make_keys()))
        self.make_value_estimator(gamma=gamma)
        self.reduction = reduction
        self.delay_value = delay_value
        self.out_keys = ["loss_value"]
        if role.learns_task and self.value_network.num_members > 1:
            self.out_keys += ["spread", "disagreement"]
        if delay_value:
            self.register_target("value_network", self.value_network_params)

    def make_value_estimator(self, value_type: Any = None, **hyperparams: Any) -> Self:
        """Set ``gamma`` of the TD(0) estimator. For longer returns, sample through an :class:`NStepTransform`."""
        if value_type not in (None, ValueEstimators.TD0) or set(hyperparams) - {"gamma"}:
            raise NotImplementedError(
                f"{type(self).__name__} supports only ValueEstimators.TD0 and gamma. Use NStepTransform for n steps."
            )
        gamma = float(hyperparams["gamma"]) if hyperparams else self.gamma
        if not 0 <= gamma <= 1:
            raise SetupError(f"gamma must be between 0 and 1, not {gamma}.")
        self.gamma: float = gamma
        return self

    @property
    def in_keys(self) -> list[NestedKey]:
        keys, observation_keys = self.tensor_keys, self.role.get_observation_keys()
        next_keys = [*observation_keys, keys.terminated, *([] if self.role.exact else [keys.reward])]
        return [*observation_keys, self.role.get_decision_key(keys), *(unravel_key(("next", key)) for key in next_keys)]

    @property
    def value_network_params(self) -> TensorDictBase:
        """The critic's current weights, under the name that TorchRL's updaters look for."""
        network = self.value_network.network
        return to_source_params(dict(zip(network.weight_names, network.get_weights(), strict=True)))

    def register_target(self, name: str, source_params: TensorDictBase) -> None:
        """Register a copy of ``source_params`` as the buffers ``target_<name>_params``."""
        setattr(self, f"target_{name}_params", TensorDictParams(source_params.detach().clone(), no_convert=True))
        self._has_update_associated[name] = False

    def get_target_weights(self, name: str, weight_names: list[str]) -> list[Tensor]:
        """Return the tensors of ``target_<name>_params`` in the order of ``weight_names``."""
        target_params = self._modules[f"target_{name}_params"]
        return [target_params[weight_name.replace(".", "/")] for weight_name in weight_names]

    def get_target_pairs(self) -> tuple[list[Tensor], list[Tensor]]:
        """Return every target tensor, and the source tensors in the same order."""
        network = self.value_network.network
        return self.get_target_weights("value_network", network.weight_names), network.get_detached_weights()

    def compute_target_members(self, tensordict: TensorDictBase, action: Tensor | None = None) -> Tensor:
        """Compute :meth:`EnsembleValueModule.members` with the target weights, or else the current ones."""
        ensemble = self.value_network
        weights = self.get_target_weights("value_network", ensemble.network.weight_names) if self.delay_value else None
        return ensemble.members(tensordict, action, weights=weights)

    def add_exact_term(self, value: Tensor, tensordict: TensorDictBase, action: Tensor | None = None) -> Tensor:
        """Add the role's exact immediate reward, if it has one, to a learned ``value``."""
        return add_immediate_reward(value, self.role.compute_immediate_reward(tensordict, self.tensor_keys, action))

    def compute_actor_objective(self, value: Tensor, tensordict: TensorDictBase, action: Tensor) -> Tensor:
        """Compute what a continuous actor maximizes, ``[*batch, 1]``, from the learned ``value`` of ``action``."""
        value = self.add_exact_term(value, tensordict, action)
        bonus = self.role.compute_actor_bonus(tensordict, action)
        return value if bonus is None else value + bonus

    def compute_statistics(self, executed_values: Tensor, members: Tensor) -> dict[str, Tensor]:
        """Compute ``"spread"`` and ``"disagreement"`` for an Exploiter with several members, and otherwise nothing."""
        return compute_value_statistics(executed_values, members) if self.role.learns_task else {}

    def compute_value_loss(
        self, tensordict: TensorDictBase, outputs: Tensor, values: Tensor, next_value: Tensor
    ) -> Tensor:
        """Compute the critic's loss, and write each row's priority into ``tensordict``.

        Args:
            tensordict: The transitions, ``[*batch]``.
            outputs: The network's outputs for the executed decision, ``[M, *batch, head.size]``.
            values: Their values, ``[M, *batch, 1]``.
            next_value: The value of the next state, ``[*batch, 1]``, or ``[M, *batch, 1]`` for one target per member.
        """
        keys, column_shape = self.tensor_keys, values.shape[1:]
        reward_key = None if self.role.exact else unravel_key(("next", keys.reward))
        steps = tensordict.get(keys.steps_to_next_obs, None)
        if steps is not None and not self.role.learns_task:
            later_reward_key = unravel_key(("later", keys.reward))
            if tensordict.get(later_reward_key, None) is None:
                raise SetupError(
                    f"{type(self).__name__} needs one-step transitions, or an NStepTransform that sums '{keys.reward}'."
                )
            reward_key = reward_key or later_reward_key
        reward = None if reward_key is None else tensordict[reward_key].reshape(column_shape)
        discount = self.gamma if steps is None else self.gamma ** steps.reshape(column_shape)
        terminated = tensordict["next"][keys.terminated].reshape(column_shape)
        target = compute_td_target(reward, next_value, terminated, discount)
        mask = tensordict.get(keys.member_mask, None)
        if mask is not None and mask.shape[-1] != len(values):
            raise SetupError(f"'{keys.member_mask}' has {mask.shape[-1]} masks per row for {len(values)} members.")
        member_errors = self.value_network.head.compute_errors(outputs, values, target.expand_as(values))
        errors = reduce_member_errors(member_errors, mask)
        # Unmasked, or a row that is masked out for every member would never be sampled again.
        priority = errors.detach() if mask is None else reduce_member_errors(member_errors.detach())
        tensordict.set(keys.priority, priority, inplace=tensordict.is_locked)
        return self.reduce_loss(errors, tensordict)

    def reduce_loss(self, loss: Tensor, tensordict: TensorDictBase) -> Tensor:
        """Reduce ``loss [*batch]`` according to ``reduction``, with any importance weights in ``tensordict``."""
        return self._reduce_loss(loss, tensordict, weights=self._maybe_get_priority_weight(tensordict))


def to_source_params(weights: Mapping[str, Tensor]) -> TensorDictBase:
    """Put named ``weights`` in the tensordict that TorchRL's updaters read.

    The updaters skip tensors that do not require a gradient, so running statistics are passed as aliases that do.
    """
    aliases = {name: x if x.requires_grad else x.detach().requires_grad_() for name, x in weights.items()}
    return TensorDict({name.replace(".", "/"): weight for name, weight in aliases.items()})


def gather_outputs(outputs: Tensor, index: Tensor, size: int) -> Tensor:
    """Select ``outputs [M, *batch, A * size]`` at the decision ``index [*batch, 1]``, giving ``[M, *batch, size]``."""
    index = index.unsqueeze(-1).expand(*outputs.shape[:-1], 1, size)
    return outputs.unflatten(-1, (-1, size)).gather(-2, index).squeeze(-2)
