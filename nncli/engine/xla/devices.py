"""This module finds the devices that the `xla` engine runs on. It imports JAX only when it must."""

from __future__ import annotations

import os
from importlib.util import find_spec
from typing import Any

from nncli.diagnostics import NncliError, missing_extra

_MEMORY_SETTINGS = (
    "XLA_PYTHON_CLIENT_PREALLOCATE",
    "XLA_PYTHON_CLIENT_MEM_FRACTION",
    "XLA_CLIENT_MEM_FRACTION",
)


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
    except RuntimeError as error:
        return NncliError(
            f"`device: gpu` needs a GPU, and JAX sees none: {error}",
            help="check `nvidia-smi` and `CUDA_VISIBLE_DEVICES`; for a driver that lacks CUDA 13, "
            'run: pip install "jax[cuda12]"; or set `device: cpu`',
        )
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

    return list(jax.local_devices(backend=device))
