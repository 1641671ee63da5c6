"""What this process was given: its cores, its memory, and its place under an MPI launcher."""

from __future__ import annotations

import math
import os
import sys
from contextlib import suppress
from pathlib import Path

from nncli.parallel.process_group import ProcessGroup

_LAUNCHER_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE")
_QUOTA = Path("/sys/fs/cgroup/cpu.max")
_MEMORY_QUOTA = Path("/sys/fs/cgroup/memory.max")


def launched_ranks() -> int:
    """How many copies of this command a launcher started, or 0 if none did."""
    tasks = _number("SLURM_STEP_NUM_TASKS")
    ranks = max(map(_number, _LAUNCHER_SIZES)) or tasks
    return 0 if ranks == tasks == 1 else ranks  # srun starts ordinary programs too


def cores_of(group: ProcessGroup) -> int:
    """How many cores the team can keep busy if each member takes as many as any other."""
    members = group.all_gather_object((group.host, _own_cores(), _quota()))
    shares = []
    for host in {host for host, _, _ in members}:
        near = [(cores, quota) for at, cores, quota in members if at == host]
        together = min(len(set().union(*(cores for cores, _ in near))), near[0][1])
        shares += [together // len(near), *(len(cores) for cores, _ in near)]
    return int(max(1, min(shares))) * group.size


def core_limit() -> float:
    """With OMP_NUM_THREADS, people leave room for other programs."""
    return _number("OMP_NUM_THREADS") or math.inf


def memory_shortage(needed: int) -> str | None:
    """The end of a sentence, if that many bytes cannot be had."""
    if needed > (present := _memory()):  # false for a size that only the data could tell
        return f"needs {needed / 1e9:,.1f} GB, and there are {present / 1e9:,.1f}"
    return None


def _memory() -> float:
    """The machine's, or less under `ulimit -v` or in a container."""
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


def _quota() -> float:
    """A container may see all the cores, and have time on only a few."""
    with suppress(OSError, ValueError):
        allowed, period = map(int, _QUOTA.read_text().split())
        return max(1, allowed // period)
    return math.inf


def _number(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0
