"""Generates api.md from the docstrings: python docs/api.py"""

import inspect
import re
import textwrap
from itertools import groupby
from pathlib import Path
from typing import Any

import seren_torchrl

HEADER = """\
# API reference

Import every name from `seren_torchrl`. `seren_torchrl.theory` has [its own page](theory.md). In shapes, `batch` is any
batch shape, M the number of ensemble members, and A the number of discrete actions.
"""
SECTION_TITLES = {
    "envs": "Environments",
    "agent": "Agents",
    "training": "Runs",
    "sweeps": "Sweeps",
    "config": "Registration",
    "algorithms": "Algorithms",
    "switching": "Switching",
    "modules": "Networks and policies",
    "uncertainty": "Uncertainty sources",
    "objectives": "Losses",
    "data": "Storage and replay transforms",
    "_utils": "Errors",
}


def format_signature(name: str, function: Any) -> str:
    parameters = inspect.signature(function).parameters.values() if inspect.isroutine(function) else []
    untyped = [parameter.replace(annotation=parameter.empty) for parameter in parameters if parameter.name != "self"]
    return f"`{name}{inspect.Signature(untyped)}`"


def format_docstring(docstring: str) -> str:
    """Convert a Google-style docstring to Markdown."""
    text, _, examples = inspect.cleandoc(docstring).partition("\n\nExamples:\n")
    text = re.sub(r":(?:class|func|meth|mod):", "", text).replace("``", "`")
    text = re.sub(r"(?m)^    (\w+): ", r"- `\1`: ", text)
    text = re.sub(r"(?m)^(Args|Attributes|Returns|Raises):\n", r"**\1**\n\n", text)
    text = re.sub(r"(?m)^ {4}", "", re.sub(r"(?m)^ {8}", " " * 6, text))
    return text + (f"\n\n```pycon\n{textwrap.dedent(examples)}\n```" if examples else "") + "\n"


def format_entry(item: Any) -> str:
    function = item.__init__ if inspect.isclass(item) else item
    text = f"\n### {item.__name__}\n\n"
    if inspect.isfunction(function) and function.__module__.startswith("seren_torchrl"):
        text += f"{format_signature(item.__name__, function)}\n\n"
    text += format_docstring(item.__doc__)
    for name in vars(item) if inspect.isclass(item) else ():
        method = getattr(item, name, None)
        if inspect.isroutine(method) and not name.startswith("_") and method.__doc__:
            text += (
                f"\n#### {format_signature(f'{item.__name__}.{name}', method)}\n\n{format_docstring(method.__doc__)}"
            )
    return text


def get_package(item: Any) -> str:
    return item.__module__.split(".")[1]


def render_page() -> str:
    items = [getattr(seren_torchrl, name) for name in seren_torchrl.__all__]
    items.sort(key=lambda item: (list(SECTION_TITLES).index(get_package(item)), item.__name__))
    sections = groupby(items, get_package)
    return HEADER + "".join(
        f"\n## {SECTION_TITLES[key]}\n{''.join(map(format_entry, group))}" for key, group in sections
    )


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(render_page(), encoding="utf-8")
