"""Wrappers for ``env_wrappers`` that change a task's rewards or observations."""

from collections.abc import Sequence
from functools import partial
from operator import mul
from typing import Any

import gymnasium as gym
import numpy as np

from seren_torchrl._utils.errors import SetupError


def scale_rewards(env: gym.Env, factor: float) -> gym.Env:
    """Multiply every reward of ``env`` by ``factor``.

    Examples:
        >>> env = scale_rewards(gym.make("CartPole-v1"), 100)
        >>> _ = env.reset()
        >>> env.step(0)[1]
        100.0
    """
    return gym.wrappers.TransformReward(env, partial(mul, float(factor)))


def with_compass(env: gym.Env) -> gym.Env:
    """Write the agent's direction into the state channel of its own cell in the partial view of a MiniGrid ``env``.

    Without it, the four sides of a large room give equal observations, and a greedy policy loops between them. A later
    wrapper that redraws the view, such as ``ViewSizeWrapper``, removes it.

    Examples:
        >>> env = with_compass(gym.make("minigrid:MiniGrid-Empty-8x8-v0"))
        >>> _ = env.reset()
        >>> int(env.step(env.unwrapped.actions.left)[0]["image"][3, 6, 2])
        3
    """
    entries: Any = getattr(env.observation_space, "spaces", {})
    view_size = getattr(env.unwrapped, "agent_view_size", None)
    if not ("direction" in entries and "image" in entries and entries["image"].shape == (view_size, view_size, 3)):
        raise SetupError(
            "with_compass needs MiniGrid's own partial view and direction. For another size, set agent_view_size."
        )
    return gym.wrappers.TransformObservation(env, _write_direction, None)


def _write_direction(observation: dict[str, Any]) -> dict[str, Any]:
    view = observation["image"].copy()
    view[len(view) // 2, -1, 2] = observation["direction"]
    return observation | {"image": view}


class ActionCost(gym.Wrapper):
    """Subtracts ``weight · ‖action‖²`` from the reward of each step of an ``env`` with continuous actions."""

    def __init__(self, env: gym.Env, weight: float) -> None:
        super().__init__(env)
        if not isinstance(env.action_space, gym.spaces.Box):
            raise SetupError(f"ActionCost needs Box actions, not {env.action_space}.")
        if not 0 <= weight < np.inf:
            raise SetupError(f"ActionCost's weight must be finite and at least 0, not {weight}.")
        self._weight = weight

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        cost = self._weight * float(np.square(action).sum())
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward - cost, terminated, truncated, info  # type: ignore[operator]


class FixedMaze(gym.ObservationWrapper):
    """Makes a PointMaze ``env`` start in ``start_cell`` and terminate at a goal in ``goal_cell``.

    Cells are ``(row, column)``, and the defaults are opposite corners of ``PointMaze_Large-v3``. The observation is the
    position and the velocity. The maze's own noise on the start and the goal within their cells is kept.
    """

    def __init__(self, env: gym.Env, start_cell: Sequence[int] = (1, 1), goal_cell: Sequence[int] = (7, 10)) -> None:
        super().__init__(env)
        simulator: Any = env.unwrapped
        entries = getattr(env.observation_space, "spaces", {})
        if not (hasattr(simulator, "point_env") and "observation" in entries):
            raise SetupError("FixedMaze needs a PointMaze environment with its own dictionary of observations.")
        rows = simulator.maze.maze_map
        free_cells = {(i, j) for i, row in enumerate(rows) for j, cell in enumerate(row) if cell != 1}
        if len({tuple(start_cell), tuple(goal_cell)} & free_cells) != 2:
            raise SetupError(f"start_cell={start_cell} and goal_cell={goal_cell} must be two free cells of the maze.")
        self._reset_options = {"reset_cell": tuple(start_cell), "goal_cell": tuple(goal_cell)}
        self.observation_space = entries["observation"]

    def observation(self, observation: Any) -> Any:
        return observation["observation"]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        return super().reset(seed=seed, options=self._reset_options | (options or {}))

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward, terminated or info["success"], truncated, info


class SparseCheetah(gym.ObservationWrapper):
    """Gives a HalfCheetah ``env`` the reward ``[x > distance] − action_cost · ‖action‖²``, and a shorter time limit.

    The observation starts with the position ``x``, which the task otherwise omits.
    """

    def __init__(
        self, env: gym.Env, distance: float = 5.0, action_cost: float = 0.01, max_episode_steps: int = 500
    ) -> None:
        if type(env.unwrapped).__name__ != "HalfCheetahEnv" or env.observation_space.shape not in ((17,), (18,)):
            raise SetupError("SparseCheetah needs a HalfCheetah environment with its own observation.")
        super().__init__(gym.wrappers.TimeLimit(env, max_episode_steps))
        self._distance, self._action_cost = distance, action_cost
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (18,), np.float64)

    def observation(self, observation: Any) -> Any:
        simulator: Any = self.unwrapped
        return np.concatenate([simulator.data.qpos[:1], observation[-17:]])

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, _, terminated, truncated, info = super().step(action)
        reward = float(observation[0] > self._distance) - self._action_cost * float(np.square(action).sum())
        return observation, reward, terminated, truncated, info
