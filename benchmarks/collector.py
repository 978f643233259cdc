"""Collector throughput: the bare simulator, a stock actor and the SEREN actor, in one process and in several."""

import os
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch
from torchrl.collectors import Collector
from torchrl.envs import ParallelEnv, SerialEnv
from torchrl.weight_update import SharedMemWeightSyncScheme

from benchmarks.peers_torchrl import make_stock_actor, make_stock_env
from benchmarks.report import FRAME_RATE_KEY, Comparison, Measurement, compare_candidates, measure_call_rate
from seren_torchrl import make_agent, make_env

#: A function that steps the environments, and the number of frames per call.
Workload = tuple[Callable[[], object], int]
FRAMES_PER_BATCH = 512


def run_suite(options: Namespace) -> Iterator[Comparison]:
    name = options.env or "HalfCheetah-v5"
    torch.set_num_threads(1)
    for num_envs in options.num_envs:
        with ExitStack() as stack:
            workloads = {
                key: factory()
                for key, factory in _make_workload_factories(name, num_envs, stack).items()
                if options.is_selected(key)
            }
            candidates = {
                key: partial(_measure_frame_rate, *workload, options.length) for key, workload in workloads.items()
            }
            peers = ["simulator", "stock actor", "stock actor, ParallelEnv"]
            comparison = compare_candidates(f"{name}, {num_envs} environment(s)", candidates, options.repeats, peers)
        yield comparison | {"env": name, "num_envs": num_envs}


def _make_workload_factories(name: str, num_envs: int, stack: ExitStack) -> dict[str, Callable[[], Workload]]:
    config = make_agent(make_env(name)).config
    stock_actor = make_stock_actor(make_stock_env(name), config.exploiter.hidden)
    stock_env_factory = partial(make_stock_env, name)
    worker_count = max(n for n in range(1, len(os.sched_getaffinity(0)) + 1) if num_envs % n == 0)

    def make_collector_workload(env: Any, policy: Any, **options: Any) -> Workload:
        frames = num_envs * max(1, FRAMES_PER_BATCH // num_envs)
        options = options or {"track_traj_ids": False}  # Multi-process collectors always track them.
        collector = Collector(env, policy, frames_per_batch=frames, auto_register_policy_transforms=False, **options)
        stack.callback(collector.shutdown)
        return partial(next, iter(collector)), frames

    def make_seren_workload(env: Callable[[], Any], gate: str = config.gate, **options: Any) -> Workload:
        # Untrained, it switches about half the time, which is the slowest case.
        return make_collector_workload(env, make_agent(env(), gate=gate, warmup_frames=0, seed=0).actor, **options)

    def make_multi_process_workload() -> Workload:
        scheme = SharedMemWeightSyncScheme(atomic=True)
        stack.callback(scheme.shutdown)  # The collector does not, and it hangs if left until the interpreter exits.
        worker_env_factory = partial(make_env, name, num_envs=num_envs // worker_count)
        return make_seren_workload(
            worker_env_factory, num_collectors=worker_count, sync=True, weight_sync_schemes={"policy": scheme}
        )

    def make_serial_env() -> Any:
        return SerialEnv(num_envs, stock_env_factory) if num_envs > 1 else stock_env_factory()

    env_factory = partial(make_env, name, num_envs=num_envs if num_envs > 1 else None)
    return {
        "simulator": partial(_make_simulator_workload, name, num_envs),
        "simulator, multi-process": lambda: _make_vector_simulator_workload(name, num_envs, stack),
        "stock actor": lambda: make_collector_workload(make_serial_env, stock_actor),
        "stock actor, ParallelEnv": lambda: make_collector_workload(
            ParallelEnv(num_envs, stock_env_factory, mp_start_method="fork"), stock_actor
        ),
        "seren": partial(make_seren_workload, env_factory),
        "seren, stock env": partial(make_seren_workload, make_serial_env),
        **{
            f"seren, {gate}": partial(make_seren_workload, env_factory, gate)
            for gate in ("learned", "value_gap")
            if gate != config.gate
        },
        "seren, multi-process": make_multi_process_workload,
    }


def _make_simulator_workload(name: str, num_envs: int) -> Workload:
    envs = make_env(name, num_envs=num_envs).envs
    actions = [envs[0].action_space.sample() for _ in range(64)]
    for env in envs:
        env.reset()

    def run_steps() -> None:
        for action in actions:
            for env in envs:
                if any(env.step(action)[2:4]):
                    env.reset()

    return run_steps, len(actions) * num_envs


def _make_vector_simulator_workload(name: str, num_envs: int, stack: ExitStack) -> Workload:
    same_step = gym.vector.AutoresetMode.SAME_STEP
    env = gym.vector.AsyncVectorEnv(
        [lambda: make_env(name).envs[0]] * num_envs, context="fork", autoreset_mode=same_step
    )
    stack.callback(env.close)
    env.reset()
    actions = [env.action_space.sample() for _ in range(64)]
    return lambda: [env.step(action) for action in actions], len(actions) * num_envs


def _measure_frame_rate(run_steps: Callable[[], object], frames: int, seconds: float) -> Measurement:
    return {FRAME_RATE_KEY: frames * measure_call_rate(run_steps, seconds)}


def plot_throughput(comparisons: list[Comparison], path: Path) -> None:
    """Plot median frames/s against the number of environments, with the range of the repeats."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, NullLocator

    figure = Figure(figsize=(8.5, 4.2), layout="constrained")
    axes, counts = figure.subplots(), [comparison["num_envs"] for comparison in comparisons]
    for name in comparisons[0]["rows"]:
        rows = [comparison["rows"][name] for comparison in comparisons]
        style = "o--" if "multi-process" in name or "Parallel" in name else "o-"
        (line,) = axes.plot(counts, [row["median"][FRAME_RATE_KEY] for row in rows], style, label=name, markersize=4)
        bounds = ([reduce(row["samples"]) for row in rows] for reduce in (min, max))
        axes.fill_between(counts, *bounds, color=line.get_color(), alpha=0.15, linewidth=0)
    axes.set(xscale="log", yscale="log", xlabel="environments", ylabel=FRAME_RATE_KEY, title=comparisons[0]["env"])
    axes.set_xticks(counts, map(str, counts))
    axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:,.0f}")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_minor_locator(NullLocator())
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=120)
