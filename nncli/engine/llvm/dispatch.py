"""Kernels that run other kernels.

A chain is a table of (kernel, arguments, most threads) that ends in zeros. A kernel's result is how
many entries to move on, so that a recipe's loop runs without Python between its steps.
"""

from __future__ import annotations

from nncli.engine.llvm.control_flow import repeat_while
from nncli.engine.llvm.memory import Cell, Memory
from nncli.engine.llvm.parallel_for import publish, run_shared
from nncli.engine.llvm.scalar_functions import clamp
from nncli.engine.llvm.vector import Lanes, cast, select
from nncli.engine.threads import BETWEEN_CHAINS, IN_CHAIN, PHASE, THREADS

LINK = 3  # numbers in an entry of the table


def follow(table: Memory, board: Memory, give_way: Lanes) -> None:
    publish(board + PHASE, IN_CHAIN)
    place = Cell(cast(0, "int64"))
    for _ in repeat_while(lambda: table[place.value] != 0):
        kernel, arguments, most = (table[place.value + at] for at in range(LINK))
        parts = clamp(most, 1, board[THREADS])
        place.value += run_shared(board, give_way, kernel, arguments, parts) * LINK
    publish(board + PHASE, BETWEEN_CHAINS)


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
