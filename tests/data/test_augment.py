import pytest
import torch
from tensordict import TensorDict

from seren_torchrl import IntensityTransform, RandomShiftTransform


def make_batch(image, rows):
    images = image.expand(rows, *image.shape)
    return TensorDict({"observation": images, "next": {"observation": images}}, [rows])


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_intensity_scales_each_image_by_clipped_normal(dtype):
    batch = make_batch(torch.full((2, 16, 16), 200, dtype=dtype), 4000).clone()
    result = IntensityTransform()(batch)
    noise = (result["observation"].flatten(1) / 200 - 1) / 0.05
    assert (noise == noise[:, :1]).all()
    assert (noise.min().item(), noise.max().item()) == pytest.approx((-2, 2), abs=1e-4)
    assert noise.std().item() == pytest.approx(0.959, abs=0.03)  # The standard deviation of a normal clipped at ±2.
    assert (result["observation"] != result["next", "observation"]).float().mean() > 0.99
    assert (batch["observation"] == 200).all()


@pytest.mark.parametrize("channels_last", [False, True])
def test_shift_moves_channels_together_with_edge_padding(channels_last):
    coordinates = torch.arange(20, dtype=torch.uint8)
    image = torch.stack(
        torch.meshgrid(coordinates, coordinates[:18], indexing="ij")
    )  # Each pixel holds its row and column.
    shifted = RandomShiftTransform(2)(make_batch(image.movedim(0, -1) if channels_last else image, 400))["observation"]
    shifted = (shifted.movedim(-1, 1) if channels_last else shifted).long()
    offsets = shifted[:, :, 10:11, 10:11] - 10
    assert len(offsets.flatten(1).unique(dim=0)) == 25
    assert torch.equal(shifted, (image + offsets).clamp(min=0).minimum(torch.tensor([19, 17]).view(2, 1, 1)))
