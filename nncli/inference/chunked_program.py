"""A compiled program that takes any number of rows, one chunk of a fixed capacity at a time."""

from collections.abc import Iterator, Sequence

from nncli.ir.graph import Value
from nncli.ir.types import Array
from nncli.runtime.runner import Feeds, RowSource, Runtime, Shard, ShardedRunner, chunks


class ChunkedProgram:
    """A `ChunkedProgram` computes `values`. The ranks of the runtime's group share the chunks."""

    def __init__(self, values: Sequence[Value], runtime: Runtime, capacity: int) -> None:
        self.group, self.feeds = runtime.group, Feeds(runtime, capacity)
        self._values, self._runner = values, ShardedRunner(values, self.feeds)

    def prepare(self, rows: RowSource) -> list[Shard]:
        """Split `rows` into chunks for `run`, and compute any sums over all rows that they need."""
        shards = chunks(len(rows), self.feeds.capacity)
        self._runner.add_up_rows(rows, shards)
        return shards

    def run(self, rows: RowSource, chunk: Shard) -> list[Array]:
        """Compute one chunk, and return the program's own buffers. The next run overwrites them."""
        self._runner.run(rows, *chunk)
        return self._runner.results

    def compute(self, rows: RowSource) -> list[Array]:
        """Return a new array of all rows for each value. Only rank 0's arrays have rows."""
        group, shards = self.group, self.prepare(rows)
        arrays = [value.type.zeros(0 if group.rank else len(rows)) for value in self._values]
        computed: Iterator[list[Array]]
        computed = group.ordered_map(lambda x: self.run(rows, x), shards, group.gather_object)
        for results, (indices, start) in zip(computed, shards, strict=False):
            for array, result in zip(arrays, results, strict=True):
                array[start : start + len(indices)] = result[: len(indices)]
        return arrays
