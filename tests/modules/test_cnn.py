from copy import deepcopy

import pytest
import torch
from torch import nn
from torchrl.data import Unbounded

from seren_torchrl import EnsembleCNN, SetupError
from seren_torchrl.functional.images import is_image
from tests.helpers import assert_close

IMAGE_SPEC = Unbounded((4, 84, 84), dtype=torch.uint8)


def sample_images(*shape):
    return torch.randint(256, shape, dtype=torch.uint8)


def test_cnn_members_match_table_3_architecture():
    network, images = EnsembleCNN([IMAGE_SPEC], 6, num_members=3, dueling=True), sample_images(2, 4, 84, 84)
    layers = [nn.Conv2d(4, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3, 1)]
    features = images / 255
    for index, layer in enumerate(layers):
        kernel, bias = getattr(network.encoder, f"kernel_0_{index}"), getattr(network.encoder, f"kernel_bias_0_{index}")
        layer.load_state_dict({"weight": kernel.permute(0, 3, 1, 2), "bias": bias})
        assert kernel.abs().max().item() == pytest.approx(kernel[0].numel() ** -0.5, rel=0.01)
        features = layer(features).relu()
    assert network.trunk.weight_0.shape == (3, 256, 3136)
    features = (features.movedim(1, -1).flatten(1) @ network.trunk.weight_0.mT + network.trunk.bias_0).relu()
    value, advantage = (features @ network.trunk.weight_1.mT + network.trunk.bias_1).split([1, 6], -1)
    assert_close(network(images), value + advantage - advantage.mean(-1, keepdim=True))


@pytest.mark.parametrize("image_size", [(16, 16), (35, 40), (36, 36), (96, 96), (210, 160), (400, 600)])
def test_cnn_values_are_independent_of_channel_order(image_size):
    networks = []
    for shape in ((3, *image_size), (*image_size, 3)):
        torch.manual_seed(0)
        networks.append(EnsembleCNN([Unbounded(shape, dtype=torch.uint8)], 2, hidden=[4]))
    images = sample_images(2, 3, *image_size)
    assert_close(networks[0](images), networks[1](images.movedim(1, -1)))
    assert networks[0].trunk.weight_0.shape[-1] < 25_000


def test_cnn_borrowed_encoder_is_shared_detached_and_deep_copied():
    owner = EnsembleCNN([IMAGE_SPEC], 2, hidden=[4])
    networks = nn.ModuleList([owner, EnsembleCNN([IMAGE_SPEC], 2, hidden=[4], encoder_of=owner)])
    images = sample_images(2, 4, 84, 84)
    networks_copy, initial_values = deepcopy(networks), networks[1](images)
    initial_values.sum().backward()
    assert all(weight.grad is None for weight in owner.parameters())
    assert [name for name, _ in networks[1].named_parameters()] == [
        f"trunk.{kind}_{index}" for index in (0, 1) for kind in ("weight", "bias")
    ]
    owner.encoder.reset_parameters()
    assert not torch.equal(networks[1](images), initial_values)
    assert torch.equal(networks_copy[1](images), initial_values)


def test_cnn_fit_inputs_makes_values_scale_invariant():
    def compute_values(pixel_scale, vector_scale):
        torch.manual_seed(0)
        network = EnsembleCNN([Unbounded((20, 20, 1)), Unbounded((2,))], 1, action_size=3)
        observations = torch.rand(9, 20, 20, 1) * pixel_scale, torch.randn(9, 2) * vector_scale
        network.fit_inputs(observations)
        return network(*observations, torch.rand(9, 3))

    assert_close(compute_values(255, 1e4), compute_values(1, 1))


def test_is_image_classifies_specs_and_cnn_rejects_vectors():
    assert all(is_image(shape, torch.uint8) for shape in [(84, 84), (4, 84, 84), (96, 96, 3), (4, 64, 64, 3)])
    assert not any(is_image(shape, torch.uint8) for shape in [(128,), (7, 7, 3), (19, 19, 21), (25, 25, 21), (4, 128)])
    assert not is_image((50, 50), torch.float32)
    with pytest.raises(SetupError, match="EnsembleMLP"):
        EnsembleCNN([Unbounded((4,))], 2)
