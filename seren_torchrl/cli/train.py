"""The ``seren train`` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from shlex import quote
from statistics import fmean
from typing import Any

from seren_torchrl._utils.errors import SerenError
from seren_torchrl.config import presets, registry

_HELP = """\
main settings:
  env=ID          a Gymnasium id, or module:Id (default: a one-minute demo on MountainCarContinuous-v0)
  env_kwargs.K=V  an argument for the environment, such as env_kwargs.size=20 for DeepSea-v0
  method=NAME     {method} (default: seren)
  recipe=NAME     {recipe} (default: from the environment)
  learner=NAME    {learner} (default: from the actions)
  gate=NAME       {gate}, none
  uncertainty=NAME  {uncertainty} (default: the recipe's)
  frames=N        agent steps over all environments
  seed=N  threads=N  num_envs=N  device=cpu|cuda
  collectors=N    collect in N workers, with collector_backend=process|ray (default: in this process)
  out=DIR         the run directory; the same command with the same out continues it (default: a new one under runs/)
  config=FILE     start from a YAML file; a run's config.yaml repeats that run, with any settings that you add

Any other key of a run's config.yaml can be set too, as in exploiter.lr=3e-4 or eval.interval=5000.

sweeps, as in: seren train -m env=CartPole-v1,Acrobot-v1 method=seren,base seed=0,1,2
  out=DIR         for all runs; the same command skips finished ones and continues the rest (default: runs/sweep)
  jobs=N          runs at a time (default: as many as fit the cores)
  hydra/launcher=ray|submitit_slurm  run on a cluster, with settings such as hydra.launcher.partition=NAME
"""


def add_parser(commands: Any) -> None:
    """Add ``train`` to argparse's subparsers."""
    choices = {kind: presets.list_names(kind) for kind in ("method", "recipe")}
    choices |= {kind: registry.list_names(kind) for kind in ("learner", "gate", "uncertainty")}
    parser = commands.add_parser(
        "train",
        help="train an agent and write a run directory",
        epilog=_HELP.format(**{kind: ", ".join(names) for kind, names in choices.items()}),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep: a run for each combination of values")
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.set_defaults(run=_run_train)


def _run_train(arguments: argparse.Namespace) -> None:
    if arguments.multirun:
        return _run_sweep(arguments.settings)
    # Imported here, so that --help and argument errors do not wait for PyTorch.
    from seren_torchrl.cli.arguments import parse_settings

    settings = parse_settings(arguments.settings)
    from seren_torchrl.training.train import train

    summary = train(**settings)
    print(f"return {summary['eval_return']:.4g}, switch rate {summary['switch_rate']:.3f}, saved in {summary['out']}")
    if summary.get("already_finished"):
        print("Trained nothing: the run had already finished, and this is its stored result.")
    if not summary["updates"]:
        print("The agent is untrained: the run ended within warmup_frames.")


def _run_sweep(arguments: Sequence[str]) -> None:
    from seren_torchrl.cli.arguments import parse_sweep

    options = parse_sweep(arguments)
    from seren_torchrl.sweeps.sweep import sweep

    results = sweep(**options)
    print(_format_sweep_table(results))
    if skipped_count := sum(result.get("already_finished", False) for result in results):
        print(f"Trained nothing for {skipped_count} of {len(results)} runs, which had already finished.")
    failures = [result for result in results if result["error"]]
    for result in failures:
        print(f"{Path(result['out']).name} failed: {result['error']}\n  log: {result['log']}", file=sys.stderr)
    if len(failures) < len(results):
        print(f"For figures and tables: seren report {quote(str(Path(results[0]['out']).parent))}")
    if failures:
        raise SerenError(f"{len(failures)} of {len(results)} runs failed. Repeat the command to retry them.")


def _format_sweep_table(results: Sequence[dict[str, Any]]) -> str:
    """Format one row per combination of settings, with the means over its finished seeds."""
    groups: dict[str, list[dict[str, Any]]] = {}
    varied = [result["varied"] for result in results]
    # Omit the seed and the settings that equal it, such as env_kwargs.mapping_seed=${seed}.
    keys = dict.fromkeys(key for values in varied for key in values if values[key] != values.get("seed"))
    for result in results:
        label = " ".join(f"{key}={result['varied'][key]}" for key in keys if result["varied"].get(key) is not None)
        groups.setdefault(label or "all runs", []).append(result)
    rows = [["", "finished", "mean return", "switch rate"]]
    for label, group in groups.items():
        finished = [result for result in group if not result["error"]]
        means = [
            f"{fmean(result[column] for result in finished):.4g}" if finished else "-"
            for column in ("eval_return", "switch_rate")
        ]
        rows.append([label, f"{len(finished)} of {len(group)}", *means])
    width = max(map(len, groups))
    return "\n".join(label.ljust(width) + "".join(cell.rjust(13) for cell in cells) for label, *cells in rows)
