"""The speed of ``seren train`` with each uncertainty source."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial

from benchmarks.isolation import measure_in_subprocess
from benchmarks.report import Comparison, compare_candidates
from seren_torchrl.config import registry


def run_suite(options: Namespace) -> Iterator[Comparison]:
    for env in [options.env] if options.env else ("DeepSea-v0", "MountainCarContinuous-v0"):
        workload = {"device": options.device, "warmup_frames": 100, "frames": 40 + int(1500 * options.length)}
        measure = partial(measure_in_subprocess, "seren_runs:measure_training", 1, env=env, **workload)
        unsupported_sources = () if env == "DeepSea-v0" else ("counts", "episodic")
        names = [name for name in registry.list_names("uncertainty") if name not in unsupported_sources]
        candidates = {
            name: partial(measure, settings=[f"uncertainty={name}"]) for name in names if options.is_selected(name)
        }
        yield compare_candidates(env, candidates, options.repeats, ["value"])
