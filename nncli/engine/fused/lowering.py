"""This module lowers a graph to kernels for the `fused` engine, and joins them into chains.

A chain is one step that runs consecutive kernels, or whole loops of them, without returning to
Python.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nncli.engine.attention import RaggedAttention, RaggedAttentionGradient
from nncli.engine.buffer_assignment import parts_of
from nncli.engine.fused.attention import attention_step, fits_kernel
from nncli.engine.fused.copy_kernels import CopyKernels
from nncli.engine.fused.kernel_builder import Axis, KernelBuilder
from nncli.engine.fused.kv_cache import cache_update_steps, cached_attention_step
from nncli.engine.fused.loop_codegen import kernel_steps
from nncli.engine.fused.products import product_steps
from nncli.engine.fused.winograd import winograd_steps
from nncli.engine.kv_cache import CachedAttention, CacheUpdate
from nncli.engine.layout import Layout
from nncli.engine.lowering import Lowering
from nncli.engine.packed import Pack, Unpack
from nncli.engine.primitives import FusedCall
from nncli.engine.steps import LoopCounter, Step
from nncli.ir.control_flow.loop import Loop
from nncli.ir.graph import Node
from nncli.ir.primitives.contract import Contract
from nncli.ir.primitives.convolution import Conv, ConvFilterGrad, ConvTranspose
from nncli.ir.primitives.elementwise import Widen
from nncli.ir.primitives.indexing import Gather, ScatterAdd
from nncli.ir.primitives.views import Concat, Pad, Slice
from nncli.ir.primitives.windows import OverlapAdd
from nncli.ir.types import Origin


class KernelLowering(Lowering):
    """A `KernelLowering` gives each node a kernel. A node that has none runs its NumPy rule."""

    _writes_parts_in_place = True

    def _lower(self, node: Node) -> None:
        if isinstance(node.op, Widen):  # kernels widen the bits as they load them
            self._layouts[node.outputs[0]] = self._layouts[node.inputs[0]]
        else:
            super()._lower(node)

    def _compute(self, node: Node, operands: Sequence[Layout], outs: Sequence[Layout]) -> None:
        origin, out, steps = node.origin, outs[0], self.steps
        copies = CopyKernels(origin, self._capacity)
        match op := node.op:
            case FusedCall():
                steps += kernel_steps(op, operands, outs, copies)
            case Contract() if node.outputs[0].type.is_float:
                invariant = list(map(self._is_invariant, operands))
                hoisted, own = product_steps(op, [out, *operands], copies, invariant)
                if hoisted:
                    self._loops[-1].hoisted += hoisted
                steps += own
            case Conv() | ConvTranspose() | ConvFilterGrad():  # `decompose` rewrote all others
                steps += winograd_steps(op, operands, out, copies)
            case RaggedAttention() | RaggedAttentionGradient() if fits_kernel(operands):
                steps.append(attention_step(op, operands, outs, copies))
            case CachedAttention() if fits_kernel(operands[:3]):
                steps.append(cached_attention_step(operands, out, copies))
            case CacheUpdate():
                steps += cache_update_steps(operands, out, copies)
            case Concat() | Pad():
                if isinstance(op, Pad):
                    steps += [copies.fill(out.sliced(gap), op.fill) for gap in _gaps(op)]
                for (_, region), part in zip(parts_of(node), operands, strict=True):
                    if not out.sliced(region).is_same(part):
                        self._copy(origin, part, out.sliced(region))
            case OverlapAdd():
                windows = out.viewed(op.windows, node.inputs[0].type)
                assert windows is not None
                steps.append(copies.fill(out, 0))
                for offset in range(op.windows.size):  # no vector may hit an element twice
                    region = Slice(op.windows.axis, offset, 1)
                    parts = windows.sliced(region), operands[0].sliced(region)
                    steps.append(copies.copy(*parts, accumulate=True))
            case Pack(axis):
                steps.append(copies.move_tokens(out, operands[0], operands[1:], axis, False))
            case Unpack(axis):
                steps.append(replace(copies.fill(out, 0), rows=True))
                steps.append(copies.move_tokens(operands[0], out, operands[1:], axis, True))
            case Gather():
                steps.append(copies.gather_scatter(out, operands[0], operands[1], accumulate=False))
            case ScatterAdd():
                steps.append(copies.fill(out, 0))
                steps.append(copies.gather_scatter(operands[0], out, operands[1], accumulate=True))
            case _:
                operands = [  # NumPy cannot widen as it reads
                    x if x.buffer.type.dtype == y.type.dtype else self._repacked(origin, x, y.type)
                    for x, y in zip(operands, node.inputs, strict=True)
                ]
                super()._compute(node, operands, outs)

    def _copy(self, origin: Origin, source: Layout, destination: Layout) -> None:
        self.steps.append(CopyKernels(origin, self._capacity).copy(destination, source))


def _gaps(op: Pad) -> list[Slice]:
    """Return slices that cover all that a `Pad` fills."""
    axis, start, end = op.region.axis, op.region.start, op.region.start + op.region.count
    if op.region.step != 1:
        return [Slice(axis, 0, op.size)]
    return [gap for gap in (Slice(axis, 0, start), Slice(axis, end, op.size - end)) if gap.count]


def chained(steps: Sequence[Step], joining: bool) -> list[Step]:
    """Group consecutive kernels into chains. Without `joining`, each is a chain, for timing."""
    groups: list[list[Step]] = []
    for step in _with_native_loops(iter(steps), 0) if joining else steps:
        if joining and groups and _is_kernel(groups[-1][0]) and _is_kernel(step):
            groups[-1].append(step)
        else:
            groups.append([step])
    return [replace(x[0], kernels=tuple(x)) if _is_kernel(x[0]) else x[0] for x in groups]


def _is_kernel(step: Step) -> bool:
    """Tell a kernel, whose function is source text, from a NumPy call."""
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


def _native_loop(opening: Step, body: list[Step], close: Step, counter: LoopCounter) -> list[Step]:
    """Replace a loop's opening and closing steps by kernels that jump within the chain.

    A kernel may return how far to jump, where 1 is the next kernel. `setup` resets the counter.
    `advance` moves it to the next step of the mask `active`, records that in the mask `taken`, and
    jumps past the loop after the last. `repeat` jumps back to `advance` while the condition holds.
    """
    loop, (active, taken), origin = opening.loop, opening.arguments, opening.origin
    assert isinstance(loop, Loop) and isinstance(active, Layout) and isinstance(taken, Layout)
    setup, advance, repeat = KernelBuilder(origin), KernelBuilder(origin), KernelBuilder(origin)
    start = f"{setup.parameter(counter)}[0] = {taken.extents[1] if loop.reverse else -1}"
    arrays = advance.parameter(counter), advance.start(active), advance.start(taken)
    axis = Axis(taken.extents[1], active.strides[1:])
    direction, exit_jump = -1 if loop.reverse else 1, len(body) + 2
    arguments = *arrays, axis, direction, exit_jump
    back = str(-len(body) - 1)
    for condition in close.arguments:
        assert isinstance(condition, Layout)
        back = f"select({repeat.start(condition)}[0], {back}, 1)"
    return [
        CopyKernels(origin, 1).fill(taken, 0),
        setup.step("open", [start]),
        advance.step("step", [f"return next_step({', '.join(map(str, arguments))})"]),
        *body,
        repeat.step("close", [f"return {back}"]),
    ]
