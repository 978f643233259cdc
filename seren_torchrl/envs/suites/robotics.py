"""Gymnasium-Robotics: mazes, Adroit and other goal-conditioned tasks."""

import traceback
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.envs.suites.mujoco import MujocoSuite


class RoboticsSuite(MujocoSuite):
    """Explains the assertion that fails in Fetch, Hand and Kitchen with gymnasium-robotics 1.4.2 and MuJoCo 4.2."""

    def make(self, env_id: str, kwargs: Mapping[str, Any]) -> gym.Env:
        try:
            return super().make(env_id, kwargs)
        except AssertionError as error:
            if "joint_type" not in (traceback.extract_tb(error.__traceback__)[-1].line or ""):
                raise
            raise SetupError(
                f"Cannot make '{env_id}': gymnasium-robotics does not recognize the joint types of this MuJoCo "
                "release. Its PointMaze, AntMaze and Adroit tasks are not affected."
            ) from error
