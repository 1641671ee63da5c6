"""This module implements reverse-mode automatic differentiation.

Differentiating adds ordinary nodes to the graph, so a gradient can be differentiated again.

The unused side of a `where` gets a cotangent of 0, but 0 times NaN is NaN. So the nodes between a
partial function (such as `sqrt`) and such a selection are *guarded*: they are differentiated at a
safe operand wherever that would happen. That holds for derivatives of any order.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from nncli.ir import ops
from nncli.ir.graph import Node, Value, substitutions, toposort
from nncli.ir.primitives.composite import Composite
from nncli.ir.primitives.constant import number_in
from nncli.ir.primitives.contract import Contract
from nncli.ir.primitives.convolution import Conv, ConvFilterGrad, ConvTranspose
from nncli.ir.primitives.elementwise import Divide, Elementwise, Remainder, unaliased
from nncli.ir.primitives.reductions import Sum
from nncli.ir.primitives.transcendental import Exp, Log, Log1p, Power, Sqrt
from nncli.ir.subgraphs import Control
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
    active, guarded, targets = active_values(sources, nodes), _guarded_nodes(nodes), set(sources)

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
                origin, backward = replace(origin, role="guarded"), _guarded_backward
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
    rows = bool(cotangent.type.batched) and not type.batched
    if axes or rows:
        cotangent = Sum(axes, rows)(cotangent)
    extra = len(shape) - len(type.shape)
    if extra > 0:
        cotangent = ops.reshape(cotangent, cotangent.shape[extra:])
    return ops.broadcast(ops.cast(cotangent, type.dtype), type.shape, type.batched)


def _guarded_nodes(nodes: Sequence[Node]) -> set[Node]:
    """Return the nodes that may see a NaN which a later selection discards.

    Most graphs have none.
    """
    if ORIGIN.get().role == "guarded":  # this is the body of such a loop or case
        return set(nodes)
    tainted: set[Node] = set()
    for node in nodes:
        if _is_partial(node) or any(value.node in tainted for value in node.inputs):
            tainted.add(node)
    if not tainted:
        return tainted
    selections = [node.outputs[0] for node in nodes if selects(node)]
    return tainted.intersection(toposort(selections))


def _guarded_backward(
    node: Node, cotangents: Sequence[Value | None], wanted: Sequence[bool]
) -> Sequence[Value | None]:
    """Apply the node's gradient rule, but let a cotangent of 0 always give 0."""
    op, dy, y = node.op, cotangents[0], node.outputs[0]
    if dy and isinstance(op, Contract | Conv | ConvTranspose | ConvFilterGrad):
        return op.gradient(dy, y, *map(_finite, node.inputs))
    if isinstance(op, Composite):
        return op.backward(Node(op, map(_finite, node.inputs)), cotangents, wanted)
    parts = op.backward(node, cotangents, wanted)
    computed = [x for x, needed in zip(parts, wanted, strict=True) if needed and x and x is not dy]
    if not (isinstance(op, Elementwise) and dy and computed):
        return parts
    vanishes = functools.reduce(ops.logical_and, (ops.equal(part, 0) for part in computed))
    is_poisoned = ops.logical_and(ops.equal(dy, 0), ops.logical_not(vanishes))
    safe = (ops.where(is_poisoned, 1, x) if x.type.is_float else x for x in (y, *node.inputs))
    return op.gradient(dy, *safe)


def _finite(x: Value) -> Value:
    """Return `x` with 0 in place of NaN and infinity."""
    return ops.mask(ops.absolute(x) < math.inf, x) if x.type.is_float else x


def _is_partial(node: Node) -> bool:
    """Return whether the node may turn finite operands into NaN or infinity."""
    op, role = node.op, node.origin.role
    if role == "guarded":
        return True
    if isinstance(op, Control):
        return any(map(_is_partial, op.body.nodes))
    if isinstance(op, Divide | Remainder):
        return role == "partial" and not number_in(node.inputs[1])
    return role == "partial" and isinstance(op, Sqrt | Log | Log1p | Exp | Power)


def selects(node: Node) -> bool:
    """Return whether the node may discard some elements of its operands."""
    if node.origin.role in ("selection", "guarded"):
        return True
    return isinstance(node.op, Control) and any(map(selects, node.op.body.nodes))
