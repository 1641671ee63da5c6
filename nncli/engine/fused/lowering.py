"""Lowering to kernels. What has none runs its NumPy rule, as in the `numpy` engine."""

from __future__ import annotations

from collections.abc import Sequence

from nncli.engine.buffer_assignment import parts_of
from nncli.engine.fused.copy_kernels import CopyKernels
from nncli.engine.fused.loop_codegen import kernel_steps
from nncli.engine.fused.matmul import Product
from nncli.engine.fused.sparse_matmul import sparse_steps
from nncli.engine.layout import Layout
from nncli.engine.numpy_lowering import NumpyLowering
from nncli.engine.primitives import FusedCall, SparseContract
from nncli.ir.graph import Node
from nncli.ir.primitives.contract import Contract
from nncli.ir.primitives.indexing import Gather, ScatterAdd
from nncli.ir.primitives.views import Concat, Pad, Slice
from nncli.ir.primitives.windows import OverlapAdd
from nncli.ir.types import Origin


class KernelLowering(NumpyLowering):
    _nests_parts = True

    def _compute(self, node: Node, operands: Sequence[Layout], outs: Sequence[Layout]) -> None:
        origin, out, steps = node.origin, outs[0], self.steps
        moves = CopyKernels(origin, self._capacity)
        match op := node.op:
            case FusedCall():
                steps += kernel_steps(op, operands, outs, moves)
            case SparseContract() if found := sparse_steps(op, [out, *operands], moves):
                steps += found
            case Contract() if node.outputs[0].type.is_float:
                product = Product(op, [out, *operands], moves, self._is_fixed)
                for factor, packing in product.packing:
                    self._add_early(packing, factor)
                steps += product.steps
            case Concat() | Pad():
                if isinstance(op, Pad):
                    steps += [moves.fill(out.sliced(gap), op.fill) for gap in _gaps(op)]
                for (_, place), part in zip(parts_of(node), operands, strict=True):
                    if not out.sliced(place).is_same(part):
                        self._copy(origin, part, out.sliced(place))
            case OverlapAdd():
                windows = out.viewed(op.windows, node.inputs[0].type)
                assert windows is not None
                steps.append(moves.fill(out, 0))
                for offset in range(op.windows.size):  # a vector must not meet one place twice
                    place = Slice(op.windows.axis, offset, 1)
                    parts = windows.sliced(place), operands[0].sliced(place)
                    steps.append(moves.copy(*parts, adding=True))
            case Gather():
                steps.append(moves.look_up(out, operands[0], operands[1], adding=False))
            case ScatterAdd():
                steps.append(moves.fill(out, 0))
                steps.append(moves.look_up(operands[0], out, operands[1], adding=True))
            case _:
                super()._compute(node, operands, outs)

    def _copy(self, origin: Origin, source: Layout, destination: Layout) -> None:
        self.steps.append(CopyKernels(origin, self._capacity).copy(destination, source))


def _gaps(op: Pad) -> list[Slice]:
    """Slices that cover what the operand does not."""
    axis, end = op.region.axis, op.region.start + op.region.count
    if op.region.step != 1:
        return [Slice(axis, 0, op.size)]
    return [
        gap
        for gap in (Slice(axis, 0, op.region.start), Slice(axis, end, op.size - end))
        if gap.count
    ]
