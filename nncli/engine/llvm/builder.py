"""This module collects the LLVM instructions of the kernel that is being traced."""

from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass
class FunctionBuilder:
    """A `FunctionBuilder` holds the text of one LLVM function while it is traced."""

    declarations: set[str] = field(default_factory=set)
    """The external functions that it calls."""
    allocas: list[str] = field(default_factory=list)
    """Its stack allocations, which must be in the entry block to become registers."""
    lines: list[str] = field(default_factory=list)


BUILDER: ContextVar[FunctionBuilder] = ContextVar("builder")


def emit(instruction: str) -> str:
    """Append an instruction, and return the name of its result."""
    name = f"%v{len(BUILDER.get().lines)}"
    emit_void(f"{name} = {instruction}")
    return name


def emit_void(*lines: str) -> None:
    """Append labels, or instructions that have no result."""
    BUILDER.get().lines.extend(lines)


def emit_alloca(type: str) -> str:
    """Allocate stack memory, and return the name of its address."""
    allocas = BUILDER.get().allocas
    address = f"%c{len(allocas)}"
    allocas.append(f"{address} = alloca {type}")
    return address
