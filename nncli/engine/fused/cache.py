"""Compiled kernels on disk, one folder each, shared by all the models that need them."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import importlib.util
import inspect
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import numba

from nncli import locations
from nncli.engine.fused import scalars
from nncli.ir.primitives import random, transcendental

_HEADER = "from nncli.engine.fused.scalars import *\n\n\n"


@functools.cache
def _callees() -> str:
    """numba notices no change outside a kernel's own file, so these go into the kernel's name."""
    return "".join([numba.__version__, *map(inspect.getsource, (scalars, random, transcendental))])


@functools.cache
def load_kernel(source: str) -> Callable[..., None]:
    name = "kernel_" + hashlib.sha256((_callees() + source).encode()).hexdigest()[:32]
    folder = locations.cache("kernels") / name
    try:
        module = _import(folder, name, source)
    except Exception:  # a damaged entry fails in many ways, and the cache may be read-only
        shutil.rmtree(folder, ignore_errors=True)
        with tempfile.TemporaryDirectory() as private:
            module = _import(Path(private), name, source)
    # Without declared argument types, ctypes passes its own objects on at a third of the cost.
    return ctypes.CFUNCTYPE(None)(module.kernel.address)


def _import(folder: Path, name: str, source: str) -> ModuleType:
    path, text = folder / f"{name}.py", _HEADER + source
    if not path.exists() or path.read_text() != text:
        folder.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")  # runs that start together see whole files
        draft.write_text(text)
        draft.replace(path)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)  # keeps the code alive
    spec.loader.exec_module(module)
    return module
