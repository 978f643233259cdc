"""Run one of the studies in ``studies.yaml``, and write its report.

    python recipes/study.py NAME [size=small] [KEY=VALUE ...]

A study runs at the paper's full size unless it has a ``size=small`` and that is given. Other settings are as for
``seren train -m``, and override the study's. Repeating the command resumes it.
"""

import shlex
import sys
from pathlib import Path
from typing import Any

import yaml

from seren_torchrl import SerenError, SetupError, sweep
from seren_torchrl._utils.errors import make_unknown_name_error
from seren_torchrl.analysis.report import write_report
from seren_torchrl.cli.arguments import parse_sweep

STUDIES = yaml.safe_load(Path(__file__).with_name("studies.yaml").read_bytes())


def plan_study(name: str, arguments: list[str]) -> dict[str, Any]:
    """Return the keyword arguments of ``sweep`` for the study ``name``, with command-line ``arguments`` applied."""
    if name not in STUDIES:
        raise make_unknown_name_error("study", name, STUDIES)
    study, runs = STUDIES[name], []
    size = next(
        (argument.removeprefix("size=") for argument in reversed(arguments) if argument.startswith("size=")), "full"
    )
    if size not in ("full", "small"):
        raise SetupError(f"size must be full or small, not '{size}'.")
    if size == "small" and "small" not in study:
        raise SetupError(f"The study {name} has one size. Omit size, or set frames= and seed=.")
    overrides = [argument for argument in arguments if not argument.startswith("size=")]
    for line in study["runs"]:
        study_arguments = shlex.split(f"{study['settings']} {line} {study['small'] if size == 'small' else ''}")
        options = parse_sweep([*study_arguments, *overrides], {"out": f"runs/{name}-{size}"})
        runs += options["over"]
    return options | {"over": runs}


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] in ("-h", "--help"):
        print(__doc__, *(f"{name}: {study['description']}" for name, study in STUDIES.items()), sep="\n")
        return
    name, *arguments = sys.argv[1:]
    options = plan_study(name, arguments)
    runs = sweep(**options)
    if failures := [f"{run['out']} failed: {run['error']}" for run in runs if run["error"]]:
        sys.exit("\n".join(failures))
    target = STUDIES[name].get("target")
    if target == "baseline" and all(run["method"] != "base" for run in runs):
        target = None
    report = write_report(options["out"], out=Path(options["out"], "report"), target=target)
    print(report.page.with_name("final_scores.md").read_text(encoding="utf-8"), f"saved in {report.page}", sep="\n")


if __name__ == "__main__":
    try:
        main()
    except (SerenError, KeyboardInterrupt) as error:
        sys.exit(str(error))
