"""This package's measurements for the training, sources and scaling suites."""

import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from torchrl.collectors import Collector

from benchmarks.report import FRAME_RATE_KEY, Measurement, measure_call_rate
from seren_torchrl import make_agent, make_env
from seren_torchrl.cli.main import main


def measure_training(
    env: str, settings: list[str], device: str, warmup_frames: int, frames: int, **_: Any
) -> Measurement:
    """Time ``seren train`` with its defaults, except for a short warm-up and a one-step evaluation."""
    with TemporaryDirectory() as out:
        length = [f"warmup_frames={warmup_frames}", f"frames={warmup_frames + frames}"]
        evaluation = ["eval.interval=0", "eval.episodes=1", "eval.max_steps=1", "eval.final_frames=0"]
        if main(["train", f"env={env}", f"out={out}", f"device={device}", *length, *evaluation, *settings]):
            raise SystemExit(1)
        speed = json.loads(Path(out, "summary.json").read_text())["frames_per_second"]
    return {FRAME_RATE_KEY: speed, "ready": time.time() - frames / speed}


def measure_components(env: str, buffer_size: int, seconds: float, settings: dict[str, Any]) -> Measurement:
    """Measure frames/s in a plain loop, each learner's updates/s and sampled batches/s, with a full buffer."""
    simulator, settings = make_env(env, seed=0), settings | {"update_mode": "traced"}
    agent = make_agent(simulator, seed=0, buffer_size=buffer_size, warmup_frames=buffer_size, **settings)
    ready_time = time.time()
    rollout = simulator.rollout(1000, agent.actor, break_when_any_done=False)
    while agent.frames < buffer_size:
        agent.extend(rollout.expand(20, -1).reshape(-1)[: buffer_size - agent.frames])
    agent.normalizer.fit(rollout)
    agent.update()
    round_frames = agent.config.round_frames
    options = {"track_traj_ids": False, "auto_register_policy_transforms": False}
    batches = iter(Collector(simulator, agent.actor, frames_per_batch=round_frames, **options))

    def run_round() -> None:
        agent.extend(next(batches))
        agent.update()

    measurement = {FRAME_RATE_KEY: round_frames * measure_call_rate(run_round, 2 * seconds), "ready": ready_time}
    for name, learner in agent.learners.items():
        batch = learner.buffer.sample(learner.config.batch_size)
        measurement[f"{name} updates/s"] = measure_call_rate(lambda: learner.step(batch), seconds / 2)  # noqa: B023
    exploiter = agent.learners["exploiter"]
    measurement["samples/s"] = measure_call_rate(
        lambda: exploiter.buffer.sample(exploiter.config.batch_size), seconds / 4
    )
    return measurement
