"""Running one case of a switch on the rows that take it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nncli.ir.control_flow.when import When
from nncli.ir.graph import Value
from nncli.ir.types import Array


class CaseRunner:
    """The case is a program of its own, bound once for each count of rows that it meets."""

    def __init__(self, case: When, bind: Callable[..., Callable[[], None]], capacity: int) -> None:
        def staging(values: Sequence[Value], packed: Sequence[bool]) -> dict[int, Array]:
            pairs = enumerate(zip(values, packed, strict=True))
            return {at: x.type.zeros(capacity) for at, (x, p) in pairs if x.type.batched and not p}

        self._bind = bind
        self._gathered = staging(case.body.inputs, case.packed_inputs)
        self._scattered = staging(case.body.outputs, case.packed_outputs)
        self._runs: dict[tuple[int, int], tuple[Callable[[], None], object]] = {}

    def __call__(self, outs: list[Array], operands: list[Array], clock: Any) -> None:
        """The lists are the same objects at each call from one binding of the outer program."""
        picked = np.flatnonzero(operands[0])
        count = len(picked)
        if not count:
            for out in outs:
                out.fill(0)
            return
        for place, staged in self._gathered.items():
            operands[1 + place].take(picked, 0, staged[:count], "clip")
        if (count, id(outs)) not in self._runs:
            inputs = [self._gathered.get(place, x) for place, x in enumerate(operands[1:])]
            outputs = [self._scattered.get(place, out) for place, out in enumerate(outs)]
            self._runs[count, id(outs)] = self._bind(inputs, outputs, count, clock), outs
        self._runs[count, id(outs)][0]()
        for place, staged in self._scattered.items():
            outs[place].fill(0)
            outs[place][picked] = staged[:count]
