"""Compiled kernels on disk, one file each, shared by all the models that need them."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import tempfile
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding

from nncli import locations
from nncli.engine import threads
from nncli.engine.llvm import compiler
from nncli.engine.llvm.events import ON_COMPILE
from nncli.engine.llvm.host import host
from nncli.ir.primitives import random, transcendental

_DIGEST_BYTES = hashlib.sha256().digest_size


@functools.cache
def _callees() -> str:
    """All that the machine code depends on, but for the kernel's own source."""
    own = [path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("*.py"))]
    outside = map(inspect.getsource, (random, transcendental, threads))
    target = [llvmlite.__version__, binding.get_process_triple(), repr(host())]
    return hashlib.sha256("".join([*target, *own, *outside]).encode()).hexdigest()


@functools.cache
def _linker() -> Any:
    return binding.create_mcjit_compiler(binding.parse_assembly(""), compiler.target_machine())


@functools.cache
def load_kernel(source: str) -> int:
    """The address of the kernel's code."""
    name = "kernel_" + hashlib.sha256((_callees() + source).encode()).hexdigest()[:32]
    path = locations.cache("kernels") / name
    if not (code := _read(path)):
        ON_COMPILE.get()()
        code = compiler.object_code(source, name)
        _write(path, code)
    _linker().add_object_file(binding.ObjectFileRef.from_data(code))
    _linker().finalize_object()
    return int(_linker().get_function_address(name))


def _digest(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


def _read(path: Path) -> bytes | None:
    """Damaged code would crash the process, so an entry starts with its own hash."""
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[:_DIGEST_BYTES] == _digest(path, stored[_DIGEST_BYTES:]):
            return stored[_DIGEST_BYTES:]
    return None


def _write(path: Path, code: bytes) -> None:
    """Runs that start together see whole files. A cache that is read-only only costs time."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(_digest(path, code) + code)
        Path(draft.name).replace(path)
