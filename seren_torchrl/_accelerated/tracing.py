"""Replaying an update as a flat list of tensor operations."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import CudaGraphModule
from torch import Tensor, nn
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx

Step = Callable[[TensorDictBase], Mapping[str, Tensor]]

# The Tensor methods of these names take the same arguments as the ATen operators, and dispatch about 1 µs faster.
_TENSOR_METHOD_NAMES = frozenset(
    "add add_ addcmul amax argmax baddbmm bmm clamp clamp_min div exp expand gather ge le lerp lerp_ logical_and "  # noqa: SIM905
    "masked_fill masked_fill_ mean minimum mul neg new_zeros permute relu_ scatter_add select sigmoid_ sqrt squeeze "
    "sub sum transpose unbind unsqueeze view".split()
)


class TracedStep:
    """Records the kernels of ``step``'s first call, backward pass and optimizer included, and then replays them.

    The results are bitwise identical, without the Python overhead of modules, tensordicts and autograd.
    As with a CUDA graph, the replay reads the current values of tensors, and Python values are fixed at recording.
    """

    def __init__(self, step: Step) -> None:
        self._step = step
        self._traces: dict[torch.Size, tuple[list[Any], list[str], Callable[..., list[Tensor]]]] = {}

    def __call__(self, batch: TensorDictBase) -> Mapping[str, Tensor]:
        if batch.batch_size not in self._traces:
            return self._record(batch)
        keys, names, replay = self._traces[batch.batch_size]
        with torch.inference_mode():
            return dict(zip(names, replay(*map(batch.get, keys)), strict=True))

    def _record(self, batch: TensorDictBase) -> Mapping[str, Tensor]:
        keys = list(batch.keys(True, True))
        outputs: dict[str, Tensor] = {}

        def run_flat_step(*tensors: Tensor) -> list[Tensor]:
            outputs.update(self._step(TensorDict(dict(zip(keys, tensors, strict=True)), batch.batch_size)).items())
            return list(outputs.values())

        module = make_fx(run_flat_step)(*map(batch.get, keys))
        self._traces[batch.batch_size] = keys, list(outputs), _optimize_graph(module)
        return outputs


def _optimize_graph(module: GraphModule) -> Callable[..., list[Tensor]]:
    graph, constants = module.graph, {}
    for node in list(graph.nodes):
        name = getattr(node.target, "_opname", None)
        if node.op == "get_attr":
            constants[node.target] = getattr(module, node.target)
        elif name in ("detach", "alias"):
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
    _deduplicate_casts(graph)
    graph.eliminate_dead_code()
    for node in graph.nodes:
        name = getattr(node.target, "_opname", None)
        if name in _TENSOR_METHOD_NAMES and "out" not in node.kwargs:
            node.op, node.target = "call_method", name
        elif name == "_to_copy" and set(node.kwargs) == {"dtype"}:
            node.op, node.target, node.kwargs = "call_method", "to", {**node.kwargs, "copy": True}
    module.recompile()
    vars(module).update(constants)  # Bypasses the slow nn.Module.__getattr__.
    return module.forward


def _deduplicate_casts(graph: Graph) -> None:
    """Reuse each parameter's reduced-precision copy until an operation writes to a parameter or a buffer."""
    casts: dict[tuple[int, Any], Node] = {}
    for node in graph.nodes:
        name = getattr(node.target, "_opname", "")
        if name.startswith(("_fused", "_foreach")) or (name.endswith("_") and node.args[0].op == "get_attr"):
            casts.clear()
        elif name == "_to_copy" and node.args[0].op == "get_attr" and set(node.kwargs) == {"dtype"}:
            weight = getattr(graph.owning_module, node.args[0].target)
            if isinstance(weight, nn.Parameter):
                first_cast = casts.setdefault((id(weight), node.kwargs["dtype"]), node)
                if first_cast is not node:
                    node.replace_all_uses_with(first_cast)


class RecordedUpdate:
    """Replays ``update`` as a trace on the CPU or a CUDA graph on a GPU, and records again when a guard changes.

    Args:
        update: One gradient step from one batch.
        mode: ``"traced"``, ``"compiled"`` (recorded only on a GPU) or ``"eager"`` (never recorded).
        device: Where the update runs.
        optimizer: The optimizer that ``update`` steps. Its state and its parameters' ``requires_grad`` are guarded.
        get_guarded_dicts: Returns the dictionaries, such as ``vars(module)``, whose scalars a recording would freeze.
    """

    def __init__(
        self,
        update: Step,
        mode: str,
        device: torch.device,
        optimizer: torch.optim.Optimizer,
        get_guarded_dicts: Callable[[], list[Mapping[str, Any]]],
    ) -> None:
        self.update, self._mode, self._device = update, mode, device
        self._optimizer, self._get_guarded_dicts = optimizer, get_guarded_dicts
        self.reset()

    def __getstate__(self) -> dict[str, Any]:
        # A copy owns different tensors, so it must record again.
        return {**vars(self), "_replay": None, "_guards": []}

    def reset(self) -> None:
        """Discard the recording."""
        self._replay: Step | None = None

    def __call__(self, batch: TensorDictBase) -> Mapping[str, Tensor]:
        if self._mode == "eager" or (self._mode == "compiled" and self._device.type != "cuda"):
            return self.update(batch)
        # Optimizer.load_state_dict replaces param_groups, together with the tensors of the state.
        groups = self._optimizer.param_groups
        if self._replay is None or groups is not self._groups or self._read_guards() != self._expected_values:
            self._groups: list[dict[str, Any]] = groups
            items = ((values, key, value) for values in self._get_guarded_dicts() for key, value in values.items())
            self._guards = [(values, key) for values, key, value in items if _is_guarded(key, value)]
            self._expected_values: list[Any] = self._read_guards()
            if self._device.type == "cuda":
                self._replay = CudaGraphModule(self.update, in_keys=[], out_keys=[], warmup=3, device=self._device)
            else:
                self._replay = TracedStep(self.update)
        return self._replay(batch)

    def _read_guards(self) -> list[Any]:
        trainable_flags = [parameter.requires_grad for parameter in self._groups[0]["params"]]
        return [values[key] for values, key in self._guards] + trainable_flags


def _is_guarded(key: str, value: Any) -> bool:
    """Check for a public scalar. The optimizer reads ``lr`` from a tensor, so that needs no guard."""
    return (isinstance(value, int | float) and key != "lr" and not key.startswith("_")) or key == "betas"
