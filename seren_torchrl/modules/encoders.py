"""Image encoders, which all members of an ensemble share."""

from collections.abc import Callable, Mapping, Sequence
from math import prod

import torch
from torch import Tensor, nn
from torchrl.data import TensorSpec

from seren_torchrl._accelerated.fused_mlp import get_compute_dtype
from seren_torchrl.functional.images import get_planes_shape, to_planes
from seren_torchrl.modules.cache import CacheEntry
from seren_torchrl.modules.mlp import initialize_layers
from seren_torchrl.modules.modes import use_eval_mode
from seren_torchrl.modules.network import StackedNetworks, Weights

#: Creates the encoder of one image from its number of planes, as ``torchrl.modules.ConvNet`` does.
type EncoderFactory = Callable[[int], nn.Module]

# (channels, kernel size, stride) of each layer. Those of the paper's Table 3 need 36 pixels per side.
_LAYERS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
_SMALL_LAYERS = ((32, 4, 2), (64, 3, 1), (64, 3, 1))
_TARGET_SIDE = 84


class ImageEncoder(nn.Module):
    """Maps images ``[rows, ...]`` to concatenated features ``[rows, out_features]``, with one network per image.

    Args:
        image_specs: The spec of each image, by its index among the observations.

    Attributes:
        pixel_scale: What each image is divided by: 255 for uint8, else 1, until :meth:`fit_inputs` is called.
        weight_names: The dotted names of the tensors that a target network copies.
    """

    pixel_scale: Tensor
    out_features: int
    weight_names: list[str]

    def __init__(self, image_specs: Mapping[int, TensorSpec]) -> None:
        super().__init__()
        self.shapes = {index: tuple(spec.shape) for index, spec in image_specs.items()}
        scales = [255.0 if spec.dtype == torch.uint8 else 1.0 for spec in image_specs.values()]
        self.register_buffer("pixel_scale", torch.tensor(scales))
        self.cache_entry = CacheEntry()

    def get_weights(self) -> list[Tensor]:
        """Return the tensors in ``weight_names``. Every image has equally many."""
        return [getattr(self, name) for name in self.weight_names]

    def encode_planes(self, planes: Tensor, position: int, weights: Sequence[Tensor], training: bool) -> Tensor:
        """Map the unscaled ``planes [rows, planes, H, W]`` of the image at ``position`` to ``[rows, features]``."""
        raise NotImplementedError

    def forward(self, *images: Tensor, weights: Weights = None, training: bool = False) -> Tensor:
        weights = self.get_weights() if weights is None else weights
        features, count = [], len(weights) // len(images)
        for position, (image, shape) in enumerate(zip(images, self.shapes.values(), strict=True)):
            image_weights = weights[position * count : (position + 1) * count]
            features.append(self.encode_planes(to_planes(image, shape), position, image_weights, training))
        return torch.cat(features, 1) if len(features) > 1 else features[0]

    def fit_inputs(self, images: Sequence[Tensor]) -> None:
        """Set ``pixel_scale`` to the largest magnitude in the sample of each image."""
        for position, image in enumerate(images):
            if peak := max(abs(float(extreme)) for extreme in image.aminmax()):
                self.pixel_scale[position] = peak


class ConvEncoder(ImageEncoder):
    """Applies the three convolutions of the paper's Table 3 (Mnih et al., 2015).

    Images under 36 pixels per side get smaller kernels. Those of 168 or more are first average-pooled towards 84.
    """

    def __init__(self, image_specs: Mapping[int, TensorSpec]) -> None:
        super().__init__(image_specs)
        self._layouts = [_select_layout(shape) for shape in self.shapes.values()]
        self.out_features = 0
        for (image_index, shape), (pool_size, layers) in zip(self.shapes.items(), self._layouts, strict=True):
            in_channels, *sides = get_planes_shape(shape)
            sides = [side // pool_size for side in sides]
            for layer_index, (channels, kernel_size, stride) in enumerate(layers):
                # Channels last, the layout in which the convolutions and their gradients are fastest.
                kernel = torch.empty(channels, kernel_size, kernel_size, in_channels)
                self.register_parameter(f"kernel_{image_index}_{layer_index}", nn.Parameter(kernel))
                self.register_parameter(f"kernel_bias_{image_index}_{layer_index}", nn.Parameter(torch.empty(channels)))
                in_channels, sides = channels, [(side - kernel_size) // stride + 1 for side in sides]
            self.out_features += in_channels * prod(sides)
        self.weight_names = [name for name, _ in self.named_parameters()]
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Initialize each layer as ``nn.Conv2d`` does."""
        initialize_layers(self.get_weights())

    def encode_planes(self, planes: Tensor, position: int, weights: Sequence[Tensor], training: bool) -> Tensor:
        pool_size, layers = self._layouts[position]
        dtype = get_compute_dtype(weights[0])
        x = planes.to(dtype)
        if not x.is_contiguous(memory_format=torch.channels_last):
            x = torch.stack(x.unbind(1), -1).movedim(-1, 1)  # Four times as fast as Tensor.contiguous.
        x = nn.functional.avg_pool2d(x, pool_size) if pool_size > 1 else x
        kernels = [weights[0] / self.pixel_scale[position], *weights[2::2]]  # Cheaper than dividing the images.
        for kernel, bias, (_, _, stride) in zip(kernels, weights[1::2], layers, strict=True):
            x = nn.functional.conv2d(x, kernel.to(dtype).permute(0, 3, 1, 2), bias.to(dtype), stride).relu_()
        return x.permute(0, 2, 3, 1).flatten(1)


class ModuleEncoder(ImageEncoder):
    """Encodes each image with ``make_encoder(plane_count)``, which takes float32 ``[rows, planes, H, W]``."""

    def __init__(self, image_specs: Mapping[int, TensorSpec], make_encoder: EncoderFactory) -> None:
        super().__init__(image_specs)
        self._networks, self.out_features, self.weight_names = [], 0, []
        for image_index, shape in self.shapes.items():
            example = torch.zeros(1, *get_planes_shape(shape))
            module = make_encoder(example.shape[1])
            with torch.no_grad(), use_eval_mode(module):  # Also initializes lazy layers.
                self.out_features += module(example).numel()
            network = StackedNetworks([module])
            self.add_module(f"image_{image_index}", network)
            self._networks.append(network)
            self.weight_names += [f"image_{image_index}.{name}" for name in network.weight_names]

    def get_weights(self) -> list[Tensor]:
        return [weight for network in self._networks for weight in network.get_weights()]

    def encode_planes(self, planes: Tensor, position: int, weights: Sequence[Tensor], training: bool) -> Tensor:
        network = self._networks[position]
        return network(planes / self.pixel_scale[position], weights=weights, training=training)[0].flatten(1)


def _select_layout(shape: Sequence[int]) -> tuple[int, Sequence[tuple[int, int, int]]]:
    """Return the average-pooling size and the layers for an image of ``shape``."""
    side = min(get_planes_shape(shape)[1:])
    return max(1, side // _TARGET_SIDE), _LAYERS if side >= 36 else _SMALL_LAYERS
