"""End-to-end training speed: ``seren train`` and other libraries (peers) on the same workload."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec

from benchmarks.isolation import measure_in_subprocess
from benchmarks.report import Comparison, compare_candidates
from seren_torchrl import SetupError, make_agent, make_env

ENVS = ("HalfCheetah-v5", "CartPole-v1", "MiniGrid-Empty-8x8-v0", "ALE/Boxing-v5")
PEERS = {"SB3": "peers_sb3:measure_sb3", "TorchRL": "peers_torchrl:measure_training", "SBX": "peers_sb3:measure_sbx"}


def run_suite(options: Namespace) -> Iterator[Comparison]:
    peers = [name for name in PEERS if options.is_selected(name) and (options.device == "cpu" or name == "TorchRL")]
    if ("SB3" in peers and not find_spec("stable_baselines3")) or ("SBX" in peers and not find_spec("sbx")):
        raise SetupError("SB3 or SBX is not installed: pip install -e '.[peers]', or exclude them with --only.")
    for env in [options.env] if options.env else ENVS:
        agent = make_agent(make_env(env), "base", device=options.device)
        config, exploiter_config = agent.config, agent.config.exploiter
        # The peers take their sizes and update ratio from this package's defaults.
        has_images = bool(agent.env_spec.image_keys)
        # SBX's CPU convolutions are far slower than PyTorch's.
        env_peers = [name for name in peers if not (has_images and name == "SBX")]
        rounds = options.length * (40 if has_images else 100 if max(exploiter_config.hidden) >= 256 else 300)
        workload = {
            "env": env,
            "discrete": agent.actor.actions.discrete,
            "images": has_images,
            "device": options.device,
            "hidden": exploiter_config.hidden,
            "batch_size": exploiter_config.batch_size,
            "buffer_size": config.buffer_size,
            "round_frames": config.round_frames,
            "round_updates": round(config.round_frames / exploiter_config.update_interval),
            "warmup_frames": 30 * config.round_frames,
            "frames": max(4, round(rounds)) * config.round_frames,  # The trainer does not time up to 3 rounds.
        }
        variants = {"base": ["method=base"], "seren": []}
        if not workload["discrete"]:
            default_gate = make_agent(make_env(env)).config.gate
            variants |= {
                f"seren, {gate}": [f"gate={gate}"] for gate in ("learned", "value_gap") if gate != default_gate
            }
        elif has_images:
            variants["seren, learned"] = ["gate=learned"]
        if config.precision != "float32":
            variants |= {f"{name}, float32": [*settings, "precision=float32"] for name, settings in variants.items()}
        if options.device != "cpu":
            variants |= {
                f"{name}, compiled": [*settings, "update_mode=compiled"] for name, settings in variants.items()
            }
        for threads in options.threads:
            candidates = {name: partial(measure_in_subprocess, PEERS[name], threads, **workload) for name in env_peers}
            for name, settings in variants.items():
                if options.is_selected(name):
                    arguments = [*settings, f"threads={threads}"]
                    candidates[name] = partial(
                        measure_in_subprocess, "seren_runs:measure_training", threads, settings=arguments, **workload
                    )
            yield compare_candidates(f"{env}, {threads} thread(s)", candidates, options.repeats, peers)
