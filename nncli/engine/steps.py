"""This module defines `Step`, the low-level form of a program: a list of calls on layouts.

Lowering makes the steps, `arena` gives their buffers addresses, and `codegen` prints them.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from nncli.engine.layout import Buffer, Layout
from nncli.ir.control_flow.loop import Loop
from nncli.ir.types import Batched, Origin, Packing


@dataclass(frozen=True)
class Pointer:
    """A `Pointer` passes an element's address to a kernel, which has its strides built in."""

    buffer: Buffer
    offset: int


@dataclass(frozen=True)
class LoopCounter:
    """A `LoopCounter` passes a kernel the current step of the loop at nesting `depth`."""

    depth: int


Argument = Layout | Pointer | LoopCounter | Packing | Literal["clock"] | tuple["Argument", ...]
"""What a step's function may be given.

A `Packing` passes its `TokenArena`, and `clock` passes the program's clock to a nested program.
"""


@dataclass(frozen=True)
class Step:
    """A `Step` is one call in a program, with the buffers that it reads and writes."""

    name: str
    function: Callable[..., Any] | str
    """A NumPy rule, or the source of a kernel."""
    arguments: tuple[Argument, ...]
    reads: tuple[Buffer, ...]
    writes: tuple[Buffer, ...]
    origin: Origin
    out: Layout | None = None
    """The array to pass as `out=`."""
    may_overwrite: tuple[tuple[Buffer, Buffer], ...] = ()
    """Pairs of (written, read) buffers that may share memory, as the step can work in place."""
    role: Literal["call", "open", "close", "pause"] = "call"
    """The kind of step.

    `open` starts a loop over what the function yields. `close` ends it, and breaks out if it has an
    argument that is false. `pause` yields its argument to the program's caller.
    """
    loop: Loop | None = None
    parts: int = 1
    """The maximum number of threads for this kernel."""
    kernels: tuple[Step, ...] = ()
    """The kernels that this step runs in order, if it is a chain."""
    rows: Batched = False
    """What a kernel's `rows` counts: a packing's tokens, or else the batch's rows."""
