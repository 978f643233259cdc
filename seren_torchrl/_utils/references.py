"""References from a module to modules that it does not own."""

from typing import Any

from torch import nn


def set_unregistered_references(module: nn.Module, **references: Any) -> None:
    """Set attributes of ``module`` without registering them as submodules.

    They stay out of its parameters and ``state_dict``, and ``to`` and ``train`` do not affect them.
    """
    vars(module).update(references)
