"""This module plans the kernel for a product with an operand that `relu` has made sparse."""

from __future__ import annotations

from collections.abc import Sequence

from nncli.engine.fused.copy_kernels import CopyKernels
from nncli.engine.fused.kernel_builder import Axis, library_kernel
from nncli.engine.fused.matmul import product_axes
from nncli.engine.fused.partitioning import MULTIPLIES_PER_THREAD, Partition
from nncli.engine.layout import Buffer, Layout
from nncli.engine.llvm.host import host
from nncli.engine.llvm.sparse_microkernel import DEPTH
from nncli.engine.primitives import SparseContract
from nncli.engine.steps import Step
from nncli.ir.types import Type

_PANEL_LINE = 384  # bytes; `DEPTH` of them leave room in the L1 cache
_MIN_VECTORS = 6  # in a line; with fewer, each multiply-add waits for the one before
_MIN_DEPTH = 32
_MIN_USES = 48  # of a panel, to repay copying it


def sparse_steps(op: SparseContract, arrays: Sequence[Layout], copies: CopyKernels) -> list[Step]:
    """Return the product's steps, or none unless it has plain matrices large enough to gain."""
    kept, summed = product_axes(op, arrays)
    if len(kept) != 2 or len(summed) != 1:
        return []
    order = (0, 2, 1) if kept[1].strides[1] else (0, 1, 2)  # the operand of scalars goes first
    out, a, b = (arrays[i] for i in order)
    down, across, inner = (Axis(n, tuple(s[i] for i in order)) for n, s in (*kept, *summed))
    height, width, depth = (axis.extent.length(copies.rows) for axis in (down, across, inner))
    itemsize = out.buffer.type.itemsize
    lanes = host().vector_bytes // itemsize
    is_plain = across.strides == (1, 0, 1) and not down.strides[2] and not across.extent.per_row
    is_large = height >= _MIN_USES and width >= _MIN_VECTORS * lanes and depth >= _MIN_DEPTH
    if not (op.sparse[order[1] - 1] and is_plain and is_large):
        return []

    steps = []
    if inner.strides[1] != 1:
        packed = Layout.packed(Buffer(Type((height, depth), a.buffer.type.dtype)))
        axes = [Axis(n, (stride, s[1])) for (n, s), stride in ((down, depth), (inner, 1))]
        steps.append(copies.copy(packed, a, axes))
        a, down, inner = packed, down.with_stride(1, depth), inner.with_stride(1, 1)
    vectors = -(-width // lanes)
    panels = -(-vectors // min(_PANEL_LINE // host().vector_bytes, host().registers - 2))
    line = min(width, -(-vectors // panels) * lanes)
    parts = min(height * width * depth // MULTIPLIES_PER_THREAD, height // _MIN_USES)
    partition, origin = Partition(down.extent, parts), copies.origin
    portion = Axis(partition.portion, down.strides)
    nontemporal = out.buffer.is_shared and depth <= DEPTH
    options = portion, across, inner, [line, width % line or line], lanes, nontemporal
    return [
        *steps,
        library_kernel("sparse_matmul", origin, [out, a, b], options, partition, down.strides),
    ]
