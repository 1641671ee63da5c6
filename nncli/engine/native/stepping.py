"""Kernels that run other kernels.

A chain is a table of (kernel, arguments) addresses that ends in zeros. A kernel's result is how
many entries to move on, so that a recipe's loop runs without Python between its steps.
"""

from __future__ import annotations

from nncli.engine.native.control import repeat_while
from nncli.engine.native.functions import clamp
from nncli.engine.native.lanes import Lanes, cast, emit, select
from nncli.engine.native.memory import Cell, Memory


def follow(table: Memory) -> None:
    place = Cell(cast(0, "int64"))
    for _ in repeat_while(lambda: table[place.value] != 0):
        kernel, arguments = (
            emit(f"inttoptr {table[place.value + at].typed} to ptr") for at in (0, 1)
        )
        place.value += Lanes("int64", 1, emit(f"call i64 {kernel}(ptr {arguments})")) * 2


def next_step(
    counter: Memory,
    active: Memory,
    stride: int,
    taken: Memory,
    steps: int,
    direction: int,
    leave: int,
) -> Lanes:
    """Goes into the body at an active step, to itself at another, and past the loop at its end."""
    counter[0] = step = counter[0] + direction
    inside = clamp(step, 0, steps - 1)
    is_taken = (step == inside) & active[inside * stride]
    taken[inside] = taken[inside] | is_taken
    return select(step == inside, cast(is_taken, "int64"), leave)
