"""The arguments that the commands on a trained run share."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from seren_torchrl._utils.errors import SetupError, make_unknown_name_error

_TRUST_HELP = """\
  env=ID  env_wrappers=[...]   required if the run names a module or a wrapper: a run's files never execute code
  ROLE.network=module:name     likewise for each custom network, actor_network or encoder of the run
"""
#: The options that name code, which are passed on to ``load_agent`` and ``load_env``.
_CODE_DEFAULTS = {"env": "", "env_wrappers": []}
_TYPE_NAMES = {bool: "true or false", int: "an integer", str: "a string", list: "a list"}


def add_run_parser(commands: Any, name: str, summary: str, description: str, run: Callable[..., None]) -> None:
    """Add the command ``name DIR KEY=VALUE...`` to argparse's subparsers."""
    parser = commands.add_parser(
        name, help=summary, description=description + _TRUST_HELP, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("run_directory", metavar="DIR", type=lambda text: Path(text).expanduser())
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.set_defaults(run=run)


def parse_options(arguments: Sequence[str], defaults: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the command's own options, with ``defaults`` filled in, and the passed options that name code.

    A value must have the type of its default. A default of None stands for an optional integer.
    """
    from seren_torchrl.cli.arguments import parse_settings
    from seren_torchrl.config.schema import COMPONENT_GROUPS

    options, known_options = parse_settings(arguments), defaults | _CODE_DEFAULTS
    networks = {group: options.pop(group) for group in COMPONENT_GROUPS if group in options}
    for key, value in options.items():
        if key not in known_options:
            raise make_unknown_name_error("option", key, known_options)
        options[key] = value = int(value) if isinstance(value, float) and value.is_integer() else value
        expected_type = int if known_options[key] is None else type(known_options[key])
        if type(value) is not expected_type:
            raise SetupError(f"{key} must be {_TYPE_NAMES[expected_type]}, not {value}.")
    code_options = {key: options.pop(key) for key in _CODE_DEFAULTS if key in options}
    return defaults | options, code_options | networks
