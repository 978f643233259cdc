"""Stored runs of every format load, evaluate, export, report and resume."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from torchrl.envs import ExplorationType, set_exploration_type

from seren_torchrl import evaluate, load_agent, load_env, train
from seren_torchrl._utils.seeding import derive_seed
from seren_torchrl.analysis.groups import group_runs
from seren_torchrl.analysis.runs import find_runs
from seren_torchrl.cli.main import main
from seren_torchrl.config.record import FORMAT_VERSION, affects_learning, find_differences, read_record
from seren_torchrl.config.resolve import resolve_config
from tests.training.helpers import read_metrics

STORED = Path(__file__).parent / "stored"
RUN_NAMES = sorted(path.relative_to(STORED).as_posix() for path in STORED.glob("format*/*"))


def read_summary(run_directory):
    return json.loads((run_directory / "summary.json").read_text())


def test_every_format_has_stored_runs():
    assert {name.partition("/")[0] for name in RUN_NAMES} == {f"format{i + 1}" for i in range(FORMAT_VERSION)}


@pytest.mark.parametrize("run_name", RUN_NAMES)
def test_stored_run_loads_and_reproduces_its_return(run_name, change_presets):
    change_presets({"exploiter": {"hidden": [3]}, "normalize_observations": False})
    summary, agent = read_summary(STORED / run_name), load_agent(STORED / run_name, replay=True)
    assert (agent.frames, agent.learners["exploiter"].updates) == (summary["frames"], summary["updates"])
    assert len(agent.buffer) == min(summary["frames"], agent.config.buffer_size)
    env = load_env(STORED / run_name, seed=derive_seed(agent.config.seed, "evaluation episodes"))
    returns = evaluate(agent.actor, env, max_steps=agent.config.eval.max_steps)
    assert returns.item() == pytest.approx(summary["eval_return"], rel=1e-4)


@pytest.mark.parametrize("run_name", RUN_NAMES)
def test_stored_run_exports_its_exploiter(run_name, tmp_path):
    assert main(["export", str(STORED / run_name), f"out={tmp_path / 'policy.pt2'}"]) == 0
    policy, env = torch.export.load(tmp_path / "policy.pt2").module(), load_env(STORED / run_name, seed=0)
    agent = load_agent(STORED / run_name)
    with set_exploration_type(ExplorationType.DETERMINISTIC), torch.no_grad():
        step = agent.actor(env.reset(seed=0))
    # The exported policy takes the simulator's own observation, except for Atari's frames.
    observation = step["observation"] if agent.config.recipe == "atari" else env.envs[0].unwrapped.reset(seed=0)[0]
    observation = observation["image"] if agent.config.recipe == "minigrid" else observation
    inputs = observation if isinstance(observation, tuple) else [observation]
    actions = policy(*(torch.as_tensor(value)[None] for value in inputs))
    torch.testing.assert_close(actions[0], step["action"], check_dtype=False)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_stored_runs_are_reported(version, tmp_path):
    directory = STORED / f"format{version}"
    groups = group_runs(find_runs([directory]))
    actual = {group.runs[0].path: (group.method.name, *group.scores) for group in groups}
    summaries = {path: read_summary(path) for path in directory.iterdir()}
    assert actual == {path: (summary["method"], summary["eval_return"]) for path, summary in summaries.items()}
    assert main(["report", str(directory), f"out={tmp_path}"]) == 0


@pytest.mark.parametrize("run_name", RUN_NAMES)
def test_stored_run_resumes_by_config_and_by_original_command(run_name, tmp_path, change_presets):
    source = STORED / run_name
    record, agent = read_record(source / "config.yaml"), load_agent(source)
    original_settings = resolve_config({}, agent.env_spec, inherited=record.overrides).overrides
    change_presets({"exploiter": {"gamma": 0.123}})
    by_config, by_command = (shutil.copytree(source, tmp_path / name) for name in ("config", "command"))
    frames = agent.frames + 16
    assert main(["train", f"config={by_config / 'config.yaml'}", f"out={by_config}", f"frames={frames}"]) == 0
    assert train(**original_settings | {"frames": frames, "out": by_command})["frames"] == frames

    stored_rows, rows = read_metrics(source), read_metrics(by_config)
    assert rows[: len(stored_rows)] == [dict.fromkeys(rows[0], "") | row for row in stored_rows]
    assert rows[-1]["eval_capped_episodes"].isdigit()
    resumed = load_agent(by_config)
    assert not list(filter(affects_learning, find_differences(agent.config.to_dict(), resumed.config.to_dict())))
    assert read_record(by_config / "config.yaml").preprocessing_version == record.preprocessing_version
    torch.testing.assert_close(load_agent(by_command).state_dict(), resumed.state_dict(), atol=0, rtol=0)


def test_overrides_of_format_2_are_recovered():
    overrides = read_record(STORED / "format2/td3/config.yaml").overrides
    assert (overrides["learner"], overrides["frames"]) == ("td3", 60)
    assert not overrides.keys() & {"recipe", "cost", "normalize_rewards", "rewards"}
    assert not overrides["exploiter"].keys() & {"lr", "tau", "n_steps", "mask_probability"}


def test_old_formats_have_no_reward_ceiling():
    for run_name in ("format1/cart_pole", "format2/bootstrapped"):
        assert load_agent(STORED / run_name).config.reward_ceiling == 0


@pytest.mark.parametrize(
    ("recipe", "group", "key"), [("minigrid", "exploiter", "gap_gain"), ("mujoco", "explorer", "task_weight")]
)
def test_setting_absent_from_format_2_keeps_its_earlier_behaviour(recipe, group, key, tmp_path):
    run_directory = shutil.copytree(
        STORED / "format2" / ("minigrid" if recipe == "minigrid" else "td3"), tmp_path / "run"
    )
    contents = yaml.safe_load((run_directory / "config.yaml").read_text()) | {"recipe": recipe}
    del contents[group][key]
    (run_directory / "config.yaml").write_text(yaml.safe_dump(contents))
    (run_directory / "summary.json").unlink()
    train(config=run_directory / "config.yaml", out=run_directory, frames=contents["frames"] + 1)
    assert getattr(getattr(load_agent(run_directory).config, group), key) == 0


def test_format_2_baseline_resumes_without_its_unused_settings(tmp_path):
    run_directory = shutil.copytree(STORED / "format2/bootstrapped", tmp_path / "run")
    contents = yaml.safe_load((run_directory / "config.yaml").read_text())
    agent = load_agent(run_directory)
    settings = resolve_config(
        {}, agent.env_spec, inherited=read_record(run_directory / "config.yaml").overrides
    ).overrides
    contents["explorer"]["gamma"], contents["beta"], contents["exploiter"]["temperature"] = 0.5, 0.1, 2.0
    (run_directory / "config.yaml").write_text(yaml.safe_dump(contents))
    assert train(**settings | {"frames": 61, "out": run_directory})["frames"] == 61


def test_format_1_cost_gets_update_count_of_run():
    agent = load_agent(STORED / "format1" / "cart_pole", replay=True)
    assert agent.cost.updates == agent.learners["exploiter"].updates > 0
