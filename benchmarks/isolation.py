"""Running one measurement in a subprocess that is pinned to a number of cores."""

import gc
import importlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.report import Measurement
from seren_torchrl._utils.errors import SerenError


def measure_in_subprocess(function: str, threads: int, **arguments: Any) -> Measurement:
    """Call ``"module:function"`` of this package, and add the process's peak memory and start-up time.

    The function returns a measurement whose ``"ready"`` is the ``time.time()`` at which its start-up ended.
    """
    launch_time = time.time()
    result = subprocess.run(
        [sys.executable, "-m", __name__, function, str(threads), json.dumps(arguments)],
        cwd=Path(__file__).parents[1],
        env={**os.environ, "OMP_NUM_THREADS": str(threads), "MKL_NUM_THREADS": str(threads)},
        capture_output=True,
        text=True,
    )
    if result.returncode:
        raise SerenError(f"{function} failed:\n{result.stderr}")
    measurement = json.loads(result.stdout.splitlines()[-1])
    measurement["start-up s"] = measurement.pop("ready") - launch_time
    return measurement


def _main(function: str, threads: str, arguments: str) -> None:
    # JAX takes as many threads as the process has cores.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(threads)])
    from seren_torchrl.training.runtime import configure_malloc

    configure_malloc()  # Use the same allocator settings for every library.
    # Disable full garbage collections: one takes 0.2 s, which is a sixth of a short measurement.
    gc.set_threshold(*gc.get_threshold()[:2], 10**9)
    module, name = function.split(":")
    measurement = getattr(importlib.import_module(f"benchmarks.{module}"), name)(**json.loads(arguments))
    # Not getrusage, whose peak a process inherits from its parent.
    peak_kilobytes = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    print(json.dumps(measurement | {"peak MB": int(peak_kilobytes) / 1024}))


if __name__ == "__main__":
    _main(*sys.argv[1:])
