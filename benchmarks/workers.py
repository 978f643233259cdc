"""Training speed with two environments in worker processes, and in the learner's process."""

import json
import os
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.local_ray import start_local_ray
from benchmarks.report import FRAME_RATE_KEY, Comparison, Measurement, compare_candidates
from seren_torchrl._utils.errors import SerenError

CASES = {
    "one process": ["num_envs=2"],
    "2 processes": ["collectors=2"],
    "2 Ray actors": ["collectors=2", "collector_backend=ray"],
}
WARMUP_FRAMES = 200


def run_suite(options: Namespace) -> Iterator[Comparison]:
    """Yield the comparison. The Ray case is skipped unless the ``ray`` extra is installed."""
    env, frames = options.env or "HalfCheetah-v5", WARMUP_FRAMES + max(200, round(2000 * options.length))
    cases = {
        name: settings
        for name, settings in CASES.items()
        if options.is_selected(name) and ("Ray" not in name or find_spec("ray"))
    }
    with ExitStack() as stack:
        environment_variables = stack.enter_context(start_local_ray(cpus=2)) if "2 Ray actors" in cases else {}
        candidates = {
            name: partial(_measure_training, [f"env={env}", f"frames={frames}", *settings], environment_variables)
            for name, settings in cases.items()
        }
        comparison = compare_candidates(f"{env}, seren, 2 environments", candidates, options.repeats, ["one process"])
    yield comparison


def _measure_training(settings: list[str], environment_variables: dict[str, str]) -> Measurement:
    short_run_settings = [f"warmup_frames={WARMUP_FRAMES}", "eval.interval=0", "eval.episodes=1", "eval.max_steps=1"]
    with TemporaryDirectory() as out:
        start = time.perf_counter()
        command = [sys.executable, "-m", "seren_torchrl", "train", *settings, *short_run_settings, f"out={out}"]
        result = subprocess.run(command, env=os.environ | environment_variables, capture_output=True, text=True)
        seconds = time.perf_counter() - start
        if result.returncode:
            raise SerenError(f"{' '.join(settings)} failed:\n{result.stderr}")
        summary = json.loads(Path(out, "summary.json").read_text())
    return {FRAME_RATE_KEY: summary["frames_per_second"], "start and exit s": seconds - summary["seconds"]}
