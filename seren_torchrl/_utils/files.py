"""Durable file writes."""

import errno
import os
from pathlib import Path

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


def sync_to_disk(path: Path) -> None:
    """Flush a file or a directory to disk, if its file system supports ``fsync``. Raise only if data was lost."""
    is_directory = path.is_dir()
    try:
        descriptor = os.open(path, os.O_RDONLY if is_directory else os.O_RDWR)  # Windows flushes only writable files.
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno in _DISK_FULL or (error.errno == errno.EIO and not is_directory):
            raise


def write_atomically(path: Path, text: str) -> None:
    """Replace ``path`` with ``text`` atomically, so that neither a reader nor a crash sees a partial file."""
    temporary_path = path.with_name(f".{path.name}.partial")
    temporary_path.write_text(text, encoding="utf-8", newline="")
    sync_to_disk(temporary_path)
    temporary_path.replace(path)


def describe_write_error(error: OSError) -> str:
    """Return the cause of a failed write and how to resume the run."""
    remedy = "Free some disk space" if error.errno in _DISK_FULL else "Fix that"
    return f"{error.strerror or error}. {remedy}, and run the same command to continue."
