"""A video of one episode, with the Explorer's steps marked."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torchrl.envs import EnvBase, ExplorationType, set_exploration_type

from seren_torchrl._utils.errors import SerenError, SetupError
from seren_torchrl.agent.agent import Agent
from seren_torchrl.envs.gymnasium import GymnasiumEnv
from seren_torchrl.envs.suites import get_env_suite
from seren_torchrl.modules.modes import use_eval_mode

#: The border color of the Explorer's steps, in RGB.
EXPLORER_COLOR = (230, 110, 0)
MAX_VIDEO_STEPS = 3000
_MIN_SIDE_PIXELS, _BORDER_PIXELS = 320, 10


@torch.no_grad()
def record_video(
    agent: Agent, env: EnvBase, path: Path, *, training: bool = False, max_steps: int = MAX_VIDEO_STEPS
) -> int:
    """Write an MP4 (VP9) of one episode of ``env``, which must render RGB arrays, and return its step count.

    The Exploiter acts alone. With ``training``, the whole actor acts as it does during collection.
    """
    if not isinstance(env, GymnasiumEnv):
        raise SetupError("A video needs a Gymnasium environment. For a TorchRL one, use its VideoRecorder.")
    simulator, state, switched = env.envs[0], env.reset(), False
    frame_rate = simulator.metadata.get("render_fps") or (15 if get_env_suite(env) == "atari" else 30)
    first_frame = _render_frame(simulator, switched)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"vp09"), frame_rate, first_frame.shape[1::-1])
    if not writer.isOpened():
        raise SerenError(f"Cannot write a VP9 video to {path}. Set out to another directory.")
    try:
        exploration_type = ExplorationType.RANDOM if training else ExplorationType.DETERMINISTIC
        with use_eval_mode(agent.actor), set_exploration_type(exploration_type):
            for step_count in range(1, max_steps + 1):
                switched = bool(agent.actor(state)["switch"])
                writer.write(_render_frame(simulator, switched))  # The state in which the action was selected.
                transition = env.step(state)
                state = env.step_mdp(transition)
                if transition["next", "done"] or step_count == max_steps:
                    break
        writer.write(_render_frame(simulator, False))
    finally:
        writer.release()
    return step_count


def _render_frame(simulator: Any, switched: bool) -> np.ndarray:
    """Render a labeled BGR frame, with the even width and height that the codec requires."""
    try:
        image: Any = np.asarray(simulator.render(), np.uint8)
        height, width, _ = image.shape
    except Exception as error:
        uses_mujoco = get_env_suite(simulator) in ("mujoco", "robotics", "dm_control")
        hint = "MuJoCo without a display needs MUJOCO_GL=egl or osmesa." if uses_mujoco else ""
        raise SerenError(f"The environment cannot render an RGB array: {error}. {hint}".strip()) from error
    scale_factor = -(-_MIN_SIDE_PIXELS // min(height, width))
    image = cv2.resize(
        image, (width * scale_factor // 2 * 2, height * scale_factor // 2 * 2), interpolation=cv2.INTER_NEAREST
    )
    color = EXPLORER_COLOR if switched else (0, 0, 0)
    image = cv2.copyMakeBorder(
        image, 3 * _BORDER_PIXELS, _BORDER_PIXELS, _BORDER_PIXELS, _BORDER_PIXELS, cv2.BORDER_CONSTANT, value=color
    )
    label = "Explorer" if switched else "Exploiter"
    cv2.putText(image, label, (_BORDER_PIXELS, 22), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255, 255, 255), 1, cv2.LINE_AA)
    return cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
