"""A program as a list of calls on layouts, before buffers have places and names."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nncli.engine.layout import Buffer, Layout
from nncli.ir.types import Origin


@dataclass(frozen=True)
class Pointer:
    """The address of a buffer, for a kernel that has its offsets and strides built in."""

    buffer: Buffer


@dataclass(frozen=True)
class Rows:
    """The row count, for a kernel."""


Argument = Layout | Pointer | Rows | tuple["Argument", ...]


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
    may_overwrite: tuple[Buffer, ...] = ()
    """Buffers that are read entry by entry in step with the writing, so may be written over."""
