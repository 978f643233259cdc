"""A report's output directory, in which only the files of a previous report are overwritten."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from seren_torchrl._utils.errors import SetupError

_MANIFEST = ".seren-report"


class ReportDirectory:
    """Creates ``path``, records ``file_names`` in its manifest, and deletes the previous report's other files.

    Raises:
        SetupError: If one of ``file_names`` exists and is not in the previous report's manifest.
    """

    def __init__(self, path: str | os.PathLike[str], file_names: Collection[str]) -> None:
        self.path = Path(os.path.expanduser(path))
        with self._wrap_os_errors():
            self.path.mkdir(parents=True, exist_ok=True)
            existing_names = set(os.listdir(self.path))
            previous_names = (
                (self.path / _MANIFEST).read_text(errors="replace").split() if _MANIFEST in existing_names else []
            )
            # Unlike existing_names, lexists respects a case-insensitive file system.
            if conflicts := sorted(
                name for name in file_names if name not in previous_names and os.path.lexists(self.path / name)
            ):
                raise SetupError(
                    f"{self.path / conflicts[0]} is not from a report and will not be overwritten. "
                    "Set out to another directory."
                )
            for name in existing_names.intersection(previous_names).difference(file_names):
                (self.path / name).unlink()
        self.write(_MANIFEST, "".join(f"{name}\n" for name in file_names).encode())

    def write(self, name: str, contents: bytes) -> Path:
        """Write ``contents`` to the file ``name``, and return its path."""
        path = self.path / name
        with self._wrap_os_errors():
            path.unlink(missing_ok=True)  # Never write through a symbolic link.
            path.write_bytes(contents)
        return path

    @contextmanager
    def _wrap_os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SetupError(
                f"Cannot write the report to {self.path}: {error.strerror}. Set out to another directory."
            ) from error
