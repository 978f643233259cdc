"""The Explorer's and Switcher's rewards."""

import torch
from tensordict import NestedKey, TensorDictBase, unravel_key
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn
from torchrl.data import Binary, Composite, Unbounded
from torchrl.envs import Transform

from seren_torchrl._utils.references import set_unregistered_references
from seren_torchrl.switching.costs import FixedCost
from seren_torchrl.switching.decisions import get_switch
from seren_torchrl.uncertainty.adapters import adapt_module
from seren_torchrl.uncertainty.base import SourceLike


class UncertaintyRewardTransform(Transform):
    """Writes ``r_re = L(s, a)`` (SEREN, equation 3) and ``r_g = L(s, a) - c·g`` (equation 5) for the executed action a.

    Both go under ``"next"``, as ``[*batch, 1]``. On a replay buffer they are recomputed for each sample. On an
    environment, or as a collector's ``postproc``, they are computed once and stored, as in the paper.

    The uncertainty and the cost are held by reference: the transform does not move, save or overwrite them, or set
    their mode. Weight syncs therefore do not update a copy in another process. Put the transform around a
    ``ParallelEnv``, not inside its workers. With multi-process collectors, use ``postproc`` or the buffer.

    Args:
        uncertainty: An :class:`UncertaintySource`, an :class:`EnsembleValueModule`, or a TensorDict module that
            writes ``"uncertainty"``. It receives the whole transition, ``"next"`` included.
        cost: A cost module, or a fixed β.
        action_key: The executed action.
        switch_key: The decision ``g``.
        explorer_reward_key: Where to write ``r_re``, under ``"next"``.
        switcher_reward_key: Where to write ``r_g``, under ``"next"``.

    Examples:
        >>> from tensordict import TensorDict
        >>> from torchrl.data import Categorical, LazyTensorStorage, ReplayBuffer
        >>> from seren_torchrl import EnsembleValueModule
        >>> ensemble = EnsembleValueModule(nn.Linear(4, 2), Categorical(2), num_members=3)
        >>> rewards = UncertaintyRewardTransform(ensemble, cost=0.5)
        >>> buffer = ReplayBuffer(storage=LazyTensorStorage(100), transform=rewards)
        >>> _ = buffer.add(TensorDict(observation=torch.randn(4), action=1, switch=torch.tensor([True])))
        >>> next_data = buffer.sample(1)["next"]
        >>> next_data["explorer_reward"] - next_data["switcher_reward"]
        tensor([[0.5000]])
    """

    uncertainty: SourceLike
    cost: nn.Module

    def __init__(
        self,
        uncertainty: SourceLike | TensorDictModuleBase,
        cost: nn.Module | float = 0.0,
        *,
        action_key: NestedKey = "action",
        switch_key: NestedKey = "switch",
        explorer_reward_key: NestedKey = "explorer_reward",
        switcher_reward_key: NestedKey = "switcher_reward",
    ) -> None:
        super().__init__()
        if isinstance(uncertainty, TensorDictModuleBase):
            uncertainty = adapt_module(uncertainty, None, action_key)
        cost = cost if isinstance(cost, nn.Module) else FixedCost(cost)
        set_unregistered_references(self, uncertainty=uncertainty, cost=cost)
        self.action_key = action_key
        self.switch_key = switch_key
        self.reward_keys = (explorer_reward_key, switcher_reward_key)

    @torch.no_grad()
    def _compute_rewards(self, transition: TensorDictBase) -> tuple[Tensor, Tensor]:
        reward = self.uncertainty(transition, transition[self.action_key])
        return reward, reward - self.cost() * get_switch(transition, self.switch_key).reshape(reward.shape)

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        tensordict = tensordict.copy()  # A collector reuses the tensordict that it gives to postproc.
        for key, reward in zip(self.reward_keys, self._compute_rewards(tensordict), strict=True):
            tensordict.set(unravel_key(("next", key)), reward)
        return tensordict

    def _step(self, tensordict: TensorDictBase, next_tensordict: TensorDictBase) -> TensorDictBase:
        rewards = self._compute_rewards(tensordict.copy().set("next", next_tensordict))
        return next_tensordict.update(dict(zip(self.reward_keys, rewards, strict=True)))

    def _reset(self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase) -> TensorDictBase:
        zero = torch.zeros(*tensordict_reset.batch_size, 1, device=tensordict_reset.device)
        for key in self.reward_keys:
            tensordict_reset.set(key, zero.clone())
        # So that the environment can also be stepped by a policy that never switches.
        return tensordict_reset.set(self.switch_key, zero.bool())

    def transform_observation_spec(self, observation_spec: Composite) -> Composite:
        # Not the reward spec: a second entry there makes env.reward_key raise.
        for key in self.reward_keys:
            observation_spec[key] = Unbounded((*observation_spec.shape, 1), device=observation_spec.device)
        return observation_spec

    def transform_state_spec(self, state_spec: Composite) -> Composite:
        state_spec[self.switch_key] = Binary(1, (*state_spec.shape, 1), state_spec.device, torch.bool)
        return state_spec
