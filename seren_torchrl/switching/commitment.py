"""Switches that last for more than one step."""

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor, nn
from torchrl.data import TensorSpec, Unbounded

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.functional.batching import select_by_condition
from seren_torchrl.modules.action_space import ActionSpace
from seren_torchrl.modules.state import StatefulMixin

MAX_REPEATS = 100


class SwitchCommitment(nn.Module, StatefulMixin):
    """Implements ``min_burst`` and ``repeat_actions`` of :class:`ImpulseSwitchActor`.

    Its state is ``"switch_length"``, the number of consecutive steps with ``g = 1``, and ``"remaining_repeats"``, both
    ``[*batch, 1]``, and the ``"repeated_action"``. Both counters restart where ``"is_init"`` is true.
    """

    def __init__(self, min_length: int, repeat: bool, action_spec: TensorSpec, action_mask_key: NestedKey) -> None:
        super().__init__()
        if min_length < 1:
            raise SetupError(f"min_burst must be at least 1, not {min_length}.")
        self.min_length = min_length
        self.repeat = repeat
        self.actions = ActionSpace(action_spec)
        self.action_mask_key = action_mask_key
        counter_spec = Unbounded((1,), action_spec.device, torch.int64)
        action_specs = {"repeated_action": action_spec.clone()} if repeat else {}
        self.declare_state(switch_length=counter_spec, remaining_repeats=counter_spec.clone(), **action_specs)

    def extend_switch(self, tensordict: TensorDictBase, switch: Tensor) -> Tensor:
        """Return the gate's ``switch [*batch, 1]``, set to true wherever a commitment has not expired."""
        length, repeats = self.read_state(tensordict, "switch_length"), self.read_state(tensordict, "remaining_repeats")
        if length is None or repeats is None:
            length = repeats = torch.zeros_like(switch, dtype=torch.int64)
        if (is_init := tensordict.get("is_init", None)) is not None:
            length, repeats = length * ~is_init, repeats * ~is_init
        mask = tensordict.get(self.action_mask_key, None) if self.repeat else None
        if mask is not None and (action := self.read_state(tensordict, "repeated_action")) is not None:
            repeats = repeats * mask.gather(-1, self.actions.to_index(action))
        switch = switch | ((length > 0) & (length < self.min_length)) | (repeats > 0)
        self.write_state(tensordict, switch_length=(length + 1) * switch, remaining_repeats=repeats)
        return switch

    def repeat_action(self, tensordict: TensorDictBase, action: Tensor, switch: Tensor) -> Tensor:
        """Return ``action [*batch, ...]``, or the previous one where it repeats. It follows :meth:`extend_switch`."""
        if not self.repeat:
            return action
        repeats = tensordict["remaining_repeats"]
        if (previous_action := self.read_state(tensordict, "repeated_action")) is not None:
            action = select_by_condition(repeats > 0, previous_action, action)
        # A duration is at least k with probability 1 / k.
        durations = torch.rand(switch.shape, device=switch.device).clamp_min(1 / MAX_REPEATS).reciprocal().long()
        repeats = (repeats.where(repeats > 0, durations) - 1) * switch
        self.write_state(tensordict, remaining_repeats=repeats, repeated_action=action)
        return action
