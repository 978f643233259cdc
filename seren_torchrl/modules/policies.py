"""The policy base class, and the policies for discrete actions."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.data import TensorSpec, Unbounded
from torchrl.envs import ExplorationType, exploration_type

from seren_torchrl._utils.errors import SetupError
from seren_torchrl._utils.keys import to_key_list
from seren_torchrl.functional.schedules import Schedule, interpolate_schedule
from seren_torchrl.functional.td import masked_argmax
from seren_torchrl.modules.action_space import ActionSpace
from seren_torchrl.modules.cache import copy_with_shared_cache
from seren_torchrl.modules.ensemble import EnsembleValueModule
from seren_torchrl.modules.modes import is_training_pass, use_eval_mode
from seren_torchrl.modules.state import StatefulMixin


class ActionValueCritic(Protocol):
    """What :class:`GreedyPolicy` needs from a critic: its action values, and the keys of its ensemble."""

    @property
    def actions(self) -> ActionSpace: ...
    @property
    def observation_keys(self) -> list[NestedKey]: ...
    @property
    def action_key(self) -> NestedKey: ...
    @property
    def action_mask_key(self) -> NestedKey: ...
    def mean(self, tensordict: TensorDictBase, action: Tensor | None = None) -> Tensor: ...


def is_exploring() -> bool:
    """Check whether policies should sample. As for TorchRL's exploration modules, an unset type means ``RANDOM``."""
    mode = exploration_type()
    return mode is None or mode == ExplorationType.RANDOM


def select_epsilon_greedy(values: Tensor, epsilon: Tensor, mask: Tensor | None = None) -> Tensor:
    """Return the argmax ``[*batch]`` of ``values [*batch, A]``, or a uniform index with probability ε."""
    greedy_index = masked_argmax(values, mask)
    if not is_exploring():
        return greedy_index
    is_random = torch.rand(greedy_index.shape, device=values.device) < epsilon
    if mask is None:
        random_index = torch.randint_like(greedy_index, values.shape[-1])
    else:
        random_index = masked_argmax(torch.rand(mask.shape, device=values.device), mask)
    return torch.where(is_random, random_index, greedy_index)


def run_policy(policy: TensorDictModuleBase, tensordict: TensorDictBase, action_key: NestedKey) -> TensorDictBase:
    """Call any TorchRL policy on a shallow copy of ``tensordict`` that has no action, and return that copy."""
    inputs = copy_with_shared_cache(tensordict)
    inputs.pop(action_key, None)
    return policy(inputs)


def propose_action(policy: TensorDictModuleBase, tensordict: TensorDictBase, action_key: NestedKey) -> Tensor:
    """Return the action of any TorchRL policy, without modifying ``tensordict``.

    The policy is in evaluation mode outside a training pass. A :class:`Policy` ensures that itself.
    """
    with use_eval_mode(policy, not (isinstance(policy, Policy) or is_training_pass(tensordict))):
        return run_policy(policy, tensordict, action_key)[action_key]


class Policy(TensorDictModuleBase):
    """The base class of this package's policies. ``forward`` writes the result of :meth:`act` under ``action_key``."""

    def __init__(self, observation_keys: Sequence[NestedKey], action_key: NestedKey) -> None:
        super().__init__()
        self.in_keys = to_key_list(observation_keys)
        self.out_keys = [action_key]

    def act(self, tensordict: TensorDictBase) -> Tensor:
        """Return the action ``[*batch, *action_shape]`` for the observations ``[*batch]``."""
        raise NotImplementedError

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        return tensordict.set(self.out_keys[0], self.act(tensordict))


class UniformPolicy(Policy):
    """Samples uniform actions for any batch shape, where TorchRL's ``RandomPolicy`` is tied to one.

    Args:
        action_spec: The unbatched action spec.
        action_key: Where to write the action.
        action_mask_key: Booleans ``[*batch, A]`` that restrict discrete actions, if the data has them.

    Examples:
        >>> from tensordict import TensorDict
        >>> from torchrl.data import Categorical
        >>> UniformPolicy(Categorical(3))(TensorDict(batch_size=[4, 5]))["action"].shape
        torch.Size([4, 5])
    """

    def __init__(
        self, action_spec: TensorSpec, *, action_key: NestedKey = "action", action_mask_key: NestedKey = "action_mask"
    ) -> None:
        super().__init__((), action_key)
        self.action_mask_key = action_mask_key
        self.actions = ActionSpace(action_spec)

    def act(self, tensordict: TensorDictBase) -> Tensor:
        mask = tensordict.get(self.action_mask_key, None)
        return self.actions.sample_uniform(tensordict.batch_size, tensordict.device or self.actions.low.device, mask)


class GreedyPolicy(Policy):
    """Selects discrete actions ε-greedily on a critic's mean value. It uses the critic's keys.

    Args:
        critic: An :class:`EnsembleValueModule` or an :class:`ExplorerCritic`.
        epsilon: The probability of a uniform action while exploring. It is a buffer, so weight syncs include it.

    Attributes:
        epsilon_schedule: ``(frames, ε)`` points that :meth:`set_frames` interpolates, or None for a constant ε.

    Examples:
        >>> from tensordict import TensorDict
        >>> from torch import nn
        >>> from torchrl.data import Categorical
        >>> policy = GreedyPolicy(EnsembleValueModule(nn.Linear(4, 2), Categorical(2), num_members=3))
        >>> policy(TensorDict(observation=torch.randn(5, 4), batch_size=[5]))["action"].shape
        torch.Size([5])
    """

    epsilon: Tensor

    def __init__(self, critic: ActionValueCritic, *, epsilon: float = 0.0) -> None:
        if not critic.actions.discrete:
            raise SetupError("GreedyPolicy needs discrete actions. Use TanhGaussianPolicy for continuous ones.")
        super().__init__(critic.observation_keys, critic.action_key)
        self.critic: Any = critic
        self.actions = critic.actions
        self.action_mask_key = critic.action_mask_key
        self.epsilon_schedule: Schedule | None = None
        self.register_buffer("epsilon", torch.tensor(float(epsilon)))

    def set_frames(self, frames: int) -> None:
        """Set ε to its scheduled value after ``frames`` frames."""
        if self.epsilon_schedule is not None:
            self.epsilon.fill_(interpolate_schedule(self.epsilon_schedule, frames))

    def act(self, tensordict: TensorDictBase) -> Tensor:
        mask = tensordict.get(self.action_mask_key, None)
        return self.actions.from_index(select_epsilon_greedy(self._compute_values(tensordict), self.epsilon, mask))

    def _compute_values(self, tensordict: TensorDictBase) -> Tensor:
        return self.critic.mean(tensordict)


class BootstrappedPolicy(GreedyPolicy, StatefulMixin):
    """Acts greedily on one member per episode while exploring (bootstrapped DQN; Osband et al., 2016).

    It samples a member wherever ``"is_init"`` is true, and carries its index under ``"member"``, ``[*batch, 1]``.
    ``make_env`` and TorchRL's ``InitTracker`` write ``"is_init"``. In deterministic mode it is greedy on the mean.

    Examples:
        >>> from torch import nn
        >>> from seren_torchrl import make_env
        >>> env = make_env("CartPole-v1")
        >>> policy = BootstrappedPolicy(EnsembleValueModule(nn.Linear(4, 2), env.action_spec, num_members=10))
        >>> len(env.rollout(5, policy)["member"].unique())
        1
    """

    unset_state_value = -1

    def __init__(self, critic: EnsembleValueModule, *, epsilon: float = 0.0) -> None:
        super().__init__(critic, epsilon=epsilon)
        self.in_keys.append("is_init")
        self.out_keys.append("member")
        self.declare_state(member=Unbounded((1,), critic.actions.low.device, torch.int64))

    def _compute_values(self, tensordict: TensorDictBase) -> Tensor:
        if not is_exploring():
            return self.critic.mean(tensordict)
        is_init, members = tensordict["is_init"], self.critic.members(tensordict)
        member = torch.randint(len(members), is_init.shape, device=is_init.device)
        if (previous_member := self.read_state(tensordict, "member")) is not None:
            member = member.where(is_init | (previous_member < 0), previous_member)
        self.write_state(tensordict, member=member)
        return members.gather(0, member.expand(1, *members.shape[1:])).squeeze(0)
