"""Networks with mode-dependent layers, which other processes can import."""

from torch import nn


def make_mlp(in_features, out_features, dropout=0.2):
    """Return an MLP with BatchNorm, LayerNorm and dropout."""
    hidden_layers = [nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(dropout), nn.Linear(8, 8), nn.LayerNorm(8), nn.ReLU()]
    return nn.Sequential(nn.Linear(in_features, 8), *hidden_layers, nn.Linear(8, out_features))


def make_encoder(channel_count):
    layers = [nn.Conv2d(channel_count, 2, 5, stride=4), nn.BatchNorm2d(2), nn.ReLU(), nn.Dropout(0.1)]
    return nn.Sequential(*layers, nn.Flatten())
