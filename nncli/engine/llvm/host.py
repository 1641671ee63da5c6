"""This module detects the processor that kernels are compiled for, and whether they may run."""

from __future__ import annotations

import functools
import os
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from nncli.diagnostics import NncliError, missing_extra

_L2_SIZE = Path("/sys/devices/system/cpu/cpu0/cache/index2/size")
_USUAL_CACHE_BYTES = 512 << 10


class Host(NamedTuple):
    """A `Host` is a processor: its LLVM name and features, its vector registers and its cache."""

    name: str
    features: str
    vector_bytes: int
    registers: int
    cache_bytes: int = _USUAL_CACHE_BYTES
    """The size of one core's L2 cache. It affects speed, and never results."""

    @property
    def lanes(self) -> int:
        """Return the number of float32 elements in a vector register."""
        return self.vector_bytes // 4


def jit_error() -> NncliError | None:
    """Return the error that says why this process cannot run kernels, or None if it can."""
    if not find_spec("llvmlite"):
        return missing_extra("`engine: fused`", "fast")
    if _may_execute_memory():
        return None
    return NncliError(
        "`engine: fused` needs executable memory, which the system forbids this process",
        help="start a run with `engine: numpy`, or lift the rule: "
        "systemd's `MemoryDenyWriteExecute`, say, or SELinux's `execmem`",
    )


@functools.cache
def _may_execute_memory() -> bool:
    """Ask first, as LLVM loads the code anyway, and calling it then kills the process."""
    from llvmlite import binding

    with suppress(OSError):
        binding.check_jit_execution()
        return True
    return False


def host() -> Host:
    return _detected()


@functools.cache
def _detected() -> Host:
    from llvmlite import binding  # slow to import

    features, cache = binding.get_host_cpu_features(), _cache_bytes()
    if (limit := os.environ.get("NNCLI_MAX_ISA", "")).lower() == "avx2":
        features.update({x: False for x in features if x.startswith(("avx512", "avx10"))})
        cache = min(cache, _USUAL_CACHE_BYTES)
    elif limit:
        raise NncliError(f"NNCLI_MAX_ISA is `{limit}`", help="set it to `avx2`, or unset it")
    if features.get("avx512f"):
        vectors = 64, 32
    elif features.get("avx"):
        vectors = 32, 16
    else:
        vectors = 16, 16 if features.get("sse2") else 32
    return Host(binding.get_host_cpu_name(), features.flatten(), *vectors, cache)


def _cache_bytes() -> int:
    with suppress(OSError, ValueError):
        return int(_L2_SIZE.read_text().strip().removesuffix("K")) << 10
    return _USUAL_CACHE_BYTES
