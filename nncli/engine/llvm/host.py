"""This module detects the processor that kernels are compiled for."""

from __future__ import annotations

import functools
from typing import NamedTuple


class Host(NamedTuple):
    """A `Host` is a processor: its LLVM name and features, and its vector registers."""

    name: str
    features: str
    vector_bytes: int
    registers: int

    @property
    def lanes(self) -> int:
        """Return the number of float32 elements in a vector register."""
        return self.vector_bytes // 4


def host() -> Host:
    return _detected()


@functools.cache
def _detected() -> Host:
    from llvmlite import binding  # slow to import

    features = binding.get_host_cpu_features()
    if features.get("avx512f"):
        vectors = 64, 32
    elif features.get("avx"):
        vectors = 32, 16
    else:
        vectors = 16, 16 if features.get("sse2") else 32
    return Host(binding.get_host_cpu_name(), features.flatten(), *vectors)
