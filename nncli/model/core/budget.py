"""Limits on what a few lines of a recipe may grow into while they are built."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from nncli.diagnostics import Diagnostic, NncliError, Report
from nncli.ir.graph import ON_NODE, Node
from nncli.ir.types import ORIGIN, ShapeError, show, using

MOST_LAYERS = 50_000
MOST_OPERATIONS = 300_000
DEEPEST = 40
MOST_ENTRIES = 10**10
MOST_AXES = 16
MOST_FAULTS = 500


class _Spent(BaseException):
    """It passes the handlers that record a fault and go on building."""


class Budget:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._layers = self._operations = 0

    @contextmanager
    def enforced(self) -> Iterator[None]:
        """Once it is spent, building ends with all the faults so far."""
        try:
            with using(ON_NODE, self._admit):
                yield
        except _Spent as spent:
            raise NncliError.of([*self._report.diagnostics, *spent.args]) from None

    def add_layer(self, path: str) -> None:
        self._layers += 1
        self._check(self._layers, self._operations, path.count("."))

    def expect(self, layers: int) -> None:
        self._check(self._layers + layers, self._operations)

    def instances(self, count: int) -> Iterator[int]:
        """As `range`, for like parts. What the first one takes tells whether all will fit."""
        layers, operations = self._layers, self._operations
        yield 0
        layers += count * max(1, self._layers - layers)
        self._check(layers, operations + count * (self._operations - operations))
        yield from range(1, count)

    def check_faults(self) -> None:
        if len(self._report.diagnostics) >= MOST_FAULTS:
            message = f"checking stops here, after {MOST_FAULTS} faults"
            raise _Spent(Diagnostic(message, ORIGIN.get().span, "mend those, and try again"))

    def _admit(self, node: Node) -> None:
        self._operations += 1
        self._check(self._layers, self._operations)
        for value in node.outputs:
            if len(value.shape) > MOST_AXES:
                message = f"a value has {len(value.shape)} axes"
                raise ShapeError(message, help=f"it may have {MOST_AXES}: `reshape` joins axes")
            if node.inputs and value.type.size > MOST_ENTRIES:
                advice = f"one row of a value may have {MOST_ENTRIES:,} entries"
                raise ShapeError(f"a value of shape {show(value.shape)} is too large", help=advice)

    def _check(self, layers: int, operations: int, depth: int = 0) -> None:
        if layers > MOST_LAYERS:
            excess = f"has more than {MOST_LAYERS:,} layers"
        elif operations > MOST_OPERATIONS:
            excess = f"takes more than {MOST_OPERATIONS:,} operations"
        elif depth > DEEPEST:
            excess = f"nests more than {DEEPEST} deep"
        else:
            return
        advice = "a `loop`, or a `clone` without copies, counts its body once"
        raise _Spent(Diagnostic(f"the model is too large: it {excess}", ORIGIN.get().span, advice))
