"""Explicit training and evaluation modes, for networks with dropout or batch statistics."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from tensordict import TensorDictBase
from torch import nn

from seren_torchrl._accelerated.tensordicts import get_root_entry

_TRAINING_KEY = "training_pass"


def mark_training_pass(tensordict: TensorDictBase) -> TensorDictBase:
    """Return a shallow copy of ``tensordict`` on which policies and gates run their networks in training mode."""
    return tensordict.copy().set(_TRAINING_KEY, torch.empty(tensordict.batch_size, device=tensordict.device))


def is_training_pass(tensordict: TensorDictBase) -> bool:
    """Check whether ``tensordict`` comes from :func:`mark_training_pass`."""
    return get_root_entry(tensordict, _TRAINING_KEY) is not None


@contextmanager
def use_eval_mode(module: nn.Module, enabled: bool = True) -> Iterator[None]:
    """Put ``module`` in evaluation mode if ``enabled``, and restore each submodule's mode on exit."""
    modes = {submodule: submodule.training for submodule in module.modules()} if enabled else {}
    for submodule in modes:
        _set_training(submodule, False)
    try:
        yield
    finally:
        for submodule, is_training in modes.items():  # Parents come first, so each child's own mode is set last.
            _set_training(submodule, is_training)


def _set_training(module: nn.Module, mode: bool) -> None:
    if type(module).train is nn.Module.train:
        vars(module)["training"] = mode  # Several times faster than train(), and this runs at every step.
    else:
        module.train(mode)
