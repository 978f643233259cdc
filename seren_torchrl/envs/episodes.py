"""The records from which a simulator is restored by replaying its current episode."""

import pickle
import zlib
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from seren_torchrl.envs.attributes import list_wrappers

#: The maximum size of one episode's logged actions. A longer episode cannot be replayed.
MAX_ACTION_BYTES = 32 << 20


class EpisodeLog:
    """One environment's generator of episode seeds, and the seed, actions and return of its current episode."""

    def __init__(self, seed_generator: np.random.Generator) -> None:
        self._seed_generator = seed_generator
        self.seed: int | None = None
        self.actions = bytearray()
        self.episode_return = 0.0

    def start(self) -> int:
        """Clear the log for a new episode, and return that episode's seed."""
        self.seed, self.actions, self.episode_return = int(self._seed_generator.integers(2**31)), bytearray(), 0.0
        return self.seed

    def add(self, action: bytes, reward: float) -> None:
        self.episode_return += reward
        if len(self.actions) < MAX_ACTION_BYTES:
            self.actions += action
        else:
            self.seed = None

    def state_dict(self) -> dict[str, Any]:
        return {
            "seeds": self._seed_generator.bit_generator.state,
            "seed": self.seed,
            "actions": torch.from_numpy(np.frombuffer(self.actions, np.uint8).copy()),
            "total": self.episode_return,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._seed_generator.bit_generator.state = state["seeds"]
        self.seed, self.actions = state["seed"], bytearray(state["actions"].numpy())
        self.episode_return = state["total"]


class OutputRecorder(gym.Wrapper):
    """Records the outputs of ``env`` before a running normalizer changes them, and passes each reward to a callback."""

    def __init__(self, env: gym.Env, on_reward: Callable[[Any], None]) -> None:
        super().__init__(env)
        self._on_reward = on_reward
        self.observation: Any = None
        self.episode_return = 0.0

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self.observation, info = self.env.reset(**kwargs)
        self.episode_return = 0.0
        return self.observation, info

    def step(self, action: Any) -> Any:
        self.observation, reward, *rest = self.env.step(action)
        self.episode_return += np.asarray(reward).item()
        self._on_reward(reward)
        return self.observation, reward, *rest


def compute_raw_checksum(env: gym.Env) -> int | None:
    """Return a checksum of the unnormalized observation and return, or None if ``env`` has no running normalizer."""
    recorders = [layer for layer in list_wrappers(env) if isinstance(layer, OutputRecorder)]
    return zlib.crc32(pickle.dumps((recorders[-1].observation, recorders[-1].episode_return))) if recorders else None
