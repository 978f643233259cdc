"""Resident memory over a run ten times as long as its replay buffer."""

import time
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium as gym
import psutil

from benchmarks.isolation import measure_in_subprocess
from benchmarks.report import FRAME_RATE_KEY, Comparison, Measurement, compare_candidates
from seren_torchrl import train

# Fewer updates than usual on Atari, where they take most of the time and do not affect memory.
_INFREQUENT_UPDATES = {name: {"update_interval": 16} for name in ("exploiter", "explorer")}
CASES = {"CartPole-v1": (5000, {}), "Pendulum-v1": (3000, {}), "ALE/Boxing-v5": (2000, _INFREQUENT_UPDATES)}


def run_suite(options: Namespace) -> Iterator[Comparison]:
    cases = {options.env: CASES.get(options.env, (3000, {}))} if options.env else CASES
    measure = partial(measure_in_subprocess, "memory:measure_memory", 1)
    candidates = {
        env: partial(measure, env=env, buffer_size=int(buffer_size * options.length), settings=settings)
        for env, (buffer_size, settings) in cases.items()
    }
    yield compare_candidates("Resident MB at multiples of buffer_size frames", candidates, 1)


def measure_memory(env: str, buffer_size: int, settings: dict[str, Any]) -> Measurement:
    readings: Measurement = {}

    class MemoryRecorder(gym.Wrapper):
        step_count = 0

        def step(self, action: Any) -> Any:
            self.step_count += 1
            if self.step_count in (2 * buffer_size, 4 * buffer_size, 7 * buffer_size, 10 * buffer_size):
                readings.setdefault(f"{self.step_count // buffer_size}×", psutil.Process().memory_info().rss / 2**20)
            return self.env.step(action)

    ready_time = time.time()
    evaluation = {"interval": buffer_size, "episodes": 1, "max_steps": buffer_size // 20 + 1, "final_frames": 0}
    settings = settings | {"frames": 10 * buffer_size, "buffer_size": buffer_size, "warmup_frames": buffer_size // 5}
    settings |= {"eval": evaluation, "checkpoint_seconds": 2}
    with TemporaryDirectory() as out:
        summary = train(env, env_wrappers=[MemoryRecorder], out=out, progress=False, **settings)
    return {FRAME_RATE_KEY: summary["frames_per_second"], **readings, "ready": ready_time}
