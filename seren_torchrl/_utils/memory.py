"""The memory that this process can still allocate."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from seren_torchrl._utils.errors import SetupError

_CGROUP_ROOT, _CGROUP_MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
#: The limit file, usage file and page-cache keys of ``memory.stat``, by controller list (cgroup v2, then v1).
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
}


def get_available_memory() -> float:
    """Return the bytes of physical memory that are available, within the limits of this process's cgroups."""
    return min([psutil.virtual_memory().available, *_iterate_cgroup_headroom()])


def get_available_address_space() -> float:
    """Return the bytes that this process can still map under ``RLIMIT_AS`` and ``RLIMIT_DATA``, or infinity."""
    if not psutil.LINUX:
        return math.inf
    process = psutil.Process()
    usage = process.memory_info()
    limits = (process.rlimit(psutil.RLIMIT_AS)[0], usage.vms), (process.rlimit(psutil.RLIMIT_DATA)[0], usage.data)
    return min((limit - used for limit, used in limits if limit != psutil.RLIM_INFINITY), default=math.inf)


def iterate_within_memory(count: int, setting: str) -> Iterator[int]:
    """Yield ``range(count)``, and raise ``SetupError`` once the loop's memory growth shows that it cannot finish."""
    yield 0  # Not measured, since the first iteration includes imports.
    process = psutil.Process()
    baseline, next_check = process.memory_info(), 1
    for index in range(1, count):
        yield index
        if index < next_check:
            continue
        usage, next_check = process.memory_info(), 2 * index
        for growth, get_available in (
            (usage.rss - baseline.rss, get_available_memory),
            (usage.vms - baseline.vms, get_available_address_space),
        ):
            required = growth / index * (count - 1 - index)
            # Growth below 32 MiB may be allocator noise.
            if growth > 32 << 20 and required > (available := get_available()):
                raise SetupError(
                    f"{setting}={count} needs another {required / 1e9:,.1f} GB of memory, and {available / 1e9:.1f} GB "
                    f"are available. Use {setting}={index + 1 + int(0.7 * available / growth * index)} or less."
                )


def _iterate_cgroup_headroom() -> Iterator[int]:
    for line in _CGROUP_MEMBERSHIP.read_text().splitlines() if _CGROUP_MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers not in _CGROUP_FILES:
            continue
        limit_file, usage_file, cache_keys = _CGROUP_FILES[controllers]
        for ancestor in (Path(group), *Path(group).parents):
            directory = _CGROUP_ROOT / controllers / ancestor.relative_to("/")
            with suppress(OSError, ValueError, KeyError):  # This level has no limit, or is not mounted.
                limit, usage = (int((directory / name).read_text()) for name in (limit_file, usage_file))
                statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
                yield limit - usage + sum(int(statistics[key]) for key in cache_keys)
