"""The Explorer's and the Switcher's action values: an exact immediate reward plus a learned future value."""

from collections.abc import Callable
from functools import partial

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn

from seren_torchrl._utils.errors import SetupError
from seren_torchrl._utils.references import set_unregistered_references
from seren_torchrl.functional.ensemble import gather_action
from seren_torchrl.functional.td import add_immediate_reward
from seren_torchrl.modules.action_space import ActionSpace
from seren_torchrl.modules.cache import CacheEntry
from seren_torchrl.modules.ensemble import EnsembleValueModule
from seren_torchrl.uncertainty.base import SourceLike, UncertaintySource


class ExplorerCritic(nn.Module):
    """Computes ``Q_re(s, a) = U(s, a) + F(s, a)``, the value of the Explorer's rewards (SEREN, equation 3).

    U can be evaluated for any action, tried or not, so only the future value F is learned.

    Args:
        network: F. Without ``uncertainty`` it is all of ``Q_re``, as in the paper, and its loss reads a reward.
        uncertainty: U, the exact term.
        task_value: A :class:`TaskValue` to add to a continuous actor's objective. It is not part of ``Q_re``.

    Examples:
        >>> from tensordict import TensorDict
        >>> from torchrl.data import Categorical
        >>> from seren_torchrl import ValueDisagreement
        >>> ensemble = EnsembleValueModule(nn.Linear(4, 2), Categorical(2), num_members=3)
        >>> future = EnsembleValueModule([nn.Linear(4, 2)], Categorical(2))
        >>> critic = ExplorerCritic(future, ValueDisagreement(ensemble))
        >>> critic.mean(TensorDict(observation=torch.randn(5, 4), batch_size=[5])).shape
        torch.Size([5, 2])
    """

    actions: ActionSpace

    def __init__(
        self,
        network: EnsembleValueModule,
        uncertainty: SourceLike | None = None,
        *,
        task_value: Callable[[TensorDictBase, Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        _validate_exact_source(uncertainty)
        if task_value is not None and network.actions.discrete:
            raise SetupError("task_value is part of an actor's objective, so it needs continuous actions.")
        self.network = network
        self.uncertainty = uncertainty
        self.task_value = task_value
        set_unregistered_references(self, actions=network.actions)
        self.observation_keys = network.observation_keys
        self._cached_values = CacheEntry()
        self.action_key, self.action_mask_key = network.action_key, network.action_mask_key

    def compute_immediate_reward(self, tensordict: TensorDictBase, action: Tensor | None = None) -> Tensor | None:
        """Compute the exact term U, shaped as :meth:`mean`, or return None if the critic has none."""
        return None if (uncertainty := self.uncertainty) is None else uncertainty(tensordict, action)

    def mean(self, tensordict: TensorDictBase, action: Tensor | None = None) -> Tensor:
        """Compute ``Q_re``, with the arguments and shapes of :meth:`EnsembleValueModule.mean`."""
        if not self.actions.discrete:
            return self._compute_value(tensordict, action)
        # The Explorer's policy and the gate share one evaluation of all actions.
        values = self._cached_values.get_or_compute(
            tensordict, self.observation_keys, partial(self._compute_value, tensordict)
        )
        return values if action is None else gather_action(values.unsqueeze(0), self.actions.to_index(action))[0]

    def _compute_value(self, tensordict: TensorDictBase, action: Tensor | None = None) -> Tensor:
        future_value = self.network.mean(tensordict, action)
        return add_immediate_reward(future_value, self.compute_immediate_reward(tensordict, action))


class SwitcherCritic(nn.Module):
    """Computes ``Q_g(s, g) = U(s, a_g) - c·g + H(s, g)``, the value of the Switcher's rewards (SEREN, equation 5).

    ``a_0`` is the Exploiter's proposal and ``a_1`` the Explorer's.

    Args:
        network: H, with one or more members over ``Categorical(2)``. Without ``uncertainty`` and ``cost`` it is all
            of ``Q_g``, as in the paper, and its loss reads a reward.
        uncertainty: U.
        cost: Returns c when called.

    Examples:
        >>> from tensordict import TensorDict
        >>> from torchrl.data import Categorical
        >>> from seren_torchrl import FixedCost, ValueDisagreement
        >>> ensemble = EnsembleValueModule(nn.Linear(4, 6), Categorical(6), num_members=3)
        >>> future = EnsembleValueModule([nn.Linear(4, 2)], Categorical(2))
        >>> critic = SwitcherCritic(future, ValueDisagreement(ensemble), FixedCost(0.01))
        >>> proposals = torch.randint(6, (2, 5))
        >>> critic.mean(TensorDict(observation=torch.randn(5, 4), batch_size=[5]), proposals).shape
        torch.Size([5, 2])
    """

    def __init__(
        self, network: EnsembleValueModule, uncertainty: SourceLike | None = None, cost: nn.Module | None = None
    ) -> None:
        super().__init__()
        _validate_exact_source(uncertainty)
        if (uncertainty is None) != (cost is None):
            raise SetupError("The Switcher's exact term needs both an uncertainty and a cost; pass both or neither.")
        if not network.actions.discrete or network.actions.size != 2:
            raise SetupError("The Switcher's network must be built for Categorical(2), the values of g.")
        self.network = network
        self.uncertainty = uncertainty
        self.cost = cost

    def compute_immediate_reward(self, tensordict: TensorDictBase, proposals: Tensor | None) -> Tensor | None:
        """Compute the exact term ``[*batch, 2]`` for ``proposals [2, *batch, *action_shape]``, if there is one."""
        if (uncertainty := self.uncertainty) is None or (cost := self.cost) is None:
            return None
        exploiter_reward, explorer_reward = uncertainty(tensordict, proposals).unbind(0)
        return torch.cat([exploiter_reward, explorer_reward - cost()], -1)

    def mean(self, tensordict: TensorDictBase, proposals: Tensor | None) -> Tensor:
        """Compute ``Q_g``, ``[*batch, 2]``."""
        return add_immediate_reward(self.network.mean(tensordict), self.compute_immediate_reward(tensordict, proposals))


def _validate_exact_source(uncertainty: SourceLike | None) -> None:
    if isinstance(uncertainty, TensorDictModuleBase):
        raise SetupError(
            "A critic needs an UncertaintySource: wrap an ensemble in ValueDisagreement, "
            "or another TensorDict module in ModuleUncertainty."
        )
    if isinstance(uncertainty, UncertaintySource) and not uncertainty.exact:
        raise SetupError(
            "This source cannot evaluate an untried action, so it cannot be an exact term. "
            "Create the critics without it, and write their rewards with UncertaintyRewardTransform."
        )
