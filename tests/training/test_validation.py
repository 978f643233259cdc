"""A run that fails names the cause and keeps its last checkpoint."""

import math

import gymnasium as gym
import numpy as np
import pytest

from seren_torchrl import SerenError, SetupError, load_agent, train
from tests.helpers import SMALL_SETTINGS, FixedLengthEnv


class FailingEnv(FixedLengthEnv):
    """Applies ``fault`` to the outputs of its 67th step."""

    def __init__(self, fault):
        super().__init__(episode_length=5)
        self.fault = fault

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return (
            (*self.fault(observation, reward), *rest)
            if len(self.received_actions) == 67
            else (observation, reward, *rest)
        )


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda observation, reward: (observation * math.nan, reward), "non-finite 'observation' at frame 67"),
        (lambda observation, reward: (observation, math.inf), "non-finite 'reward' at frame 67"),
        (lambda observation, reward: (observation, 1e30), "exploiter's loss is not finite by frame 80"),
        (
            lambda *_: 1 / 0,
            r"environment crashed while collecting after frame 60, at .*test_validation.py:\d+: ZeroDiv",
        ),
    ],
)
def test_failure_names_frame_and_keeps_last_checkpoint(fault, message, tmp_path):
    settings = {
        "warmup_frames": 20,
        "checkpoint_seconds": 0,
        "reward_ceiling": 0,
        "eval": {"interval": 0},
        "progress": False,
    }
    settings |= {role: SMALL_SETTINGS[role] for role in ("exploiter", "explorer")}
    with pytest.raises(SerenError, match=message):
        train(lambda: FailingEnv(fault), frames=200, out=tmp_path, **settings)
    agent = load_agent(tmp_path, FixedLengthEnv)
    assert agent.frames == 60
    assert all(value.isfinite().all() for value in agent.state_dict().values())


def test_evaluation_crash_is_named(tmp_path):
    envs = iter([FixedLengthEnv(), FixedLengthEnv(reward_function=lambda action: {}["score"])])
    with pytest.raises(SerenError, match=r"crashed while evaluating after frame 20.*KeyError: 'score'"):
        train(lambda: next(envs), frames=20, eval={"episodes": 1}, out=tmp_path, progress=False)


@pytest.mark.parametrize("space", [gym.spaces.Box(0, 1, (1000,)), gym.spaces.Box(0, 255, (96, 96, 3), np.uint8)])
def test_oversized_buffer_is_rejected_before_writing(space, tmp_path):
    with pytest.raises(SetupError, match=r"needs (8,072|27,720)\.0 GB.*Use buffer_size=\d+ or less"):
        train(lambda: FixedLengthEnv(observation_space=space), buffer_size=10**9, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())
