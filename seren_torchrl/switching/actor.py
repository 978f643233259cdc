"""The policy that collects SEREN's data."""

from typing import Protocol, runtime_checkable

import torch
from tensordict import NestedKey, TensorDictBase, unravel_key
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn
from torchrl.data import Binary, Composite, TensorSpec

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.functional.batching import select_by_condition
from seren_torchrl.modules.cache import cache_forward_passes
from seren_torchrl.modules.network import find_networks
from seren_torchrl.modules.policies import UniformPolicy, is_exploring, run_policy
from seren_torchrl.modules.state import StatefulMixin
from seren_torchrl.switching.commitment import SwitchCommitment
from seren_torchrl.switching.decisions import ACTED_KEY
from seren_torchrl.switching.gates import Gate


@runtime_checkable
class FrameScheduled(Protocol):
    """A module whose behavior follows a schedule over the total frame count."""

    def set_frames(self, frames: int) -> None: ...


class ImpulseSwitchActor(TensorDictModuleBase):
    """Executes the Exploiter's action, except in the environments where the gate selects the Explorer.

    It writes the executed action ``[*batch, *action_shape]``, the boolean decision ``g`` ``[*batch, 1]``, and
    ``"acted"``, which is always true and marks the steps that a collector's ``init_random_frames`` did not bypass. Any
    other output of a policy is written under ``"exploiter"`` or ``"explorer"``, as in ``("exploiter", "loc")``. In
    deterministic mode only the Exploiter acts, even during the warm-up.

    During the warm-up, actions are uniform and ``g = 1``. The actor counts those frames itself, but a weight sync
    overwrites a worker's count: with collectors in other processes, call :meth:`set_frames` before each sync.

    Args:
        exploiter: Any feed-forward TorchRL policy that writes ``action_key``.
        explorer: Likewise. Without it and the gate, the actor is the Exploiter with a warm-up.
        gate: A :class:`Gate`, or any module with the same ``forward``.
        action_spec: The unbatched action spec, ``env.action_spec_unbatched``.
        warmup_frames: The number of frames, over all environments, with uniform actions.
        min_burst: The minimum number of consecutive steps for which the Explorer keeps control.
        repeat_actions: Whether to repeat each exploring action, in the warm-up too, for at least k steps with
            probability 1 / k, up to 100 (εz-greedy; Dabney et al., 2021).
        action_key: Where the policies and the actor write the action.
        switch_key: Where to write ``g``.
        action_mask_key: Booleans ``[*batch, A]`` that restrict uniform and repeated actions, if the data has them.

    Attributes:
        state_keys: The per-environment entries that it carries from one step to the next.

    Examples:
        >>> from seren_torchrl import EnsembleValueModule, GreedyPolicy, StochasticGate, UniformPolicy, make_env
        >>> env = make_env("CartPole-v1")
        >>> exploiter = GreedyPolicy(EnsembleValueModule(nn.Linear(4, 2), env.action_spec, num_members=3))
        >>> explorer, gate = UniformPolicy(env.action_spec), StochasticGate(nn.Linear(4, 2))
        >>> actor = ImpulseSwitchActor(exploiter, explorer, gate, action_spec=env.action_spec, warmup_frames=3)
        >>> env.rollout(3, actor)["switch"].flatten()
        tensor([True, True, True])
    """

    frames: Tensor

    def __init__(
        self,
        exploiter: TensorDictModuleBase,
        explorer: TensorDictModuleBase | None = None,
        gate: nn.Module | None = None,
        *,
        action_spec: TensorSpec,
        warmup_frames: int = 0,
        min_burst: int = 1,
        repeat_actions: bool = False,
        action_key: NestedKey = "action",
        switch_key: NestedKey = "switch",
        action_mask_key: NestedKey = "action_mask",
    ) -> None:
        super().__init__()
        if (explorer is None) != (gate is None):
            raise SetupError("An Explorer needs a gate, and a gate an Explorer; pass both or neither.")
        self.exploiter = exploiter
        self.explorer = explorer
        self.gate = gate
        # Weight syncs must include an encoder that a policy borrows from a critic.
        registered = set(self.modules())
        borrowed = [module for network in find_networks(self) for module in network.get_borrowed_modules()]
        self.encoders = nn.ModuleList(dict.fromkeys(module for module in borrowed if module not in registered))
        self.warmup_policy = UniformPolicy(action_spec, action_mask_key=action_mask_key)
        self.actions = self.warmup_policy.actions
        self.warmup_frames = warmup_frames
        self.commitment = None
        if min_burst != 1 or repeat_actions:
            self.commitment = SwitchCommitment(min_burst, repeat_actions, action_spec, action_mask_key)
        self.register_buffer("frames", torch.zeros((), dtype=torch.int64))
        self.action_key, self.switch_key = action_key, switch_key
        self._gate_reads_proposals = gate.reads_proposals if isinstance(gate, Gate) else True
        self._scheduled_modules = [module for module in self.modules() if isinstance(module, FrameScheduled)][1:]

        self._stateful_modules = [module for module in self.modules() if isinstance(module, StatefulMixin)]
        state_specs = {key: spec for module in self._stateful_modules for key, spec in module.state_spec.items()}
        self.state_keys = list(state_specs)
        policies = {"exploiter": exploiter} | ({} if explorer is None else {"explorer": explorer})
        self._copied_keys = {role: self._map_output_keys(role, policy) for role, policy in policies.items()}
        copied_keys = [key for keys in self._copied_keys.values() for key in keys.values()]
        self._has_extra_outputs = any(key not in state_specs for key in copied_keys)
        self.in_keys = list(
            dict.fromkeys(key for policy in policies.values() for key in getattr(policy, "in_keys", ()))
        )
        self.out_keys = list(dict.fromkeys([action_key, switch_key, ACTED_KEY, *state_specs, *copied_keys]))
        flag_specs = {key: Binary(1, device=action_spec.device, dtype=torch.bool) for key in (switch_key, ACTED_KEY)}
        self._spec = Composite({action_key: action_spec}).update(flag_specs).update(state_specs)

    # A property, so that the wrapper of Collector(compile_policy=...) does not copy it: TorchRL 0.15 fails on a
    # compiled policy that has a spec.
    @property
    def spec(self) -> Composite:
        """The specs of the outputs, on the actor's device. With them, a collector needs no trial call."""
        return self._spec.to(self.frames.device)

    def get_stateful_modules(self) -> list[StatefulMixin]:
        """Return the submodules that keep per-environment state."""
        return self._stateful_modules

    def set_frames(self, frames: int) -> None:
        """Set the total frame count, here and in every submodule that has a ``set_frames`` method."""
        self.frames.fill_(frames)
        for module in self._scheduled_modules:
            module.set_frames(frames)

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        if is_exploring():
            action, switch = self._select_exploring_action(tensordict)
            if (commitment := self.commitment) is not None:
                action = commitment.repeat_action(tensordict, action, switch)
            for module in self._stateful_modules:
                module.write_missing_state(tensordict, action.device)
        else:
            action = self._run_policy("exploiter", tensordict.copy(), tensordict)
            switch = action.new_zeros((*tensordict.batch_size, 1), dtype=torch.bool)
        return (
            tensordict.set(self.action_key, action).set(self.switch_key, switch).set(ACTED_KEY, torch.ones_like(switch))
        )

    def _select_exploring_action(self, tensordict: TensorDictBase) -> tuple[Tensor, Tensor]:
        batch_size, gate, switch = tensordict.batch_size, self.gate, None
        if (frames := int(self.frames.item())) < self.warmup_frames:
            self.set_frames(frames + batch_size.numel())
            for role in self._copied_keys if self._has_extra_outputs else ():  # Every step must have the same keys.
                self._run_policy(role, tensordict.copy(), tensordict)
            action = self.warmup_policy.act(tensordict)
            return action, self._extend_switch(tensordict, action.new_ones((*batch_size, 1), dtype=torch.bool))
        if gate is None:
            action = self._run_policy("exploiter", tensordict.copy(), tensordict)
            return action, self._extend_switch(tensordict, action.new_zeros((*batch_size, 1), dtype=torch.bool))
        inputs = cache_forward_passes(tensordict)
        if not self._gate_reads_proposals:
            switch = self._extend_switch(tensordict, gate(inputs, None))
            switch_count = int(switch.count_nonzero())
            if switch_count in (0, batch_size.numel()) and not self._has_extra_outputs:
                return self._run_policy("explorer" if switch_count else "exploiter", inputs, tensordict), switch
        exploiter_action = self._run_policy("exploiter", inputs, tensordict)
        explorer_action = self._run_policy("explorer", inputs, tensordict)
        if switch is None:
            switch = self._extend_switch(tensordict, gate(inputs, torch.stack([exploiter_action, explorer_action])))
        return select_by_condition(switch.reshape(*batch_size, 1), explorer_action, exploiter_action), switch

    def _run_policy(self, role: str, inputs: TensorDictBase, output: TensorDictBase) -> Tensor:
        """Return the action of the policy of ``role`` for a scratch copy ``inputs``. Copy other keys to ``output``."""
        policy, copied_keys = getattr(self, role), self._copied_keys[role]
        # A policy that writes only the action cannot overwrite the inputs of the other modules.
        result = run_policy(policy, inputs, self.action_key) if copied_keys else policy(inputs)
        for policy_key, output_key in copied_keys.items():
            if (value := result.get(policy_key, None)) is not None:
                output.set(output_key, value)
        return result[self.action_key]

    def _extend_switch(self, tensordict: TensorDictBase, switch: Tensor) -> Tensor:
        return switch if (commitment := self.commitment) is None else commitment.extend_switch(tensordict, switch)

    def _map_output_keys(self, role: str, policy: TensorDictModuleBase) -> dict[NestedKey, NestedKey]:
        """Return the key under which the actor writes each output of ``policy`` other than the action."""
        keys = [key for key in getattr(policy, "out_keys", ()) if key not in (self.action_key, "_")]
        if any(isinstance(key, tuple) and key[0] == "next" for key in keys):
            raise SetupError(f"Recurrent policies are not supported: the {role} writes a key under 'next'.")
        return {key: key if key in self.state_keys else unravel_key((role, key)) for key in keys}
