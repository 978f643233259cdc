"""The DeepMind Control Suite (Tassa et al., 2018). Importing this module registers ``dm_control/DOMAIN-TASK-v0``.

Shimmy has the same ids, but it also imports the parts of dm_control that need labmaze.
"""

import warnings
from typing import Any

import gymnasium as gym
import numpy as np

from seren_torchrl.envs.suites.mujoco import MujocoSuite

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", module="glfw")  # It warns of a missing display, which only rendering needs.
    from dm_control import suite


class DMControlSuite(MujocoSuite):
    """The hooks of the Control Suite, which are those of Gymnasium's MuJoCo tasks."""


class DMControlEnv(gym.Env):
    """One task of ``dm_control.suite``, with its dictionary of state observations. ``task_kwargs`` go to the task."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, domain: str, task: str, render_mode: str | None = None, **task_kwargs: Any) -> None:
        # The lqr tasks draw their model from this seed, and all instances must have the same one.
        self.simulator = suite.load(domain, task, {"random": 0, **task_kwargs})
        self.render_mode = render_mode
        self.metadata = {**self.metadata, "render_fps": 1 / self.simulator.control_timestep()}
        action_spec, observation_specs = self.simulator.action_spec(), self.simulator.observation_spec()
        self.action_space = gym.spaces.Box(action_spec.minimum, action_spec.maximum, action_spec.shape, np.float64)
        self.observation_space = gym.spaces.Dict(
            {key: gym.spaces.Box(-np.inf, np.inf, spec.shape, np.float64) for key, spec in observation_specs.items()}
        )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.simulator.task.random.seed(self.np_random.integers(2**32))
        return self.simulator.reset().observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        time_step = self.simulator.step(action)
        terminated = bool(time_step.discount == 0)  # At the time limit, the discount is 1.
        return time_step.observation, float(time_step.reward), terminated, time_step.last() and not terminated, {}

    def render(self) -> Any:
        return self.simulator.physics.render(camera_id=0)


for _domain, _task in suite.ALL_TASKS:
    if (_env_id := f"dm_control/{_domain}-{_task}-v0") not in gym.registry:
        gym.register(_env_id, f"{__name__}:DMControlEnv", kwargs={"domain": _domain, "task": _task})
