"""This pass cuts a graph into phases at its sums over all shards (`AcrossShards`).

Within a phase the shards are independent, so they can run one at a time. The runtime applies this
pass itself, and compiles each phase as a program.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from nncli.ir.graph import Input, Value, rewrite, toposort
from nncli.ir.primitives.reductions import AcrossShards


@dataclass(frozen=True)
class Phase:
    """In a `Phase`, each shard computes `parts`.

    Their sums are `totals`, inputs of later phases.
    """

    parts: tuple[Value, ...]
    totals: tuple[Value, ...]


def split_phases(outputs: Sequence[Value]) -> tuple[list[Phase], tuple[Value, ...]]:
    """Return the phases in order, and the outputs rewritten to read the phases' totals."""
    depths: dict[Value, int] = {}
    by_depth: dict[int, list[Value]] = {}
    for node in toposort(outputs):
        depth = max((depths[value] for value in node.inputs), default=0)
        if node.op == AcrossShards():
            by_depth.setdefault(depth, []).append(node.outputs[0])
            depth += 1
        depths.update(dict.fromkeys(node.outputs, depth))

    phases = []
    known: dict[Value, Value] = {}
    for _, sums in sorted(by_depth.items()):
        parts = rewrite([total.node.inputs[0] for total in sums], known)
        known |= {total: Input("total", total.type)() for total in sums}
        phases.append(Phase(parts, tuple(known[total] for total in sums)))
    return phases, rewrite(outputs, known) if phases else tuple(outputs)
