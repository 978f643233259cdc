"""Process-wide settings and state, and a description of the software and hardware."""

import ctypes
import logging
import os
import platform
import random
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import numpy as np
import torch

_PACKAGES = ("seren-torchrl", "torch", "torchrl", "tensordict", "gymnasium", "mujoco", "minigrid", "ale-py", "numpy")


def configure_malloc() -> None:
    """Stop glibc from returning each update's temporaries to the kernel, which causes page faults in the next."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(-1, 256 << 20)  # M_TRIM_THRESHOLD
        mallopt(-3, 32 << 20)  # M_MMAP_THRESHOLD


@contextmanager
def use_threads(thread_count: int) -> Iterator[None]:
    """Set PyTorch's thread count inside the block."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


@contextmanager
def suppress_logs(package: str, below: int = logging.WARNING) -> Iterator[None]:
    """Drop ``package``'s log records below the level ``below`` inside the block."""
    logger = logging.getLogger(package)
    previous_level = logger.level
    logger.setLevel(max(previous_level, below))
    try:
        yield
    finally:
        logger.setLevel(previous_level)


def seed_global_generators(seed: int) -> None:
    """Seed Python's and NumPy's global random generators, from which only users' code draws."""
    random.seed(seed)
    np.random.seed(seed)


def get_global_generator_state() -> dict[str, Any]:
    """Return the state of Python's and NumPy's global random generators as JSON values."""
    name, key, *numpy_state = np.random.get_state()
    return {"python": random.getstate(), "numpy": [name, np.asarray(key).tolist(), *numpy_state]}


def set_global_generator_state(state: dict[str, Any]) -> None:
    state_version, internal_state, next_gaussian = state["python"]
    random.setstate((state_version, tuple(internal_state), next_gaussian))
    np.random.set_state(tuple(state["numpy"]))


@contextmanager
def isolate_global_generators(seed: int) -> Iterator[None]:
    """Seed Python's and NumPy's global random generators inside the block, and restore their state afterwards."""
    outer_state = get_global_generator_state()
    seed_global_generators(seed)
    try:
        yield
    finally:
        set_global_generator_state(outer_state)


def describe_runtime(device: str = "cpu") -> dict[str, Any]:
    """Return the package versions and the hardware, to be stored with a result."""
    hardware = {
        "platform": platform.platform(),
        "cpu": torch.cpu.get_capabilities().get("cpu_name"),
        "cores": os.cpu_count(),
        "gpu": torch.cuda.get_device_name(device) if device.startswith("cuda") else None,
    }
    versions = {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}}
    return {"versions": versions, "hardware": hardware}
