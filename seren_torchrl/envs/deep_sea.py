"""Deep Sea, a hard-exploration task."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from seren_torchrl._utils.errors import SetupError


class DeepSea(gym.Env):
    """The Deep Sea task of bsuite (Osband et al., 2020), registered as ``DeepSea-v0``.

    The agent starts at the top left of an N×N grid. In each of N steps it moves down one row, and one column left or
    right. Moving right costs ``0.01 / N``, and moving right in the last column gives a reward of 1, so the optimal
    return is 0.99. A uniform policy reaches it once in ``2^N`` episodes. The observation is the one-hot grid, which is
    all zeros in the terminal state.

    Args:
        size: N.
        mapping_seed: Determines which of the two actions means "right" in each cell. It is independent of the reset
            seed, so that training and evaluation use the same task.
        noise: The standard deviation of Gaussian reward noise in every cell off the optimal path, the diagonal.
        decoy: The reward for ending in the first column, which a random walk often does.
        render_mode: ``"rgb_array"`` or None.

    Examples:
        >>> env = DeepSea(size=4)
        >>> _ = env.reset()
        >>> round(sum(env.step(env.right_action[i, i])[1] for i in range(4)), 6)
        0.99
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self,
        size: int = 14,
        mapping_seed: int = 0,
        noise: float = 0.0,
        decoy: float = 0.0,
        render_mode: str | None = None,
    ) -> None:
        if not isinstance(size, int) or size < 1:
            raise SetupError(f"Deep Sea's size must be an integer of at least 1, not {size!r}.")
        for name, value in {"noise": noise, "decoy": decoy}.items():
            if not (isinstance(value, int | float) and 0 <= value < math.inf):
                raise SetupError(f"Deep Sea's {name} must be a number of at least 0, not {value!r}.")
        self.noise, self.decoy = noise, decoy
        self.size, self.shape, self.render_mode = size, (size, size), render_mode
        self.right_action = np.random.default_rng(mapping_seed).integers(2, size=(size, size))
        self.observation_space = gym.spaces.Box(0.0, 1.0, (size, size), np.float32)
        self.action_space = gym.spaces.Discrete(2)
        self._row = self._column = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._row = self._column = 0
        return self._get_observation(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        last_index = self.size - 1
        moves_right = action == self.right_action[self._row, self._column]
        reward = (self._column == last_index) - 0.01 / self.size if moves_right else 0.0
        if self.noise and self._column != self._row:
            reward += self.np_random.normal(0, self.noise)
        self._column = min(self._column + 1, last_index) if moves_right else max(self._column - 1, 0)
        self._row += 1
        reward += self.decoy * (self._row > last_index and self._column == 0)
        return self._get_observation(), reward, self._row > last_index, False, {}

    def render(self) -> Any:
        """Return an RGB image with one pixel per cell: the goal is gold, the agent white, and the rest blue."""
        image = np.linspace([70, 140, 200], [10, 30, 80], self.size)[:, None].repeat(self.size, 1).astype(np.uint8)
        image[-1, -1] = 240, 190, 40
        image[self._get_observation() > 0] = 255
        return image

    def _get_observation(self) -> np.ndarray:
        grid = np.zeros((self.size, self.size), np.float32)
        if self._row < self.size:
            grid[self._row, self._column] = 1
        return grid


gym.register("DeepSea-v0", entry_point=f"{__name__}:DeepSea")
