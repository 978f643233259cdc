"""The ``seren eval`` command."""

import argparse
from typing import Any

from seren_torchrl.cli.run_command import add_run_parser, parse_options

_HELP = """\
Evaluates the Exploiter of the latest checkpoint in DIR, on episodes that training did not use.

settings:
  episodes=N        the number of episodes (default: 20)
  seed=N            the seed of those episodes (default: 0)
  max_steps=N       truncate an episode at this many steps (default: the run's eval.max_steps)
  video=true        write an MP4 of one episode
  policy=NAME       for the video: exploiter (default), or training, with the Explorer's steps marked
  maps=true         plot state visits and switch rates during training (grids and two-dimensional tasks)
  out=DIR           the directory for the video and the maps (default: DIR/eval)
"""
_DEFAULTS = {
    "episodes": 20,
    "seed": 0,
    "max_steps": None,
    "video": False,
    "policy": "exploiter",
    "maps": False,
    "out": "",
}


def add_parser(commands: Any) -> None:
    add_run_parser(commands, "eval", "evaluate a trained agent, and render a video or maps", _HELP, _run_eval)


def _run_eval(arguments: argparse.Namespace) -> None:
    options, code_options = parse_options(arguments.settings, _DEFAULTS)
    from seren_torchrl.analysis.assessment import assess_run

    for line in assess_run(arguments.run_directory, code_options, **options):
        print(line, flush=True)
