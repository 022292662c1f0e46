"""What this machine, or this container, may use."""

import contextlib
import math
import os
from pathlib import Path

_MEMORY_PER_WORKER = 2**30  # with the network compiled for several shapes of image


def memory() -> int:
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *_cgroup("memory.max"), *_cgroup("memory/memory.limit_in_bytes")])


def default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _cgroup("cpu.max") or _cgroup("cpu/cpu.cfs_quota_us") + _cgroup("cpu/cpu.cfs_period_us")
    if len(quota) == 2 and quota[0] > 0:
        cores = min(cores, math.ceil(quota[0] / quota[1]))
    return max(1, min(cores, memory() // _MEMORY_PER_WORKER))


def _cgroup(name: str) -> list[int]:
    """The numbers in a control file; none if it is absent or says "max"."""
    with contextlib.suppress(OSError, ValueError):
        return [int(word) for word in Path("/sys/fs/cgroup", name).read_text().split()]
    return []
