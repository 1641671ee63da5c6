"""This module runs all shards of a batch together, for the batch statistics of `batch_norm`."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from nncli.engine.primitives import Exchange
from nncli.ir.graph import Node, Value, copy_node, rewrite
from nncli.ir.primitives.reductions import AcrossShards
from nncli.ir.types import Array
from nncli.runtime.runner import Feeds, RowSource, Runner, Shard


class LockstepRunner:
    """A `LockstepRunner` replaces a `ShardedRunner`, which needs another pass for each total.

    Each shard's program pauses at every total, so a rank holds the values of all its shards.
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
        first = Runner(rewrite(outputs, {}, _with_exchange), feeds, into, published, copies=rounds)
        self._runners = [first, *(first.copy() for _ in range(1, rounds))]
        self._by_offset: dict[int, Runner] = {}
        self.results, self._sizes = first.results, first.program.exchanges
        self._own = np.zeros((rounds, max(self._sizes, default=1)))
        self._all_gather = group.all_gather_buffer(self._own.size, "float64")

    def add_up_rows(self, rows: RowSource, shards: Sequence[Shard]) -> None:
        """Compute this rank's shards. A rank without any still takes part in every exchange."""
        group, own = self._group, self._own
        assigned = [*zip(self._runners, shards[group.rank :: group.size], strict=False)]
        self._by_offset = {first: runner for runner, (_, first) in assigned}
        running = [runner.run_with_exchanges(rows, *shard) for runner, shard in assigned]
        for size in self._sizes:
            parts = [next(each) for each in running]
            for row, part in zip(own, parts, strict=False):
                row[:size] = part.ravel()
            gathered = self._all_gather(own.ravel()).reshape(group.size, *own.shape)
            in_order = gathered.swapaxes(0, 1).reshape(-1, own.shape[1])
            total = in_order[: len(shards), :size].sum(0)
            for part in parts:
                part[...] = total.reshape(part.shape)
        for each in running:
            next(each, None)

    def run(self, rows: RowSource, indices: Array, first: int = 0) -> None:
        """Copy a computed shard's values into `results`. This rank's shards must come in order."""
        if (found := self._by_offset[first].results) is not self.results:
            for result, own in zip(self.results, found, strict=True):
                np.copyto(result, own)


def _with_exchange(node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    """Copy a node, replacing a total across shards with a pause of the program."""
    return [Exchange()(*inputs)] if isinstance(node.op, AcrossShards) else copy_node(node, inputs)
