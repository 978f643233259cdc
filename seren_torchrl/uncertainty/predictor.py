"""The networks of the learned sources, which map a state and an action to a vector."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from tensordict import NestedKey
from torch import Tensor, nn
from torchrl.data import TensorSpec

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.functional.batching import flatten_batch, repeat_rows
from seren_torchrl.functional.ensemble import gather_action
from seren_torchrl.functional.images import is_image
from seren_torchrl.modules.action_space import ActionSpace
from seren_torchrl.modules.cnn import make_network

type Specs = Mapping[NestedKey, TensorSpec]


class Predictor(nn.Module):
    """Predicts ``width`` numbers per member for a state and an action. Each discrete action has its own outputs."""

    def __init__(self, input_specs: Sequence[TensorSpec], action_spec: TensorSpec, width: int, **options: Any) -> None:
        super().__init__()
        actions = self.actions = ActionSpace(action_spec)
        self.width = width
        out_features, action_size = (width * actions.size, 0) if actions.discrete else (width, actions.size)
        self.network = make_network(input_specs, out_features, action_size=action_size, **options)
        if action_size and self.network.scaler is not None:
            self.network.scaler.set_bounds(actions.low, actions.high)

    def apply_he_scaling(self) -> None:
        """Scale the initial weights as in He et al. (2015). At the default scale the outputs are almost constant."""
        for matrix in self.network.get_detached_weights()[::2]:
            matrix.mul_(6**0.5)

    def forward(self, inputs: list[Tensor], batch_size: torch.Size, action: Tensor | None, *, detach: bool) -> Tensor:
        """Predict ``[M, *batch, A, width]`` for discrete actions, or else ``[M, *lead, *batch, 1, width]``.

        ``inputs`` are ``[rows, ...]``. With ``detach``, no gradient reaches the weights.
        """
        if not self.actions.discrete:
            if action is None:
                raise SetupError("The uncertainty of a continuous action needs that action.")
            batch_size = self.actions.get_batch_shape(action)
            inputs = [*repeat_rows(inputs, batch_size.numel()), flatten_batch(action, batch_size)]
        outputs = self.network(*inputs, weights=self.network.get_detached_weights() if detach else None)
        return outputs.reshape(len(outputs), *batch_size, -1, self.width)

    def gather_action(self, values: Tensor, action: Tensor | None) -> Tensor:
        """Select a discrete ``action`` from ``values [*batch, A]``. Otherwise return ``values`` unchanged."""
        if action is None or not self.actions.discrete:
            return values
        return gather_action(values.unsqueeze(0), self.actions.to_index(action)).squeeze(0)

    def predict_executed(self, inputs: list[Tensor], batch_size: torch.Size, action: Tensor) -> Tensor:
        """Predict ``[M, *batch, width]`` for ``action [*batch, ...]``, with gradients for the weights."""
        outputs = self(inputs, batch_size, action, detach=False)
        if self.actions.discrete:
            index = self.actions.to_index(action).unsqueeze(-1)
            outputs = outputs.gather(-2, index.expand(len(outputs), *batch_size, 1, self.width))
        return outputs.squeeze(-2)


def get_vector_size(specs: Specs, source_name: str) -> int:
    """Return the total size of the observations that a source predicts. Raise ``SetupError`` for an image."""
    for key, spec in specs.items():
        if is_image(spec.shape, spec.dtype):
            raise SetupError(
                f"{source_name} predicts observations, and '{key}' is an image. Use uncertainty=rnd or value."
            )
    return sum(spec.shape.numel() for spec in specs.values())
