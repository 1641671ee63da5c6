"""This module plans the kernels of a key-value cache. Their source is the same for any length."""

from __future__ import annotations

from collections.abc import Sequence

from nncli.engine.fused.copy_kernels import CopyKernels
from nncli.engine.fused.kernel_builder import KernelBuilder, Partition, axes_of
from nncli.engine.layout import Extent, Layout
from nncli.engine.steps import Step

_FEW_QUERIES = 8  # these would leave most of a vector empty, so each is computed by itself


def cache_update_steps(operands: Sequence[Layout], out: Layout, copies: CopyKernels) -> list[Step]:
    cache, entries, position = operands
    kernel = KernelBuilder(copies.origin)
    target = f"{kernel.start(out)} + ({kernel.start(position)}[0] + row) * {out.strides[1]}"
    source = f"{kernel.start(entries)} + row * {entries.strides[0]}"
    axes = axes_of(out, entries)[2:]
    lines = ["for row in loop_range(rows):", f"    copy({target}, {source}, {axes}, False)"]
    unchanged = [] if out.is_same(cache) else [copies.copy(out, cache)]
    return [*unchanged, kernel.step("cache_update", lines, [out.buffer])]


def cached_attention_step(operands: Sequence[Layout], out: Layout, copies: CopyKernels) -> Step:
    """Return the kernel of a `CachedAttention`, whose threads share the heads."""
    q, k, v, position = operands
    heads, groups = q.extents[2].count, k.extents[2].count
    kernel = KernelBuilder(copies.origin, Partition(Extent(heads), heads))

    def matrix(x: Layout, axis: int, head: str) -> str:
        start = f"{kernel.start(x)} + {head} * {x.strides[2]}"
        return f"Matrix({start}, {x.strides[axis]}, {x.strides[3]})"

    arguments = [matrix(x, 0, "head") for x in (out, q)]
    arguments += [matrix(x, 1, f"head // {heads // groups}") for x in (k, v)]
    arguments += ["rows", f"{kernel.start(position)}[0]", str(k.extents[3]), str(v.extents[3])]
    function = "attend_singly" if copies.rows <= _FEW_QUERIES else "attend_in_blocks"
    call = f"    {function}({', '.join(arguments)})"
    lines = ["for head in loop_range(first + length, first):", call]
    return kernel.step("cached_attention", lines, [out.buffer])
