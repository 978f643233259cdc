"""The benchmark suites run and aggregate correctly. No test asserts a duration."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.isolation import measure_in_subprocess
from benchmarks.report import compare_candidates, format_table

ROOT = Path(__file__).parents[1]


def test_comparison_interleaves_candidates_and_divides_medians():
    speeds = iter([10, 300, 30, 100, 20, 50])
    candidates = dict.fromkeys(["peer", "ours"], lambda: {"frames/s": next(speeds)})
    assert "| ours | 100 | 50.0 to 300 | 5.00 |" in format_table(compare_candidates("", candidates, 3, ["peer"]))


@pytest.mark.parametrize(
    ("arguments", "row_count"),
    [
        ("collector --env CartPole-v1 --num-envs 2", 8),
        ("training --env Pendulum-v1 --threads 1 --only TorchRL base", 2),
        ("scaling --env CartPole-v1 --only batch.64", 1),
    ],
)
def test_suite_writes_table_and_json(arguments, row_count, tmp_path):
    command = [sys.executable, "-m", "benchmarks", *arguments.split(), "--repeats=1", "--length=0.02"]
    result = subprocess.run([*command, f"--out={tmp_path}"], cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    (comparison,) = json.loads(next(tmp_path.glob("*.json")).read_text())["groups"]
    assert len(comparison["rows"]) == row_count
    assert format_table(comparison) in result.stdout
    assert (tmp_path / "collector.png").exists() == arguments.startswith("collector")


def test_peak_memory_excludes_parent_process():
    parent_allocation = b"x" * (1500 << 20)
    measured = measure_in_subprocess(
        "seren_runs:measure_components", 1, env="CartPole-v1", buffer_size=1000, seconds=0.01, settings={}
    )
    assert 100 < measured["peak MB"] < len(parent_allocation) >> 20
