"""This module limits a model's size, so that a short recipe cannot exhaust time or memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from nncli.diagnostics import Diagnostic, NncliError, Report
from nncli.ir.graph import ON_NODE, Node, Value
from nncli.ir.types import ORIGIN, ShapeError, show, using

MAX_LAYERS = 50_000
MAX_OPERATIONS = 300_000
MAX_DEPTH = 40
MAX_ELEMENTS = 10**10
MAX_AXES = 16
MAX_ERRORS = 500
MAX_FREE_ORDER = 6
"""A derivative of a higher order may be taken of only `MAX_HIGH_ORDER_OPERATIONS` operations."""
MAX_HIGH_ORDER_OPERATIONS = 5_000


class _BudgetExceeded(BaseException):
    """This exception carries a diagnostic's message, span and help.

    It is a `BaseException`, so that handlers that record an error and go on miss it.
    """


class Budget:
    """A `Budget` counts the layers, operations and errors of a build, and ends it at a limit."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._layers = self._operations = 0
        self._orders: dict[Node, int] = {}
        """The order of each derivative so far."""

    @contextmanager
    def enforced(self) -> Iterator[None]:
        """Count the operations made in the block. At a limit, raise all the errors so far."""
        try:
            with using(ON_NODE, self._admit):
                yield
        except _BudgetExceeded as exceeded:
            raise NncliError.of([*self._report.diagnostics, Diagnostic(*exceeded.args)]) from None

    def add_layer(self, path: str) -> None:
        self._layers += 1
        self._check(self._layers, self._operations, path.count("."))

    def expect(self, layers: int) -> None:
        """Stop now if this many more layers would exceed the limit."""
        self._check(self._layers + layers, self._operations)

    def instances(self, count: int) -> Iterator[int]:
        """Yield `range(count)`, but stop early if the first instance shows that all won't fit."""
        layers, operations = self._layers, self._operations
        yield 0
        layers += count * max(1, self._layers - layers)
        self._check(layers, operations + count * (self._operations - operations))
        yield from range(1, count)

    def derivative(self, nodes: Sequence[Node], differentiate: Callable[[], Value]) -> Value:
        """Take a derivative of what `nodes` compute. Each order multiplies the operations."""
        order = 1 + max((self._orders.get(node, 0) for node in nodes), default=0)
        if order > MAX_FREE_ORDER and len(nodes) > MAX_HIGH_ORDER_OPERATIONS:
            message = (
                f"the model is too large: it takes a derivative of order {order} of more than "
                f"{MAX_HIGH_ORDER_OPERATIONS:,} operations"
            )
            raise _BudgetExceeded(message, ORIGIN.get().span, "nest fewer calls of `grad`")
        value = differentiate()
        self._orders.setdefault(value.node, order)
        return value

    def check_errors(self) -> None:
        if len(self._report.diagnostics) >= MAX_ERRORS:
            message = f"checking stops here, after {MAX_ERRORS} errors"
            raise _BudgetExceeded(message, ORIGIN.get().span, "fix those, and try again")

    def _admit(self, node: Node) -> None:
        self._operations += 1
        self._check(self._layers, self._operations)
        for value in node.outputs:
            if len(value.shape) > MAX_AXES:
                message = f"a value has {len(value.shape)} axes"
                raise ShapeError(message, help=f"it may have {MAX_AXES}: `reshape` joins axes")
            if node.inputs and value.type.size > MAX_ELEMENTS:
                advice = f"one row of a value may have {MAX_ELEMENTS:,} elements"
                raise ShapeError(f"a value of shape {show(value.shape)} is too large", help=advice)

    def _check(self, layers: int, operations: int, depth: int = 0) -> None:
        if layers > MAX_LAYERS:
            excess = f"has more than {MAX_LAYERS:,} layers"
        elif operations > MAX_OPERATIONS:
            excess = f"takes more than {MAX_OPERATIONS:,} operations"
        elif depth > MAX_DEPTH:
            excess = f"nests more than {MAX_DEPTH} deep"
        else:
            return
        advice = "a `loop`, or a `clone` without copies, counts its body once"
        raise _BudgetExceeded(f"the model is too large: it {excess}", ORIGIN.get().span, advice)
