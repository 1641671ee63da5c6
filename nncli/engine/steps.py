"""A program as a list of calls on layouts, before buffers have places and names."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from nncli.engine.layout import Buffer, Layout
from nncli.ir.control_flow.loop import Loop
from nncli.ir.types import Origin


@dataclass(frozen=True)
class Pointer:
    """The address of an entry, for a kernel that has its strides built in."""

    buffer: Buffer
    offset: int


@dataclass(frozen=True)
class LoopStep:
    """Where the loop at `depth` has come to, for a kernel."""

    depth: int


@dataclass(frozen=True)
class Timer:
    """The program's clock, for a program inside it."""


Argument = Layout | Pointer | LoopStep | Timer | tuple["Argument", ...]


@dataclass(frozen=True)
class Step:
    name: str
    function: Callable[..., Any] | str
    """A NumPy rule, or the source of a kernel."""
    arguments: tuple[Argument, ...]
    reads: tuple[Buffer, ...]
    writes: tuple[Buffer, ...]
    origin: Origin
    out: Layout | None = None
    """Passed as `out=`."""
    may_overwrite: tuple[tuple[Buffer, Buffer], ...] = ()
    """(written, read) that are walked entry by entry in step, and so may be one piece of memory."""
    role: Literal["call", "open", "close", "pause"] = "call"
    """A loop opens on the steps that its function yields. It closes on whether to go on, if so.

    A pause yields its argument to the program's caller.
    """
    loop: Loop | None = None
    parts: int = 1
    """The most threads that may share this kernel."""
    links: tuple[Step, ...] = ()
    """The kernels that this step runs, one after another."""
