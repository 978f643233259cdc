"""The manual's examples and the recipes run, and the generated pages are current."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import seren_torchrl
from seren_torchrl.cli.main import main
from seren_torchrl.config import registry
from seren_torchrl.config.parsing import parse_run_settings

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
TEXT = "\n".join(PAGES.values())
SHORT_RUN = ["frames=60", "warmup_frames=40", "eval.max_steps=5", "progress=false", "out=run"]


@pytest.fixture(autouse=True)
def _isolate_directory_and_registry(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_registered", {"uncertainty": {}, "gate": {}, "learner": {}})
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("code", re.findall(r"```python\n(.*?)```", TEXT, re.DOTALL), ids=lambda code: "example")
def test_python_examples_run(code):
    scope = {"__name__": "__main__"}
    exec(code, scope)
    is_agent = (isinstance(value, seren_torchrl.Agent | seren_torchrl.ImpulseSwitchActor) for value in scope.values())
    assert any(is_agent) or "\nassert " in code


@pytest.mark.parametrize(
    "command", re.findall(r"^seren (train.*)", TEXT.replace(PAGES[ROOT / "README.md"], ""), re.MULTILINE)
)
def test_commands_run(command):
    for id_prefix, package in (("env=dm_control/", "dm_control"), ("env=PointMaze", "gymnasium_robotics")):
        if id_prefix in command:
            pytest.importorskip(package)
    if match := re.search(r"config=(runs/\w+)/config.yaml", command):  # It needs the run of an earlier command.
        earlier_command = re.search(rf"^seren (train.*) out={match[1]}$", TEXT, re.MULTILINE)[1]
        assert main([*shlex.split(earlier_command), *SHORT_RUN[:-1], f"out={match[1]}"]) == 0
    assert main([*shlex.split(command, comments=True), *SHORT_RUN]) == 0


def test_readme_commands_run_in_order():
    commands = re.findall(r"^seren (.*)", PAGES[ROOT / "README.md"], re.MULTILINE)
    for arguments in map(shlex.split, commands):
        assert main([*arguments, *(SHORT_RUN[:-1] if arguments[0] == "train" else [])]) == 0
    assert len(commands) > 4 and Path("report/index.html").exists()


RECIPE_ARGUMENTS = {
    "by_hand": (["--size=6", "--episodes=150"], "return 0.99"),
    "atari_100k": ([*SHORT_RUN, "games=[Pong]", "eval.final_frames=0", "eval.episodes=1", "buffer_size=100"], "median"),
    "study": (
        ["mountain_car", *SHORT_RUN, "seed=0", "method=base"],
        "IQM",
    ),
    "stock_sac_before": (["--frames=1040"], "return"),
    "stock_sac_after": (["--frames=1040"], "return"),
}
RECIPES = [path for path in sorted(ROOT.glob("recipes/*.py")) if path.stem != "intervention_map"]  # See tests/theory.


@pytest.mark.parametrize("path", RECIPES, ids=lambda path: path.stem)
def test_recipes_run_as_scripts(path):
    arguments, expected = RECIPE_ARGUMENTS.get(path.stem, (SHORT_RUN, "switch rate"))
    # Gymnasium's Acrobot warns under NumPy 2.6.
    warning_filter = "-Wignore::FutureWarning:gymnasium.envs.classic_control.acrobot"
    result = subprocess.run([sys.executable, warning_filter, path, *arguments], capture_output=True, text=True)
    assert result.returncode == 0 and expected in result.stdout, result.stderr
    assert "warning" not in result.stderr.lower()


def test_stock_script_needs_few_changed_lines():
    before, after = ((ROOT / f"recipes/stock_sac_{name}.py").read_text().splitlines() for name in ("before", "after"))
    assert len(set(after) - set(before)) <= 8 and len(set(before) - set(after)) <= 2


@pytest.mark.parametrize("name", ["api", "configuration"])
def test_generated_reference_is_current(name):
    assert runpy.run_path(str(ROOT / f"docs/{name}.py"))["render_page"]() == PAGES[ROOT / f"docs/{name}.md"]


def test_results_page_is_current(tmp_path, monkeypatch):
    monkeypatch.setattr("seren_torchrl.analysis.figures.render_figure", lambda draw: {"png": b"", "pdf": b""})
    assert runpy.run_path(str(ROOT / "docs/results.py"))["render_page"](tmp_path) == PAGES[ROOT / "docs/results.md"]


def test_studies_have_valid_settings_at_each_size():
    recipe = runpy.run_path(str(ROOT / "recipes/study.py"))
    for name, study in recipe["STUDIES"].items():
        for size in ("full", "small") if "small" in study else ("full",):
            assert all(
                parse_run_settings(run).seed == 0
                for run in recipe["plan_study"](name, [f"size={size}", "seed=0"])["over"]
            )
    with pytest.raises(seren_torchrl.SetupError, match="one size"):
        recipe["plan_study"]("mountain_car", ["size=small"])
    sizes = [recipe["plan_study"]("mujoco", arguments)["over"] for arguments in ([], ["size=small"])]
    assert [{(run["frames"], run["seed"]) for run in runs} for runs in sizes] == [
        {(1_000_000, seed) for seed in range(5)},
        {(100_000, seed) for seed in range(3)},
    ]


def test_links_point_to_existing_files():
    for path, text in PAGES.items():
        for target in re.findall(r"\]\((?!http)([^)#]+)", text):
            assert (path.parent / target).exists(), (path.name, target)
