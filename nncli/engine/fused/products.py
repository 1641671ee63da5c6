"""This module chooses the kernel for a product, and plans those that suit only some products.

`TiledMatmul` in `matmul.py` takes all the others.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from nncli.engine.fused.copy_kernels import CopyKernels
from nncli.engine.fused.kernel_builder import (
    ELEMENTS_PER_THREAD,
    MULTIPLIES_PER_THREAD,
    Axis,
    Partition,
    library_kernel,
)
from nncli.engine.fused.matmul import TiledMatmul, product_axes
from nncli.engine.fused.tiling import NO_AXIS
from nncli.engine.layout import Buffer, Layout
from nncli.engine.llvm.host import host
from nncli.engine.primitives import SparseContract
from nncli.engine.steps import Step
from nncli.ir.primitives.contract import Contract
from nncli.ir.types import Type

# For a matrix and a few vectors:
_MAX_VECTORS = 8
_MIN_DOT = 64  # elements; a shorter dot product spends most of its time on adding up the lanes
_MIN_MATRIX = 1 << 16  # elements; a smaller one stays in the cache, so any order of reads will do
_LINES = 4  # of the matrix, that are read together
_SCALED_LINES = 8

# For sparse products:
_SPARSE_HEIGHT = 6  # rows that take the sparse or the dense path together
_SPARSE_DEPTH = 64  # lines in a panel: one for each bit of a mask
_PANEL_LINE = 384  # bytes; `_SPARSE_DEPTH` of them leave room in the L1 cache
_MIN_VECTORS = 6  # in a line; with fewer, each multiply-add waits for the one before
_MIN_SPARSE_DEPTH = 32
_MIN_USES = 48  # of a panel, to repay copying it


def product_steps(
    op: Contract, arrays: Sequence[Layout], copies: CopyKernels, invariant: Sequence[bool]
) -> tuple[list[Step], list[Step]]:
    """Return the steps of a product that can run before the enclosing loop, and then the others.

    `arrays` has the result and the two operands. `invariant` says of each operand whether it is
    the same at every step of that loop.
    """
    if isinstance(op, SparseContract) and (steps := _sparse_steps(op, arrays, copies)):
        return [], steps
    if steps := _matvec_steps(op, arrays, copies) or _matvec_steps(*_swapped(op, arrays), copies):
        return [], steps
    product = TiledMatmul(op, arrays, copies, invariant)
    hoisted: list[Step] = []
    for packing, is_invariant in zip(product.packing, invariant, strict=True):
        (hoisted if is_invariant else steps).extend(packing)
    return hoisted, steps + product.steps


def _swapped(op: Contract, arrays: Sequence[Layout]) -> tuple[Contract, list[Layout]]:
    return Contract(op.right, op.left, op.result, op.rows), [arrays[0], arrays[2], arrays[1]]


def _matvec_steps(op: Contract, arrays: Sequence[Layout], copies: CopyKernels) -> list[Step]:
    """Plan the product of a few vectors and a matrix, or return no steps if it is not one.

    Such a product takes as long as reading the matrix, so that is read once and never packed.
    """
    kept, summed = product_axes(op, arrays)
    vectors = [axis for axis in kept if not axis.strides[2]] or [NO_AXIS]
    columns = [axis for axis in kept if not axis.strides[1] and axis.strides[2]]
    if len(vectors) != 1 or len(columns) != 1 or len(summed) != 1 or summed[0].extent.per_row:
        return []
    (down,), (across,), (inner,) = vectors, columns, summed
    height, width, depth = (axis.extent.length(copies.rows) for axis in (down, across, inner))
    if height > min(_MAX_VECTORS, width):
        return []
    stacks = [axis for axis in kept if axis not in (down, across)]
    lanes = host().vector_bytes // arrays[0].buffer.type.itemsize
    if inner.strides == (0, 1, 1) and depth >= _MIN_DOT:
        name, unit = "matvec_by_dots", _LINES
    elif across.strides == (1, 0, 1) and width * depth >= _MIN_MATRIX and not across.extent.per_row:
        name, unit = "matvec_by_axpy", _LINES * lanes
    else:
        return []
    tallest = min(height, host().registers // 8)
    heights = [tallest, *([2, 1] if down.extent.per_row else [height % tallest])]
    heights = [x for x in heights if 0 < x <= tallest]
    elements = math.prod(axis.extent.length(copies.rows) for axis in stacks) * width * depth
    partition = Partition(across.extent, min(elements // ELEMENTS_PER_THREAD, width // unit), unit)
    portion, strides = Axis(partition.portion, across.strides), [x * unit for x in across.strides]
    widths = [unit, 1 if across.extent.per_row else width % unit or unit]
    tiling = f"Tiling{(down, portion, [inner], heights, widths, lanes, _SCALED_LINES, False)}"
    return [library_kernel(name, copies.origin, arrays, [stacks, tiling], partition, strides)]


def _sparse_steps(op: SparseContract, arrays: Sequence[Layout], copies: CopyKernels) -> list[Step]:
    """Plan a product that skips zeros, or return no steps unless it has large, plain matrices."""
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
    is_large = height >= _MIN_USES and width >= _MIN_VECTORS * lanes and depth >= _MIN_SPARSE_DEPTH
    if not (op.sparse[order[1] - 1] and is_plain and is_large):
        return []

    steps = []
    if inner.strides[1] != 1:
        packed = Layout.packed(Buffer(Type((height, depth), out.buffer.type.dtype)))
        axes = [Axis(n, (stride, s[1])) for (n, s), stride in ((down, depth), (inner, 1))]
        steps.append(copies.copy(packed, a, axes))
        a, down, inner = packed, down.with_stride(1, depth), inner.with_stride(1, 1)
    vectors = -(-width // lanes)
    panels = -(-vectors // min(_PANEL_LINE // host().vector_bytes, host().registers - 2))
    line = min(width, -(-vectors // panels) * lanes)
    parts = min(height * width * depth // MULTIPLIES_PER_THREAD, height // _MIN_USES)
    partition, origin = Partition(down.extent, parts), copies.origin
    portion = Axis(partition.portion, down.strides)
    nontemporal = out.buffer.is_shared and depth <= _SPARSE_DEPTH
    sizes = [_SPARSE_HEIGHT, 1], [line, width % line or line], lanes, _SPARSE_DEPTH
    tiling = f"Tiling{(portion, across, [inner], *sizes, nontemporal)}"
    kernel = library_kernel("sparse_matmul", origin, [out, a, b], [tiling], partition, down.strides)
    return [*steps, kernel]
