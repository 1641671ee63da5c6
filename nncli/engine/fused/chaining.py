"""This module joins consecutive kernels, and whole loops of kernels, into chains.

A chain is one step, which runs without returning to Python.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nncli.engine.fused.copy_kernels import CopyKernels
from nncli.engine.fused.kernel_builder import KernelBuilder
from nncli.engine.layout import Layout
from nncli.engine.steps import LoopCounter, Step
from nncli.ir.control_flow.loop import Loop


def chained(steps: Sequence[Step], joining: bool) -> list[Step]:
    """Return the steps with their kernels in chains.

    Without `joining`, each is alone, to be timed.
    """
    groups: list[list[Step]] = []
    for step in _with_native_loops(iter(steps), 0) if joining else steps:
        if joining and groups and _is_kernel(groups[-1][0]) and _is_kernel(step):
            groups[-1].append(step)
        else:
            groups.append([step])
    return [replace(x[0], kernels=tuple(x)) if _is_kernel(x[0]) else x[0] for x in groups]


def _is_kernel(step: Step) -> bool:
    return isinstance(step.function, str)


def _with_native_loops(steps: Iterator[Step], depth: int) -> Iterator[Step]:
    """Yield the steps to the end of the enclosing loop, making its inner loops native if it can."""
    for step in steps:
        if step.role != "open":
            yield step
            if step.role == "close":
                return
            continue
        *body, close = _with_native_loops(steps, depth + 1)
        if all(map(_is_kernel, body)):
            yield from _native_loop(step, body, close, LoopCounter(depth))
        else:
            yield from (step, *body, close)


def _native_loop(opening: Step, body: list[Step], close: Step, step: LoopCounter) -> list[Step]:
    """Replace a loop's opening and closing steps by kernels that jump within the chain."""
    loop, (active, taken), origin = opening.loop, opening.arguments, opening.origin
    assert isinstance(loop, Loop) and isinstance(active, Layout) and isinstance(taken, Layout)
    count = taken.extents[1].count
    first, each, last = KernelBuilder(), KernelBuilder(), KernelBuilder()
    start = f"{first.parameter(step)}[0] = {count if loop.reverse else -1}"
    arguments = [each.parameter(step), each.start(active), active.strides[1], each.start(taken)]
    arguments += [count, -1 if loop.reverse else 1, len(body) + 2]
    back = str(-len(body) - 1)
    for condition in close.arguments:
        assert isinstance(condition, Layout)
        back = f"select({last.start(condition)}[0], {back}, 1)"
    return [
        CopyKernels(origin, 1).fill(taken, 0),
        first.step("open", [start], (), origin),
        each.step("step", [f"return next_step({', '.join(map(str, arguments))})"], (), origin),
        *body,
        last.step("close", [f"return {back}"], (), origin),
    ]
