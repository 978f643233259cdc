"""Measure speed against other libraries. Use an otherwise idle Linux machine."""

import argparse
import json
import re
import sys
from pathlib import Path

from benchmarks import collector, memory, scaling, sources, training, workers
from benchmarks.report import format_table
from seren_torchrl._utils.errors import SerenError
from seren_torchrl.training.runtime import describe_runtime

SUITES = {
    "collector": collector,
    "training": training,
    "scaling": scaling,
    "sources": sources,
    "memory": memory,
    "workers": workers,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)} (default: all)")
    parser.add_argument(
        "--env", help="a Gymnasium id (default: HalfCheetah-v5; for training, also DQN tasks and Atari)"
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--length", type=float, default=1.0, help="multiplies the length of each measurement")
    parser.add_argument("--num-envs", type=int, nargs="+", default=[1, 4, 16, 64], help="for the collector suite")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2], help="for the training suite")
    parser.add_argument("--device", default="cpu", help="for the training suite; on cuda, the peer is compiled")
    parser.add_argument(
        "--only", nargs="+", default=[""], metavar="REGEX", help="run only the candidates whose name matches"
    )
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"), help="for the JSON files and the plot")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"unknown suite {unknown.pop()}; choose from {', '.join(SUITES)}")
    if min(options.repeats, options.length, *options.num_envs, *options.threads) <= 0:
        parser.error("counts and lengths must be above 0")
    options.is_selected = lambda name: any(re.search(pattern, name) for pattern in options.only)
    options.out.mkdir(parents=True, exist_ok=True)
    for name in options.suites or SUITES:
        comparisons = []
        for comparison in SUITES[name].run_suite(options):
            print(format_table(comparison), flush=True)
            comparisons.append(comparison)
            record = {"arguments": sys.argv[1:], **describe_runtime(options.device), "groups": comparisons}
            (options.out / f"{name}.json").write_text(json.dumps(record, indent=1) + "\n")
        if name == "collector":
            collector.plot_throughput(comparisons, options.out / "collector.png")
    print(f"Saved in {options.out}")


if __name__ == "__main__":
    try:
        main()
    except SerenError as error:
        sys.exit(f"benchmarks: {error}")
