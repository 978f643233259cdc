import torch

from seren_torchrl.modules.normalization import InputScaler
from tests.helpers import assert_close


def test_scaler_standardizes_features_and_keeps_action_bounds():
    scaler = InputScaler(3)
    scaler.set_bounds(torch.tensor([0.0]), torch.tensor([100.0]))
    scaler.fit(torch.tensor([[1000.0, 0.001], [3000.0, 0.003]]), std=1)
    assert_close(scaler(torch.tensor([[3000, 0.001, 75]])), [[1, -1, 0.5]])


def test_scaler_bounds_gain_of_rare_and_constant_features():
    sample = torch.cat([torch.eye(4)[[0] * 50 + [1] * 49 + [2]], torch.full((100, 1), 1e4)], 1)
    scaler = InputScaler(5)
    scaler.fit(sample)
    assert len(scaler.gain[:4].unique()) == 1
    assert scaler(torch.tensor([[0, 0, 0, 1, 2e4]])).abs().max() < 4
