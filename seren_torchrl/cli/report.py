"""The ``seren report`` command."""

import argparse
import os
from typing import Any

from seren_torchrl._utils.errors import SetupError, make_unknown_name_error

_OPTIONS = ("out", "baseline", "target")
_MAX_PRINTED_NOTES = 10
_HELP = """\
Each DIR is a run directory, finished or not, or a directory to search recursively for runs.

settings:
  out=DIR          where to write index.html, the figures and the tables (default: report)
  baseline=METHOD  the method that the others are compared with (default: base)
  target=RETURN    also tabulate the frames and time to this return; target=baseline for the baseline's final one
"""


def add_parser(commands: Any) -> None:
    """Add ``report`` to argparse's subparsers."""
    parser = commands.add_parser(
        "report",
        help="write a page of figures and tables from run directories",
        usage="%(prog)s DIR [DIR ...] [KEY=VALUE ...]",
        description=_HELP,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("positionals", nargs="+", metavar="DIR", help=argparse.SUPPRESS)
    parser.set_defaults(run=_run_report)


def _run_report(arguments: argparse.Namespace) -> None:
    run_directories, options = [], {}
    for argument in arguments.positionals:
        key, separator, value = argument.partition("=")
        if separator and key in _OPTIONS:
            if not value:
                raise SetupError(f"{key} needs a value. See seren report --help.")
            options[key] = value
        elif separator and key.isidentifier() and not os.path.isdir(argument):  # A directory may be named seed=1.
            raise make_unknown_name_error("option", key, _OPTIONS)
        else:
            run_directories.append(argument)
    # Imported here, so that help does not wait for Matplotlib and SciPy.
    from seren_torchrl.analysis.report import write_report

    report = write_report(*run_directories, **options)
    for task, method, note in report.notes[:_MAX_PRINTED_NOTES]:
        print(f"{task}, {method}: {note}")
    if len(report.notes) > _MAX_PRINTED_NOTES:
        print(f"The page lists {len(report.notes) - _MAX_PRINTED_NOTES} more.")
    print(f"saved in {report.page}")
