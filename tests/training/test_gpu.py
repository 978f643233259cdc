"""Every recipe, method and source through ``train`` on a GPU."""

import pytest
import torch

from seren_torchrl import train
from seren_torchrl.training.checkpoints import Checkpoints
from tests.helpers import DEVICES, add_small_settings

CASES = [
    *(("CartPole-v1", {"method": name}) for name in ("bootstrapped", "paper", "random_switch", "rnd")),
    *(("DeepSea-v0", {"uncertainty": name}) for name in ("value", "counts", "episodic", "dynamics")),
    *(("Pendulum-v1", {"method": name}) for name in ("seren", "base", "intrinsic", "paper")),
    ("Pendulum-v1", {"learner": "td3", "uncertainty": "latent", "cost": "target_rate"}),
    ("Hopper-v5", {}),
    ("MiniGrid-DoorKey-5x5-v0", {}),
    ("ALE/Breakout-v5", {}),
]


@pytest.mark.parametrize("device", DEVICES[1:])
@pytest.mark.parametrize(("env", "settings"), CASES, ids=str)
def test_captured_run_matches_eager_run(env, settings, device, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    evaluation = {"interval": 0, "episodes": 1, "max_steps": 5, "final_frames": 0}
    short_run = {"frames": 150, "warmup_frames": 50, "round_frames": 10, "buffer_size": 120, "eval": evaluation}
    settings = add_small_settings(env, {**short_run, **settings, "device": device, "progress": False})

    def train_weights(mode):
        assert train(env, out=tmp_path / mode, update_mode=mode, **settings)["updates"] > 3  # Past the capture.
        return Checkpoints(tmp_path / mode / "checkpoints").load("agent")["agent"]

    torch.testing.assert_close(train_weights("traced"), train_weights("eager"), atol=1e-4, rtol=1e-3)
