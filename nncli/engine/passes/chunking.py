"""This pass runs the nodes around very wide values, such as logits, on a few tokens at a time.

That works if everything from the first such value to the last goes token by token, as with a
vocabulary's product, its loss and their gradients.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from nncli.engine.attention import RaggedAttention, RaggedAttentionGradient
from nncli.engine.packed import Chunked, Pack, Unpack, packing_of
from nncli.ir.graph import Graph, Node, Value, copy_node, rewrite, toposort
from nncli.ir.primitives.elementwise import Widen
from nncli.ir.primitives.views import Broadcast, View
from nncli.ir.subgraphs import argument, captured_by
from nncli.ir.types import ORIGIN, Packing, using

MIN_WIDTH = 1 << 13
"""The fewest elements for each token of a value that is worth chunking."""
CHUNK_TOKENS = 512
"""The most tokens in a chunk. With fewer, reading the weights again for each would cost time."""

_ACROSS_TOKENS = Pack | Unpack | RaggedAttention | RaggedAttentionGradient


def in_chunks(graph: Graph, capacity: int) -> Graph:
    """Put the widest values of each packing into a `Chunked` node, if that is possible."""
    packings = dict.fromkeys(x.type.packing for x in graph.computed_values())
    for packing in filter(None, packings):
        is_long = packing.positions * capacity > CHUNK_TOKENS
        if is_long and (nodes := _around_widest(graph, packing)):
            graph = _with_chunked(graph, nodes, packing)
    return graph


def _around_widest(graph: Graph, packing: Packing) -> set[Node]:
    """Return the nodes that touch the widest values, and those between, if they can be chunked."""
    values = [x for x in graph.computed_values() if x.type.packing == packing]
    widest = max(x.type.size for x in values)
    wide = {x for x in values if x.type.size == widest >= MIN_WIDTH}
    touching = [node for node in graph.nodes if not wide.isdisjoint(node.inputs + node.outputs)]
    earlier = toposort(node.outputs[0] for node in touching)
    nodes = _with_dependents(graph, set(touching)).intersection(earlier)
    for node in nodes:
        reads_total = any(x.node in nodes and not x.type.batched for x in node.inputs)
        if reads_total or packing_of(node) != packing or isinstance(node.op, _ACROSS_TOKENS):
            return set()
    return nodes


def _with_dependents(graph: Graph, nodes: set[Node]) -> set[Node]:
    """Return the nodes, and all that depend on them."""
    found = set(nodes)
    found.update(node for node in graph.nodes if any(x.node in found for x in node.inputs))
    return found


def _with_chunked(graph: Graph, nodes: set[Node], packing: Packing) -> Graph:
    """Replace the nodes by one, which runs as soon as its operands are there."""

    def is_inside(node: Node) -> bool:  # a weight's view costs nothing there, and a copy outside
        is_free = isinstance(node.op, View | Widen) and not node.outputs[0].type.batched
        return node in nodes or (is_free and node not in later)

    def on_rows(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        if isinstance(node.op, Broadcast) and node.op.batched:
            return [replace(node.op, batched=True)(*inputs)]
        return copy_node(node, inputs)

    later = _with_dependents(graph, nodes)
    read = [x for node in graph.nodes if node not in nodes for x in node.inputs]
    results = [x for x in dict.fromkeys([*read, *graph.outputs]) if x.node in nodes]
    operands = captured_by(results, [], is_inside)
    given = {x: argument(replace(x.type, batched=bool(x.type.batched))) for x in operands}
    body = Graph(tuple(given.values()), rewrite(results, given, on_rows))
    first = min(nodes, key=lambda node: node.serial)
    with using(ORIGIN, first.origin):
        chunked = Node(Chunked(body, packing, CHUNK_TOKENS), operands)
    earlier = [*toposort(operands), *(node for node in graph.nodes if node.serial < first.serial)]
    new = {y: y for node in earlier for y in node.outputs}
    new.update(zip(results, chunked.outputs, strict=True))
    return Graph(graph.inputs, rewrite(graph.outputs, new))
