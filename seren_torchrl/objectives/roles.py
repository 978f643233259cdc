"""The three roles, which give a loss its reward, its decision and its keys."""

from dataclasses import dataclass

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.modules.ensemble import EnsembleValueModule
from seren_torchrl.modules.policies import propose_action
from seren_torchrl.switching.actor import ImpulseSwitchActor
from seren_torchrl.switching.critics import ExplorerCritic, SwitcherCritic
from seren_torchrl.switching.decisions import get_switch


@dataclass
class LossKeys:
    """The keys that ``set_keys`` renames, with the Exploiter's defaults. The networks define the observation keys.

    Attributes:
        action: The executed action.
        switch: The decision ``g``, which only the Switcher reads.
        reward: Under ``"next"``. A critic with an exact term does not read it.
        terminated: Under ``"next"``.
        member_mask: Bootstrap masks ``[*batch, M]``. Without them, every member learns from every row.
        priority: Where each row's TD loss ``[*batch]`` is written, for a prioritized buffer.
        priority_weight: A sampler's importance weights, if there are any.
        steps_to_next_obs: The n of an n-step transition. The Explorer and the Switcher accept such a transition only
            from :class:`NStepTransform`, because TorchRL's transforms sum only the task's reward.
    """

    action: NestedKey = "action"
    switch: NestedKey = "switch"
    reward: NestedKey = "reward"
    terminated: NestedKey = "terminated"
    member_mask: NestedKey = "member_mask"
    priority: NestedKey = "td_error"
    priority_weight: NestedKey = "priority_weight"
    steps_to_next_obs: NestedKey = "steps_to_next_obs"


class Role:
    """Defines a loss's reward and decision. This base class is the Exploiter's: the task reward and the action.

    A role is not a module, so the other roles' networks that it holds stay out of the loss's parameters and state.

    Attributes:
        value_network: The ensemble that the loss trains.
        exact: Whether the immediate reward is computed exactly, so that the ensemble learns only the future value.
        learns_task: Whether the reward is the task's.
    """

    exact = False
    learns_task = True

    def __init__(self, value_network: EnsembleValueModule) -> None:
        self.value_network = value_network

    def make_keys(self) -> LossKeys:
        """Create the default keys."""
        return LossKeys(action=self.value_network.action_key)

    def get_observation_keys(self) -> list[NestedKey]:
        """Return the entries that are read both at the root and under ``"next"``."""
        return self.value_network.observation_keys

    def get_decision_key(self, keys: LossKeys) -> NestedKey:
        """Return the key of the decision that the critic evaluates."""
        return keys.action

    def get_decision_index(self, tensordict: TensorDictBase, keys: LossKeys) -> Tensor:
        """Return the executed discrete decision as an index, ``[*batch, 1]``."""
        return self.value_network.actions.to_index(tensordict[keys.action])

    def get_decision_mask(self, tensordict: TensorDictBase) -> Tensor | None:
        """Return which discrete decisions are allowed, ``[*batch, A]``, or None if all are."""
        return tensordict.get(self.value_network.action_mask_key, None)

    def compute_immediate_reward(
        self, tensordict: TensorDictBase, keys: LossKeys, action: Tensor | None = None
    ) -> Tensor | None:
        """Compute the exact term for ``action`` or for every discrete decision, or return None if there is none."""
        return None

    def compute_actor_bonus(self, tensordict: TensorDictBase, action: Tensor) -> Tensor | None:
        """Compute any term ``[*batch, 1]`` that a continuous actor maximizes besides its critic's value."""
        return None


class ExplorerRole(Role):
    """The Explorer's role: the uncertainty of the executed action, whichever policy chose it (SEREN, equation 3)."""

    learns_task = False

    def __init__(self, critic: ExplorerCritic) -> None:
        super().__init__(critic.network)
        self.critic = critic
        self.exact = critic.uncertainty is not None

    def make_keys(self) -> LossKeys:
        action = self.value_network.action_key
        return LossKeys(action, reward="explorer_reward", member_mask="explorer_mask", priority="explorer_td_error")

    def compute_immediate_reward(
        self, tensordict: TensorDictBase, keys: LossKeys, action: Tensor | None = None
    ) -> Tensor | None:
        return self.critic.compute_immediate_reward(tensordict, action)

    def compute_actor_bonus(self, tensordict: TensorDictBase, action: Tensor) -> Tensor | None:
        return None if self.critic.task_value is None else self.critic.task_value(tensordict, action)


class SwitcherRole(Role):
    """The Switcher's role: the uncertainty minus the cost, for the decision g (SEREN, equation 5).

    An exact term needs both policies, whose deterministic actions are the proposals. They write ``keys.action``.
    """

    learns_task = False

    def __init__(
        self, critic: SwitcherCritic, exploiter: TensorDictModuleBase | None, explorer: TensorDictModuleBase | None
    ) -> None:
        super().__init__(critic.network)
        self.critic = critic
        self.exact = critic.uncertainty is not None
        self.policies = [policy for policy in (exploiter, explorer) if policy is not None and self.exact]
        if self.exact and len(self.policies) < 2:
            raise SetupError("A Switcher with an exact term needs the Exploiter's and the Explorer's policies.")
        if isinstance(exploiter, ImpulseSwitchActor) or isinstance(explorer, ImpulseSwitchActor):
            raise SetupError("Pass actor.exploiter and actor.explorer to the loss, not the switch actor itself.")

    def make_keys(self) -> LossKeys:
        action = self.value_network.action_key
        return LossKeys(action, reward="switcher_reward", member_mask="switcher_mask", priority="switcher_td_error")

    def get_observation_keys(self) -> list[NestedKey]:
        # A deterministic proposal does not depend on where an episode starts.
        policy_keys = [key for policy in self.policies for key in getattr(policy, "in_keys", ()) if key != "is_init"]
        return list(dict.fromkeys([*self.value_network.observation_keys, *policy_keys]))

    def get_decision_key(self, keys: LossKeys) -> NestedKey:
        return keys.switch

    def get_decision_index(self, tensordict: TensorDictBase, keys: LossKeys) -> Tensor:
        return get_switch(tensordict, keys.switch).long()

    def get_decision_mask(self, tensordict: TensorDictBase) -> None:
        """Return None: the environment's action mask does not restrict g."""

    def compute_immediate_reward(
        self, tensordict: TensorDictBase, keys: LossKeys, action: Tensor | None = None
    ) -> Tensor | None:
        if not self.exact:
            return None
        proposals = [propose_action(policy, tensordict, keys.action) for policy in self.policies]
        return self.critic.compute_immediate_reward(tensordict, torch.stack(proposals))
