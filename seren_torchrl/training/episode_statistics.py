"""Statistics of the training episodes."""

import math
from typing import Any

import numpy as np
import torch
from tensordict import NestedKey, TensorDictBase


class EpisodeStatistics:
    """Tracks training returns and switches since the last metrics row, and switches over the last tenth of the run."""

    def __init__(self, total_frames: int, num_envs: int, reward_key: NestedKey) -> None:
        self._reward_key = reward_key
        self._max_recent_frames = _compute_recent_frame_count(total_frames)
        self._running_returns = [0.0] * num_envs
        self._recent_switches = bytearray()  # One flag per frame, since extending the run shifts its last tenth.
        self._episode_count = 0
        self._start_window()

    def add(self, transitions: TensorDictBase) -> None:
        """Add ``transitions [frames]``, which are in time order."""
        next_tensordict, window = transitions["next"], self._window
        switches = transitions["switch"].numpy(force=True).tobytes()
        self._recent_switches += switches
        del self._recent_switches[: -self._max_recent_frames]
        window["frames"] += len(switches)
        window["switches"] += switches.count(1)
        tensors = transitions["env_index"], next_tensordict[self._reward_key], next_tensordict["done"]
        columns = (tensor.flatten().tolist() for tensor in tensors)
        for env_index, reward, done in zip(*columns, strict=True):
            self._running_returns[env_index] += reward
            if done:
                window["returns"] += self._running_returns[env_index]
                window["episodes"] += 1
                self._running_returns[env_index] = 0.0

    @property
    def switch_rate(self) -> float:
        """The switch rate since the last metrics row."""
        return self._window["switches"] / max(1, self._window["frames"])

    def get_final_switch_rate(self, frames: int) -> float:
        """Return the switch rate over the last tenth of a run that ended at ``frames``."""
        recent_switches = self._recent_switches[-_compute_recent_frame_count(frames) :]
        return recent_switches.count(1) / len(recent_switches)

    def close_window(self) -> dict[str, float]:
        """Return the current window's columns of ``metrics.csv``, and start a new window."""
        episodes = self._window["episodes"]
        self._episode_count += episodes
        mean_return = self._window["returns"] / episodes if episodes else math.nan
        row = {"switch_rate": self.switch_rate, "train_return": mean_return, "episodes": self._episode_count}
        self._start_window()
        return row

    def _start_window(self) -> None:
        self._window: dict[str, Any] = dict.fromkeys(("frames", "switches", "returns", "episodes"), 0)

    def state_dict(self) -> dict[str, Any]:
        recent_switches = torch.from_numpy(np.frombuffer(self._recent_switches, np.uint8).copy())
        return {
            "running": self._running_returns,
            "latest": recent_switches,
            "episodes": self._episode_count,
            "window": self._window,
        }

    def load_state_dict(self, state: dict[str, Any], restarted: list[int]) -> None:
        """Load ``state``, and discard the running returns of the ``restarted`` environments."""
        self._running_returns = [
            0.0 if env_index in restarted else total for env_index, total in enumerate(state["running"])
        ]
        self._recent_switches = bytearray(state["latest"].numpy())
        self._episode_count, self._window = state["episodes"], state["window"]


def _compute_recent_frame_count(frames: int) -> int:
    return math.ceil(frames / 10)
