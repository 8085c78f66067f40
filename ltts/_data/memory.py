"""The memory that this process can still allocate, and a check to run before a large allocation."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

MIN_CHECKED_BYTES = 2**26  # below this, querying the system would cost more than a small prediction
CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP_PATH = Path("/proc/self/cgroup")
# By controller name: the files of the limit and the usage, and the entry of the reclaimable page cache.
_CGROUP_NAMES = {
    "": ("memory.max", "memory.current", "inactive_file"),  # cgroup v2
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),  # cgroup v1
}


def check_available_memory(byte_count: float, description: str, remedy: str) -> None:
    """Raise a MemoryError with `description` and `remedy` if `byte_count` exceeds the available memory."""
    if byte_count > MIN_CHECKED_BYTES and byte_count > (available_bytes := get_available_memory()):
        raise MemoryError(
            f"{description} would take {byte_count / 1e9:,.1f} GB, but only {available_bytes / 1e9:,.1f} GB "
            f"are available. {remedy}"
        )


def get_available_memory() -> int:
    """Return the fewest free bytes under the machine's memory, the cgroups' and the process's limits."""
    return max(
        0,
        min(
            [psutil.virtual_memory().available, *_iterate_cgroup_free_bytes(), *_iterate_rlimit_free_bytes()]
        ),
    )


def _iterate_cgroup_free_bytes() -> Iterator[int]:
    """Yield the free bytes of this process's cgroup and of each ancestor that has a limit."""
    if not CGROUP_MEMBERSHIP_PATH.exists():
        return
    for line in CGROUP_MEMBERSHIP_PATH.read_text().splitlines():
        _, controller, group_name = line.split(":", 2)
        if controller not in _CGROUP_NAMES:
            continue
        limit_name, usage_name, cache_name = _CGROUP_NAMES[controller]
        group = Path(group_name.lstrip("/"))
        for directory in (CGROUP_ROOT / controller / ancestor for ancestor in (group, *group.parents)):
            with suppress(OSError, ValueError):  # not mounted in this container, or the limit is "max"
                limit, usage = (int((directory / name).read_text()) for name in (limit_name, usage_name))
                statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
                yield limit - usage + int(statistics.get(cache_name, 0))


def _iterate_rlimit_free_bytes() -> Iterator[int]:
    """Yield the free bytes under `ulimit -v` and `ulimit -d`, where they are set."""
    if not psutil.LINUX:
        return
    process = psutil.Process()
    usage = process.memory_info()
    for resource, used_bytes in (psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data):
        if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
            yield limit - used_bytes
