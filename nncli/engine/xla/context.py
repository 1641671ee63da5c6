"""This module has the context managers around every use of JAX."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

import jax

from nncli.diagnostics import NncliError

# XLA's allocator, the CUDA driver, cuBLAS and cuDNN each have their own words.
_OUT_OF_MEMORY = re.compile(r".*(RESOURCE_EXHAUSTED|out.of.memory|ALLOC(ATION)?_FAILED).*", re.I)


@contextmanager
def jax_settings() -> Iterator[None]:
    """Set JAX up for making arrays, tracing and calling, without changing it for the user's code.

    Indices and random keys have 64 bits, which JAX would otherwise cut to 32.
    """
    with (
        jax.enable_x64(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


@contextmanager
def reporting_out_of_memory() -> Iterator[None]:
    """Turn a device's lack of memory into an `NncliError`. It may show only as a result is read."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:  # JAX raises either
        if not (line := _OUT_OF_MEMORY.search(str(error))):
            raise
        raise NncliError(
            f"the model is too large for the device's memory: {line[0].strip()}",
            help="to train, set more `parallel.shards`, which `--resume` allows, or if a "
            "`batch_norm` trains, lower `train.batch`; if the weights don't fit, set `device: cpu`",
        ) from None
