"""This module finds the cores and the memory of this process, and detects MPI launchers."""

from __future__ import annotations

import math
import os
import sys
from contextlib import suppress
from pathlib import Path

from nncli.parallel.process_group import ProcessGroup

_LAUNCHER_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE")
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")
_MEMORY_QUOTA = Path("/sys/fs/cgroup/memory.max")


def launched_ranks() -> int:
    """Return how many copies of this command an MPI launcher started, or 0 if none did."""
    tasks = _environment_number("SLURM_STEP_NUM_TASKS")
    ranks = max(map(_environment_number, _LAUNCHER_SIZES)) or tasks
    return 0 if ranks == tasks == 1 else ranks  # srun starts ordinary programs too


def cores_of(group: ProcessGroup) -> int:
    """Return how many cores the group can keep busy if every rank uses the same number."""
    ranks = group.all_gather_object((group.host, _own_cores(), _cpu_quota()))
    shares = []
    for host in {host for host, _, _ in ranks}:
        on_host = [(cores, quota) for other, cores, quota in ranks if other == host]
        together = min(len(set().union(*(cores for cores, _ in on_host))), on_host[0][1])
        shares += [together // len(on_host), *(len(cores) for cores, _ in on_host)]
    return int(max(1, min(shares))) * group.size


def core_limit() -> float:
    """Return `OMP_NUM_THREADS` if it is set, as people use it to leave cores to other programs."""
    return _environment_number("OMP_NUM_THREADS") or math.inf


def memory_shortage(needed: int) -> str | None:
    """Return the end of an error message if `needed` bytes exceed the memory, or else None."""
    if needed > (present := _memory_limit()):  # false for a size that only the data could tell
        return f"needs {needed / 1e9:,.1f} GB, and there are {present / 1e9:,.1f}"
    return None


def _memory_limit() -> float:
    """Return the machine's memory, or the lower limit of `ulimit -v` or a container."""
    if sys.platform == "win32":  # it grants no more than it has, so asking fails cleanly
        return math.inf
    import resource

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    with suppress(OSError, ValueError):
        limits.append(int(_MEMORY_QUOTA.read_text()))
    return min(limit for limit in limits if limit != resource.RLIM_INFINITY)


def _own_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def _cpu_quota() -> float:
    """Return how many cores' time a container grants, which may be fewer than it shows."""
    with suppress(OSError, ValueError):
        allowed, period = map(int, _CPU_QUOTA.read_text().split())
        return max(1, allowed // period)
    return math.inf


def _environment_number(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0
