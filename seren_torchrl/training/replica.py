"""Acting on the CPU while learning on a GPU."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from seren_torchrl.agent.agent import Agent


class CpuPolicyReplica:
    """A CPU copy of ``agent.actor``, which :meth:`sync_weights` updates with one transfer per dtype.

    A small forward pass is faster on the CPU than a kernel launch and a GPU synchronization. Weights change only
    between rounds, so a replica that is synchronized after each round is never stale.
    """

    def __init__(self, agent: Agent) -> None:
        replicas: dict[int, Any] = {}
        self.actor = deepcopy(agent.actor, replicas)
        # The agent's tensors include any encoder that the actor shares. Largest first keeps the views aligned.
        tensors = sorted((*agent.parameters(), *agent.buffers()), key=lambda tensor: -tensor.numel())
        groups: dict[torch.dtype, list[Tensor]] = defaultdict(list)
        for tensor in tensors:
            if id(tensor) in replicas:
                groups[tensor.dtype].append(tensor)
        self._groups = []
        for dtype, group in groups.items():
            sizes = [tensor.numel() for tensor in group]
            flat_buffer = torch.empty(sum(sizes), dtype=dtype, pin_memory=group[0].is_cuda)
            for tensor, chunk in zip(group, flat_buffer.split(sizes), strict=True):
                replicas[id(tensor)].data = chunk.view(tensor.shape)
            self._groups.append((flat_buffer, [tensor.detach() for tensor in group]))
        self.actor.cpu()  # The tensors are already on the CPU, but the specs are not.
        self._stateful_modules = [(module, replicas[id(module)]) for module in agent.actor.get_stateful_modules()]
        for module, replica in self._stateful_modules:
            replica.last_state = {name: tensor.cpu() for name, tensor in module.last_state.items()}
        self._device = agent.actor.frames.device
        with self.sync_weights():
            pass

    @contextmanager
    def sync_weights(self) -> Iterator[None]:
        """Copy the agent's parameters and buffers to the replica, and the per-environment state back for checkpoints.

        The copy is complete when the block exits. GPU reads inside the block share that one synchronization.
        """
        for module, replica in self._stateful_modules:
            module.last_state = replica.last_state
        for flat_buffer, sources in self._groups:
            flat_buffer.copy_(torch.cat([source.flatten() for source in sources]), non_blocking=True)
        yield
        if self._device.type == "cuda":
            torch.cuda.current_stream(self._device).synchronize()
