"""This module finds the devices that the `xla` engine runs on. It imports JAX only when it must."""

from __future__ import annotations

import logging
import os
from importlib.util import find_spec
from typing import Any

from nncli.diagnostics import NncliError, missing_extra

_MEMORY_SETTINGS = (
    "XLA_PYTHON_CLIENT_PREALLOCATE",
    "XLA_PYTHON_CLIENT_MEM_FRACTION",
    "XLA_CLIENT_MEM_FRACTION",
)
_WITHOUT_DEVICE = {
    "cpu": "set the environment variable `JAX_PLATFORMS=cpu`, or set `device: gpu`",
    # The plug-ins for two versions of CUDA get in each other's way.
    "gpu": "check `nvidia-smi` and `CUDA_VISIBLE_DEVICES`; for a driver that lacks CUDA 13, run in "
    'a new environment: pip install "jax[cuda12]"; or set `device: cpu`',
}


def has_jax() -> bool:
    return find_spec("jax") is not None


def has_gpu_plugin() -> bool:
    """Return whether JAX might see a GPU, without importing it."""
    return has_jax() and find_spec("jax_plugins") is not None


def device_error(device: str) -> NncliError | None:
    """Return the error that says why JAX cannot run on `cpu` or `gpu`, or None if it can."""
    if device == "cpu":
        return None if has_jax() else missing_extra("`engine: xla`", "xla")
    if not has_gpu_plugin():
        return NncliError(
            "`device: gpu` needs JAX with a GPU plug-in, which is not installed",
            help='for an NVIDIA GPU, run: pip install "jax[cuda13]"; or set `device: cpu`',
        )
    try:
        _local_devices(device)
    except NncliError as error:
        return error
    return None


def devices(device: str) -> list[Any]:
    """Return this host's `jax.Device`s of the kind `cpu` or `gpu`."""
    if error := device_error(device):
        raise error
    return _local_devices(device)


def _local_devices(device: str) -> list[Any]:
    # JAX would take 75% of each GPU's memory at once, and never more.
    if not any(name in os.environ for name in _MEMORY_SETTINGS):
        os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", XLA_CLIENT_MEM_FRACTION="0.95")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    causes: list[BaseException | None] = []

    def is_shown(record: logging.LogRecord) -> bool:
        """JAX logs a traceback for a plug-in that cannot start, and goes on without it."""
        causes.extend(record.exc_info[1:2] if record.exc_info else ())
        return not record.exc_info

    (logger := logging.getLogger("jax._src.xla_bridge")).addFilter(is_shown)
    try:
        return list(jax.local_devices(backend=device))
    except (RuntimeError, AssertionError) as error:  # it asserts that a platform has started
        cause = str([*causes, error][0]) or "none of `JAX_PLATFORMS` has started"
        raise NncliError(
            f"JAX sees no {device.upper()}: {cause}", help=_WITHOUT_DEVICE[device]
        ) from None
    finally:
        logger.removeFilter(is_shown)
