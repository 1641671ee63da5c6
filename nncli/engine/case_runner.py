"""This module runs one case of a switch (a `When`) inside a compiled program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nncli.ir.control_flow.when import When
from nncli.ir.graph import Value
from nncli.ir.types import Array


class CaseRunner:
    """A `CaseRunner` gathers the picked rows, runs the case's program, and scatters the results.

    It binds that program once for each number of rows that occurs.
    """

    def __init__(self, case: When, bind: Callable[..., Callable[[], None]], capacity: int) -> None:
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
