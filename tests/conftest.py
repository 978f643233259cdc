import random

import numpy as np
import pytest
import torch

from seren_torchrl.config import presets

torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _seed_generators(monkeypatch):
    torch.manual_seed(0)
    # NumPy's source of entropy, from which every environment that a test leaves unseeded starts.
    monkeypatch.setattr(np.random.bit_generator, "randbits", random.Random(0).getrandbits)


@pytest.fixture
def change_presets(monkeypatch):
    """Return a function that adds a layer of settings to every preset, as a later release might."""
    get_layers = presets.get_layers

    def add_layer(settings):
        monkeypatch.setattr(presets, "get_layers", lambda *args, **kwargs: [*get_layers(*args, **kwargs), settings])

    return add_layer
