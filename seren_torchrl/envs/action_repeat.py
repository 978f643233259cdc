"""Repetition of each action for several simulator steps."""

from copy import copy
from typing import Any

import gymnasium as gym
import numpy as np

from seren_torchrl.envs.gymnasium import ACTION_MASK, read_success


class ActionRepeatWrapper(gym.Wrapper):
    """Applies each action up to ``repeat_count`` times, and returns the last step with the sum of the rewards.

    The repetition stops when the episode ends. If ``is_masked``, it also stops when ``info["action_mask"]``, as
    ``ActionMaskWrapper`` writes it, forbids the action. Gymnasium's ``RepeatAction`` would apply that action.
    A success flag is kept if any of the steps sets it.
    """

    def __init__(self, env: gym.Env, repeat_count: int, *, is_masked: bool) -> None:
        super().__init__(env)
        self._repeat_count, self._is_masked = repeat_count, is_masked
        if frame_rate := env.metadata.get("render_fps"):
            self.metadata = {**env.metadata, "render_fps": frame_rate / repeat_count}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        reward_sum: Any = 0.0
        has_succeeded = False
        for _ in range(self._repeat_count):
            observation, reward, terminated, truncated, info = self.env.step(copy(action))  # step may modify it.
            reward_sum = reward_sum + reward
            has_succeeded |= bool(info and read_success(info))
            if terminated or truncated or (self._is_masked and not info[ACTION_MASK][self._get_mask_index(action)]):
                break
        if has_succeeded:
            info = {**info, "success": True}
        return observation, reward_sum, terminated, truncated, info

    def _get_mask_index(self, action: Any) -> Any:
        space: Any = self.action_space
        if isinstance(space, gym.spaces.Discrete):
            return action - space.start
        if isinstance(space, gym.spaces.MultiBinary):
            return np.ravel_multi_index(tuple(action.ravel()), (2,) * action.size)
        return np.ravel_multi_index(tuple((action - space.start).ravel()), space.nvec.ravel())
