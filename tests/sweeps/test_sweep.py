import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from omegaconf import OmegaConf

from seren_torchrl import Agent, SetupError, load_agent, make_env, sweep, train
from seren_torchrl.cli.arguments import parse_sweep
from seren_torchrl.cli.main import main
from seren_torchrl.config.record import read_record
from seren_torchrl.config.resolve import resolve_config
from seren_torchrl.envs.spec import EnvSpec
from seren_torchrl.sweeps import job
from seren_torchrl.sweeps.launchers import make_launcher
from seren_torchrl.sweeps.plan import plan_sweep

STORED = Path(__file__).parents[1] / "training" / "stored"
SHORT_RUN = ["frames=60", "warmup_frames=60", "eval.max_steps=5", "progress=false"]
FAULTY_ENV = "env=tests.training.faulty_envs:FaultyCartPole"


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_run_ended_by_stop_at_is_skipped(tmp_path):
    options = parse_sweep([*SHORT_RUN, "env=CartPole-v1", "eval.interval=20", "eval.stop_at=1", "out=out", "jobs=1"])
    (first,) = sweep(**options)
    assert (first["frames"], first["error"]) == (20, None)
    assert sweep(**options) == [first | {"already_finished": True}]


def plan_directory_names(command):
    return [run.path.name for run in plan_sweep(parse_sweep(command.split())["over"], Path("out"), is_local=True)]


def test_parse_sweep_expands_combinations():
    arguments = ["env=a:B-v0,ALE/C-v5", "seed=range(2)", "env_kwargs.x=${seed}", "exploiter.hidden=[8,8]", "out=a,b"]
    options = parse_sweep([*arguments, "hydra/launcher=ray", "hydra.launcher.ray.remote.num_gpus=1"])
    assert options.pop("over") == [
        {"env": env, "seed": seed, "env_kwargs": {"x": seed}, "exploiter": {"hidden": [8, 8]}}
        for env in ("a:B-v0", "ALE/C-v5")
        for seed in (0, 1)
    ]
    ray_options = {"ray": {"remote": {"num_gpus": 1}}}
    assert options == {"out": "a,b", "jobs": None, "launcher": "ray", "launcher_options": ray_options}


def test_directory_names_survive_added_values():
    assert plan_directory_names("env=CartPole-v1") == ["CartPole-v1-seren-seed0"]
    (first,) = plan_directory_names("env=CartPole-v1 exploiter.lr=1e-4")
    assert first.startswith("CartPole-v1-seren-seed0-exploiter.lr=0.0001-")
    extended_names = plan_directory_names(
        "seed=1,0 gate=value_gap,learned exploiter.lr=0.0001,0.1 env=CartPole-v1 frames=9"
    )
    assert first in extended_names
    assert len(set(extended_names)) == 8


def test_distinct_runs_get_distinct_directories():
    assert len(plan_directory_names("env=CartPole-v1 seed=0,0 exploiter.lr=1e-2,0.01")) == 1
    assert len(plan_directory_names(f"{FAULTY_ENV} env_kwargs.fault='a/b','a:b',{'x' * 300}1,{'x' * 300}2")) == 4
    assert len(plan_directory_names("env=CartPole-v1 frames=100,200 eval.epsilon=0,0.1")) == 4


def test_run_keeps_directory_when_frames_is_swept():
    (first,) = plan_directory_names("env=CartPole-v1 frames=60")
    assert main(["train", "env=CartPole-v1", "frames=60", "progress=false", f"out=out/{first}"]) == 0
    assert [name == first for name in plan_directory_names("env=CartPole-v1 frames=60,80")] == [True, False]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sed=0,1", "Did you mean 'seed'"),
        ("seed=0,-1", "at least 0"),
        ("seed=range(0)", "no values"),
        ("seed=interval(0,1)", "Cannot read"),
        ("method=seren,bsae", "Did you mean 'base'"),
        ("env=CartPole-v1,CartPol-v1", "Did you mean 'CartPole-v1'"),
        ("learner=dqn,sac", "needs continuous actions"),
        ("method=base,ensemble explorer.lr=0.1,0.2", "No run of the sweep uses explorer.lr"),
        ("method=base,ensemble beta=0.3,0.5", "No run of the sweep uses beta"),
        ("jobs=0", "at least 1"),
        ("jobs=1,2", "single value in a sweep"),
        ("out=/dev/null/runs", "Set out to another directory"),
        ("hydra/launcher=rey", "Did you mean 'ray'"),
        ("hydra.launcher.partition=cpu", "need a launcher"),
        ("hydra.sweep.dir=runs", "hydra.launcher.KEY"),
    ],
)
def test_bad_input_is_rejected_before_any_run(arguments, message, capsys, tmp_path):
    assert main(["train", "-m", "env=CartPole-v1", *arguments.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("over", "message"), [({"seed": 3}, "a list"), ({"seed": []}, "no runs"), ({"env": [print]}, "module:function")]
)
def test_sweep_rejects_bad_grid(over, message):
    with pytest.raises(SetupError, match=message):
        sweep(over)


@pytest.mark.parametrize(
    ("settings", "expected_count"), [({}, 4), ({"threads": 2}, 2), ({"collectors": 3}, 1), ({"jobs": 3}, 3)]
)
def test_parallel_job_count_fits_cores(settings, expected_count, monkeypatch):
    barrier, threads = threading.Barrier(expected_count, timeout=10), set()

    def wait_at_barrier(_):
        threads.add(threading.get_ident())
        barrier.wait()
        return "not trained"

    monkeypatch.setattr("seren_torchrl.sweeps.sweep.cpu_count", lambda: 4)
    monkeypatch.setattr(job.Job, "__call__", wait_at_barrier)
    results = sweep({"seed": range(12)}, env="CartPole-v1", progress=False, **settings)
    assert [run["error"] for run in results] == ["not trained"] * 12
    assert len(threads) == expected_count


def test_failed_runs_are_isolated_and_finished_run_is_skipped(capsys, monkeypatch):
    assert main(["train", "-m", FAULTY_ENV, "env_kwargs.fault=kill,error,none", *SHORT_RUN]) == 2
    out, err = capsys.readouterr()
    assert [line.split()[1] for line in out.splitlines()[1:4]] == ["0", "0", "1"]
    assert out.endswith("seren report runs/sweep\n")
    logs = "".join(path.read_text() for path in Path("runs/sweep/logs").iterdir())
    for message in ("ended by signal 9", "The environment crashed while collecting after frame 20", "the pole broke"):
        assert message in err
        assert message in logs
    assert "2 of 3 runs failed" in err

    monkeypatch.delattr(job.Job, "__call__")
    assert main(["train", "-m", FAULTY_ENV, "env_kwargs.fault=none", *SHORT_RUN]) == 0


def test_sigint_saves_every_run_and_sweep_resumes():
    arguments = [
        "train",
        "-m",
        "env=CartPole-v1",
        "seed=0,1,2",
        "jobs=2",
        *SHORT_RUN,
        "warmup_frames=1e9",
        "frames=1e9",
    ]
    arguments += ["eval.interval=100", "checkpoint_seconds=1e9"]
    command = [sys.executable, "-m", "seren_torchrl", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            while len(list(Path().glob("runs/sweep/*/metrics.csv"))) < 2:
                assert process.poll() is None
                time.sleep(0.1)
            runs = [child for child in psutil.Process(process.pid).children() if job.__name__ in child.cmdline()]
            os.killpg(process.pid, signal.SIGINT)
            assert "repeat the command" in process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 130
    assert [child.is_running() for child in runs] == [False, False]
    first, second = sorted(Path().glob("runs/sweep/CartPole*"))
    frames = load_agent(first).frames
    assert min(frames, load_agent(second).frames) >= 100

    assert main([*arguments, "seed=0", f"frames={frames + 20}"]) == 0
    assert f"from frame {frames}" in Path(f"runs/sweep/logs/{first.name}.log").read_text()
    assert json.loads((first / "summary.json").read_text())["frames"] == frames + 20


@pytest.mark.parametrize(
    ("setting", "message"),
    [("num_gpus=1", "ray.remote.KEY"), ("ray.remote.num_gpsu=1", "num_gpsu"), ("ray.remote.num_gpus=a", "num_gpus")],
)
def test_ray_options_are_validated_without_cluster(setting, message, capsys):
    pytest.importorskip("ray")
    assert main(["train", "-m", "env=CartPole-v1", "hydra/launcher=ray", f"hydra.launcher.{setting}"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "Bad setting" in line
    assert message in line


def test_ray_options_are_passed_unflattened(monkeypatch):
    ray, received_options = pytest.importorskip("ray"), {}
    monkeypatch.setattr(ray, "remote", lambda **options: received_options.update(options) or id)
    ray_options = {"resources": {"node:127.0.0.1": 0.01}, "max_calls": 1}
    make_launcher("ray", {"ray": {"remote": ray_options}}, 3, Path())
    assert received_options == {"num_cpus": 3, **ray_options}


def test_submitit_launcher_runs_jobs(capsys):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    command = ["train", "-m", FAULTY_ENV, "env_kwargs.fault=kill,none", *SHORT_RUN, "out=my runs"]
    assert main([*command, "hydra/launcher=submitit_slurm", "hydra.launcher.partiton=cpu"]) == 2
    assert "partiton" in capsys.readouterr().err
    assert main([*command, "hydra/launcher=submitit_local", "hydra.launcher.timeout_min=5"]) == 2
    assert "1 of 2 runs failed" in capsys.readouterr().err
    assert len(list(Path().glob("my runs/*/summary.json"))) == 1
    assert len(list(Path().glob("my runs/.hydra/.submitit/*/*_result.pkl"))) == 2


def test_edited_run_is_rejected():
    command = " ".join(["env=Pendulum-v1", *SHORT_RUN])
    [name] = plan_directory_names(command)
    assert main(["train", *command.split(), f"out=out/{name}"]) == 0
    assert plan_directory_names(command) == [name]
    config_path = Path("out", name, "config.yaml")
    config_path.write_text(config_path.read_text().replace("beta: 0.3", "beta: 0.04"))
    with pytest.raises(SetupError, match=r"beta: 0\.3 -> 0\.04"):
        plan_directory_names(command)


def test_inapplicable_setting_is_dropped_and_baseline_runs_once(monkeypatch):
    monkeypatch.setattr(Agent, "__init__", None)  # Planning must not build an agent.
    options = parse_sweep(["env=CartPole-v1", "method=seren,base", "explorer.lr=0.1,0.2", "beta=0.5"])
    assert [run.settings for run in plan_sweep(options["over"], Path("out"), is_local=True)] == [
        {"env": "CartPole-v1", "method": "seren", "explorer": {"lr": 0.1}, "beta": 0.5},
        {"env": "CartPole-v1", "method": "seren", "explorer": {"lr": 0.2}, "beta": 0.5},
        {"env": "CartPole-v1", "method": "base"},
    ]


def test_sweep_over_method_of_stored_config_accepts_omegaconf():
    assert main(["train", "env=CartPole-v1", *SHORT_RUN, "explorer.lr=0.5", "out=source"]) == 0
    arguments = OmegaConf.create({"over": {"method": ["seren", "base"]}, "exploiter": {"hidden": [8]}, "jobs": 1})
    results = sweep(**arguments, config=Path("source/config.yaml"))
    seren, base = (load_agent(result["out"]).config for result in results)
    assert (seren.gate, seren.explorer.lr, seren.exploiter.hidden) == ("value_gap", 0.5, [8])
    assert (base.gate, base.exploiter.members, base.exploiter.hidden) == ("none", 1, [8])


def test_format_2_sweep_skips_and_resumes_after_presets_change(change_presets, monkeypatch, caplog):
    source = STORED / "format2" / "td3"
    record = read_record(source / "config.yaml")
    settings = resolve_config(
        {}, EnvSpec.from_env(make_env(record.values["env"])), inherited=record.overrides
    ).overrides
    path = shutil.copytree(source, Path("out", "Pendulum-v1-seren-seed0-learner=td3-0123abcd"))
    change_presets({"exploiter": {"gamma": 0.5}})
    monkeypatch.delattr(job.Job, "__call__")

    (skipped,) = sweep([settings], out="out")
    assert (skipped["out"], skipped["already_finished"]) == (str(path), True)
    assert "exploiter.gamma: 0.99 -> 0.5" in caplog.text
    (run,) = plan_sweep([settings | {"frames": 80}], Path("out"), is_local=True)
    assert train(**run.settings, out=run.path)["frames"] == 80
    assert (run.path, load_agent(path).config.exploiter.gamma) == (path, 0.99)


def test_job_saves_and_exits_when_sweep_is_killed():
    arguments = ["train", "-m", "env=CartPole-v1", *SHORT_RUN, "warmup_frames=1e9", "frames=1e9", "eval.interval=100"]
    with subprocess.Popen([sys.executable, "-m", "seren_torchrl", *arguments, "checkpoint_seconds=1e9"]) as process:
        try:
            while not list(Path().glob("runs/sweep/*/metrics.csv")):
                assert process.poll() is None
                time.sleep(0.1)
            (job_process,) = (
                child for child in psutil.Process(process.pid).children() if job.__name__ in child.cmdline()
            )
        finally:
            process.kill()
    (log_path,) = Path("runs/sweep/logs").glob("*.log")
    try:
        deadline = time.monotonic() + 60
        while job.STOPPED_MESSAGE not in log_path.read_text() and time.monotonic() < deadline:
            time.sleep(0.1)
    finally:
        with suppress(psutil.NoSuchProcess):
            job_process.kill()
    assert load_agent(Path("runs/sweep", log_path.stem)).frames >= 100
