"""Import of code that a setting names."""

import importlib
import os
import sys
from collections.abc import Callable, Mapping
from functools import partial
from types import ModuleType
from typing import Any

from seren_torchrl._utils.errors import SetupError


def import_user_module(name: str) -> ModuleType:
    """Import a module that the user named. The working directory is searched too, but last."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    return importlib.import_module(name)


def import_callable(reference: Callable[..., Any] | str | Mapping[str, Mapping[str, Any]]) -> Callable[..., Any]:
    """Return the callable that is given directly, as ``"module:name"`` or as ``{"module:name": keyword arguments}``."""
    if callable(reference):
        return reference
    try:
        ((name, arguments),) = [(reference, {})] if isinstance(reference, str) else reference.items()
        module_name, attribute = name.split(":")
        return partial(getattr(import_user_module(module_name), attribute), **arguments)
    except Exception as error:  # Importing runs the user's code, which may raise anything.
        expected = "module:name or {module:name: arguments}"
        raise SetupError(f"Cannot import {reference} as {expected}: {error!r}") from error
