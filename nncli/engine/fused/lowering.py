"""This module lowers a graph to kernels for the `fused` engine."""

from __future__ import annotations

from collections.abc import Sequence

from nncli.engine.buffer_assignment import parts_of
from nncli.engine.fused.copy_kernels import CopyKernels
from nncli.engine.fused.loop_codegen import kernel_steps
from nncli.engine.fused.matmul import TiledMatmul, sparse_steps
from nncli.engine.layout import Layout
from nncli.engine.lowering import Lowering
from nncli.engine.primitives import FusedCall, SparseContract
from nncli.ir.graph import Node
from nncli.ir.primitives.contract import Contract
from nncli.ir.primitives.indexing import Gather, ScatterAdd
from nncli.ir.primitives.views import Concat, Pad, Slice
from nncli.ir.primitives.windows import OverlapAdd
from nncli.ir.types import Origin


class KernelLowering(Lowering):
    """A `KernelLowering` gives each node a kernel. A node that has none runs its NumPy rule."""

    _writes_parts_in_place = True

    def _compute(self, node: Node, operands: Sequence[Layout], outs: Sequence[Layout]) -> None:
        origin, out, steps = node.origin, outs[0], self.steps
        copies = CopyKernels(origin, self._capacity)
        match op := node.op:
            case FusedCall():
                steps += kernel_steps(op, operands, outs, copies)
            case SparseContract() if found := sparse_steps(op, [out, *operands], copies):
                steps += found
            case Contract() if node.outputs[0].type.is_float:
                product = TiledMatmul(op, [out, *operands], copies, self._is_invariant)
                for operand, packing in product.packing:
                    self._add_hoisted(packing, operand)
                steps += product.steps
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
            case Gather():
                steps.append(copies.gather_scatter(out, operands[0], operands[1], accumulate=False))
            case ScatterAdd():
                steps.append(copies.fill(out, 0))
                steps.append(copies.gather_scatter(operands[0], out, operands[1], accumulate=True))
            case _:
                super()._compute(node, operands, outs)

    def _copy(self, origin: Origin, source: Layout, destination: Layout) -> None:
        self.steps.append(CopyKernels(origin, self._capacity).copy(destination, source))


def _gaps(op: Pad) -> list[Slice]:
    """Return slices that cover all that a `Pad` fills."""
    axis, start, end = op.region.axis, op.region.start, op.region.start + op.region.count
    if op.region.step != 1:
        return [Slice(axis, 0, op.size)]
    return [gap for gap in (Slice(axis, 0, start), Slice(axis, end, op.size - end)) if gap.count]
