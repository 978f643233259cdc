"""An ensemble trunk on a shared image encoder."""

from collections.abc import Sequence
from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor, nn
from torchrl.data import TensorSpec

from seren_torchrl._utils.errors import SetupError
from seren_torchrl._utils.references import set_unregistered_references
from seren_torchrl.functional.batching import flatten_batch, get_rows, repeat_rows
from seren_torchrl.functional.images import is_image
from seren_torchrl.modules.encoders import ConvEncoder, EncoderFactory, ImageEncoder, ModuleEncoder
from seren_torchrl.modules.mlp import MemberFactory, make_trunk
from seren_torchrl.modules.network import EnsembleNetwork, Weights


class EnsembleCNN(EnsembleNetwork):
    """Evaluates an ensemble whose members share one encoder for each image (the paper's Table 3).

    It maps ``*observations`` and any continuous action, each ``[rows, ...]``, to ``[num_members, rows, out_features]``.
    Images may have either channel order. The other inputs are concatenated with the image features.

    Args:
        observation_specs: The unbatched spec of each observation, in input order.
        out_features: As for :class:`EnsembleMLP`, like ``hidden``, ``num_members``, ``dueling`` and ``scale_inputs``.
        action_size: The size of the continuous action that a critic takes, or 0.
        encoder_of: A network whose encoder to read, in place of creating one. No gradient reaches it from here.
        make_member: Creates one member of the trunk from ``(in_features, out_features)``. By default, a ReLU network.
        make_encoder: Creates an image's encoder from its number of planes. By default, three convolutions.

    Examples:
        >>> from torchrl.data import Unbounded
        >>> screen = Unbounded((4, 84, 84), dtype=torch.uint8)
        >>> exploiter = EnsembleCNN([screen], 6, num_members=3, dueling=True)
        >>> explorer = EnsembleCNN([screen], 6, encoder_of=exploiter)
        >>> exploiter(screen.zero((5,))).shape, explorer(screen.zero((5,))).shape
        (torch.Size([3, 5, 6]), torch.Size([1, 5, 6]))
    """

    encoder: ImageEncoder

    def __init__(
        self,
        observation_specs: Sequence[TensorSpec],
        out_features: int,
        *,
        action_size: int = 0,
        encoder_of: EnsembleCNN | None = None,
        hidden: Sequence[int] = (256,),
        num_members: int = 1,
        dueling: bool = False,
        scale_inputs: bool = True,
        make_member: MemberFactory | None = None,
        make_encoder: EncoderFactory | None = None,
    ) -> None:
        super().__init__()
        specs = dict(enumerate(observation_specs))
        image_specs = {index: spec for index, spec in specs.items() if is_image(spec.shape, spec.dtype)}
        if not image_specs:
            raise SetupError("None of the observations is an image of at least 16 pixels per side. Use EnsembleMLP.")
        self._image_indices = list(image_specs)
        self._vector_indices = [index for index in specs if index not in image_specs]
        self.num_members, self.owns_encoder = num_members, encoder_of is None
        if encoder_of is not None:
            encoder = encoder_of.encoder
        else:
            encoder = ConvEncoder(image_specs) if make_encoder is None else ModuleEncoder(image_specs, make_encoder)
        vector_size = sum(specs[index].shape.numel() for index in self._vector_indices)
        options: dict[str, Any] = {"num_members": num_members, "dueling": dueling, "scale_inputs": scale_inputs}
        in_features = vector_size + encoder.out_features + action_size
        self.trunk = make_trunk(in_features, out_features, hidden=hidden, make_member=make_member, **options)
        set_unregistered_references(self, scaler=self.trunk.scaler)
        self.weight_names = [f"trunk.{name}" for name in self.trunk.weight_names]
        if self.owns_encoder:
            self.encoder = encoder
            self.weight_names += [f"encoder.{name}" for name in encoder.weight_names]
        else:
            set_unregistered_references(self, encoder=encoder)

    def get_weights(self) -> list[Tensor]:
        return self.trunk.get_weights() + (self.encoder.get_weights() if self.owns_encoder else [])

    def get_borrowed_modules(self) -> list[nn.Module]:
        return [] if self.owns_encoder else [self.encoder]

    def fit_inputs(self, observations: Sequence[Tensor]) -> None:
        if self._vector_indices:
            self.trunk.fit_inputs([observations[index] for index in self._vector_indices])
        if self.owns_encoder:
            self.encoder.fit_inputs([observations[index] for index in self._image_indices])

    def forward(self, *inputs: Tensor, weights: Weights = None, training: bool = False) -> Tensor:
        features = self._encode_images([inputs[index] for index in self._image_indices], weights, training)
        actions = inputs[len(self._image_indices) + len(self._vector_indices) :]
        return self._run_trunk(
            [*(inputs[index] for index in self._vector_indices), features, *actions], weights, training
        )

    def evaluate(
        self,
        tensordict: TensorDictBase,
        observation_keys: Sequence[NestedKey],
        action_rows: Tensor | None = None,
        *,
        weights: Weights = None,
        training: bool = False,
    ) -> Tensor:
        batch_size, image_keys = tensordict.batch_size, [observation_keys[index] for index in self._image_indices]

        def compute_features() -> Tensor:
            return self._encode_images(get_rows(tensordict, image_keys), weights, training).reshape(*batch_size, -1)

        if self.owns_encoder and (weights is not None or training or torch.is_grad_enabled()):
            features = compute_features()
        else:
            features = self.encoder.cache_entry.get_or_compute(tensordict, image_keys, compute_features)
        inputs = get_rows(tensordict, [observation_keys[index] for index in self._vector_indices])
        inputs.append(flatten_batch(features, batch_size))
        if action_rows is not None:
            inputs = [*repeat_rows(inputs, action_rows.shape[0]), action_rows]
        return self._run_trunk(inputs, weights, training)

    def _encode_images(self, images: Sequence[Tensor], weights: Weights, training: bool) -> Tensor:
        if not self.owns_encoder:
            with torch.no_grad():
                return self.encoder(*images)
        encoder_weights = None if weights is None else weights[len(self.trunk.weight_names) :]
        return self.encoder(*images, weights=encoder_weights, training=training)

    def _run_trunk(self, inputs: Sequence[Tensor], weights: Weights, training: bool) -> Tensor:
        trunk = self.trunk
        return trunk(
            *inputs, weights=None if weights is None else weights[: len(trunk.weight_names)], training=training
        )


def make_network(
    observation_specs: Sequence[TensorSpec],
    out_features: int,
    *,
    action_size: int = 0,
    encoder_of: Any = None,
    make_encoder: EncoderFactory | None = None,
    **options: Any,
) -> EnsembleNetwork:
    """Create an :class:`EnsembleCNN` if an observation is an image, and otherwise only its trunk."""
    if any(is_image(spec.shape, spec.dtype) for spec in observation_specs):
        options |= {"action_size": action_size, "encoder_of": encoder_of, "make_encoder": make_encoder}
        return EnsembleCNN(observation_specs, out_features, **options)
    return make_trunk(sum(spec.shape.numel() for spec in observation_specs) + action_size, out_features, **options)
