"""Checks that stop a run with a message that names the cause."""

import math
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from tensordict import NestedKey, TensorDictBase, unravel_key
from torchrl.envs import EnvBase

from seren_torchrl._utils.errors import SerenError, SetupError
from seren_torchrl.agent.agent import Agent
from seren_torchrl.envs.normalizers import EnvNormalizers


def check_normalizers(train_env: EnvBase, eval_env: EnvBase, worker_count: int) -> None:
    """Raise ``SetupError`` if normalizers inside the environment cannot share their statistics in this run."""
    train_normalizers, eval_normalizers = EnvNormalizers(train_env), EnvNormalizers(eval_env)
    if not worker_count:
        return
    names = train_normalizers.running_names
    train_state, eval_state = train_normalizers.state_dict(), eval_normalizers.state_dict()
    pairs = zip(train_state["statistics"], eval_state["statistics"], strict=False)
    if names or not all(torch.equal(first[key], second[key]) for first, second in pairs for key in first):
        raise SetupError(
            f"With collectors={worker_count}, each process would have its own statistics for "
            f"{', '.join(names or train_state['names'])}. Use num_envs instead of collectors, or remove the "
            "normalizer and set normalize_observations or normalize_rewards."
        )


def check_transitions(transitions: TensorDictBase, agent: Agent) -> None:
    """Raise ``SerenError`` for a non-finite observation or reward in the agent's next ``transitions [frames]``."""
    env_spec = agent.env_spec
    failures: list[tuple[int, int, NestedKey]] = []
    for key in (*env_spec.observation_keys, env_spec.reward_key):
        # A root observation differs from the previous "next" observation only after a reset.
        for entry_key in (unravel_key(("next", key)), *([] if key == env_spec.reward_key else [key])):
            values = transitions[entry_key]
            if values.is_floating_point() and not (is_finite := np.isfinite(values.numpy(force=True))).all():
                failures.append((int(is_finite.reshape(len(values), -1).all(1).argmin()), len(failures), key))
    if failures:
        index, _, key = min(failures)
        raise SerenError(f"The environment returned a non-finite '{key}' at frame {agent.frames + index + 1}.")


def check_losses(agent: Agent, *, include_weights: bool = False) -> None:
    """Raise ``SerenError`` for a non-finite loss in the last round or, with ``include_weights``, a parameter."""
    for name, learner in agent.learners.items():
        finite = all(math.isfinite(outputs[key]) for outputs in learner.recent_outputs for key in learner.loss_keys)
        if not finite or (include_weights and not all(weight.isfinite().all() for weight in learner.loss.parameters())):
            raise SerenError(
                f"The {name}'s loss is not finite by frame {agent.frames}. Scale the rewards down, or lower {name}.lr."
            )


@contextmanager
def wrap_exceptions(activity: str, frames: int) -> Iterator[None]:
    """Convert an exception to a one-line ``SerenError`` that names ``activity``, the frame and the source location."""
    try:
        yield
    except SerenError:
        raise
    except Exception as error:
        stack = traceback.extract_tb(error.__traceback__)
        location = f"{stack[-1].filename}:{stack[-1].lineno}"
        in_env = any(frame.name.strip("_") in ("step", "reset") for frame in stack)
        subject = "The environment crashed" if in_env else "The run failed"
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise SerenError(f"{subject} while {activity} after frame {frames}, at {location}: {cause}") from error
