import re

import cv2
import numpy as np
import pytest
import torch

from seren_torchrl import load_agent, load_env, train
from seren_torchrl.analysis.video import EXPLORER_COLOR
from seren_torchrl.analysis.visits import read_visits
from seren_torchrl.cli.main import main
from seren_torchrl.training.evaluation import EvaluationResult
from tests.helpers import add_small_settings


def train_run(out, env="DeepSea-v0", **settings):
    defaults = {"frames": 200, "warmup_frames": 40, "eval": {"max_steps": 30}, "update_mode": "eager"}
    train(env, out=out, progress=False, **add_small_settings(env, defaults | settings))
    return str(out)


def test_eval_reports_interval_only_for_enough_distinct_returns(tmp_path, capsys, monkeypatch):
    run_directory = train_run(tmp_path)

    def read_output(returns):
        result = EvaluationResult(torch.tensor(returns), capped_count=0, max_steps=30)
        monkeypatch.setattr("seren_torchrl.analysis.assessment.run_evaluation", lambda *_, **__: result)
        assert main(["eval", run_directory, f"episodes={len(returns)}"]) == 0
        return capsys.readouterr().out

    assert "return 2 (range 1 to 3) over 4 episode(s), at frame 200" in read_output([1.0, 3.0] * 2)
    assert "return 2 (range 2 to 2) over 50 episode(s)" in read_output([2.0] * 50)
    bounds = re.search(r"return 2 \(95% interval (\S+) to (\S+)\)", read_output([1.0, 3.0] * 25)).groups()
    assert list(map(float, bounds)) == pytest.approx([1.713, 2.287], abs=0.02)  # 2 ± 2.01 × √(50 / 49) / √50


def test_eval_reports_capped_episodes(tmp_path, capsys):
    run_directory = train_run(tmp_path, "Pendulum-v1", frames=41)
    assert [
        main(["eval", run_directory, *options]) for options in (["episodes=23"], ["episodes=1", "max_steps=200"])
    ] == [0, 0]
    capped, complete = capsys.readouterr().out.splitlines()
    assert capped.endswith("over 23 episode(s), at frame 41; 23 episode(s) were truncated at max_steps=30")
    assert complete.endswith("at frame 41")


def test_seed_determines_episodes(tmp_path, capsys):
    run_directory = train_run(tmp_path, "Pendulum-v1")
    assert [main(["eval", run_directory, f"seed={seed}", "episodes=3"]) for seed in (0, 0, 1)] == [0, 0, 0]
    first, repeated, other = capsys.readouterr().out.splitlines()
    assert first == repeated != other


@pytest.mark.parametrize(("policy", "marked_count"), [("exploiter", 0), ("training", 14)])
def test_video_marks_explorer_steps(policy, marked_count, tmp_path, capfd):
    run_directory = train_run(tmp_path, gate="random", switch_schedule=[[0, 1]])
    assert main(["eval", run_directory, "video=true", f"policy={policy}", "episodes=1"]) == 0
    assert not capfd.readouterr().err
    video, corners = cv2.VideoCapture(str(tmp_path / "eval" / f"{policy}.mp4")), []
    while (frame := video.read()[1]) is not None:
        corners.append(frame[-3, 3, ::-1])
    assert (np.abs(np.array(corners) - EXPLORER_COLOR).max(1) < 20).tolist() == [True] * marked_count + [False] * (
        15 - marked_count
    )


def test_deep_sea_map_counts_stored_transitions(tmp_path):
    run_directory = train_run(tmp_path, env_kwargs={"size": 4}, buffer_size=100, frames=260)
    agent = load_agent(run_directory, replay=True)
    visits = read_visits(agent, load_env(run_directory))
    visit_counts, switch_counts, _ = visits.compute_histograms()
    stored = agent.buffer[:]
    assert np.array_equal(visit_counts.T, stored["observation"].sum(0))
    assert np.array_equal(switch_counts.T, stored["observation"][stored["switch"].flatten()].sum(0))
    assert (visits.start, visits.positions[:5, 1].tolist()) == (160, [0, 1, 2, 3, 0])


def test_minigrid_map_has_agent_positions(tmp_path):
    positions = []

    def record_positions(env):
        step = env.step
        env.step = lambda action: positions.append(tuple(env.unwrapped.agent_pos)) or step(action)
        return env

    run_directory = train_run(tmp_path, "MiniGrid-Empty-Random-5x5-v0", num_envs=3, env_wrappers=[record_positions])
    visits = read_visits(
        load_agent(run_directory, env_wrappers=[], replay=True), load_env(run_directory, None, [], num_envs=3)
    )
    assert [tuple(position) for position in visits.positions] == positions[40:200]


@pytest.mark.parametrize("env", ["MountainCar-v0", "FrozenLake-v1", "CliffWalking-v1"])
def test_maps_are_rendered(env, tmp_path):
    assert main(["eval", train_run(tmp_path, env), "maps=true", "episodes=1"]) == 0
    assert cv2.imread(str(tmp_path / "eval/maps.png")).std() > 20


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("eval RUN episode=3", "Did you mean 'episodes'"),
        ("eval RUN video=yes", "true or false"),
        ("eval RUN episodes=0", "at least 1"),
        ("eval RUN max_steps=0", "at least 1"),
        ("eval RUN policy=training", "Add video=true"),
        ("eval RUN maps=true", "two numbers"),
        ("eval RUN env=Acrobot-v1", "do not match"),
        ("eval nowhere", "a run directory"),
        ("export RUN out=policy.pt", "end in .pt2"),
        ("export RUN out=/dev/null/policy.pt2", "Cannot write"),
    ],
)
def test_invalid_option_gives_one_line_error(command, message, tmp_path, capsys):
    run_directory = train_run(tmp_path, "CartPole-v1", frames=41)
    assert main([run_directory if argument == "RUN" else argument for argument in command.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert re.search(message, line)
