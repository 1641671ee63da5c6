"""This pass groups elementwise operations and reductions into kernels (operator fusion).

A kernel is one loop nest over a *domain*: a list of axes, without those of length 1. Its *inner*
nodes run at every point. Its *outer* nodes lack the last axis: they are computed from reductions
along that axis. Any other reduction only accumulates into its output. That one pattern covers
activations, softmax, losses, norms, their gradients and the optimizers.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace

from nncli.engine.layout import ONE, Extent, extents_of
from nncli.engine.primitives import Domain, FusedCall
from nncli.ir.control_flow.loop import Loop
from nncli.ir.graph import Graph, Node, Value
from nncli.ir.primitives.constant import Constant, number_in
from nncli.ir.primitives.elementwise import Elementwise
from nncli.ir.primitives.reductions import Reduction
from nncli.ir.primitives.views import Reshape, View
from nncli.ir.subgraphs import closed
from nncli.ir.types import ORIGIN, using

_MAX_NODES = 96  # more would not fit the registers

NUMBERS_AS_OPERANDS: ContextVar[bool] = ContextVar("numbers_as_operands", default=False)
"""Whether a number such as a dropout rate is an operand, so that a kernel serves for any value."""


def domain_of(extents: Iterable[Extent]) -> Domain:
    return tuple(extent for extent in extents if extent != ONE)


def looped_extents(node: Node) -> tuple[Extent, ...]:
    """Return the axes that a node's own loops would run over."""
    looped = node.outputs[0] if isinstance(node.op, Elementwise) else node.inputs[0]
    return extents_of(looped.type)


def reduces_last_axis(node: Node) -> bool:
    """Return whether the node reduces only the last axis that is longer than 1, within a row."""
    if not isinstance(node.op, Reduction):
        return False
    before, after = looped_extents(node), extents_of(node.outputs[0].type)
    reduced = [axis for axis, extent in enumerate(before) if extent != after[axis]]
    return len(reduced) == 1 and reduced[0] > 0 and not domain_of(before[reduced[0] + 1 :])


def is_fusible(node: Node) -> bool:
    """Return whether the node can be part of a fused kernel."""
    if isinstance(node.op, Reshape):
        return domain_of(looped_extents(node)) == domain_of(extents_of(node.outputs[0].type))
    return isinstance(node.op, Elementwise | Reduction) and node.op.scalar is not None


def _lines_up(value: Value, reader: Node) -> bool:
    """Return whether `reader` needs only the element of `value` at its own loop indices."""
    if isinstance(value.op, Reduction) and not reduces_last_axis(value.node):
        return False  # not complete until the loops end
    loops, (row, *own) = looped_extents(reader), extents_of(value.type)
    padded = [row, *[ONE] * (len(loops) - 1 - len(own)), *own]
    kept = [mine for mine, extent in zip(padded, loops, strict=True) if extent != ONE]
    return ONE not in kept[:-1]


@dataclass(eq=False)
class _FusionGroup:
    """A `_FusionGroup` is a set of nodes that will be one kernel, or one node that cannot fuse."""

    domain: Domain
    nodes: set[Node]
    fusible: bool

    def absorb(self, earlier: _FusionGroup, across_origins: bool) -> bool:
        """Merge in a group that may be delayed until this one, if it fits.

        Return whether it did.
        """
        if not (self.fusible and earlier.fusible):
            return False
        if len(self.nodes) + len(earlier.nodes) > _MAX_NODES:
            return False
        origins = {(node.origin.path, node.origin.backward) for node in self.nodes | earlier.nodes}
        if len(origins) > 1 and not across_origins:
            return False
        outer, inner = sorted((self, earlier), key=lambda group: len(group.domain))
        if outer.domain != inner.domain and not outer.fits_outside(inner.domain):
            return False
        for reader in self.nodes:
            if any(x.node in earlier.nodes and not _lines_up(x, reader) for x in reader.inputs):
                return False
        self.domain = inner.domain
        self.nodes |= earlier.nodes
        return True

    def fits_outside(self, domain: Domain) -> bool:
        """Return whether these nodes can all be outer nodes of a kernel over `domain`."""
        return (
            self.domain == domain[:-1]
            and not domain[-1].per_row
            and not any(isinstance(node.op, Reduction) for node in self.nodes)
            and all(domain_of(looped_extents(node)) == self.domain for node in self.nodes)
        )


def fuse(graph: Graph, *, across_origins: bool = True) -> Graph:
    """Replace each group of fusible nodes by a `FusedCall`.

    Without `across_origins`, a kernel serves only one recipe node, so that it can be timed.
    """
    readers: dict[Value, list[Node]] = {}
    for node in graph.nodes:
        for value in node.inputs:
            readers.setdefault(value, []).append(node)
    groups = _merge_adjacent(_join_first_readers(graph, readers, across_origins), across_origins)
    groups = _hoist_totals(groups, readers, across_origins)

    new = {value: value for value in graph.inputs}
    outputs = set(graph.outputs)
    for group in groups:
        nodes = sorted(group.nodes, key=lambda node: node.serial)
        working = [node for node in nodes if not isinstance(node.op, View)]
        if working and group.fusible:
            read = dict.fromkeys(value for node in nodes for value in node.inputs)
            operands = [x for x in read if x.node not in group.nodes and not _is_literal(x)]
            results = [
                value
                for node in nodes
                for value in node.outputs
                if value in outputs or not group.nodes.issuperset(readers.get(value, ()))
            ]
            with using(ORIGIN, working[0].origin):
                body = closed(operands, results)
                call = Node(FusedCall(body, group.domain), [new[x] for x in operands])
            new.update(zip(results, call.outputs, strict=True))
            continue
        for node in nodes:
            with using(ORIGIN, node.origin):
                op = node.op
                if isinstance(op, Loop):
                    op = replace(op, body=fuse(op.body, across_origins=across_origins))
                copied = Node(op, [new[value] for value in node.inputs])
            new.update(zip(node.outputs, copied.outputs, strict=True))
    return Graph(graph.inputs, tuple(new[value] for value in graph.outputs))


def _is_literal(value: Value) -> bool:
    """Tell whether a value is a single number to write into the kernel's source."""
    if (number := number_in(value)) is None:
        return False
    return not (NUMBERS_AS_OPERANDS.get() and number % 0.5 > 0)  # LLVM folds the round ones


def _join_first_readers(
    graph: Graph, readers: dict[Value, list[Node]], across_origins: bool
) -> list[_FusionGroup]:
    """Fuse each node into its first reader's group where it fits, which cannot create a cycle."""
    groups: list[_FusionGroup] = []  # last to run first
    group_of: dict[Node, int] = {}
    for node in reversed(graph.nodes):
        fusible = is_fusible(node)
        group = _FusionGroup(domain_of(looped_extents(node)) if fusible else (), {node}, fusible)
        first = max((group_of[each] for each in readers.get(node.outputs[0], ())), default=None)
        if first is not None and groups[first].absorb(group, across_origins):
            group_of[node] = first
        else:
            group_of[node] = len(groups)
            groups.append(group)
    return groups[::-1]


def _hoist_totals(
    groups: Sequence[_FusionGroup], readers: dict[Value, list[Node]], across_origins: bool
) -> list[_FusionGroup]:
    """Move each group that only gives totals over the rows into the one that computes its operands.

    That saves a pass over those operands.
    """
    kept: list[_FusionGroup] = []
    position: dict[Node, int] = {}
    for group in groups:
        ends = (
            x for x in group.nodes if not group.nodes.intersection(readers.get(x.outputs[0], ()))
        )
        sources = [x.node for node in group.nodes for x in node.inputs if x.node in position]
        at = max((position[node] for node in sources), default=None)
        is_total = all(isinstance(node.op, Reduction) and node.op.rows for node in ends)
        fits = is_total and at is not None and kept[at].domain == group.domain
        if at is not None and fits and group.absorb(kept[at], across_origins):
            kept[at] = group
        else:
            at = len(kept)
            kept.append(group)
        position.update(dict.fromkeys(group.nodes, at))
    return kept


def _merge_adjacent(groups: Sequence[_FusionGroup], across_origins: bool) -> list[_FusionGroup]:
    """Merge groups that run one after the other. Constants move to the front, out of the way."""
    constants: list[_FusionGroup] = []
    merged: list[_FusionGroup] = []
    for group in groups:
        while merged and group.absorb(merged[-1], across_origins):
            merged.pop()
        is_constant = all(isinstance(node.op, Constant) for node in group.nodes)
        (constants if is_constant else merged).append(group)
    return constants + merged
