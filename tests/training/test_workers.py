import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest
import torch

from benchmarks.local_ray import start_local_ray
from seren_torchrl import SerenError, SetupError, load_agent, make_env, train
from seren_torchrl.cli.arguments import parse_settings
from seren_torchrl.training.workers import WorkerCollector
from tests.training.helpers import build_run_agent, read_metrics

ROOT = Path(__file__).parents[2]
FAULTY_ENV = "tests.training.faulty_envs:FaultyCartPole"
SHORT_RUN = ["env=CartPole-v1", "warmup_frames=40", "eval.interval=40", "eval.max_steps=5", "progress=false"]


def start_training(*arguments, variables=None):
    command, env = [sys.executable, "-m", "seren_torchrl", "train", *arguments], os.environ | (variables or {})
    return subprocess.Popen(command, cwd=ROOT, env=env, stderr=subprocess.PIPE, text=True, start_new_session=True)


def list_workers(pid):
    return [child for child in psutil.Process(pid).children() if "spawn_main" in " ".join(child.cmdline())]


def test_workers_use_current_weights_and_separate_envs():
    factory = partial(make_env, "CartPole-v1", num_envs=2)
    settings = {"collectors": 2, "num_envs": 2, "round_frames": 10, "warmup_frames": 32}
    agent = build_run_agent(
        factory(), method="base", **settings, exploiter={"n_steps": 3, "epsilon": 0, "epsilon_frames": 0, "lr": 0.1}
    )
    with closing(WorkerCollector(agent, factory(), factory)) as collector:
        batches, actions = [], set()
        for _ in range(24):
            batches.append(transitions := collector.collect(12))
            if agent.frames > 32:
                with torch.no_grad():
                    assert torch.equal(transitions["action"], agent.actor(transitions.clone())["action"])
                actions |= set(transitions["action"].flatten().tolist())
            agent.extend(transitions)
            agent.update()
        assert actions == {0, 1}
        transitions = torch.cat(batches)
        assert transitions["switch"].flatten().tolist() == [True] * 32 + [False] * 256
        assert len(transitions["observation"][:4].unique(dim=0)) == 4
        # Within an episode, a row's successor is its environment's next row, four rows later.
        is_done = transitions["next", "done"].flatten()[:-4]
        assert torch.equal(agent.buffer[:]["successor"][:-4], torch.arange(284) + 4 * ~is_done)

        list_workers(os.getpid())[0].kill()
        with pytest.raises(SerenError, match=r"died after frame 288: collector \d has exit code -9"):
            collector.collect(12)
    assert not list_workers(os.getpid())


def test_worker_crash_is_named_and_checkpoint_is_kept(tmp_path):
    settings = parse_settings(SHORT_RUN[1:]) | {"collectors": 1, "checkpoint_seconds": 0}
    message = (
        r"The environment crashed while collector 0 was collecting after frame 20, at .*faulty_envs.py.*pole broke"
    )
    with pytest.raises(SerenError, match=message):
        train(FAULTY_ENV, env_kwargs={"fault": "error"}, out=tmp_path, **settings)
    assert not list_workers(os.getpid())
    assert load_agent(tmp_path, env=FAULTY_ENV).frames == 20


def test_sigint_saves_and_resume_starts_new_episodes(tmp_path, caplog):
    arguments = [*SHORT_RUN, "collectors=1", "num_envs=3", "warmup_frames=1e9", f"out={tmp_path}"]
    with start_training(*arguments, "frames=1e9") as process:
        try:
            while not (tmp_path / "metrics.csv").exists():
                assert process.poll() is None
                time.sleep(0.1)
            (worker,) = list_workers(process.pid)
            os.killpg(process.pid, signal.SIGINT)
            (line,) = process.communicate(timeout=60)[1].splitlines()
        finally:
            process.kill()
    frames = load_agent(tmp_path).frames
    assert f"Saved at frame {frames}." in line
    assert not worker.is_running()
    train(**parse_settings(arguments), frames=frames + 50)
    assert "start new episodes" in caplog.text
    assert [int(row["frames"]) for row in read_metrics(tmp_path)] == [*range(40, frames + 50, 40), frames + 50]


def test_ray_needs_collectors():
    with pytest.raises(SetupError, match="collectors=2"):
        train(collector_backend="ray")


@pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")
def test_ray_backend_matches_process_backend(tmp_path):
    arguments = [*SHORT_RUN, "frames=100", "collectors=2"]
    with start_local_ray(cpus=2) as variables:

        def run_command(*extra_arguments):
            with start_training(*extra_arguments, *arguments, variables=variables) as process:
                try:
                    return process.communicate(timeout=200)[1], process.returncode
                finally:
                    process.kill()

        assert run_command("collector_backend=ray", f"out={tmp_path / 'ray'}") == ("", 0)
        assert run_command("-m", "hydra/launcher=ray", f"out={tmp_path / 'sweep'}")[1] == 0
    (processes,) = tmp_path.glob("sweep/CartPole*")
    assert read_metrics(tmp_path / "ray") == read_metrics(processes)
    assert [row["frames"] for row in read_metrics(processes)] == ["40", "80", "100"]
