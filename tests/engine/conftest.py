"""This module has the fixture that runs a test of kernels for each kind of processor."""

import numpy as np
import pytest

from nncli.engine.llvm import cache
from nncli.engine.llvm import host as hosts


@pytest.fixture(
    params=[
        pytest.param((64, 32), id="avx512", marks=pytest.mark.extended),
        pytest.param((32, 16), id="avx2"),
        pytest.param((16, 32), id="neon", marks=pytest.mark.extended),
    ]
)
def rng(request, monkeypatch):
    """Plans for each kind of processor. LLVM splits vectors that are too wide for this one."""
    planned = hosts.Host(*hosts.host()[:2], *request.param)
    monkeypatch.setattr(hosts, "_detected", lambda: planned)
    monkeypatch.setattr(cache, "_compiler_digest", cache._compiler_digest.__wrapped__)
    monkeypatch.setattr(cache, "load_kernel", cache.load_kernel.__wrapped__)
    return np.random.default_rng(request.param[0])
