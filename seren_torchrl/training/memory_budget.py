"""Rejection of a run that would not fit in memory, before its networks and replay buffer are allocated."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import torch

from seren_torchrl._utils.errors import SerenError, SetupError
from seren_torchrl._utils.memory import get_available_address_space, get_available_memory
from seren_torchrl.algorithms.off_policy import MAX_ROWS_PER_SAMPLE
from seren_torchrl.config.schema import COMPONENT_GROUPS, Config
from seren_torchrl.envs.spec import EnvSpec
from seren_torchrl.modules.action_space import ActionSpace

#: A worker process that has imported PyTorch and TorchRL takes at least this.
_WORKER_BYTES = 200 << 20
#: The features that an image encoder is assumed to pass to the hidden layers.
_IMAGE_FEATURES = 512
#: A float32 parameter, its target copy, its gradient and Adam's two moments.
_PARAMETER_BYTES = 5 * 4


def check_memory(config: Config, env_spec: EnvSpec) -> None:
    """Raise ``SetupError``, naming the largest cause, if the run's estimated memory exceeds what is available."""
    host_bytes = get_available_memory()
    if config.collector_backend == "process":
        _check_total_bytes({f"collectors={config.collectors}": config.collectors * _WORKER_BYTES}, host_bytes)
        host_bytes -= config.collectors * _WORKER_BYTES
    on_cpu = config.device == "cpu"
    available = min(host_bytes, get_available_address_space()) if on_cpu else torch.cuda.mem_get_info(config.device)[0]

    # A recipe's buffer_size is an upper bound. A size above every recipe's is the user's, so it is checked as given.
    row_count = config.buffer_size if config.buffer_size > 1_000_000 else min(config.buffer_size, config.frames)
    row_bytes, buffer_setting = env_spec.estimate_row_bytes(), f"buffer_size={config.buffer_size}"
    # A transition outside the replay buffer holds both of its observations in full.
    transition_bytes = 64 + 2 * sum(
        spec.shape.numel() * spec.dtype.itemsize for spec in env_spec.observation_specs.values()
    )
    round_frames = max(config.round_frames, config.num_envs * max(1, config.collectors))
    sizes = {
        f"round_frames={config.round_frames} with num_envs={config.num_envs}": 3 * round_frames * transition_bytes,
    }
    update_sizes = {}
    for name in COMPONENT_GROUPS:
        if (group := getattr(config, name)) is not None:
            settings = vars(group)
            members, widths = settings.get("members", 1), _list_layer_widths(settings, env_spec)
            parameter_count = members * sum(inputs * outputs for inputs, outputs in pairwise(widths))
            network_setting = f"{name}.hidden={settings['hidden']}" + (
                f" with {name}.members={members}" * (members > 1)
            )
            sizes[network_setting] = parameter_count * _PARAMETER_BYTES
            update_interval = settings.get("update_interval", config.round_frames)
            # A round's batches are sampled together, except for images on the CPU.
            batch_count = 1 if env_spec.image_keys and on_cpu else max(1, config.round_frames / update_interval)
            batch_count = min(batch_count, max(1, MAX_ROWS_PER_SAMPLE // group.batch_size))
            sample_bytes = batch_count * (transition_bytes + 16 * settings.get("n_steps", 1))
            activation_bytes = 3 * 4 * members * sum(widths[1:])
            batch_setting = f"{name}.batch_size={group.batch_size} with update_interval={update_interval:g}"
            update_sizes[batch_setting] = group.batch_size * (sample_bytes + activation_bytes)
    # One learner updates at a time.
    sizes |= sorted(update_sizes.items(), key=lambda item: item[1])[-1:]
    buffer_bytes = row_count * row_bytes
    max_rows = float(f"{0.7 * (available - sum(sizes.values())) / row_bytes:.1g}")
    advice = (
        f" Use buffer_size={max_rows:.0f} or less." if buffer_bytes >= max(sizes.values()) and max_rows >= 1 else ""
    )
    _check_total_bytes(sizes | {buffer_setting: buffer_bytes}, available, advice)


@contextmanager
def convert_allocation_errors() -> Iterator[None]:
    """Convert a failed allocation that the estimate missed, such as one in a user's network, to a ``SerenError``."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not (isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error)):
            raise
        raise SerenError(
            f"Out of memory ({' '.join(str(error).split()) or type(error).__name__}). "
            "Use a smaller network, batch_size, buffer_size or num_envs."
        ) from error


def _list_layer_widths(settings: dict[str, Any], env_spec: EnvSpec) -> list[int]:
    input_size = sum(
        _IMAGE_FEATURES if key in env_spec.image_keys else spec.shape.numel()
        for key, spec in env_spec.observation_specs.items()
    )
    return [input_size, *settings["hidden"], settings.get("features", ActionSpace(env_spec.action_spec).size)]


def _check_total_bytes(sizes: dict[str, float], available: float, advice: str = "") -> None:
    if (total := sum(sizes.values())) > available:
        cause = max(sizes, key=sizes.__getitem__)
        raise SetupError(
            f"{cause} needs {sizes[cause] / 1e9:,.1f} GB of memory, of {total / 1e9:,.1f} GB in total, and "
            f"{available / 1e9:.1f} GB are available.{advice or ' Use a smaller value.'}"
        )
