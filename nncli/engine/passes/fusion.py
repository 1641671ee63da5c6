"""Which nodes share a kernel.

A kernel is one loop nest over a *domain*: a list of axes, without those of length 1. Its *wide*
nodes have a value at every point. Its *narrow* nodes lack the last axis: reductions along that
axis, and what is computed from them. Any other reduction only adds into its output. That one
pattern covers activations, softmax, losses, norms, their gradients and the optimisers.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from nncli.engine.layout import ONE, Extent, extents_of
from nncli.engine.primitives import Domain, FusedCall
from nncli.ir.control_flow.loop import Loop
from nncli.ir.graph import Graph, Input, Node, Value
from nncli.ir.primitives.constant import Constant, number_in
from nncli.ir.primitives.elementwise import Elementwise
from nncli.ir.primitives.reductions import Reduction
from nncli.ir.primitives.views import Reshape, View
from nncli.ir.types import ORIGIN, using

_MOST_NODES = 96  # more would not fit the registers


def domain_of(extents: Iterable[Extent]) -> Domain:
    return tuple(extent for extent in extents if extent != ONE)


def looped_extents(node: Node) -> tuple[Extent, ...]:
    """The axes that a node's own loops would run over."""
    looped = node.outputs[0] if isinstance(node.op, Elementwise) else node.inputs[0]
    return extents_of(looped.type)


def reduces_last_axis(node: Node) -> bool:
    if not isinstance(node.op, Reduction):
        return False
    before, after = looped_extents(node), extents_of(node.outputs[0].type)
    reduced = [axis for axis, extent in enumerate(before) if extent != after[axis]]
    return len(reduced) == 1 and reduced[0] > 0 and not domain_of(before[reduced[0] + 1 :])


def is_fusible(node: Node) -> bool:
    if isinstance(node.op, Reshape):
        return domain_of(looped_extents(node)) == domain_of(extents_of(node.outputs[0].type))
    return isinstance(node.op, Elementwise | Reduction) and node.op.scalar is not None


def _lines_up(value: Value, reader: Node) -> bool:
    """Whether `reader` only needs the entry of `value` at its own place in the loops."""
    if isinstance(value.op, Reduction) and not reduces_last_axis(value.node):
        return False  # not complete until the loops end
    loops, (row, *own) = looped_extents(reader), extents_of(value.type)
    padded = [row, *[ONE] * (len(loops) - 1 - len(own)), *own]
    kept = [mine for mine, extent in zip(padded, loops, strict=True) if extent != ONE]
    return ONE not in kept[:-1]


@dataclass(eq=False)
class _Group:
    domain: Domain
    nodes: set[Node]
    fusible: bool
    has_reduction: bool = field(init=False)

    def __post_init__(self) -> None:
        self.has_reduction = any(isinstance(node.op, Reduction) for node in self.nodes)

    def absorb(self, earlier: _Group, across_origins: bool) -> bool:
        """Take in the nodes of a group that may be put off until this one, if they fit."""
        if not (self.fusible and earlier.fusible):
            return False
        if len(self.nodes) + len(earlier.nodes) > _MOST_NODES:
            return False
        served = {(node.origin.path, node.origin.backward) for node in self.nodes | earlier.nodes}
        if len(served) > 1 and not across_origins:
            return False
        narrow, wide = sorted((self, earlier), key=lambda group: len(group.domain))
        if narrow.domain != wide.domain and not narrow.fits_outside(wide.domain):
            return False
        for reader in self.nodes:
            if any(x.node in earlier.nodes and not _lines_up(x, reader) for x in reader.inputs):
                return False
        self.domain = wide.domain
        self.nodes |= earlier.nodes
        self.has_reduction |= earlier.has_reduction
        return True

    def fits_outside(self, domain: Domain) -> bool:
        """Whether these nodes can all be the narrow nodes of a kernel over `domain`."""
        return (
            self.domain == domain[:-1]
            and not domain[-1].per_row
            and not self.has_reduction
            and all(domain_of(looped_extents(node)) == self.domain for node in self.nodes)
        )


def fuse(graph: Graph, *, across_origins: bool = True) -> Graph:
    """The same function, with groups of nodes replaced by a `FusedCall` each."""
    readers: dict[Value, list[Node]] = {}
    for node in graph.nodes:
        for value in node.inputs:
            readers.setdefault(value, []).append(node)
    groups = _merge_neighbours(_join_first_readers(graph, readers, across_origins), across_origins)

    new = {value: value for value in graph.inputs}
    outputs = set(graph.outputs)
    for group in groups:
        nodes = sorted(group.nodes, key=lambda node: node.serial)
        working = [node for node in nodes if not isinstance(node.op, View)]
        if working and group.fusible:
            results = [
                value
                for node in nodes
                for value in node.outputs
                if value in outputs or not group.nodes.issuperset(readers.get(value, ()))
            ]
            with using(ORIGIN, working[0].origin):
                new.update(zip(results, _call(nodes, results, group.domain, new), strict=True))
            continue
        for node in nodes:
            with using(ORIGIN, node.origin):
                op = node.op
                if isinstance(op, Loop):
                    op = replace(op, body=fuse(op.body, across_origins=across_origins))
                copied = Node(op, [new[value] for value in node.inputs])
            new.update(zip(node.outputs, copied.outputs, strict=True))
    return Graph(graph.inputs, tuple(new[value] for value in graph.outputs))


def _join_first_readers(
    graph: Graph, readers: dict[Value, list[Node]], across_origins: bool
) -> list[_Group]:
    """Put each node off until its first reader, if it can join that. No cycle can arise so."""
    groups: list[_Group] = []  # last to run first
    places: dict[Node, int] = {}
    for node in reversed(graph.nodes):
        fusible = is_fusible(node)
        group = _Group(domain_of(looped_extents(node)) if fusible else (), {node}, fusible)
        first = max((places[each] for each in readers.get(node.outputs[0], ())), default=None)
        if first is not None and groups[first].absorb(group, across_origins):
            places[node] = first
        else:
            places[node] = len(groups)
            groups.append(group)
    return groups[::-1]


def _merge_neighbours(groups: Sequence[_Group], across_origins: bool) -> list[_Group]:
    constants = [g for g in groups if all(isinstance(node.op, Constant) for node in g.nodes)]
    skipped = set(constants)
    merged: list[_Group] = []
    for group in groups:
        if group not in skipped:
            while merged and group.absorb(merged[-1], across_origins):
                merged.pop()
            merged.append(group)
    return constants + merged


def _call(
    nodes: Sequence[Node], results: Sequence[Value], domain: Domain, new: dict[Value, Value]
) -> Sequence[Value]:
    inside: dict[Value, Value] = {}
    operands: list[Value] = []
    for node in nodes:
        for value in node.inputs:
            if value in inside:
                continue
            if number_in(value) is None:
                inside[value] = Input("operand", value.type)()
                operands.append(value)
            else:
                inside[value] = value.op()  # a literal in the kernel
        with using(ORIGIN, node.origin):
            inside[node.outputs[0]] = node.op(*(inside[value] for value in node.inputs))
    body = Graph(tuple(inside[x] for x in operands), tuple(inside[y] for y in results))
    return Node(FusedCall(body, domain), [new[value] for value in operands]).outputs
