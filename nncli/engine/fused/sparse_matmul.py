"""Products with a factor that `relu` has left about half zeros, and their steps."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nncli.engine.fused.copy_kernels import CopyKernels
from nncli.engine.fused.kernel_builder import Axis, generated
from nncli.engine.fused.matmul import product_axes
from nncli.engine.fused.partitioning import MULTIPLIES_A_PART, Split
from nncli.engine.layout import Buffer, Layout
from nncli.engine.llvm.host import host
from nncli.engine.llvm.sparse_microkernel import DEPTH
from nncli.engine.primitives import SparseContract
from nncli.engine.steps import Step
from nncli.ir.types import Type

_PANEL_LINE = 384  # bytes; `DEPTH` of them leave room in the nearest cache
_LEAST_VECTORS = 6  # in a line; with fewer, each multiply-add waits for the one before
_LEAST_DEPTH = 32
_LEAST_USES = 48  # of a panel, to repay copying it


def sparse_steps(op: SparseContract, arrays: Sequence[Layout], moves: CopyKernels) -> list[Step]:
    """None, unless it is a product of plain matrices that are large enough to gain."""
    kept, summed = product_axes(op, arrays)
    if len(kept) != 2 or len(summed) != 1:
        return []
    order = (0, 2, 1) if kept[1].strides[1] else (0, 1, 2)  # the factor that scales goes first
    out, a, b = (arrays[at] for at in order)
    down, across, inner = (Axis(n, tuple(s[at] for at in order)) for n, s in (*kept, *summed))
    height, width, depth = (axis.extent.length(moves.rows) for axis in (down, across, inner))
    entry_bytes = np.dtype(out.buffer.type.dtype).itemsize
    lanes = host().vector_bytes // entry_bytes
    is_plain = across.strides == (1, 0, 1) and not down.strides[2] and not across.extent.per_row
    is_large = height >= _LEAST_USES and width >= _LEAST_VECTORS * lanes and depth >= _LEAST_DEPTH
    if not (op.sparse[order[1] - 1] and is_plain and is_large):
        return []

    steps = []
    if inner.strides[1] != 1:
        packed = Layout.packed(Buffer(Type((height, depth), a.buffer.type.dtype)))
        axes = [Axis(n, (stride, s[1])) for (n, s), stride in ((down, depth), (inner, 1))]
        steps.append(moves.copy(packed, a, axes))
        a, down, inner = packed, down.with_stride(1, depth), inner.with_stride(1, 1)
    vectors = -(-width // lanes)
    panels = -(-vectors // min(_PANEL_LINE // host().vector_bytes, host().registers - 2))
    line = min(width, -(-vectors // panels) * lanes)
    parts = min(height * width * depth // MULTIPLIES_A_PART, height // _LEAST_USES)
    split, origin = Split(down.extent, parts), moves.origin
    portion = Axis(split.portion, down.strides)
    streams = out.buffer.is_published and depth <= DEPTH
    options = portion, across, inner, [line, width % line or line], lanes, streams
    return [*steps, generated("multiply_sparse", origin, [out, a, b], options, split, down.strides)]
