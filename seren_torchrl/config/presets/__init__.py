"""The recipes (one per task type) and methods that ship with the package, as YAML files.

A method has a section for ``all`` tasks, and may have ones for ``discrete`` or ``continuous`` actions and for a recipe.
It may name under ``extends`` another method to start from. A setting that has no effect in a run is dropped.
"""

from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from seren_torchrl._utils.errors import make_unknown_name_error


def list_names(kind: str) -> list[str]:
    """Return the presets of ``kind``: ``"recipe"`` or ``"method"``."""
    return sorted(file.name.removesuffix(".yaml") for file in (files(__name__) / kind).iterdir())


def get_layers(recipe: str, method: str, *, discrete: bool) -> list[dict[str, Any]]:
    """Return the settings of a recipe and a method, in order of precedence. They are cached: do not modify them."""
    sections = _read_preset("method", method)
    parent = sections.get("extends")
    base_layers = get_layers(recipe, parent, discrete=discrete) if parent else [_read_preset("recipe", recipe)]
    return [
        *base_layers,
        *(sections.get(name, {}) for name in ("all", "discrete" if discrete else "continuous", recipe)),
    ]


@cache
def _read_preset(kind: str, name: str) -> dict[str, Any]:
    if name not in list_names(kind):
        raise make_unknown_name_error(kind, name, list_names(kind))
    return yaml.safe_load((files(__name__) / kind / f"{name}.yaml").read_bytes())
