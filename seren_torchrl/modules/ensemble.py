"""The action-value ensemble."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn
from torchrl.data import TensorSpec

from seren_torchrl._utils.errors import SetupError
from seren_torchrl._utils.keys import to_key_list
from seren_torchrl.functional.batching import flatten_batch
from seren_torchrl.functional.ensemble import compute_member_mean, compute_member_variance, gather_action
from seren_torchrl.modules.action_space import ActionSpace
from seren_torchrl.modules.cache import CacheEntry
from seren_torchrl.modules.network import (
    EnsembleNetwork,
    StackedNetworks,
    Weights,
    copy_and_reinitialize,
    freeze_parameters,
)
from seren_torchrl.modules.value_heads import ScalarHead, ValueHead

type Networks = nn.Module | Sequence[nn.Module] | Callable[[], nn.Module]


class EnsembleValueModule(TensorDictModuleBase):
    """Evaluates M action-value networks in one batched pass, with their mean and their variance L(s, a).

    The module owns the only copy of the weights, so the policies, transforms and losses that hold it all read the
    current ones. Dropout and batch statistics are active only in :meth:`predict`, which the losses train on.

    Called on a tensordict ``[*batch]``, it writes the members' values ``[*batch, M, N]``, their mean ``[*batch, N]``
    and, if M > 1, their variance ``[*batch, N]`` (SEREN, equation 4). For discrete actions N is their number, and no
    action is read. For continuous actions N is 1. :meth:`members`, :meth:`mean` and :meth:`uncertainty` return the same
    quantities as tensors.

    Args:
        networks: An :class:`EnsembleMLP` or :class:`EnsembleCNN`; a list of modules of one architecture; or, with
            ``num_members``, one module to reinitialize or a function that creates one. Each maps ``*observations`` to
            one value per action (discrete), or ``*observations, action`` to one value (continuous). Modules other than
            ``EnsembleMLP`` and ``EnsembleCNN`` are copied.
        action_spec: The unbatched action spec.
        num_members: M, if ``networks`` does not imply it.
        prior_scale: The weight of a frozen random network that is added to each member (Osband et al., 2018). The
            priors are centered across members, so they do not change the mean.
        head: Decodes the networks' outputs, and defines their loss. By default, a :class:`ScalarHead`.
        observation_keys: The networks' inputs, in order.
        action_key: The key of the continuous action.
        action_mask_key: Booleans ``[*batch, A]`` that restrict policies and targets, if the data has them.
        out_keys: The keys of the members' values, their mean and their variance.

    Examples:
        >>> from tensordict import TensorDict
        >>> from torchrl.data import Categorical
        >>> ensemble = EnsembleValueModule(nn.Linear(4, 2), Categorical(2), num_members=3)
        >>> data = ensemble(TensorDict(observation=torch.randn(5, 4), batch_size=[5]))
        >>> data["member_values"].shape, data["uncertainty"].shape
        (torch.Size([5, 3, 2]), torch.Size([5, 2]))
    """

    def __init__(
        self,
        networks: Networks,
        action_spec: TensorSpec,
        *,
        num_members: int | None = None,
        prior_scale: float = 0.0,
        head: ValueHead | None = None,
        observation_keys: Sequence[NestedKey] = ("observation",),
        action_key: NestedKey = "action",
        action_mask_key: NestedKey = "action_mask",
        out_keys: Sequence[NestedKey] = ("member_values", "action_value", "uncertainty"),
    ) -> None:
        super().__init__()
        self.actions = ActionSpace(action_spec)
        self.network = _to_ensemble_network(networks, num_members)
        self.num_members = self.network.num_members
        if num_members not in (None, self.num_members):
            raise SetupError(f"num_members is {num_members}, but the networks have {self.num_members} members.")
        self.prior_scale = prior_scale
        self.prior = None
        if prior_scale:
            self.prior = freeze_parameters(_to_ensemble_network(networks, self.num_members, reinitialize=True))
        self.head = ScalarHead() if head is None else head
        self.observation_keys = to_key_list(observation_keys)
        self.action_key = action_key
        self.action_mask_key = action_mask_key
        self.in_keys = self.observation_keys + ([] if self.actions.discrete else [action_key])
        self.out_keys = list(out_keys[: 3 if self.num_members > 1 else 2])
        self._is_discrete = self.actions.discrete
        self._output_size = (self.actions.size if self.actions.discrete else 1) * self.head.size
        self._cached_values, self._cached_prior = CacheEntry(), CacheEntry()

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        members = self.members(tensordict)
        tensordict.set(self.out_keys[0], members.movedim(0, -2))
        tensordict.set(self.out_keys[1], members.mean(0))
        if self.num_members > 1:
            tensordict.set(self.out_keys[2], compute_member_variance(members))
        return tensordict

    def members(self, tensordict: TensorDictBase, action: Tensor | None = None, *, weights: Weights = None) -> Tensor:
        """Compute each member's value, ``[M, *lead, *batch, 1]``.

        Args:
            tensordict: The observations, ``[*batch]``.
            action: ``[*lead, *batch, *action_shape]``, where ``lead``, usually empty, indexes several actions per
                observation. If it is None, all discrete actions are evaluated, giving ``[M, *batch, A]``, and a
                continuous action is read from ``action_key``.
            weights: Replaces the network's weights, for example by a target's or by ``network.get_detached_weights()``.
        """
        if not self._is_discrete:
            return self.predict(tensordict, action, weights=weights, training=False)[1]

        def compute_values() -> Tensor:
            return self.predict(tensordict, weights=weights, training=False)[1]

        if weights is None:
            values = self._cached_values.get_or_compute(tensordict, self.observation_keys, compute_values, batch_dim=1)
        else:
            values = compute_values()
        return values if action is None else gather_action(values, self.actions.to_index(action))

    def mean(self, tensordict: TensorDictBase, action: Tensor | None = None) -> Tensor:
        """Compute the mean of :meth:`members` over its first dimension."""
        return compute_member_mean(self.members(tensordict, action))

    def uncertainty(self, tensordict: TensorDictBase, action: Tensor | None = None) -> Tensor:
        """Compute the variance of :meth:`members` over its first dimension. Gradients reach only the action."""
        require_several_members(self.num_members)
        weights = self.network.get_detached_weights() if torch.is_grad_enabled() else None
        return compute_member_variance(self.members(tensordict, action, weights=weights))

    def predict(
        self,
        tensordict: TensorDictBase,
        action: Tensor | None = None,
        *,
        weights: Weights = None,
        training: bool = True,
    ) -> tuple[Tensor, Tensor]:
        """Run the members on every discrete action, or on one continuous ``action``, by default in training mode.

        Returns:
            The network's outputs ``[M, *batch, N * head.size]``, and the values with their priors ``[M, *batch, N]``.
        """
        batch_size, action_rows = tensordict.batch_size, None
        if not self._is_discrete:
            action = tensordict[self.action_key] if action is None else action
            batch_size = self.actions.get_batch_shape(action)
            action_rows = flatten_batch(action, batch_size)
        keys = self.observation_keys
        outputs = self.network.evaluate(tensordict, keys, action_rows, weights=weights, training=training)
        outputs = self._unflatten_outputs(outputs, batch_size)
        values = self.head.compute_values(outputs)
        if (prior_network := self.prior) is None:
            return outputs, values
        compute_prior = partial(self._compute_prior, prior_network, tensordict, action_rows, batch_size)
        if action_rows is None:  # The online and the target pass share it.
            prior = self._cached_prior.get_or_compute(tensordict, keys, compute_prior, batch_dim=1)
        else:
            prior = compute_prior()
        return outputs, values.add(prior, alpha=self.prior_scale)

    def _compute_prior(
        self, network: EnsembleNetwork, tensordict: TensorDictBase, action_rows: Tensor | None, batch_size: torch.Size
    ) -> Tensor:
        outputs = network.evaluate(tensordict, self.observation_keys, action_rows)
        prior = self.head.compute_values(self._unflatten_outputs(outputs, batch_size))
        return prior - prior.mean(0)

    def _unflatten_outputs(self, outputs: Tensor, batch_size: torch.Size) -> Tensor:
        shape = (self.num_members, *batch_size, self._output_size)
        if outputs.shape == shape:
            return outputs
        if outputs.numel() != self.num_members * batch_size.numel() * self._output_size:
            raise SetupError(
                f"Each value network must give {self._output_size} value(s) per row, "
                f"but for {batch_size.numel()} row(s) it gave shape {tuple(outputs.shape[1:])}."
            )
        return outputs.reshape(shape)


def require_several_members(num_members: int) -> None:
    """Raise ``SetupError`` if an ensemble of ``num_members`` has no variance."""
    if num_members < 2:
        raise SetupError("An ensemble of one member has no disagreement. Set members to at least 2.")


def _to_ensemble_network(networks: Networks, count: int | None, *, reinitialize: bool = False) -> EnsembleNetwork:
    if isinstance(networks, EnsembleNetwork):
        return copy_and_reinitialize(networks) if reinitialize else networks
    if isinstance(networks, Sequence | nn.ModuleList):
        members = [copy_and_reinitialize(network) if reinitialize else network for network in networks]
    elif count is None:
        raise SetupError("Pass num_members if networks is a single module or a function that creates one.")
    elif isinstance(networks, nn.Module):
        members = [copy_and_reinitialize(networks) if reinitialize or index else networks for index in range(count)]
    else:
        members = [networks() for _ in range(count)]
    return StackedNetworks(members)
