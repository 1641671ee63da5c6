"""This module lists the passes that each engine runs on a graph, in order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from nncli.engine.passes.decompose import decompose
from nncli.engine.passes.embedding_products import EmbeddingProducts
from nncli.engine.passes.fusion import fuse
from nncli.engine.passes.rematerialize import rematerialize
from nncli.engine.passes.simplify import canonicalize, simplify
from nncli.engine.passes.sparsity import mark_sparse
from nncli.ir.graph import Graph
from nncli.ir.subgraphs import prune

GraphPass = Callable[[Graph], Graph]

REFERENCE_PASSES: Sequence[GraphPass] = [prune]


def numpy_passes(capacity: int) -> list[GraphPass]:
    """Return the `numpy` engine's passes, for batches of up to `capacity` rows."""
    return [simplify, partial(Graph.rewritten, rule=EmbeddingProducts(capacity).rule), canonicalize]


def fused_passes(capacity: int, across_origins: bool) -> list[GraphPass]:
    """Return the `fused` engine's passes. `across_origins` lets recipe nodes share a kernel."""
    return [
        *numpy_passes(capacity),
        partial(Graph.rewritten, rule=decompose),
        canonicalize,
        partial(Graph.rewritten, rule=mark_sparse),
        rematerialize,
        partial(fuse, across_origins=across_origins),
    ]


def run_passes(graph: Graph, passes: Sequence[GraphPass]) -> Graph:
    for graph_pass in passes:
        graph = graph_pass(graph)
    return graph
