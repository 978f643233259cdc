"""Detection of float64 features whose changes would be lost in float32, the networks' input dtype."""

from functools import reduce
from operator import getitem
from typing import Any

import gymnasium as gym
import numpy as np

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.envs.encoders import EntryPath, format_path, iterate_leaves

_SAMPLE_SIZE = 100
#: Near a smaller value, a range that float32 cannot resolve is more likely a simulator's drift than a signal.
_MIN_OFFSET = 1000.0


def check_float32_resolution(rows: np.ndarray, name: str) -> None:
    """Raise a SetupError if a feature in the float64 ``rows [count, ...]`` varies by at most one float32 spacing."""
    with np.errstate(invalid="ignore", over="ignore"):  # Non-finite values are reported by the agent.
        offsets, ranges = np.abs(rows).max(0), np.ptp(rows, axis=0)
        is_unresolved = ranges <= np.spacing(offsets.astype(np.float32))
        is_lost = is_unresolved & (offsets > _MIN_OFFSET) & (ranges > 100 * np.spacing(offsets))
    if is_lost.any():
        raise SetupError(
            f"A feature of '{name}' varies by {ranges[is_lost][0]:.3g} around {offsets[is_lost][0]:.3g}, which "
            "float32, the networks' input dtype, cannot resolve. Subtract the offset in the environment, or "
            "declare a float32 space to accept the loss."
        )


def add_precision_check(env: gym.Env) -> gym.Env:
    """Wrap ``env`` to check its first observations, if any of their entries is float64."""
    paths = [path for path, space in iterate_leaves(env.observation_space) if space.dtype == np.float64]
    return _PrecisionCheck(env, paths) if paths else env


class _PrecisionCheck(gym.Wrapper):
    """Applies :func:`check_float32_resolution` to the entries at ``paths`` of the first steps' observations."""

    def __init__(self, env: gym.Env, paths: list[EntryPath]) -> None:
        super().__init__(env)
        self._samples: dict[EntryPath, list[np.ndarray]] = {path: [] for path in paths}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        for path in list(self._samples):
            self._samples[path].append(np.array(reduce(getitem, path, result[0]), np.float64).ravel())
            if len(self._samples[path]) == _SAMPLE_SIZE:
                check_float32_resolution(np.stack(self._samples.pop(path)), format_path(path))
        return result
