"""This pass unrolls max pooling and its gradient into elementwise operations on slices.

A window's maximum then stays in a register, and no array has an element for each tap of each
window. Windows are `[y, i, x, j, C]`, where `i` and `j` count the taps.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

from nncli.engine.passes.decompose import interleaved, slice_or_pad
from nncli.ir import ops
from nncli.ir.graph import Node, Value, copy_node
from nncli.ir.primitives.elementwise import Equal, Mask
from nncli.ir.primitives.reductions import Max
from nncli.ir.primitives.views import Slice
from nncli.ir.primitives.windows import OverlapAdd

_RANK, _PLACES, _TAPS = 5, (-5, -3), (-4, -2)
_MAX_TAPS = 9


def unroll_pooling(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    """Rewrite a maximum over small windows, or its gradient. This is a rule for `rewrite`."""
    match op := node.op:
        case Max(axes, False) if axes == _TAPS and _has_few_taps(x := inputs[0]):
            every = itertools.product(*(range(x.shape[axis]) for axis in axes))
            return [reduce(ops.maximum, (_tap(x, taps) for taps in every))]
        case OverlapAdd() if _is_masked_overlap(inputs[0], op):
            return [_masked_overlap(inputs[0], op)]
    return copy_node(node, inputs)


def _has_few_taps(x: Value) -> bool:
    return len(x.shape) == _RANK and math.prod(x.shape[axis] for axis in _TAPS) <= _MAX_TAPS


def _tap(x: Value, taps: Sequence[int], leaf: Callable[[Value], Value] = lambda x: x) -> Value:
    """Return `x` at one tap of every window. Elementwise nodes get sliced operands instead.

    `leaf` is applied to each of the sliced values.
    """
    own = [(n, tap) for n, tap in zip(_TAPS, taps, strict=True) if x.shape[n : n + 1] > (1,)]
    if own and isinstance(x.op, Mask | Equal):
        return x.op(*(_tap(each, taps, leaf) for each in x.node.inputs))
    for axis, tap in own:
        x = Slice(axis, tap, 1)(x)
    return leaf(x)


def _is_masked_overlap(x: Value, down: OverlapAdd) -> bool:
    """Return whether `down(x)` is like max pooling's gradient: a mask on one value a window."""
    if not isinstance(x.op, OverlapAdd) or (down.windows.axis, x.op.windows.axis) != (-3, -2):
        return False
    (masked,) = x.node.inputs
    if not isinstance(masked.op, Mask) or not _has_few_taps(masked):
        return False
    overlaps = all(each.windows.size > each.windows.stride for each in (down, x.op))
    is_per_window = set(masked.node.inputs[1].shape[-2:-5:-2]) <= {1}
    return overlaps and is_per_window


def _masked_overlap(x: Value, down: OverlapAdd) -> Value:
    """Let each pixel gather from the windows that hold it, so that no window is stored."""
    across = x.op
    assert isinstance(across, OverlapAdd)
    (masked,), both = x.node.inputs, (down.windows, across.windows)
    condition, given = masked.node.inputs
    given = ops.broadcast(given, (both[0].count, 1, both[1].count, 1, masked.shape[-1]))
    lags = [(each.size - 1) // each.stride for each in both]
    counts = [each.count + lag for each, lag in zip(both, lags, strict=True)]

    def shifted(taps: Sequence[int], y: Value) -> Value:
        """Move each window's value to the pixel of a tap, with zeros where no window reaches."""
        if y.type.size == 1 and y is not given:
            return y
        y = ops.broadcast(y, (*given.shape[:-1], y.shape[-1]))
        for axis, lag, count in zip(_PLACES, lags, counts, strict=True):
            y = slice_or_pad(y, axis, -lag, count + lag)
        for axis, lag, count, tap, each in zip(_PLACES, lags, counts, taps, both, strict=True):
            y = Slice(axis, lag - tap // each.stride, count)(y)
        return y

    parts = []
    for phase in itertools.product(*(range(each.stride) for each in both)):
        terms = []
        hits = (range(first, x.size, x.stride) for first, x in zip(phase, both, strict=True))
        for taps in itertools.product(*hits):
            holds = _tap(condition, taps, partial(shifted, taps))
            terms.append(Mask()(holds, shifted(taps, given)))
        parts.append(reduce(ops.add, terms))
    return interleaved(parts, counts, both[1].stride, (down.size, across.size))
