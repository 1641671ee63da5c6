"""This module runs a graph node by node in NumPy. Every engine must agree with its results."""

from collections.abc import Iterator, Sequence

import numpy as np

from nncli.ir.graph import Graph, Node, Value
from nncli.ir.types import Array


def trace(graph: Graph, values: dict[Value, Array], rows: int) -> Iterator[Node]:
    """Yield each node once its results are in `values`, which starts with the graph's inputs."""
    for node in graph.nodes:
        outs = [value.type.zeros(rows) for value in node.outputs]
        with np.errstate(all="ignore"):
            node.op.compute_all(outs, [values[value] for value in node.inputs], rows)
        values.update(zip(node.outputs, outs, strict=True))
        yield node


def interpret_all(graph: Graph, inputs: Sequence[Array], rows: int) -> dict[Value, Array]:
    """Run the graph, and return the array of every value in it."""
    values = dict(zip(graph.inputs, inputs, strict=True))
    for _ in trace(graph, values, rows):
        pass
    return values


def interpret(graph: Graph, inputs: Sequence[Array], rows: int) -> list[Array]:
    """Run the graph, and return the arrays of its outputs."""
    values = interpret_all(graph, inputs, rows)
    return [values[value] for value in graph.outputs]
