"""The memory limit of this process."""

import os
import sys
from functools import cache
from pathlib import Path

PROCESS_CGROUP_FILE = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


@cache
def get_memory_limit() -> int:
    """Return the minimum of the physical memory, the cgroup limits and `ulimit -v`, in bytes."""
    if sys.platform == "win32":  # the standard library cannot query the memory size on Windows
        return sys.maxsize
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_read_cgroup_limits()]
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
    if address_space != resource.RLIM_INFINITY:
        limits.append(address_space)
    return min(limits)


def _read_cgroup_limits() -> list[int]:
    """Return the memory limits, in bytes, of this process's cgroups and their ancestors, for cgroup v1 and v2."""
    lines = PROCESS_CGROUP_FILE.read_text().splitlines() if PROCESS_CGROUP_FILE.exists() else []
    groups = [Path(line.split(":", 2)[2].lstrip("/")) for line in lines]
    files = [
        file
        for group in groups
        for directory in (group, *group.parents)
        for file in (
            CGROUP_ROOT / directory / "memory.max",
            CGROUP_ROOT / "memory" / directory / "memory.limit_in_bytes",
        )
    ]
    limits = [file.read_text().strip() for file in files if os.access(file, os.R_OK)]
    return [int(limit) for limit in limits if limit.isdigit()]
