"""This module lowers a graph to a function that JAX can trace, and XLA compile for any device.

Trace and call it inside `jax_settings` of `context.py`. The graph holds its own gradients, so JAX
never differentiates it.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from nncli.engine.passes.embedding_products import multiply_tables_first
from nncli.engine.passes.simplify import canonicalize, simplify
from nncli.engine.xla import control_flow, products, rules  # noqa: F401 (they register rules)
from nncli.engine.xla.tracing import Error, JaxTrace
from nncli.ir.graph import Graph
from nncli.ir.primitives.composite import expand_composite
from nncli.ir.whole_batch import WholeBatch
from nncli.recipe.recipe import Precision


class Lowered:
    """A `Lowered` is a graph as a pure function of JAX arrays, which is not yet jitted."""

    def __init__(self, graph: Graph, capacity: int, precision: Precision) -> None:
        self._graph, self.capacity, self._precision = graph, capacity, precision
        self._errors: list[Error] = []
        self.prefers_static_rows = any(isinstance(node.op, WholeBatch) for node in graph.nodes)
        """Whether rows read each other. With `rows` traced, the host does that in a short batch."""

    def __call__(
        self, inputs: Sequence[jax.Array], rows: jax.Array | int
    ) -> tuple[list[jax.Array], jax.Array]:
        """Return the outputs, and two numbers for `raise_if`, which are zeros if all is well.

        Arrays have the graph's shapes for `capacity` rows, of which the first `rows` are real. The
        others may hold anything: they reach no total and no check, and are zeros in the outputs.
        Totals across shards are those of the real rows.
        """
        is_full = isinstance(rows, int) and rows == self.capacity
        numbers = (np if isinstance(rows, int) else jnp).arange(self.capacity)
        live = None if is_full else numbers < rows
        trace = JaxTrace(self.capacity, self._precision, self._errors, live)
        results = trace.run(self._graph, list(map(jnp.asarray, inputs)))
        return list(map(trace.masked, self._graph.outputs, results)), jnp.asarray(trace.failed)

    def raise_if(self, failed: jax.Array) -> None:
        """Raise the error of the first check that failed, if any. This waits for the device."""
        code, number = np.asarray(failed).tolist()
        if code:
            raise self._errors[int(code) - 1](number)


def lower(graph: Graph, capacity: int, precision: Precision = "float32") -> Lowered:
    """Lower `graph` for batches of up to `capacity` rows. `precision` is that of its products."""
    graph = simplify(graph.rewritten(expand_composite))
    graph = canonicalize(graph.rewritten(partial(multiply_tables_first, capacity)))
    return Lowered(graph, capacity, precision)
