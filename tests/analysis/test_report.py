import argparse
import csv
import re
import subprocess
import sys

import pytest

from seren_torchrl import SetupError, train
from seren_torchrl.analysis.output import ReportDirectory
from seren_torchrl.analysis.report import write_report
from seren_torchrl.analysis.statistics import Estimate
from seren_torchrl.analysis.tables import Table
from seren_torchrl.cli.report import add_parser


@pytest.fixture(autouse=True)
def _change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_report_command(*argv):
    parser = argparse.ArgumentParser()
    add_parser(parser.add_subparsers())
    arguments = parser.parse_args(["report", *map(str, argv)])
    arguments.run(arguments)


def read_csv(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


def test_report_reads_trained_run(tmp_path):
    summary = train("CartPole-v1", frames=60, warmup_frames=40, update_mode="eager", out="seed=0", progress=False)
    run_report_command("seed=0")
    [row] = read_csv(tmp_path / "report" / "final_scores.csv")
    assert (row["Task"], row["Method"]) == ("CartPole-v1", "seren")
    assert float(row["IQM"]) == pytest.approx(summary["eval_return"])


def test_report_of_unfinished_sweep_has_all_files(write_run, sweep, tmp_path, capsys):
    for seed in range(3):
        write_run([0, 6.1], env="ALE/Boxing-v5", seed=seed)
        write_run([0, 0.1], env="ALE/Boxing-v5", seed=seed, method="rnd", finished=seed < 2)
    run_report_command(sweep, "out=paper/figures", "baseline=rnd")
    out = tmp_path / "paper" / "figures"
    page = (out / "index.html").read_text(encoding="utf-8")
    assert "Seed 2 is unfinished" in page and "Seed 2 is unfinished" in capsys.readouterr().out

    charts = {"return_by_frames", "return_by_time", "switch_rate", "uncertainty", "cost", "atari"}
    for extension, signature in (("png", b"\x89PNG"), ("pdf", b"%PDF")):
        assert {path.stem for path in out.glob(f"*.{extension}") if path.read_bytes().startswith(signature)} == charts
    assert [source[:14] for source in re.findall(r'src="([^"]*)', page)] == ["data:image/png"] * len(charts)
    links = {link for link in re.findall(r'href="([^"]*)', page) if not link.startswith(("#", "data:"))}
    assert links == {path.name for path in out.iterdir()} - {"index.html", ".seren-report"}
    assert read_csv(out / "improvement.csv")[0]["Probability"] == "1"
    assert read_csv(out / "atari_games.csv")[0]["seren"] == "0.5"


def test_user_text_is_escaped(write_run, tmp_path):
    name = r"=<b>$\no^$|*海*"
    (write_run(env=name, method=f"_{name}", directory="<i>") / "metrics.csv").write_text("frames,eval_return\n100,1\n")
    page = write_report("sweep").page.read_text(encoding="utf-8")
    assert "&lt;b&gt;" in page and "<b>" not in page and "<i>" not in page
    assert read_csv(tmp_path / "report" / "runs.csv")[0]["Task"] == f"'{name}"
    assert r"| =\<b\>\$\\no^\$\|\*海\* | \_=" in (tmp_path / "report" / "runs.md").read_text(encoding="utf-8")


def test_table_rounds_numbers_in_markdown_but_not_in_csv():
    nan = float("nan")
    rows = [["min_burst", Estimate(-1234.56, -2000.0, 0.012345)], ["b", Estimate(0.5, nan, nan)]]
    table = Table("name", "", ["Method", "IQM"], rows)
    assert table.to_markdown().decode().splitlines()[2:] == ["| min_burst | −1,235 [−2,000, 0.0123] |", "| b | 0.500 |"]
    assert table.to_csv() == b"Method,IQM,IQM low,IQM high\r\nmin_burst,-1234.56,-2000,0.012345\r\nb,0.5,,\r\n"


def test_report_directory_overwrites_only_previous_report(tmp_path):
    ReportDirectory(tmp_path, ["old.png", "index.html"]).write("old.png", b"")
    (tmp_path / "mine.csv").write_text("mine")
    (tmp_path / "index.html").symlink_to("mine.csv")
    ReportDirectory(tmp_path, ["index.html"]).write("index.html", b"new")
    with pytest.raises(SetupError, match=r"mine\.csv is not from a report"):
        ReportDirectory(tmp_path, ["mine.csv"])
    assert {path.name: path.read_text() for path in tmp_path.glob("[!.]*")} == {"index.html": "new", "mine.csv": "mine"}


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ("nowhere", "nowhere is not a directory"),
        ("sweep empty", "No run in or below empty"),
        ("out=x", "at least one run directory"),
        ("sweep out=", "out needs a value"),
        ("sweep ot=x", "Did you mean 'out'"),
        ("sweep baseline=sren", "Did you mean 'seren'"),
        ("sweep out=sweep/run0/config.yaml", "Cannot write the report"),
    ],
)
def test_invalid_command_writes_nothing(write_run, tmp_path, argv, message):
    write_run()
    (tmp_path / "empty").mkdir()
    with pytest.raises(SetupError, match=message):
        run_report_command(*argv.split())
    assert {path.name for path in tmp_path.iterdir()} == {"sweep", "empty"}


def test_help_avoids_numpy_and_report_avoids_torch(write_run, request):
    path = write_run([], finished=False)
    code = f"""
import sys, seren_torchrl.cli.report
assert "numpy" not in sys.modules
from seren_torchrl.analysis.report import write_report
print(write_report({str(path)!r}, out={str(path / "report")!r}).notes, "torch" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=request.config.rootpath)
    assert result.stdout == "[('Toy-v0', 'seren', 'Seed 0 is unfinished, at 0 of 200 frames.')] False\n", result.stderr
