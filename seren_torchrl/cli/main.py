"""The ``seren`` command."""

import argparse
import signal
import sys
from collections.abc import Sequence

from seren_torchrl._utils.errors import Interrupted, SerenError
from seren_torchrl.cli import evaluate, export, report, train
from seren_torchrl.config import presets


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    choices = "".join(f"  {kind}: {', '.join(presets.list_names(kind))}\n" for kind in ("method", "recipe"))
    example = "seren train env=CartPole-v1 method=seren seed=0 frames=10000 out=runs/pole"
    overview = f"for example:\n  {example}\n\npresets:\n{choices}"
    parser = argparse.ArgumentParser(
        prog="seren",
        description="SEREN exploration for TorchRL.",
        epilog=overview,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (train, evaluate, export, report):
        module.add_parser(commands)
    arguments, remaining = parser.parse_known_args(argv)  # Settings can precede and follow -m.
    if remaining and (not hasattr(arguments, "settings") or any(argument.startswith("-") for argument in remaining)):
        parser.error(f"unrecognized arguments: {' '.join(remaining)}. Settings are written KEY=VALUE.")
    getattr(arguments, "settings", []).extend(remaining)
    try:
        arguments.run(arguments)
    except SerenError as error:
        print(f"seren: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as interrupt:
        print(f"seren: {interrupt if isinstance(interrupt, Interrupted) else 'Interrupted.'}", file=sys.stderr)
        return 128 + signal.Signals[getattr(interrupt, "signal_name", "SIGINT")]
    return 0
