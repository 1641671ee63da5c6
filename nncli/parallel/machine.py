"""This module shares out a machine's cores, checks its memory, and detects MPI launchers."""

from __future__ import annotations

import ctypes
import os
import signal
import socket
import sys

from nncli.parallel.process_group import ProcessGroup
from nncli.resources import cpu_quota, environment_number, memory_quota, own_cores


def launched_ranks() -> int:
    """Return how many copies of this command an MPI launcher started, or 0 if none did."""
    names = ["OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE"]
    tasks = 0 if (is_typed := _is_in_slurm_shell()) else environment_number("SLURM_STEP_NUM_TASKS")
    if not is_typed or "MPI_LOCALNRANKS" in os.environ:  # MPICH's `mpiexec` sets both
        names.append("PMI_SIZE")
    ranks = max(map(environment_number, names)) or tasks
    return 0 if ranks == tasks == 1 else ranks  # srun starts ordinary programs too


def _is_in_slurm_shell() -> bool:
    """Tell whether this command was typed into `srun --pty bash`, whose other tasks don't run it.

    An interactive shell gives each command a process group, while a script stays in its task's.
    """
    if "SLURM_PTY_PORT" not in os.environ or environment_number("SLURM_PROCID"):
        return False
    return environment_number("SLURM_TASK_PID") != os.getpgrp()


def stop_signals() -> list[signal.Signals]:
    """Return the signals on which training saves and stops.

    Open MPI kills its ranks a second after SIGTERM, but passes SIGUSR1 on and waits.
    """
    is_open_mpi = "OMPI_COMM_WORLD_SIZE" in os.environ
    return [signal.SIGINT, signal.SIGTERM, *([signal.SIGUSR1] if is_open_mpi else [])]


def cores_of(group: ProcessGroup) -> int:
    """Return how many cores the group can keep busy if every rank uses the same number."""
    # Ranks that cannot share memory may still share cores, so this goes by the machine's name.
    ranks = group.all_gather_object((socket.gethostname(), own_cores(), cpu_quota()))
    shares = []
    for host in {host for host, _, _ in ranks}:
        on_host = [(cores, quota) for other, cores, quota in ranks if other == host]
        together = min(len(set().union(*(cores for cores, _ in on_host))), on_host[0][1])
        shares += [together // len(on_host), *(len(cores) for cores, _ in on_host)]
    return int(max(1, min(shares))) * group.size


def memory_shortage(needed: float) -> str | None:
    """Return the end of an error message if `needed` bytes exceed the memory, or else None."""
    if needed > (present := _memory_limit()):  # false for a size that only the data could tell
        return f"needs {needed / 1e9:,.1f} GB, and there are {present / 1e9:,.1f}"
    return None


def _memory_limit() -> float:
    """Return the machine's memory, or the lower limit of `ulimit -v` or a cgroup."""
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # a MEMORYSTATUSEX: its own size, and then the memory's
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return status[1]
    import resource

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), memory_quota()]
    limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit != resource.RLIM_INFINITY)
