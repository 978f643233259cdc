"""The ``seren export`` command."""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from seren_torchrl._utils.errors import SetupError
from seren_torchrl.cli.run_command import add_run_parser, parse_options

_HELP = """\
Writes the Exploiter of the latest checkpoint in DIR, with its preprocessing, for torch.export.load.

settings:
  out=FILE          a path that ends in .pt2 (default: DIR/policy.pt2)
"""


def add_parser(commands: Any) -> None:
    add_run_parser(commands, "export", "write a trained policy that needs only PyTorch", _HELP, _run_export)


def _run_export(arguments: argparse.Namespace) -> None:
    options, code_options = parse_options(arguments.settings, {"out": ""})
    path = Path(options["out"]).expanduser() if options["out"] else arguments.run_directory / "policy.pt2"
    if path.suffix != ".pt2":
        raise SetupError(f"out must end in .pt2, and {path} does not.")
    from seren_torchrl.training.export import export_policy
    from seren_torchrl.training.loading import load_agent, load_env

    agent = load_agent(arguments.run_directory, **code_options)
    env = load_env(arguments.run_directory, code_options.get("env"), code_options.get("env_wrappers"))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".export-", dir=path.parent) as directory:  # A failure leaves no partial file.
            inputs = export_policy(agent, env, Path(directory, path.name))
            os.replace(Path(directory, path.name), path)
    except OSError as error:
        raise SetupError(f"Cannot write {path}: {error.strerror}. Set out to another path.") from error
    signature = (f"{name} {['batch', *value.shape]} {value.dtype}".replace("'", "") for name, value in inputs.items())
    print(f"the policy of frame {agent.frames} is saved in {path}; it takes {', '.join(signature)}")
