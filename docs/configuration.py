"""Generates configuration.md from the schema and the presets: python docs/configuration.py"""

import json
from collections import defaultdict
from dataclasses import Field, fields, is_dataclass
from pathlib import Path
from typing import Any

from seren_torchrl.config import presets, registry
from seren_torchrl.config.resolve import MAX_ACTIVATIONS, MAX_SAMPLED_STEPS
from seren_torchrl.config.schema import COMPONENT_GROUPS, RUN_SETTINGS, Config
from seren_torchrl.modules.mlp import MAX_PARAMETERS

HEADER = f"""\
# Configuration

```
seren train env=DeepSea-v0 env_kwargs.size=20 frames=3e4 gate=learned explorer.gamma=0.9 out=runs/sea
```

Settings are layered: the defaults, the recipe, the method, a `config=FILE` if given, then the command line. In Python,
`train` and `make_agent` take the same settings, with groups as dictionaries. Every interval is in frames.

The recipe follows from [the environment](environments.md): `atari`, `pixels`, `minigrid`, `mujoco`, or else `discrete`
or `continuous`. The tables give each recipe's values beside the defaults. A [method](algorithm.md#methods) other than
`seren` changes some of them, in [a short YAML file](../seren_torchrl/config/presets/method).

An unknown key, a value outside its range, and a setting that has no effect in the run (such as `explorer.lr` with
`method=base`) are rejected before training. So is a learner with more than {MAX_PARAMETERS:,} parameters in one
ensemble, a `members × batch_size × sum(hidden)` above {MAX_ACTIVATIONS:,}, or a `batch_size × n_steps` above
{MAX_SAMPLED_STEPS:,}.
"""
SELECTORS = {"exploiter": "learner", "explorer": "learner", "switcher": "gate", "source": "uncertainty"}
TYPE_NAMES = {
    "typing.Any": "[code](extending.md#a-network)",
    "dict[str, typing.Any]": "dict",
    "list[typing.Any]": "list",
}


def format_value(value: Any) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(value, separators=(',', ':'))}`"


def format_allowed_values(entry: Field) -> str:
    if choices := entry.metadata["choices"]:
        return ", ".join(map(format_value, choices()))
    type_name = (
        entry.type.__name__ if entry.type in (int, float, bool, str) else str(entry.type).removesuffix(" | None")
    )
    constraint = entry.metadata["constraint"]
    return TYPE_NAMES.get(type_name, type_name) + (f", {constraint.description}" if constraint else "")


def format_defaults(name: str, default: Any) -> str:
    """Format the default of the setting with the dotted ``name``, and the recipes' other values."""
    group, _, key = name.rpartition(".")
    recipes_by_value = defaultdict(list)
    for recipe in presets.list_names("recipe"):
        settings = presets.get_layers(recipe, "seren", discrete=True)[0]
        if (value := (settings.get(group, {}) if group else settings).get(key, default)) != default:
            recipes_by_value[format_value(value)].append(recipe)
    return "<br>".join(
        [format_value(default), *(f"{', '.join(names)}: {text}" for text, names in recipes_by_value.items())]
    )


def format_row(name: str, entry: Field, default: Any, note: str = "") -> str:
    cells = (
        f"`{name}`",
        format_allowed_values(entry),
        format_defaults(name, default),
        entry.metadata["description"] + note,
    )
    return f"| {' | '.join(cells)} |\n"


def format_table(title: str, rows: list[str]) -> str:
    return f"\n## {title}\n\n| Setting | Values | Default | Meaning |\n|---|---|---|---|\n{''.join(rows)}"


def list_rows(config: Any, names: list[str], prefix: str = "") -> list[str]:
    rows = []
    for entry in (entry for entry in fields(config) if entry.name in names):
        if is_dataclass(default := getattr(config, entry.name)):
            rows += list_rows(default, list(vars(default)), f"{entry.name}.")
        else:
            rows.append(format_row(prefix + entry.name, entry, default))
    return rows


def list_group_rows(group: str) -> list[str]:
    """Return a row for each distinct field in the built-in dataclasses of ``group``, naming those that have it."""
    kind = SELECTORS[group]
    attribute = f"{group}_config" if kind == "learner" else "config_class"
    builders = {
        name: registry.find_builder(kind, name)
        for name in registry.list_names(kind)
        if registry.is_built_in(kind, name)
    }
    classes = {name: getattr(builder, attribute) for name, builder in builders.items() if getattr(builder, attribute)}
    owners, entries = defaultdict(list), {}
    for name, config_class in classes.items():
        for entry in fields(config_class):
            key = entry.name, entry.metadata["description"]
            owners[key].append(name)
            entries[key] = entry, getattr(config_class(), entry.name)
    notes = {
        key: "" if len(names) == len(builders) else f" For {', '.join(map(format_value, names))}."
        for key, names in owners.items()
    }
    return [
        format_row(f"{group}.{entry.name}", entry, default, notes[key]) for key, (entry, default) in entries.items()
    ]


def render_page() -> str:
    config = Config()
    agent_settings = [name for name in vars(config) if name not in (*RUN_SETTINGS, *COMPONENT_GROUPS, "overrides")]
    tables = [
        format_table("The run (`train` only)", list_rows(config, list(RUN_SETTINGS))),
        format_table("The agent", list_rows(config, agent_settings)),
        *(format_table(f"`{group}`, by `{kind}`", list_group_rows(group)) for group, kind in SELECTORS.items()),
    ]
    return HEADER + "".join(tables)


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(render_page(), encoding="utf-8")
