"""This module loads kernels, and caches their machine code on disk, one file for each.

A file's name is a hash of the kernel's source, the compiler's own source, LLVM's version and the
processor. So models and versions of nncli can share the folder, and never get stale code.
"""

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
from nncli.engine import arena, threads
from nncli.engine.llvm import compiler
from nncli.engine.llvm.events import ON_COMPILE
from nncli.engine.llvm.host import host
from nncli.ir.primitives import random, transcendental

_DIGEST_BYTES = hashlib.sha256().digest_size
_OUTSIDE_MODULES = arena, random, threads, transcendental
"""The modules outside this package whose constants or functions end up in kernels."""


@functools.cache
def _compiler_digest() -> str:
    """Hash all that the machine code depends on, except for the kernel's own source."""
    own = [path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("*.py"))]
    outside = map(inspect.getsource, _OUTSIDE_MODULES)
    target = [llvmlite.__version__, binding.get_process_triple(), repr(host())]
    return hashlib.sha256("".join([*target, *own, *outside]).encode()).hexdigest()


@functools.cache
def _linker() -> Any:
    return binding.create_mcjit_compiler(binding.parse_assembly(""), compiler.target_machine())


@functools.cache
def load_kernel(source: str) -> int:
    """Load a kernel from the cache, or else compile it, and return the address of its code."""
    name = "kernel_" + hashlib.sha256((_compiler_digest() + source).encode()).hexdigest()[:32]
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
    """Return the cached code, or None if it is missing or does not match its leading checksum."""
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[:_DIGEST_BYTES] == _digest(path, stored[_DIGEST_BYTES:]):
            return stored[_DIGEST_BYTES:]
    return None


def _write(path: Path, code: bytes) -> None:
    """Store the code atomically, as other runs may be reading. A failure to write is ignored."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as temporary:
            temporary.write(_digest(path, code) + code)
        Path(temporary.name).replace(path)
