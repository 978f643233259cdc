"""Policies for continuous actions."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor, nn
from torchrl.data import TensorSpec

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.modules.action_space import ActionSpace
from seren_torchrl.modules.network import evaluate_network
from seren_torchrl.modules.policies import Policy, is_exploring

_LOG_PROB_CONSTANT = 0.5 * math.log(2 * math.pi) + math.log(4)


class SquashedPolicy(Policy):
    """Maps a network's outputs to the action bounds with tanh. The network is in evaluation mode when it acts."""

    def __init__(
        self,
        network: nn.Module,
        action_spec: TensorSpec,
        *,
        observation_keys: Sequence[NestedKey] = ("observation",),
        action_key: NestedKey = "action",
    ) -> None:
        super().__init__(observation_keys, action_key)
        self.network = network
        self.actions = ActionSpace(action_spec)
        if self.actions.discrete:
            raise SetupError(f"{type(self).__name__} needs continuous actions. Use GreedyPolicy for discrete ones.")

    def _compute_outputs(self, tensordict: TensorDictBase) -> Tensor:
        return evaluate_network(self.network, tensordict, self.in_keys).float()

    def _squash_action(self, unbounded_action: Tensor) -> Tensor:
        return self.actions.from_fraction((unbounded_action + unbounded_action).sigmoid_())  # (tanh x + 1) / 2


class TanhGaussianPolicy(SquashedPolicy):
    """Samples from SAC's squashed Gaussian (Haarnoja et al., 2018). In deterministic mode it squashes the mean.

    Args:
        network: Maps ``*observations [rows, ...]`` to ``[rows, 2 * action size]``: the means, then the log standard
            deviations.
        action_spec: The unbatched ``Bounded`` action spec.
        observation_keys: The network's inputs, in order.
        action_key: Where to write the action.

    Examples:
        >>> from tensordict import TensorDict
        >>> from torchrl.data import Bounded
        >>> policy = TanhGaussianPolicy(nn.Linear(4, 2 * 3), Bounded(0.0, 10.0, (3,)))
        >>> action, log_prob = policy.sample(TensorDict(observation=torch.randn(5, 4), batch_size=[5]))
        >>> action.shape, log_prob.shape
        (torch.Size([5, 3]), torch.Size([5, 1]))
    """

    def act(self, tensordict: TensorDictBase) -> Tensor:
        mean, log_std = self._compute_gaussian(tensordict)
        return self._squash_action(mean.addcmul(log_std.exp(), torch.randn_like(mean)) if is_exploring() else mean)

    def sample(self, tensordict: TensorDictBase) -> tuple[Tensor, Tensor]:
        """Sample a reparameterized action ``[*batch, *action_shape]``, with its log-density ``[*batch, 1]``.

        The density is that of the action scaled to ``[-1, 1]``, so the entropy does not depend on the bounds.
        """
        mean, log_std = self._compute_gaussian(tensordict)
        noise = torch.randn_like(mean)
        x = mean.addcmul(log_std.exp(), noise)
        # log(1 - tanh²x) = log 4 + 2x - 2 softplus(2x), which stays finite where tanh saturates.
        log_prob = 2 * (nn.functional.softplus(2 * x) - x) - log_std - (0.5 * noise * noise + _LOG_PROB_CONSTANT)
        return self._squash_action(x), log_prob.reshape(*tensordict.batch_size, -1).sum(-1, keepdim=True)

    def _compute_gaussian(self, tensordict: TensorDictBase) -> tuple[Tensor, Tensor]:
        batch_size = tensordict.batch_size
        outputs = self._compute_outputs(tensordict).reshape(*batch_size, 2, *self.actions.shape)
        mean, log_std = outputs.unbind(len(batch_size))
        return mean, log_std.clamp(-20, 2)


class DeterministicPolicy(SquashedPolicy):
    """Squashes a network's output, and adds Gaussian noise while exploring (TD3; Fujimoto et al., 2018).

    Args:
        network: Maps ``*observations [rows, ...]`` to ``[rows, action size]``.
        action_spec: The unbatched ``Bounded`` action spec.
        noise: The standard deviation of the noise, as a fraction of half the action range.
        keys: ``observation_keys`` and ``action_key``, as for :class:`TanhGaussianPolicy`.

    Examples:
        >>> from tensordict import TensorDict
        >>> from torchrl.data import Bounded
        >>> policy = DeterministicPolicy(nn.Linear(4, 3), Bounded(0.0, 10.0, (3,)))
        >>> policy(TensorDict(observation=torch.randn(5, 4), batch_size=[5]))["action"].shape
        torch.Size([5, 3])
    """

    noise: Tensor

    def __init__(self, network: nn.Module, action_spec: TensorSpec, *, noise: float = 0.1, **keys: Any) -> None:
        super().__init__(network, action_spec, **keys)
        self.register_buffer("noise", torch.tensor(float(noise)))

    def act(self, tensordict: TensorDictBase) -> Tensor:
        action = self._squash_action(
            self._compute_outputs(tensordict).reshape(*tensordict.batch_size, *self.actions.shape)
        )
        if not is_exploring():
            return action
        low, high = self.actions.low, self.actions.high
        return (action + self.noise * (high - low) / 2 * torch.randn_like(action)).clamp(low, high)
