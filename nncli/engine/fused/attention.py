"""This module plans the kernels of attention, which threads share by rows and heads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from nncli.engine.attention import Bounds, RaggedAttention, RaggedAttentionGradient
from nncli.engine.fused.copy_kernels import CopyKernels
from nncli.engine.fused.kernel_builder import MULTIPLIES_PER_THREAD, KernelBuilder, Partition
from nncli.engine.layout import Extent, Layout, buffers_of
from nncli.engine.steps import Step

_MAX_WIDTH = 512  # of a head; the kernels keep blocks of that width on the stack


def fits_kernel(operands: Sequence[Layout]) -> bool:
    return all(x.extents[-1].count <= _MAX_WIDTH for x in operands)


def attention_step(
    op: RaggedAttention | RaggedAttentionGradient,
    operands: Sequence[Layout],
    outs: Sequence[Layout],
    copies: CopyKernels,
) -> Step:
    """Return the kernel of `op`, which loops over each row's heads.

    The gradient loops over groups of heads, because those add into the same keys.
    """
    *arrays, q, k, v = operands[: -len(Bounds._fields)]
    given = Bounds(*operands[-len(Bounds._fields) :])
    (rows, steps, heads, width), (_, size, groups, _) = q.extents, k.extents
    if op.is_packed:  # each token has one position, and each row has as many as its packing
        steps, size = (Extent(x.extents[0].length(1)) for x in (q, k))
        rows = given.queries.extents[0]
    is_forward, shared = isinstance(op, RaggedAttention), heads.count // groups.count
    units = Extent((heads if is_forward else groups).count, rows.per_row)
    multiplies = math.prod(x.length(copies.rows) for x in (rows, steps, size, heads, width))
    parts = max(1, min(units.length(copies.rows), multiplies // MULTIPLIES_PER_THREAD))
    kernel = KernelBuilder(copies.origin, Partition(units, parts))

    def scalar(x: Layout) -> str:
        return f"{kernel.start(x)}[row * {x.broadcast(x.extents).strides[0]}]"

    def matrices(layouts: Sequence[Layout], first: Layout, head: str) -> list[str]:
        """Return the source of each layout's `Matrix`, for one row and head."""
        found = []
        for x in layouts:
            row, position, along_heads, element = x.strides
            row, position = (0, row) if op.is_packed else (row, position)
            start = f"row * {row} + {scalar(first)} * {position} + {head} * {along_heads}"
            found.append(f"Matrix({kernel.start(x)} + ({start}), {position}, {element})")
        return found

    by_query, by_key = (outs, []) if is_forward else ([outs[0], *arrays], outs[1:])
    queries = ", ".join(matrices([*by_query, q], given.first_query, "head"))
    keys = ", ".join(matrices([*by_key, k, v], given.first_key, "group"))
    counts = map(scalar, (given.queries, given.keys, given.lengths))
    sizes = [*counts, scalar(given.offset) if op.causal else None, width, v.extents[-1]]
    lines = [f"row = unit // {units.count}"]
    if is_forward:
        lines += [f"head = unit - row * {heads}", f"group = head // {shared}"]
        lines.append(f"attend([{queries}], [{keys}], {', '.join(map(str, sizes))})")
    else:
        lines.append(f"group = unit - row * {groups}")
        lines.append(f"for head in loop_range((group + 1) * {shared}, group * {shared}):")
        sizes.append(f"head == group * {shared}")
        lines.append(f"    attend_backward([{queries}], [{keys}], {', '.join(map(str, sizes))})")
    loop = ["for unit in loop_range(first + length, first):", *(f"    {x}" for x in lines)]
    return replace(kernel.step("attention", loop, buffers_of(outs)), rows=True)
