"""All shards of a batch advance together, so that layers can use the whole batch's statistics."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from nncli.engine.primitives import Exchange
from nncli.ir.graph import Node, Value, copy_node, rewrite
from nncli.ir.primitives.reductions import AcrossShards
from nncli.ir.types import Array
from nncli.runtime.runner import Feeds, RowSource, Runner, Shard


class LockstepRunner:
    """It stands in for a `ShardedRunner`, which would need a further pass for each total.

    Each shard's program pauses at every total, so a member holds the values of all its shards.
    """

    def __init__(
        self,
        outputs: Sequence[Value],
        feeds: Feeds,
        into: Sequence[Array],
        published: Collection[int],
        shards: int,
    ) -> None:
        self._group = group = feeds.runtime.group
        rounds = -(-shards // group.size)
        first = Runner(rewrite(outputs, {}, _pausing), feeds, into, published, copies=rounds)
        self._runners = [first, *(first.copy() for _ in range(1, rounds))]
        self._by_place: dict[int, Runner] = {}
        self.results, self._sizes = first.results, first.program.exchanges
        self._own = np.zeros((rounds, max(self._sizes, default=1)))
        self._post = group.all_gather_buffer(self._own.size, "float64")

    def add_up_rows(self, rows: RowSource, shards: Sequence[Shard]) -> None:
        """This computes the member's shards. One that has none still comes to every meeting."""
        group, own = self._group, self._own
        dealt = [*zip(self._runners, shards[group.rank :: group.size], strict=False)]
        self._by_place = {first: runner for runner, (_, first) in dealt}
        running = [runner.pauses(rows, *shard) for runner, shard in dealt]
        for size in self._sizes:
            parts = [next(each) for each in running]
            for row, part in zip(own, parts, strict=False):
                row[:size] = part.ravel()
            posted = self._post(own.ravel()).reshape(group.size, *own.shape)
            in_order = posted.swapaxes(0, 1).reshape(-1, own.shape[1])
            total = in_order[: len(shards), :size].sum(0)
            for part in parts:
                part[...] = total.reshape(part.shape)
        for each in running:
            next(each, None)

    def run(self, rows: RowSource, indices: Array, first: int = 0) -> None:
        """This puts a shard's values into `results`. The member's shards must come in order."""
        if (found := self._by_place[first].results) is not self.results:
            for result, own in zip(self.results, found, strict=True):
                np.copyto(result, own)


def _pausing(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    return [Exchange()(*inputs)] if isinstance(node.op, AcrossShards) else copy_node(node, inputs)
