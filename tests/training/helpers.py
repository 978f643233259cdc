"""Short training runs, and comparison of their run directories."""

import csv
import json

import torch

from seren_torchrl import train
from seren_torchrl.agent.builder import build_agent
from seren_torchrl.config.resolve import resolve_config
from seren_torchrl.envs.spec import EnvSpec
from seren_torchrl.training.checkpoints import Checkpoints
from tests.helpers import add_small_settings


def train_small_run(out, env="CartPole-v1", **settings):
    """Train small networks for 160 frames, and return the summary."""
    evaluation = {"interval": 40, "episodes": 1, "max_steps": 10, "final_frames": 0}
    defaults = {"frames": 160, "warmup_frames": 50, "buffer_size": 70, "eval": evaluation, "update_mode": "eager"}
    return train(env, out=out, progress=False, **add_small_settings(env, defaults | settings))


def build_run_agent(env, **settings):
    """Build the agent as ``train`` does, so that it takes settings such as ``num_envs`` and ``collectors``."""
    env_spec = EnvSpec.from_env(env)
    return build_agent(resolve_config(settings, env_spec), env_spec)


def read_metrics(run_directory):
    """Return the rows of ``metrics.csv``, with the wall-clock time blanked."""
    return [row | {"seconds": ""} for row in csv.DictReader((run_directory / "metrics.csv").read_text().splitlines())]


def read_run_state(run_directory):
    """Return the checkpointed tensors and the reported results of a run, without wall-clock times."""
    parts = Checkpoints(run_directory / "checkpoints").load("agent", "learning")
    summary = json.loads((run_directory / "summary.json").read_text())
    results = read_metrics(run_directory), summary["switch_rate"], summary["updates"]
    return (parts["agent"], parts["learning"]["learners"]), results


def assert_same_run(actual_directory, expected_directory):
    actual_tensors, actual_results = read_run_state(actual_directory)
    expected_tensors, expected_results = read_run_state(expected_directory)
    torch.testing.assert_close(actual_tensors, expected_tensors, atol=0, rtol=0)
    assert actual_results == expected_results
