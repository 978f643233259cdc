"""How the default agent's speed, memory and start-up grow with the ensemble, the batch and the buffer."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial

from benchmarks.isolation import measure_in_subprocess
from benchmarks.report import Comparison, compare_candidates
from seren_torchrl import make_agent, make_env


def run_suite(options: Namespace) -> Iterator[Comparison]:
    env = options.env or "HalfCheetah-v5"
    agent = make_agent(make_env(env))
    default_buffer_size = agent.config.buffer_size
    cases = {"default": ({}, default_buffer_size)}
    cases |= {f"{count} members": ({"exploiter": {"members": count}}, default_buffer_size) for count in (2, 5, 10, 20)}
    for size in (64, 1024):
        settings = {role: {"batch_size": size} for role in agent.learners}
        cases[f"batch {size}"] = (settings, default_buffer_size)
    cases["buffer × 10"] = ({}, 10 * default_buffer_size)
    measure = partial(measure_in_subprocess, "seren_runs:measure_components", 1, env=env, seconds=options.length)
    candidates = {
        name: partial(measure, buffer_size=size, settings=settings)
        for name, (settings, size) in cases.items()
        if options.is_selected(name)
    }
    yield compare_candidates(f"{env}, seren, a full buffer, 1 thread", candidates, options.repeats)
