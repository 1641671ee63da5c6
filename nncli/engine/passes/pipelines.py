"""This module runs each compiled engine's passes on a graph, in order."""

from __future__ import annotations

from functools import partial

from nncli.engine.passes.decompose import decompose
from nncli.engine.passes.embedding_products import multiply_tables_first
from nncli.engine.passes.factoring import factor_sums
from nncli.engine.passes.fusion import fuse
from nncli.engine.passes.packing import pack_tokens
from nncli.engine.passes.pooling import unroll_pooling
from nncli.engine.passes.rematerialize import rematerialize
from nncli.engine.passes.simplify import canonicalize, simplify
from nncli.engine.passes.sparsity import mark_sparse
from nncli.ir.graph import Graph
from nncli.ir.primitives.composite import expand_composite


def numpy_passes(graph: Graph, capacity: int) -> Graph:
    """Run the `numpy` engine's passes, for batches of up to `capacity` rows."""
    return canonicalize(_shared_passes(graph, capacity).rewritten(expand_composite))


def fused_passes(graph: Graph, capacity: int, across_origins: bool) -> Graph:
    """Run the `fused` engine's passes. `across_origins` lets recipe nodes share a kernel."""
    graph = canonicalize(_shared_passes(graph, capacity))
    graph = graph.rewritten(factor_sums).rewritten(unroll_pooling)
    graph = canonicalize(graph.rewritten(partial(decompose, capacity)))
    graph = rematerialize(graph.rewritten(mark_sparse))
    return fuse(graph, across_origins=across_origins)


def _shared_passes(graph: Graph, capacity: int) -> Graph:
    return pack_tokens(simplify(graph), capacity).rewritten(
        partial(multiply_tables_first, capacity)
    )
