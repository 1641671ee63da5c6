"""Runs of kernels, and whole loops of them, as one step each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nncli.engine.fused.copy_kernels import CopyKernels
from nncli.engine.fused.kernel_builder import Kernel
from nncli.engine.layout import Layout
from nncli.engine.steps import LoopStep, Step
from nncli.ir.control_flow.loop import Loop


def chained(steps: Sequence[Step], joining: bool) -> list[Step]:
    """Without `joining`, each kernel is a chain of its own, so that it can be timed."""
    runs: list[list[Step]] = []
    for step in _with_native_loops(iter(steps), 0) if joining else steps:
        if joining and runs and _can_link(runs[-1][0]) and _can_link(step):
            runs[-1].append(step)
        else:
            runs.append([step])
    return [replace(run[0], links=tuple(run)) if _can_link(run[0]) else run[0] for run in runs]


def _can_link(step: Step) -> bool:
    return isinstance(step.function, str)


def _with_native_loops(steps: Iterator[Step], depth: int) -> Iterator[Step]:
    """The steps up to the close of the loop at `depth - 1`."""
    for step in steps:
        if step.role != "open":
            yield step
            if step.role == "close":
                return
            continue
        *body, close = _with_native_loops(steps, depth + 1)
        if all(map(_can_link, body)):
            yield from _native_loop(step, body, close, LoopStep(depth))
        else:
            yield from (step, *body, close)


def _native_loop(opening: Step, body: list[Step], close: Step, step: LoopStep) -> list[Step]:
    loop, (active, taken), origin = opening.loop, opening.arguments, opening.origin
    assert isinstance(loop, Loop) and isinstance(active, Layout) and isinstance(taken, Layout)
    count = taken.extents[1].count
    first, each, last = Kernel(), Kernel(), Kernel()
    start = f"{first.parameter(step)}[0] = {count if loop.reverse else -1}"
    arguments = [each.parameter(step), each.start(active), active.strides[1], each.start(taken)]
    arguments += [count, -1 if loop.reverse else 1, len(body) + 2]
    back = str(-len(body) - 1)
    for go_on in close.arguments:
        assert isinstance(go_on, Layout)
        back = f"select({last.start(go_on)}[0], {back}, 1)"
    return [
        CopyKernels(origin, 1).fill(taken, 0),
        first.step("open", [start], (), origin),
        each.step("step", [f"return next_step({', '.join(map(str, arguments))})"], (), origin),
        *body,
        last.step("close", [f"return {back}"], (), origin),
    ]
