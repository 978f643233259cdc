"""Stable-Baselines3 and SBX, which share an interface."""

import time
from typing import Any

import gymnasium as gym
import torch

from benchmarks.report import FRAME_RATE_KEY, Measurement
from seren_torchrl import make_env


def measure_sb3(**workload: Any) -> Measurement:
    import stable_baselines3

    torch.distributions.Distribution.set_default_validate_args(False)
    options: dict[str, Any] = {"optimizer_kwargs": {"fused": True}}
    if workload["images"]:  # Its encoder includes the first hidden layer.
        options |= {
            "features_extractor_kwargs": {"features_dim": workload["hidden"][0]},
            "net_arch": workload["hidden"][1:],
        }
    return _measure_training(stable_baselines3, options, **workload)


def measure_sbx(**workload: Any) -> Measurement:
    import sbx

    return _measure_training(sbx, {}, **workload)


def _measure_training(library: Any, policy_options: dict[str, Any], **workload: Any) -> Measurement:
    simulator = make_env(workload["env"]).envs[0]
    model = (library.DQN if workload["discrete"] else library.SAC)(
        "CnnPolicy" if workload["images"] else "MlpPolicy",
        simulator if workload["images"] else gym.wrappers.FlattenObservation(simulator),
        policy_kwargs={"net_arch": workload["hidden"], **policy_options},
        batch_size=workload["batch_size"],
        buffer_size=workload["buffer_size"],
        learning_starts=workload["warmup_frames"],
        train_freq=workload["round_frames"],
        gradient_steps=workload["round_updates"],
        device=workload["device"],
        seed=0,
    )
    model.learn(workload["warmup_frames"] + 3 * workload["round_frames"])  # Exclude compilation from the timing.
    ready_time = time.time()
    model.learn(workload["frames"], reset_num_timesteps=False)
    return {FRAME_RATE_KEY: workload["frames"] / (time.time() - ready_time), "ready": ready_time}
