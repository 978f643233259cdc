"""Executes one run of a sweep in a subprocess, so that a crash cannot affect the other runs.

The parent process holds a file lock for as long as the run should continue. The subprocess saves a checkpoint and exits
once it can acquire that lock: when the sweep stops, and also when the parent process is killed.
"""

import _thread
import json
import os
import signal
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from secrets import token_hex
from typing import Any

from filelock import FileLock

from seren_torchrl._utils.errors import SerenError

STOPPED_MESSAGE = "The run was stopped before it finished."
_ERROR_PREFIX = "seren: "
_POLL_SECONDS = 0.25


@dataclass
class Job:
    """A callable that trains one run, on any machine that can access the sweep's directory.

    Attributes:
        settings: Keyword arguments of :func:`train`, which must be JSON-serializable.
        threads: Thread limit for OpenMP, MKL and OpenBLAS.
        log_path: File that receives the subprocess's output.
        sentinel_path: File that the sweep deletes to stop its jobs. Unlike a signal, this reaches every machine.
    """

    settings: dict[str, Any]
    threads: int
    log_path: Path
    sentinel_path: Path
    working_directory: str = field(default_factory=os.getcwd)
    import_paths: list[str] = field(default_factory=lambda: list(sys.path))
    process: subprocess.Popen[bytes] | None = None

    def __call__(self) -> str | None:
        """Train the run, and return its error message, or None if it finished."""
        if not self.log_path.parent.is_dir():
            return f"The job's machine cannot access {self.log_path.parent.parent}. Set out to a shared directory."
        if not self.sentinel_path.exists():
            return STOPPED_MESSAGE
        with self.log_path.open("a+", errors="replace") as log_file:
            start_offset = log_file.tell()
            if not (exit_code := self._run_subprocess(log_file.fileno())):
                return None
            log_file.seek(start_offset)
            if messages := [line for line in log_file if line.startswith(_ERROR_PREFIX)]:
                return messages[-1].removeprefix(_ERROR_PREFIX).strip()
            if not self.sentinel_path.exists():
                message = STOPPED_MESSAGE
            elif exit_code < 0:
                message = f"The run's process was ended by signal {-exit_code} ({signal.strsignal(-exit_code)})."
            else:
                message = f"The run's process exited with status {exit_code}."
            print(_ERROR_PREFIX + message, file=log_file)
            return message

    def _run_subprocess(self, log_descriptor: int) -> int:
        lock_path = self.log_path.with_name(f".job-{token_hex(8)}.lock")
        arguments = json.dumps([self.import_paths, self.settings, str(lock_path)])
        thread_limits = {f"{name}_NUM_THREADS": str(self.threads) for name in ("OMP", "MKL", "OPENBLAS")}
        with FileLock(lock_path):
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", __name__, arguments],
                cwd=self.working_directory,
                env=os.environ | thread_limits,
                stdin=subprocess.DEVNULL,
                stdout=log_descriptor,
                stderr=log_descriptor,
                start_new_session=True,  # Otherwise Ctrl-C would interrupt it twice, which exits without saving.
            )
            while self.process.poll() is None and self.sentinel_path.exists():
                with suppress(subprocess.TimeoutExpired):
                    self.process.wait(_POLL_SECONDS)
        exit_code = self.process.wait()
        lock_path.unlink(missing_ok=True)
        return exit_code


def _interrupt_when_unlocked(lock_path: str) -> None:
    # Polls instead of blocking on a pipe: on Windows, a thread that is reading stdin blocks NumPy's import.
    with FileLock(lock_path).acquire(poll_interval=_POLL_SECONDS):
        # A cluster scheduler may already have signalled the trainer, and a second signal exits without saving.
        if not getattr(signal.getsignal(signal.SIGINT), "requested", False):
            _thread.interrupt_main()  # Ray's workers and their children block the real signal.


def _run_training(import_paths: list[str], settings: dict[str, Any], lock_path: str) -> str | None:
    sys.path += [path for path in import_paths if path not in sys.path]
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs inherit SIG_IGN.
    try:
        threading.Thread(target=_interrupt_when_unlocked, args=[lock_path], daemon=True).start()
        from seren_torchrl.training.train import train

        train(**settings)
    except KeyboardInterrupt:
        return STOPPED_MESSAGE
    except SerenError as error:
        return str(error)
    except Exception as error:
        traceback.print_exc()
        return f"{type(error).__name__}: {error}"
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    return None


if __name__ == "__main__":
    if error_message := _run_training(*json.loads(sys.argv[1])):
        sys.exit(f"\n{_ERROR_PREFIX}{' '.join(error_message.split())}")
