import pytest
import torch

from seren_torchrl import EnsembleMLP
from seren_torchrl._accelerated.fused_mlp import run_stacked_mlp
from tests.helpers import assert_close


def run_reference_mlp(x, weights):
    for matrix, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        x = (x @ matrix.mT + bias).relu()
    return x @ weights[-2].mT + weights[-1]


def compute_outputs_and_gradients(function, x, weights):
    output = function(x, weights)
    output_gradient = torch.linspace(0.5, 1, output.numel()).view_as(output) / len(x)
    return [output, *torch.autograd.grad(output, [x, *weights], output_gradient)]


@pytest.mark.parametrize(
    ("member_count", "row_count", "hidden", "output_size"),
    [(1, 1, (), 1), (3, 7, (5,), 1), (2, 4, (6, 5, 4), 3), (2, 256, (256, 128), 1), (1, 128, (256, 256), 12)],
)
def test_stacked_mlp_values_and_gradients_match_autograd(member_count, row_count, hidden, output_size):
    weights = list(EnsembleMLP(9, output_size, hidden=hidden, num_members=member_count).parameters())
    x = torch.randn(row_count, 9, requires_grad=True)
    torch.testing.assert_close(
        compute_outputs_and_gradients(run_stacked_mlp, x, weights),
        compute_outputs_and_gradients(run_reference_mlp, x, weights),
    )


def test_stacked_mlp_bfloat16_gradients_approximate_float32():
    weights = list(EnsembleMLP(9, 1, hidden=(64, 64), num_members=2).parameters())
    x = torch.randn(128, 9, requires_grad=True)
    bfloat16_results = compute_outputs_and_gradients(torch.autocast("cpu", torch.bfloat16)(run_stacked_mlp), x, weights)
    float32_results = compute_outputs_and_gradients(run_reference_mlp, x, weights)
    for actual, expected in zip(bfloat16_results, float32_results, strict=True):
        assert actual.dtype == torch.float32
        assert 0 <= (actual - expected).norm() < 0.1 * expected.norm()
    assert not torch.equal(bfloat16_results[0], run_stacked_mlp(x, weights))


def test_mlp_output_layer_keeps_float32_precision_under_autocast():
    network, x = EnsembleMLP(3, 1), torch.randn(32, 3)
    network.bias_2.data += 1000  # bfloat16 has a resolution of 4 at 1000.
    with torch.autocast("cpu", torch.bfloat16):
        bfloat16_results = network(x)
    assert_close(bfloat16_results, network(x), atol=0.01, rtol=0)


def test_dueling_mlp_adds_value_to_centered_advantages():
    network = EnsembleMLP(1, 2, hidden=(), dueling=True)
    network.bias_0.data = torch.tensor([[[10.0, 1.0, 3.0]]])
    assert_close(network(torch.zeros(1, 1)), [[[9, 11]]])
