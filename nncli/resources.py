"""This module finds the cores that this process may use, and the limits of its cgroups.

A limit may be on the process's own cgroup or on any above it, in either version of the interface.
"""

from __future__ import annotations

import functools
import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_PROC = Path("/proc/self")


def own_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def usable_cores() -> int:
    """Return how many threads can run at once, by the affinity and the quota."""
    return int(min(len(own_cores()), cpu_quota()))


def core_limit() -> float:
    """Return `OMP_NUM_THREADS` if it is set, as people use it to leave cores to other programs."""
    return environment_number("OMP_NUM_THREADS") or math.inf


def environment_number(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0


@functools.cache
def cpu_quota() -> float:
    """Return how many cores' time the cgroups grant, which may be fewer than the affinity shows."""
    quotas = [math.inf]
    for folder in _cgroups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            if found := re.fullmatch(
                r"(\d+)\s+(\d+)\s*", " ".join(_text(folder / x) for x in names)
            ):
                quotas.append(max(1, int(found[1]) // int(found[2])))
    return min(quotas)


@functools.cache
def memory_quota() -> float:
    """Return how many bytes of memory the cgroups grant."""
    limits = []
    for folder in _cgroups("memory"):
        limits += [_text(folder / "memory.max"), _text(folder / "memory.limit_in_bytes")]
        # Version 1 also tells the limit of cgroups that a container cannot see.
        limits += re.findall(r"hierarchical_memory_limit (\d+)", _text(folder / "memory.stat"))
    return min((int(each) for each in limits if each.strip().isdecimal()), default=math.inf)


def _cgroups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's cgroups for `controller`, and of those above them."""
    own = {}
    for names, path in re.findall(r"^\d+:(.*?):(.*)", _text(_PROC / "cgroup"), re.M):
        if not names or controller in names.split(","):
            own["cgroup" if names else "cgroup2"] = Path(path)
    mounts = r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S* (\S+)"
    for root, top, kind, options in re.findall(mounts, _text(_PROC / "mountinfo"), re.M):
        if kind in own and (kind == "cgroup2" or controller in options.split(",")):
            below = Path()
            with suppress(ValueError):  # a container may be told a path that its mount lacks
                below = own[kind].relative_to(_unescaped(root))
            yield from (_unescaped(top) / each for each in (below, *below.parents))


def _unescaped(path: str) -> Path:
    """Read a path of `mountinfo`, which writes spaces and backslashes in octal."""
    return Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path))


def _text(path: Path) -> str:
    with suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""
