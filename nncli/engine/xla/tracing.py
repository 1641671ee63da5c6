"""This module has the registry of lowering rules, and the `JaxTrace` that applies them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from nncli.diagnostics import NncliError
from nncli.engine.xla.ties import compared_with_themselves, computed_once
from nncli.ir.graph import Graph, Node, Primitive, Value
from nncli.ir.primitives.elementwise import aligned
from nncli.ir.types import Array

Rule = Callable[..., Any]
"""(trace, op, node, *operands) -> the result or a list of them, which may still broadcast."""
Error = Callable[[float], NncliError]
R = TypeVar("R", bound=Rule)

RULES: dict[type[Primitive], Rule] = {}


def rule(*kinds: type[Primitive]) -> Callable[[R], R]:
    """Register the rule of these primitives. A subclass may compute otherwise, and gets none."""

    def register(function: R) -> R:
        RULES.update(dict.fromkeys(kinds, function))
        return function

    return register


@dataclass
class JaxTrace:
    """A `JaxTrace` turns the nodes of one graph or body into JAX operations on `capacity` rows."""

    capacity: int
    precision: str
    errors: list[Error]
    """The errors that the checks may raise. All the traces of one graph share the list."""
    live: jax.Array | None = None
    """The mask of the rows that are real, or None for all. It is a NumPy array if it is known."""
    failed: jax.Array = field(default_factory=lambda: np.zeros(2))
    """The first failure: its place in `errors` counted from 1, and the number at fault."""

    def run(self, graph: Graph, inputs: Sequence[jax.Array]) -> list[jax.Array]:
        values = dict(zip(graph.inputs, inputs, strict=True))
        compared = compared_with_themselves(graph)
        for node in graph.nodes:
            lowered = RULES.get(type(node.op), on_host)
            results = lowered(self, node.op, node, *(values[x] for x in node.inputs))
            results = results if isinstance(results, list) else [results]
            for y, result in zip(node.outputs, results, strict=True):
                assert result.dtype == y.type.dtype, node.op
                result = computed_once(result) if y in compared else result
                values[y] = jnp.broadcast_to(result, y.type.array_shape(self.capacity))
        return [values[y] for y in graph.outputs]

    def inner(self, **changes: Any) -> JaxTrace:
        """Return the trace for a body, whose failure the caller must `report`."""
        return replace(self, failed=np.zeros(2), **changes)

    def report(self, failed: jax.Array) -> None:
        self.failed = jnp.where(self.failed[0] > 0, self.failed, failed)

    def code_of(self, error: Error) -> int:
        """Return the number by which `failed` refers to an error."""
        if error not in self.errors:
            self.errors.append(error)
        return self.errors.index(error) + 1

    def masked(self, value: Value, x: jax.Array, fill: float = 0) -> jax.Array:
        """Return `x`, which has the rows of `value`, with `fill` in those that are not real."""
        if self.live is None or not value.type.batched:
            return x
        return jnp.where(aligned(self.live, x.ndim), x, np.array(fill, x.dtype))


def on_host(trace: JaxTrace, op: Primitive, node: Node, *operands: jax.Array) -> list[jax.Array]:
    """Call back to a primitive's NumPy rule, on the real rows. This serves those with no other."""
    types = [y.type for y in node.outputs]

    # The callback's thread lacks `jax_settings`, and would cut 64-bit arrays, so bytes go across.
    def compute(live: Array, *given: Array) -> list[Array]:
        picked, failed = np.flatnonzero(live), np.zeros(2)
        rows = [picked if x.type.batched else slice(None) for x in node.inputs]
        arrays = [
            np.array(data).view(x.type.dtype).reshape(-1, *x.shape)[own]
            for x, data, own in zip(node.inputs, given, rows, strict=True)
        ]
        parts, outs = ([y.zeros(n) for y in types] for n in (len(picked), trace.capacity))
        try:
            with np.errstate(all="ignore"):
                if len(picked):
                    op.compute_all(parts, arrays, len(picked))
        except NncliError as error:
            raised = error
            failed[0] = trace.code_of(lambda _: raised)
        for y, out, part in zip(types, outs, parts, strict=True):
            out[picked if y.batched else slice(None)] = part
        return [x.ravel().view("uint8") for x in (failed, *outs)]

    shapes = [(np.dtype(y.dtype), y.array_shape(trace.capacity)) for y in types]
    wanted = [(np.dtype("float64"), (2,)), *shapes]
    sizes = [jax.ShapeDtypeStruct((x.itemsize * np.prod(shape),), "uint8") for x, shape in wanted]
    live = np.ones(trace.capacity, bool) if trace.live is None else trace.live
    found = jax.pure_callback(compute, sizes, live, *(x.ravel().view("uint8") for x in operands))
    failed, *results = (
        x.view(y).reshape(shape) for x, (y, shape) in zip(found, wanted, strict=True)
    )
    trace.report(failed)
    return results
