"""Gymnasium's MuJoCo tasks."""

import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import mujoco

from seren_torchrl.envs.suites.base import Suite


class MujocoSuite(Suite):
    """Suppresses the deprecation messages that MuJoCo prints and logs to a file for Gymnasium's own models."""

    def make(self, env_id: str, kwargs: Mapping[str, Any]) -> gym.Env:
        previous_handler = mujoco.get_mju_user_warning()
        mujoco.set_mju_user_warning(_warn_unless_deprecation)
        try:
            return super().make(env_id, kwargs)
        finally:
            mujoco.set_mju_user_warning(previous_handler)


def _warn_unless_deprecation(message: str) -> None:
    if "is deprecated" not in message:
        warnings.warn(message, stacklevel=1)
