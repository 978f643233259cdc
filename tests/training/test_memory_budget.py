"""A run that would not fit in memory is rejected with one line."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from seren_torchrl import SetupError, train
from seren_torchrl._utils import memory

#: Runs each command in one process, which may map 1 GB more than it has after its imports.
CAPPED_SCRIPT = """
import contextlib, io, json, resource, sys, psutil
import seren_torchrl.training.train
from seren_torchrl.cli.main import main

limit = psutil.Process().memory_info().vms + 10**9
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
for arguments in json.loads(sys.argv[1]):
    with contextlib.redirect_stderr(io.StringIO()) as stderr, contextlib.redirect_stdout(io.StringIO()):
        status = main(["train", "progress=false", *arguments])
    print(json.dumps([status, stderr.getvalue()]))
"""
#: Settings, and what the error must name.
OVERSIZED_SETTINGS = {
    "buffer_size=20000000": "buffer_size=20000000 needs",
    "exploiter.hidden=[4096,4096,4096] exploiter.members=8": "exploiter.hidden=[4096, 4096, 4096] with",
    "explorer.batch_size=200000 explorer.hidden=[1024,1024]": "explorer.batch_size=200000",
    "env=tests.training.faulty_envs:LargeCartPole num_envs=100": "num_envs=100 needs",
    "exploiter.network=tests.training.faulty_envs:make_huge_network": "memory",
    "collectors=1000": "collectors=1000 needs",
    "num_envs=1000000000": "num_envs",
    "exploiter.members=1000000000": "exploiter.members",
    "exploiter.hidden=[1000000000]": "exploiter.hidden",
    "exploiter.batch_size=1000000000": "exploiter.batch_size",
    "exploiter.n_steps=1000000000": "exploiter.n_steps",
    "exploiter.update_interval=1e-9": "exploiter.update_interval",
    "eval.episodes=1000000000": "eval.episodes",
}


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_oversized_settings_are_rejected_under_an_address_space_limit(tmp_path):
    commands = [
        ["env=CartPole-v1", "frames=60", "warmup_frames=20", *settings.split(), f"out={tmp_path / str(index)}"]
        for index, settings in enumerate([*OVERSIZED_SETTINGS, "eval.episodes=300"])
    ]
    command = [sys.executable, "-c", CAPPED_SCRIPT, json.dumps(commands)]
    process = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr
    *rejections, accepted = map(json.loads, process.stdout.splitlines())
    for (status, message), expected in zip(rejections, OVERSIZED_SETTINGS.values(), strict=True):
        assert status == 2 and expected in message and len(message.splitlines()) == 1, message
    assert accepted[0] == 0
    assert [path.name for path in tmp_path.iterdir()] == [str(len(rejections))]


@pytest.mark.parametrize(
    ("membership", "directory", "limit_file", "usage_file", "prefix"),
    [
        ("0::/job/step", "job", "memory.max", "memory.current", ""),
        ("4:memory:/job/step", "memory/job", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    ],
)
def test_cgroup_limit_bounds_available_memory(
    membership, directory, limit_file, usage_file, prefix, tmp_path, monkeypatch
):
    (tmp_path / directory / "step").mkdir(parents=True)
    files = {limit_file: "300000000", usage_file: "250000000", f"step/{limit_file}": "max", f"step/{usage_file}": "0"}
    files["memory.stat"] = f"{prefix}active_file 20000000\n{prefix}inactive_file 30000000\n"
    for name, text in files.items():
        (tmp_path / directory / name).write_text(text)
    (tmp_path / "membership").write_text(f"2:cpu:/other\n{membership}\n")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    assert memory.get_available_memory() == 100_000_000
    with pytest.raises(SetupError, match=r"buffer_size=2000000 needs 0\.2 GB.* 0\.1 GB are available"):
        train("CartPole-v1", buffer_size=2_000_000, out=tmp_path / "run")
