"""What this machine, container or job may use."""

import contextlib
import math
import os
from pathlib import Path, PurePath

_MEMORY_PER_WORKER = 2**30  # with the network compiled for several shapes of image
_GROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def memory() -> int:
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    files = (
        name for group in _own_groups() for name in (f"{group}/memory.max", f"memory/{group}/memory.limit_in_bytes")
    )
    return min([physical, *(limit for name in files for limit in _cgroup(name))])


def default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _cgroup("cpu.max") or _cgroup("cpu/cpu.cfs_quota_us") + _cgroup("cpu/cpu.cfs_period_us")
    if len(quota) == 2 and quota[0] > 0:
        cores = min(cores, math.ceil(quota[0] / quota[1]))
    return max(1, min(cores, memory() // _MEMORY_PER_WORKER))


def _own_groups() -> set[PurePath]:
    """This process's control groups and those above them. A container's limit is at the top, a Slurm job's below."""
    lines = _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []
    own = [PurePath(line.partition(":/")[2]) for line in lines]
    return {PurePath(), *own, *(parent for group in own for parent in group.parents)}


def _cgroup(name: str) -> list[int]:
    """The numbers in a control file; none if it is absent or says "max"."""
    with contextlib.suppress(OSError, ValueError):
        return [int(word) for word in (_GROUPS / name).read_text().split()]
    return []
