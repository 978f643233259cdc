"""A Ray cluster of one node that listens only on loopback, for the benchmarks and the tests."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory

import psutil

from seren_torchrl._utils.errors import SerenError


@contextmanager
def start_local_ray(cpus: int) -> Iterator[dict[str, str]]:
    """Start the cluster, and yield the environment variables with which a process joins it."""
    with socket.socket() as port_socket:
        port_socket.bind(("127.0.0.1", 0))
        port = port_socket.getsockname()[1]
    # Without the WINDOWS_OR_OSX variable, Ray replaces 127.0.0.1 by the machine's address, on Linux too.
    variables = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    variables |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token_hex(32)}
    variables["RAY_USAGE_STATS_REPORT_URL"] = ""  # "ray start" sends one report even with usage stats disabled.
    with TemporaryDirectory(prefix="ray", dir="/tmp") as home:  # Short, since it holds Unix sockets.
        # Without this file, Ray queries cloud metadata services, even with usage stats disabled.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        command = [sys.executable, "-um", "ray.scripts.scripts", "start", "--head", "--block", f"--port={port}"]
        command += ["--node-ip-address=127.0.0.1", "--include-dashboard=false", "--disable-usage-stats"]
        command += [f"--num-cpus={cpus}", f"--temp-dir={home}", "--object-store-memory=200000000"]
        log = Path(home, "log")
        with log.open("w") as file:
            options = {"stdout": file, "stderr": file, "env": os.environ | variables | {"HOME": home}}
            head = subprocess.Popen(command, **options)
        try:
            while "Ray runtime started" not in log.read_text():
                if head.poll() is not None:
                    raise SerenError(f"Ray did not start:\n{log.read_text()}")
                time.sleep(0.2)
            yield variables | {"RAY_ADDRESS": f"127.0.0.1:{port}"}
        finally:
            # Not "ray stop", which would end every cluster on the machine.
            with suppress(psutil.NoSuchProcess):
                descendants = psutil.Process(head.pid).children(recursive=True)
                head.kill()
                for process in descendants:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
            head.wait()
