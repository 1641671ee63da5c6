"""This module has the kernels for one head of causal attention to a key-value cache.

Each gets the result, the queries, the keys and the values, the number of queries, the position of
the first, and the widths of a key and a value.
"""

from __future__ import annotations

import math
import operator

from nncli.engine.llvm.attention import Matrix, attend
from nncli.engine.llvm.control_flow import Reducer, loop_range, vector_range
from nncli.engine.llvm.host import host
from nncli.engine.llvm.memory import IndexRange, Variable, local_array
from nncli.engine.llvm.scalar_functions import exp
from nncli.engine.llvm.vector import Vector, cast, clamp, multiply_add, select

_KEYS = 64  # in a block


def attend_in_blocks(
    y: Matrix, q: Matrix, k: Matrix, v: Matrix, count: Vector, offset: Vector, *widths: int
) -> None:
    """Attend as training does, with the queries along the vectors."""
    unused_statistics, keys = Matrix(local_array(y.start.dtype, 2), 0), offset + count
    attend([y, unused_statistics, q], [k, v], count, keys, keys, offset, *widths)


def attend_singly(
    y: Matrix, q: Matrix, k: Matrix, v: Matrix, count: Vector, offset: Vector, *widths: int
) -> None:
    """Attend query by query, with a running softmax and the head's width along the vectors."""
    zero, lanes, scores = cast(0, y.start.dtype), host().lanes, local_array(y.start.dtype, _KEYS)
    of_key, of_value = (
        [IndexRange(at, min(lanes, width - at)) for at in range(0, width, lanes)]
        for width in widths
    )
    for row in loop_range(count):
        query, end = {j: q[row, j] * widths[0] ** -0.5 for j in of_key}, offset + row + 1
        peak, total = Variable(cast(-math.inf, zero.dtype)), Variable(zero)
        mixed = {j: Variable(zero.resized(j.count)) for j in of_value}
        for start in loop_range(end, 0, _KEYS):
            size, earlier_peak = clamp(end - start, 0, _KEYS), peak.value
            for j in vector_range(_KEYS):
                scores[j] = -math.inf
            for key in loop_range(size):
                v.at(start + key).start.prefetch(0, widths[1])
                k.at(start + key + _KEYS).start.prefetch(0, widths[0])
                dot = Reducer(operator.add, zero, widths[0])
                for j, part in query.items():
                    dot.add(part * k[start + key, j], j)
                scores[key] = score = dot.result()
                peak.value = select(score > peak.value, score, peak.value)
            powers, decay = Reducer(operator.add, zero, _KEYS), exp(earlier_peak - peak.value)
            for j in vector_range(_KEYS):
                scores[j] = power = exp(scores[j] - peak.value)
                powers.add(power, j)
            total.value = total.value * decay + powers.result()
            for sums in mixed.values():
                sums.value *= decay
            for key in loop_range(size):
                for j, sums in mixed.items():
                    sums.value = multiply_add(scores[key], v[start + key, j], sums.value)
        for j, sums in mixed.items():
            y[row, j] = sums.value / total.value
