"""Ensemble trunks for vector inputs."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import prod
from typing import Any

import torch
from torch import Tensor, nn

from seren_torchrl._accelerated.fused_mlp import run_stacked_mlp
from seren_torchrl._utils.errors import SetupError
from seren_torchrl.modules.modes import use_eval_mode
from seren_torchrl.modules.network import EnsembleNetwork, StackedNetworks, Weights
from seren_torchrl.modules.normalization import InputScaler

#: Creates one member from ``(in_features, out_features)``, as ``torchrl.modules.MLP`` does.
type MemberFactory = Callable[[int, int], nn.Module]

#: With its gradient, Adam's moments and a target copy, an ensemble of this size takes 5 GB.
MAX_PARAMETERS = 250_000_000


class VectorEnsemble(EnsembleNetwork):
    """Flattens, concatenates and scales its inputs, runs the members, and combines any dueling outputs."""

    def __init__(self, in_features: int, *, num_members: int, dueling: bool, scale_inputs: bool) -> None:
        super().__init__()
        self.num_members = num_members
        self.dueling = dueling
        self.scaler = InputScaler(in_features) if scale_inputs else None

    def run_members(self, features: Tensor, weights: Sequence[Tensor], training: bool) -> Tensor:
        """Map ``features [rows, in_features]`` to ``[M, rows, out_features + dueling]``."""
        raise NotImplementedError

    def forward(self, *inputs: Tensor, weights: Weights = None, training: bool = False) -> Tensor:
        flat_inputs = [rows if rows.ndim == 2 else rows.reshape(rows.shape[0], -1) for rows in inputs]
        weights = self.get_weights() if weights is None else weights
        features, scaler = torch.cat(flat_inputs, 1) if len(flat_inputs) > 1 else flat_inputs[0], self.scaler
        if features.dtype != weights[0].dtype:
            features = features.to(weights[0].dtype)
        outputs = self.run_members(features if scaler is None else scaler(features), weights, training)
        if self.dueling:
            value, advantage = outputs.split([1, outputs.shape[-1] - 1], -1)
            outputs = advantage + (value - advantage.mean(-1, keepdim=True))
        return outputs


class EnsembleMLP(VectorEnsemble):
    """Evaluates ``num_members`` independent ReLU networks with one batched matrix product per layer.

    Inputs ``[rows, ...]`` are flattened, concatenated and passed through ``scaler``. The output is
    ``[num_members, rows, out_features]``. Under ``torch.autocast`` the hidden layers run in reduced precision and the
    output layer in float32, because bfloat16's rounding error would exceed the members' disagreement. Only first
    derivatives are supported.

    Args:
        in_features: The total size of the inputs.
        out_features: The number of discrete actions, or 1 for a critic of continuous actions.
        hidden: The widths of the hidden layers.
        num_members: M.
        dueling: Whether the output is ``V + A - mean(A)`` (Wang et al., 2016).
        scale_inputs: Whether to create a ``scaler``, which is the identity until ``fit_inputs`` is called.

    Examples:
        >>> network = EnsembleMLP(4 + 2, 1, hidden=(32, 32), num_members=3)
        >>> network(torch.randn(5, 4), torch.randn(5, 2)).shape
        torch.Size([3, 5, 1])
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        hidden: Sequence[int] = (64, 64),
        num_members: int = 1,
        dueling: bool = False,
        scale_inputs: bool = True,
    ) -> None:
        super().__init__(in_features, num_members=num_members, dueling=dueling, scale_inputs=scale_inputs)
        layer_shapes = list(pairwise([in_features, *hidden, out_features + dueling]))
        if (parameter_count := num_members * sum(map(prod, layer_shapes))) > MAX_PARAMETERS:
            raise SetupError(
                f"{num_members} member(s) with {in_features:,} inputs and hidden={list(hidden)} have "
                f"{parameter_count:,} parameters. The limit is {MAX_PARAMETERS:,}: reduce members or hidden."
            )
        for index, (fan_in, width) in enumerate(layer_shapes):
            self.register_parameter(f"weight_{index}", nn.Parameter(torch.empty(num_members, width, fan_in)))
            self.register_parameter(f"bias_{index}", nn.Parameter(torch.empty(num_members, 1, width)))
        self.weight_names = [name for name, _ in self.named_parameters()]
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Initialize each member as ``nn.Linear`` does."""
        initialize_layers(self.get_weights())

    def run_members(self, features: Tensor, weights: Sequence[Tensor], training: bool) -> Tensor:
        return run_stacked_mlp(features, weights)


class ModuleEnsemble(VectorEnsemble):
    """An ensemble like :class:`EnsembleMLP` whose members come from ``make_member(in_features, out_features)``."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        make_member: MemberFactory,
        *,
        num_members: int = 1,
        dueling: bool = False,
        scale_inputs: bool = True,
    ) -> None:
        super().__init__(in_features, num_members=num_members, dueling=dueling, scale_inputs=scale_inputs)
        members = [make_member(in_features, out_features + dueling) for _ in range(num_members)]
        for member in members:
            with torch.no_grad(), use_eval_mode(member):  # Initializes lazy layers.
                member(torch.zeros(2, in_features))
        self.members = StackedNetworks(members)
        self.weight_names = [f"members.{name}" for name in self.members.weight_names]

    def get_weights(self) -> list[Tensor]:
        return self.members.get_weights()

    def run_members(self, features: Tensor, weights: Sequence[Tensor], training: bool) -> Tensor:
        # bfloat16 outputs would have a rounding error above the members' disagreement.
        with torch.autocast(features.device.type, enabled=False):
            return self.members(features, weights=weights, training=training)


def make_trunk(
    in_features: int,
    out_features: int,
    *,
    hidden: Sequence[int],
    make_member: MemberFactory | None = None,
    **options: Any,
) -> VectorEnsemble:
    """Create a :class:`ModuleEnsemble` if ``make_member`` is given, and otherwise an :class:`EnsembleMLP`."""
    if make_member is not None:
        return ModuleEnsemble(in_features, out_features, make_member, **options)
    return EnsembleMLP(in_features, out_features, hidden=hidden, **options)


def initialize_layers(weights: Sequence[Tensor]) -> None:
    """Fill alternating weights and biases uniformly within ``±1 / √fan_in``."""
    for weight, bias in zip(weights[::2], weights[1::2], strict=True):
        bound = (weight.numel() // bias.numel()) ** -0.5
        nn.init.uniform_(weight, -bound, bound)
        nn.init.uniform_(bias, -bound, bound)
