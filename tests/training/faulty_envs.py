"""Failing environments that other processes can import."""

import os
import signal

import gymnasium as gym
import numpy as np
from torch import nn


class FaultyCartPole(gym.Wrapper):
    """CartPole that raises (``fault="error"``) or kills its process (``fault="kill"``) at step ``fault_step``."""

    def __init__(self, fault=None, fault_step=30):
        super().__init__(gym.make("CartPole-v1"))
        self.fault, self.remaining_steps = fault, fault_step

    def step(self, action):
        self.remaining_steps -= 1
        if not self.remaining_steps and self.fault == "error":
            raise RuntimeError("the pole broke")
        if not self.remaining_steps and self.fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        return super().step(action)


class LargeCartPole(gym.Wrapper):
    """CartPole that takes 50 MB of memory."""

    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))
        self.data = np.ones(50_000_000, np.uint8)


def make_huge_network(*args, **kwargs):
    return nn.Linear(100_000, 100_000)
