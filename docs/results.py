"""Store a study's finished runs in ``docs/results``, and regenerate ``docs/results.md`` from all stored runs.

    python docs/results.py [STUDY DIRECTORY COMMIT]

In the page, ``<!-- STUDY NAME -->`` opens a block that holds that table or figure of the study's report, or for
``source`` where its runs came from.
"""

import csv
import json
import re
import shutil
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from seren_torchrl.analysis.report import write_report
from seren_torchrl.analysis.runs import find_runs

PAGE = Path(__file__).with_suffix(".md")
RESULTS_DIRECTORY = PAGE.with_suffix("")
STUDIES = yaml.safe_load((PAGE.parents[1] / "recipes" / "studies.yaml").read_bytes())
COLUMNS = ("frames", "eval_return", "eval_return_std", "eval_episodes", "switch_rate", "seconds", "uncertainty", "cost")
BLOCK = re.compile(r"(<!-- (\w+) ([\w.]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def store_runs(study: str, sweep_directory: str, commit: str) -> None:
    """Copy the files that a report reads from each finished run in ``sweep_directory``, in a compact form."""
    for run in find_runs([sweep_directory]):
        if run.summary is None:
            continue
        destination = RESULTS_DIRECTORY / study / run.path.name
        destination.mkdir(parents=True, exist_ok=True)
        settings = yaml.safe_load((run.path / "config.yaml").read_bytes())
        (destination / "config.yaml").write_text(yaml.safe_dump(settings, default_flow_style=True, width=10_000))
        (destination / "summary.json").write_text(json.dumps({"commit": commit} | run.summary) + "\n")
        rows = list(csv.DictReader((run.path / "metrics.csv").read_text().splitlines()))
        lines = [COLUMNS, *([row.get(name, "") for name in COLUMNS] for row in rows)]
        (destination / "metrics.csv").write_text("".join(",".join(line) + "\n" for line in lines))


def render_page(figure_directory: Path) -> str:
    """Return the page with each block regenerated, and write its figures to ``figure_directory``."""

    @cache
    def write_study_report(study: str) -> Path:
        target = STUDIES.get(study, {}).get("target")
        return write_report(RESULTS_DIRECTORY / study, out=Path(temporary_directory, study), target=target).page.parent

    def render_block(match: re.Match[str]) -> str:
        start, study, name, end = match.groups()
        if name == "source":
            text = _describe_source(study)
        elif name.endswith(".png"):
            shutil.copy(write_study_report(study) / name, figure_directory / f"{study}_{name}")
            text = f"![{name.removesuffix('.png').replace('_', ' ').capitalize()}](results/{study}_{name})\n"
        else:
            text = (write_study_report(study) / f"{name}.md").read_text(encoding="utf-8")
        return f"{start}\n{text}\n{end}"

    with TemporaryDirectory() as temporary_directory:
        return BLOCK.sub(render_block, PAGE.read_text(encoding="utf-8"))


def _describe_source(study: str) -> str:
    summaries = [run.summary or {} for run in find_runs([RESULTS_DIRECTORY / study])]
    commits = ", ".join(sorted({summary["commit"] for summary in summaries}))
    machines = ", ".join(sorted({summary["hardware"]["gpu"] or summary["hardware"]["cpu"] for summary in summaries}))
    return f"[{len(summaries)} runs](results/{study}), made at {commits}, on {machines}.\n"


if __name__ == "__main__":
    if len(sys.argv) > 1:
        store_runs(*sys.argv[1:])
    PAGE.write_text(render_page(RESULTS_DIRECTORY), encoding="utf-8")
