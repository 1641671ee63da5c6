"""This module implements reverse-mode automatic differentiation.

Differentiating adds ordinary nodes to the graph, so a gradient can be differentiated again.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from nncli.ir import ops
from nncli.ir.graph import Node, Value, substitutions, toposort
from nncli.ir.nan_guards import guarded_backward, guarded_nodes
from nncli.ir.primitives.elementwise import unaliased
from nncli.ir.primitives.reductions import Sum
from nncli.ir.types import ORIGIN, Type, is_one, using


def active_values(sources: Iterable[Value], nodes: Iterable[Node]) -> set[Value]:
    """Return `sources`, and the float results of `nodes` that depend on them."""
    active = set(sources)
    for node in nodes:
        if not active.isdisjoint(node.inputs):
            active.update(value for value in node.outputs if value.type.is_float)
    return active


def vjp(seeds: Sequence[tuple[Value, Value]], sources: Sequence[Value]) -> dict[Value, Value]:
    """Return the vector-Jacobian product for each source, given (output, cotangent) pairs.

    A source that no output depends on is left out. Only nodes between the sources and the outputs
    are visited, so a tensor that is not in `sources` costs no backward work.
    """
    nodes = toposort(output for output, _ in seeds)
    active, guarded, targets = active_values(sources, nodes), guarded_nodes(nodes), set(sources)

    cotangents: dict[Value, Value] = {}

    def accumulate(value: Value, part: Value) -> None:
        # Aliases are skipped, so that naming a value does not change the order of the sum.
        value, part = unaliased(value, targets), _unbroadcast(part, value.type)
        cotangents[value] = cotangents[value] + part if value in cotangents else part

    for output, seed in seeds:
        accumulate(output, seed)
    for node in reversed(nodes):
        given = [cotangents.get(value) for value in node.outputs]
        wanted = [value in active for value in node.inputs]
        if any(wanted) and any(each is not None for each in given):
            origin, backward = replace(node.origin, backward=True), node.op.backward
            if node in guarded:
                origin, backward = replace(origin, role="guarded"), guarded_backward
            with using(ORIGIN, origin):
                parts = backward(node, given, wanted)
                for value, part, needed in zip(node.inputs, parts, wanted, strict=True):
                    if needed and part is not None:
                        accumulate(value, part)
    return {source: cotangents[source] for source in sources if source in cotangents}


def gradients(y: Value, sources: Sequence[Value]) -> list[Value]:
    """Return the gradient of the sum of `y`, over its elements and rows, for each source."""
    found = vjp([(y, ops.full(y.type, 1))], sources)
    return [found.get(source) or ops.full(source.type, 0) for source in sources]


def row_gradient(y: Value, x: Value, equals: Mapping[Value, Value] | None = None) -> Value:
    """Return each row's own gradient of `sum(y)` with respect to `x`.

    If `equals` is given, `y` is differentiated with each of its keys replaced by the key's value.
    """
    if not equals and (x.type.batched or not y.type.batched):
        return gradients(y, [x])[0]
    # Without a copy for each row, the rows' derivatives would be added up.
    copies = substitutions([y], equals or {x: ops.for_each_row(x)})
    gradient = row_gradient(copies.get(y, y), copies.get(x, x))
    # The gradient reads the original values again, so that higher derivatives can reach them.
    originals = {
        new: ops.broadcast(old, old.shape, new.type.batched)
        for old, new in copies.items()
        if old is not x
    }
    return substitutions([gradient], originals).get(gradient, gradient)


def _unbroadcast(cotangent: Value, type: Type) -> Value:
    """Sum a cotangent over the axes along which its operand was broadcast, and give it `type`."""
    shape = cotangent.shape
    axes = tuple(
        axis
        for axis in range(-len(shape), 0)
        if not is_one(shape[axis]) and (-axis > len(type.shape) or is_one(type.shape[axis]))
    )
    rows = cotangent.type.batched and not type.batched
    if axes or rows:
        cotangent = Sum(axes, rows)(cotangent)
    extra = len(shape) - len(type.shape)
    if extra > 0:
        cotangent = ops.reshape(cotangent, cotangent.shape[extra:])
    return ops.broadcast(ops.cast(cotangent, type.dtype), type.shape, type.batched)
