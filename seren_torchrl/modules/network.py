"""The interface of ensemble networks, and its implementation for arbitrary modules."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from copy import deepcopy
from threading import RLock

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor, nn
from torch.func import functional_call, stack_module_state

from seren_torchrl._utils.errors import SetupError
from seren_torchrl._utils.references import set_unregistered_references
from seren_torchrl.functional.batching import get_rows, repeat_rows
from seren_torchrl.modules.modes import is_training_pass, use_eval_mode
from seren_torchrl.modules.normalization import InputScaler

type Weights = Sequence[Tensor] | None

# functional_call swaps weights into the template, and a replay buffer may prefetch from another thread.
_TEMPLATE_LOCK = RLock()


class EnsembleNetwork(nn.Module):
    """The base class of networks that evaluate M members in one pass.

    ``forward(*inputs, weights=None, training=False)`` maps ``[rows, ...]`` inputs to ``[M, rows, outputs]``.
    ``weights`` replaces :meth:`get_weights`. Dropout and batch statistics are active only with ``training=True``.

    Attributes:
        num_members: M.
        weight_names: The dotted names of the tensors that a target network copies: parameters, and running statistics.
        scaler: The affine map of the vector inputs, or None.
    """

    num_members: int
    weight_names: list[str]
    scaler: InputScaler | None

    def evaluate(
        self,
        tensordict: TensorDictBase,
        observation_keys: Sequence[NestedKey],
        action_rows: Tensor | None = None,
        *,
        weights: Weights = None,
        training: bool = False,
    ) -> Tensor:
        """Call the network on the observations in ``tensordict``, tiled to the rows of any continuous action."""
        inputs = get_rows(tensordict, observation_keys)
        if action_rows is not None:
            inputs = [*repeat_rows(inputs, action_rows.shape[0]), action_rows]
        return self(*inputs, weights=weights, training=training)

    def get_weights(self) -> list[Tensor]:
        """Return the tensors in ``weight_names``."""
        parameters = self._parameters  # nn.Module.__getattr__ would be a tenth of a small forward pass.
        return [parameters[name] if name in parameters else getattr(self, name) for name in self.weight_names]  # type: ignore[misc]

    def get_detached_weights(self) -> list[Tensor]:
        """Return the current weights, detached from autograd."""
        return [weight.detach() for weight in self.get_weights()]

    def fit_inputs(self, observations: Sequence[Tensor]) -> None:
        """Fit the input scaling to a sample of each observation, ``[rows, ...]``."""
        if self.scaler is not None:
            self.scaler.fit(torch.cat([rows.reshape(len(rows), -1) for rows in observations], 1))

    def get_borrowed_modules(self) -> list[nn.Module]:
        """Return the modules that this network reads but another one owns."""
        return []


class StackedNetworks(EnsembleNetwork):
    """Evaluates modules of one architecture with ``vmap``. It owns and trains stacked copies of their weights."""

    _template: nn.Module
    _eval_template: nn.Module

    def __init__(self, networks: Sequence[nn.Module]) -> None:
        super().__init__()
        if not networks:
            raise SetupError("An ensemble needs at least one member.")
        self.num_members, self.scaler = len(networks), None
        if any(map(nn.parameter.is_lazy, networks[0].parameters())):
            raise SetupError("The networks have uninitialized lazy layers. Call each network once before passing it.")
        if any(getattr(module, "momentum", 0) is None for module in networks[0].modules()):
            raise SetupError("Batch normalization with momentum=None cannot be stacked or traced. Set a momentum.")
        parameters, buffers = stack_module_state(list(networks))
        # vmap cannot run the in-place power iteration of spectral normalization, which keeps the buffer "_u".
        self._supports_vmap = not any(name.endswith("_u") for name in buffers)
        if len(networks) > 1 and all(torch.equal(stacked[0], stacked[1]) for stacked in parameters.values()):
            raise SetupError(
                "The members start with identical weights, so their variance is zero. "
                "Pass separately initialized networks, or a function that creates a new one at each call."
            )
        statistics = {name: buffer for name, buffer in buffers.items() if buffer.is_floating_point()}
        names = {name: f"{index}_{name.replace('.', '_')}" for index, name in enumerate(parameters | buffers)}
        for name, parameter in parameters.items():
            self.register_parameter(names[name], nn.Parameter(parameter.detach(), parameter.requires_grad))
        for name, buffer in buffers.items():
            self.register_buffer(names[name], buffer)
        self.weight_names = [names[name] for name in parameters | statistics]
        self._attribute_names = {name: names[name] for name in parameters | statistics | buffers}
        template = deepcopy(networks[0]).to("meta")
        set_unregistered_references(self, _template=template, _eval_template=deepcopy(template).eval())

    def train(self, mode: bool = True) -> StackedNetworks:
        self._template.train(mode)
        return super().train(mode)

    def forward(self, *inputs: Tensor, weights: Weights = None, training: bool = False) -> Tensor:
        tensors = [getattr(self, name) for name in self._attribute_names.values()]
        if weights is not None:
            tensors[: len(weights)] = weights
        state = dict(zip(self._attribute_names, tensors, strict=True))
        template = self._template if training else self._eval_template

        def run_member(member_state: dict[str, Tensor]) -> Tensor:
            return functional_call(template, member_state, inputs)

        with nullcontext() if torch.compiler.is_compiling() else _TEMPLATE_LOCK:
            # torch.export cannot save a vmap.
            if self.num_members > 1 and self._supports_vmap and not torch.compiler.is_exporting():
                return torch.vmap(run_member, randomness="different")(state)
            members = ({name: tensor[index] for name, tensor in state.items()} for index in range(self.num_members))
            return torch.stack([run_member(member_state) for member_state in members])


def evaluate_network(network: nn.Module, tensordict: TensorDictBase, observation_keys: Sequence[NestedKey]) -> Tensor:
    """Call any module on the observations in ``tensordict``, as rows, in evaluation mode outside a training pass."""
    training = is_training_pass(tensordict)
    if isinstance(network, EnsembleNetwork):
        return network.evaluate(tensordict, observation_keys, training=training)
    with use_eval_mode(network, not training):
        return network(*get_rows(tensordict, observation_keys))


def find_networks(module: nn.Module) -> Iterator[EnsembleNetwork]:
    """Yield the outermost ensemble networks in ``module``. A shared network is yielded once for each parent."""
    if isinstance(module, EnsembleNetwork):
        yield module
    else:
        for child in module.children():
            yield from find_networks(child)


def copy_and_reinitialize[Network: nn.Module](network: Network) -> Network:
    """Return a copy of ``network`` with newly sampled weights. Borrowed modules stay shared."""
    borrowed = {id(module): module for child in find_networks(network) for module in child.get_borrowed_modules()}
    network_copy = deepcopy(network, borrowed)
    # Children first, so that a parent's reset_parameters takes precedence.
    for module in reversed(list(network_copy.modules())):
        if hasattr(module, "reset_parameters"):
            module.reset_parameters()  # type: ignore[operator]
    return network_copy


def freeze_parameters[Network: nn.Module](network: Network) -> Network:
    """Turn the parameters of ``network`` into buffers, which optimizers and ``requires_grad_`` ignore."""
    for module in network.modules():
        for name, parameter in list(module.named_parameters(recurse=False)):
            delattr(module, name)
            module.register_buffer(name, parameter.detach())
    return network
