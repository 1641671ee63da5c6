"""This module runs the program of a subgraph, on the rows of a case or on chunks of tokens."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from nncli.engine.arena import aligned_zeros
from nncli.engine.packed import Chunked
from nncli.ir.control_flow.when import When
from nncli.ir.graph import Value
from nncli.ir.types import Array

Bind = Callable[[Sequence[Array], Sequence[Array], int, Any], Callable[[], Any]]
"""The method `bind` of the subgraph's program."""


class CaseRunner:
    """A `CaseRunner` gathers the picked rows, runs a `When`'s program, and scatters the results.

    It binds that program once for each number of rows that occurs.
    """

    def __init__(self, case: When, bind: Bind, capacity: int) -> None:
        def staging(values: Sequence[Value], packed: Sequence[bool]) -> dict[int, Array]:
            pairs = enumerate(zip(values, packed, strict=True))
            return {i: x.type.zeros(capacity) for i, (x, p) in pairs if x.type.batched and not p}

        self._bind = bind
        self._gathered = staging(case.body.inputs, case.packed_inputs)
        self._scattered = staging(case.body.outputs, case.packed_outputs)
        self._runs: dict[tuple[int, int], tuple[Callable[[], None], object]] = {}

    def __call__(self, outs: list[Array], operands: list[Array], clock: Any) -> None:
        """Run the case. One binding of the outer program always passes the same list objects."""
        picked = np.flatnonzero(operands[0])
        count = len(picked)
        if not count:
            for out in outs:
                out.fill(0)
            return
        for index, staged in self._gathered.items():
            operands[1 + index].take(picked, 0, staged[:count], "clip")
        if (count, id(outs)) not in self._runs:
            inputs = [self._gathered.get(index, x) for index, x in enumerate(operands[1:])]
            outputs = [self._scattered.get(index, out) for index, out in enumerate(outs)]
            self._runs[count, id(outs)] = self._bind(inputs, outputs, count, clock), outs
        self._runs[count, id(outs)][0]()
        for index, staged in self._scattered.items():
            outs[index].fill(0)
            outs[index][picked] = staged[:count]


class ChunkRunner:
    """A `ChunkRunner` runs the program of a `Chunked` node on chunks of about equal size.

    Binding anew for each costs little beside the work of values so wide.
    """

    def __init__(self, chunked: Chunked, bind: Bind) -> None:
        self._body, self._size, self._bind = chunked.body, chunked.size, bind
        totals = {i: y.type for i, y in enumerate(self._body.outputs) if not y.type.batched}
        self._parts = {i: aligned_zeros(type.size, type.dtype) for i, type in totals.items()}
        """Where the chunks after the first leave their sums. Until then, it takes no memory."""

    def __call__(self, outs: list[Array], operands: list[Array], clock: Any) -> None:
        pairs = list(zip(operands, (x.type.batched for x in self._body.inputs), strict=True))
        tokens = next(len(x) for x, is_batched in pairs if is_batched)
        count = max(1, -(-tokens // self._size))
        for start, end in pairwise(tokens * number // count for number in range(count + 1)):
            inputs = [x[start:end] if is_batched else x for x, is_batched in pairs]
            parts = self._parts if start else {}
            outputs = [parts.get(i, out[start:]) for i, out in enumerate(outs)]
            self._bind(inputs, outputs, end - start, clock)()
            for i, part in parts.items():
                outs[i] += part.reshape(outs[i].shape)
