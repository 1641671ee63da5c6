"""Graph values, compiled and tied to a model's weights, computed for batches of rows."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from nncli.diagnostics import NncliError
from nncli.engine.arena import CACHE_LINE, aligned_zeros
from nncli.engine.passes.phases import Phase, split_phases
from nncli.engine.program import Clock, Engine
from nncli.ir.graph import Graph, Value, inputs_of, toposort
from nncli.ir.primitives.indexing import OutOfRange
from nncli.ir.types import Array
from nncli.model.feeds import Feed, FeedKind
from nncli.parallel.machine import memory_shortage
from nncli.parallel.process_group import ProcessGroup
from nncli.runtime.weights import Weights

_EVALUATION_STEP = -1  # so that draws outside training are the same each time
_CHUNK_ENTRIES = 1 << 20
_CHUNK_ROWS = 1024


class RowSource(Protocol):
    def __len__(self) -> int: ...
    def gather(self, name: str, indices: Array, out: Array) -> None: ...
    def describe(self, index: int) -> str: ...


Shard = tuple[Array, int]
"""Row indices, and the place of the first of them in the whole batch."""


@dataclass(frozen=True)
class Runtime:
    engine: Engine
    weights: Weights
    seed: int
    clock: Clock | None = None

    @property
    def group(self) -> ProcessGroup:
        """Those who hold these weights."""
        return self.weights.group


@dataclass
class Feeds:
    """The arrays behind a graph's inputs."""

    runtime: Runtime
    capacity: int
    step: Array = field(default_factory=lambda: np.full(1, _EVALUATION_STEP))
    progress: Array = field(init=False)
    _arrays: dict[Value, Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.progress = np.ones(1, self.runtime.weights.flat.dtype)

    def blank(self, value: Value) -> Array:
        shape = value.type.array_shape(self.capacity)
        return aligned_zeros(shape[0] * value.type.size, value.type.dtype).reshape(shape)

    def __getitem__(self, value: Value) -> Array:
        match Feed.of(value):
            case Feed(FeedKind.TENSOR, path):
                return self.runtime.weights[path][None]
            case Feed(FeedKind.RUN, "seed"):
                return np.full(1, self.runtime.seed)
            case Feed(FeedKind.RUN, "step"):
                return self.step
            case Feed(FeedKind.RUN, "progress"):
                return self.progress
        if value not in self._arrays:
            self._arrays[value] = self.blank(value)
        return self._arrays[value]

    def filler(
        self, inputs: Sequence[Value], count: int
    ) -> Callable[[RowSource, Array, int], None]:
        """A function that puts a shard of `count` rows into the batched inputs."""
        batched = [(*Feed.of(value), self[value][:count]) for value in inputs if value.type.batched]
        fields = [(name, array) for kind, name, array in batched if kind is FeedKind.FIELD]
        row_numbers = [array for kind, _, array in batched if kind is FeedKind.RUN]
        counting = np.arange(count)

        def fill(rows: RowSource, indices: Array, first: int) -> None:
            for name, array in fields:
                rows.gather(name, indices, array)
            for array in row_numbers:
                np.add(counting, first, out=array)

        return fill


class Runner:
    """One program. `results` hold the last shard's values; `into` may give some of their arrays."""

    def __init__(
        self,
        outputs: Sequence[Value],
        feeds: Feeds,
        into: Sequence[Array] = (),
        published: Collection[int] = (),
        copies: int = 1,
    ) -> None:
        """The memory must suffice for that many `copies`, this one included."""
        self.graph = Graph.of(outputs)
        self.program = feeds.runtime.engine.compile(self.graph, feeds.capacity, None, published)
        _check_room(self.program.arena_bytes, copies, self.graph, feeds)
        self.results = [*into, *map(feeds.blank, outputs[len(into) :])]
        self._feeds = feeds
        self._bound: dict[int, tuple[Callable[..., None], Callable[[], Any]]] = {}

    def copy(self) -> Runner:
        """The copy has its own rows, inner values and results."""
        other, feeds = copy.copy(self), self._feeds
        other.program, other._bound = self.program.copy(), {}
        other.results = [*map(_aligned_like, self.results)]
        other._feeds = Feeds(feeds.runtime, feeds.capacity, feeds.step)
        other._feeds.progress = feeds.progress
        return other

    def prepare(self, count: int) -> tuple[Callable[..., None], Callable[[], Any]]:
        feeds, inputs = self._feeds, self.graph.inputs
        run = self.program.bind(
            [feeds[x] for x in inputs], self.results, count, feeds.runtime.clock
        )
        self._bound[count] = feeds.filler(inputs, count), run
        return self._bound[count]

    def run(self, rows: RowSource, indices: Array, first: int = 0) -> None:
        fill, run = self._bound.get(len(indices)) or self.prepare(len(indices))
        fill(rows, indices, first)
        try:
            for _ in run() or ():
                pass
        except OutOfRange as error:
            self._name_row(error, rows, indices, first)
            raise

    def pauses(self, rows: RowSource, indices: Array, first: int) -> Iterator[Array]:
        """This is `run`, but it yields at each of the program's exchanges."""
        fill, run = self._bound.get(len(indices)) or self.prepare(len(indices))
        fill(rows, indices, first)
        try:
            yield from run() or ()
        except OutOfRange as error:
            self._name_row(error, rows, indices, first)
            raise

    def _name_row(self, error: OutOfRange, rows: RowSource, indices: Array, first: int) -> None:
        (fault,) = error.diagnostics
        if len(indices) == 1:
            message = f"{fault.message}, on {rows.describe(int(indices[0]))}"
            raise NncliError.of([replace(fault, message=message)]) from None
        for half, place in split(indices, 2):
            self.run(rows, half, first + place)


def _aligned_like(array: Array) -> Array:
    """The zeros lie across cache lines as `array` does, for BLAS's bits depend on that."""
    skipped = array.ctypes.data % CACHE_LINE // array.itemsize
    return aligned_zeros(skipped + array.size, array.dtype.name)[skipped:].reshape(array.shape)


def _check_room(arena_bytes: int, copies: int, graph: Graph, feeds: Feeds) -> None:
    """Memory is only taken when it is touched, and then a lack of it would kill the process."""
    rows, runtime = feeds.capacity, feeds.runtime
    sharers = copies * (runtime.group.size if runtime.group.backend == "processes" else 1)
    if shortage := memory_shortage(arena_bytes * sharers + runtime.weights.flat.nbytes):
        widest = max(graph.nodes, key=lambda x: math.prod(x.outputs[0].type.array_shape(rows)))
        raise NncliError(
            f"the model is too large for memory: computing {rows * sharers:,} rows {shortage}",
            widest.origin.span,
            help="lower `train.batch` or, unless a `batch_norm` trains, "
            "set more `parallel.shards` than workers",
        )


class ShardedRunner:
    """Runs a batch shard by shard, after as many passes as its totals over rows need.

    Every member of the runtime's team makes it, and each takes its share of those passes.
    """

    def __init__(
        self,
        outputs: Sequence[Value],
        feeds: Feeds,
        into: Sequence[Array] = (),
        published: Collection[int] = (),
    ) -> None:
        phases, outputs = split_phases(outputs)
        self._phases = [_Totals(phase, feeds) for phase in phases]
        last = Runner(outputs, feeds, into, published)
        self.results, self.run = last.results, last.run

    def add_up_rows(self, rows: RowSource, shards: Sequence[Shard]) -> None:
        """Afterwards `run` can compute any of these shards."""
        for phase in self._phases:
            phase.add_up(rows, shards)

    def each(self, rows: RowSource, shards: Sequence[Shard]) -> Iterator[int]:
        """Yield each shard's row count, while `results` holds its values."""
        self.add_up_rows(rows, shards)
        for indices, first in shards:
            self.run(rows, indices, first)
            yield len(indices)


class _Totals:
    def __init__(self, phase: Phase, feeds: Feeds) -> None:
        self._runner, self._group = Runner(phase.parts, feeds), feeds.runtime.group
        self._totals = [feeds[total].reshape(-1) for total in phase.totals]
        self._ends = np.cumsum([len(total) for total in self._totals])
        self._own = np.zeros(self._ends[-1])
        self._post = self._group.all_gather_buffer(len(self._own), "float64")

    def add_up(self, rows: RowSource, shards: Sequence[Shard]) -> None:
        def compute(shard: Shard) -> Array:
            self._runner.run(rows, *shard)
            return np.concatenate(self._runner.results, axis=None, out=self._own)

        sums = np.zeros_like(self._own)
        for part in self._group.ordered_map(compute, shards, lambda _: self._post(self._own)):
            sums += part
        for total, end in zip(self._totals, self._ends, strict=True):
            total[:] = sums[end - len(total) : end]


def split(indices: Array, count: int) -> list[Shard]:
    """As `numpy.array_split` cuts them, without the empty pieces."""
    size, longer = divmod(len(indices), count)
    starts = [place * size + min(place, longer) for place in range(min(count, len(indices)) + 1)]
    return [(indices[start:end], start) for start, end in pairwise(starts)]


def chunk_rows(outputs: Sequence[Value], rows: int) -> int:
    """How many rows to evaluate at once: enough for large products, few enough for the cache."""
    values = [value for node in toposort(outputs) for value in node.outputs if value.type.batched]
    widest = max((value.type.size for value in values), default=1)
    return max(1, min(rows, _CHUNK_ROWS, _CHUNK_ENTRIES // widest))


def chunks(rows: int, size: int) -> list[Shard]:
    return [(np.arange(first, min(first + size, rows)), first) for first in range(0, rows, size)]


def fields_read(outputs: Sequence[Value]) -> set[str]:
    feeds = map(Feed.of, inputs_of(outputs))
    return {feed.field for feed in feeds if feed.kind is FeedKind.FIELD}
