"""This module runs compiled graphs on batches of rows.

`Feeds` supplies a graph's inputs from the weights and the data. A `Runner` runs one program on one
shard. `sharded.py` handles values such as `sum_rows`, which need all shards of a batch.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from nncli.diagnostics import NncliError
from nncli.engine.arena import CACHE_LINE, aligned_zeros
from nncli.engine.packed import Locate
from nncli.engine.passes.packing import pack_tokens
from nncli.engine.passes.simplify import simplify
from nncli.engine.program import Clock, CompiledProgram, Engine, InterpretedProgram, Program
from nncli.engine.resident import Resident
from nncli.ir import ops
from nncli.ir.graph import Graph, Node, Value, copy_node, inputs_of, rewrite, toposort
from nncli.ir.interpreter import interpret
from nncli.ir.primitives.composite import expand_composite
from nncli.ir.primitives.indexing import OutOfRange
from nncli.ir.types import BFLOAT16, Array, Type
from nncli.ir.whole_batch import WholeBatch
from nncli.model.feeds import Feed, FeedKind, fed_inputs
from nncli.parallel.machine import memory_shortage
from nncli.parallel.process_group import ProcessGroup
from nncli.runtime.weights import Weights
from nncli.sources import large
from nncli.sources.mapped_tensors import MappedTensor
from nncli.sources.progress import advance

_EVALUATION_STEP = -1  # so that draws outside training are the same each time
_CHUNK_ELEMENTS = 1 << 20
_DEVICE_CHUNK_ELEMENTS = 1 << 24  # a GPU needs far more work than fits in a cache
_CHUNK_ROWS = 1024
_SAMPLED_ROWS = 128
_READ_IN_PLACE = {
    ("BF16", "float32"): BFLOAT16,
    ("F32", "float32"): "float32",
    ("F64", "float64"): "float64",
}
"""An input's dtype, by those of the file and the model. Any other pair needs a converted copy."""


class RowSource(Protocol):
    """A `RowSource` supplies encoded rows: it copies a field's rows to `out`, and names a row."""

    def __len__(self) -> int: ...
    def gather(self, name: str, indices: Array, out: Array) -> None: ...
    def describe(self, index: int) -> str: ...


Shard = tuple[Array, int]
"""Row indices, with the offset of the first of them in the whole batch."""


@dataclass(frozen=True)
class Runtime:
    """A `Runtime` holds what running any graph of a model needs, apart from its rows."""

    engine: Engine
    weights: Weights
    seed: int
    clock: Clock | None = None

    @property
    def group(self) -> ProcessGroup:
        """The process group that shares these weights."""
        return self.weights.group


class Feeds:
    """`Feeds` maps each input of a graph to its array, with room for `capacity` rows."""

    def __init__(self, runtime: Runtime, capacity: int) -> None:
        self.runtime, self.capacity = runtime, capacity
        self.step, self.progress = np.full(1, _EVALUATION_STEP), np.ones(1, runtime.weights.dtype)
        self.arrays: dict[Value, Array] = {}
        """The arrays that were allocated for inputs such as fields."""
        self.residents: dict[Value, Resident] = {}
        """Those of them that the host never writes again, so that they may stay on a device."""

    def zeros(self, value: Value) -> Array:
        """Allocate an aligned array for `value`."""
        shape = value.type.array_shape(self.capacity)
        return aligned_zeros(shape[0] * value.type.size, value.type.dtype).reshape(shape)

    def __getitem__(self, value: Value) -> Array:
        match Feed.of(value):
            case Feed(FeedKind.TENSOR, path):
                return self.runtime.weights[path][None]
            case Feed(FeedKind.MAPPED, path):
                return self.runtime.weights.mapped[path].stored.mapped()[None]
            case Feed(FeedKind.RUN, "seed"):
                return np.full(1, self.runtime.seed)
            case Feed(FeedKind.RUN, "step"):
                return self.step
            case Feed(FeedKind.RUN, "progress"):
                return self.progress
        if value not in self.arrays:
            self.arrays[value] = self.zeros(value)
        return self.arrays[value]

    def bind(
        self, program: Program, graph: Graph, outputs: Sequence[Array], rows: int
    ) -> Callable[[], Any]:
        """Bind the program of `graph` to these arrays. On a device, the weights stay there."""
        inputs = [self[value] for value in graph.inputs]
        if isinstance(program, InterpretedProgram | CompiledProgram):
            return program.bind(inputs, outputs, rows, self.runtime.clock)
        residents = {at: x for at, x in enumerate(map(self.resident, graph.inputs)) if x}
        return program.bind(inputs, outputs, rows, residents=residents)

    def resident(self, value: Value) -> Resident | None:
        """Return the holder of an input's copy on the device, or None if each run sends it."""
        (kind, path), runtime = Feed.of(value), self.runtime
        if kind in (FeedKind.TENSOR, FeedKind.MAPPED):
            return runtime.weights.resident(path, runtime.engine.device, kind is FeedKind.MAPPED)
        return self.residents.get(value)

    def graph_of(self, outputs: Sequence[Value]) -> Graph:
        """Return the graph to compile, which reads mapped tensors as their files hold them.

        Equal tensors become one input, so an ensemble's members share the work of a frozen model.
        """
        weights = self.runtime.weights
        inputs: dict[MappedTensor, Value] = {}
        tensors: dict[Value, MappedTensor] = {}
        for value in inputs_of(outputs) if weights.mapped else ():
            kind, path = Feed.of(value)
            tensor = weights.mapped.get(path) if kind is FeedKind.TENSOR else None
            if tensor and (dtype := _READ_IN_PLACE.get((tensor.stored.dtype, weights.dtype))):
                stored = Feed(FeedKind.MAPPED, path).input(Type(tensor.stored.shape, dtype))
                inputs.setdefault(tensors.setdefault(value, tensor), stored)

        def read(tensor: MappedTensor) -> Value:
            stored = inputs[tensor]
            numbers = ops.widen(stored) if stored.type.dtype == BFLOAT16 else stored
            return ops.transpose(numbers) if tensor.transposed else numbers

        def rule(node: Node, operands: Sequence[Value]) -> Sequence[Value]:
            # NumPy must widen into memory, so that is left until just before the reader.
            return copy_node(node, [read(tensors[x]) if x in tensors else x for x in operands])

        return Graph.of(rewrite(outputs, {}, rule) if tensors else outputs)

    def filler(
        self, inputs: Sequence[Value], count: int
    ) -> Callable[[RowSource, Array, int], None]:
        """Return a function that copies a shard of `count` rows into the batched inputs."""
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
    """A `Runner` compiles `outputs` into one program, and leaves their values in `results`.

    `into` gives the arrays of the first outputs, and `published` lists those that other processes
    read. The memory must suffice for `copies` such runners.
    """

    def __init__(
        self,
        outputs: Sequence[Value],
        feeds: Feeds,
        into: Sequence[Array] = (),
        published: Collection[int] = (),
        copies: int = 1,
    ) -> None:
        self.graph = feeds.graph_of(outputs)
        self.program = feeds.runtime.engine.compile(self.graph, feeds.capacity, None, published)
        own_bytes = self.program.arena_bytes + sum(array.nbytes for array in into)
        check = partial(_check_memory, own_bytes, copies, self.graph, feeds)
        check(0)
        if isinstance(self.program, CompiledProgram):
            self.program.check_tokens = check
        self.results = [*into, *map(feeds.zeros, outputs[len(into) :])]
        self._feeds = feeds
        self._bound: dict[int, tuple[Callable[..., None], Callable[[], Any]]] = {}

    def copy(self) -> Runner:
        """Return a runner of the same program with its own rows, intermediates and results."""
        other = copy.copy(self)
        other.program, other._bound = self.program.copy(), {}
        other.results = [*map(_aligned_like, self.results)]
        other._feeds = copy.copy(self._feeds)
        other._feeds.arrays = {}
        return other

    def prepare(self, count: int) -> tuple[Callable[..., None], Callable[[], Any]]:
        """Bind the program for `count` rows, and return functions that fill and run it."""
        run = self._feeds.bind(self.program, self.graph, self.results, count)
        self._bound[count] = self._feeds.filler(self.graph.inputs, count), run
        return self._bound[count]

    def run(self, rows: RowSource, indices: Array, first: int = 0) -> None:
        """Compute these rows. `first` is the offset of the first of them in the whole batch."""
        fill, run = self._bound.get(len(indices)) or self.prepare(len(indices))
        fill(rows, indices, first)
        try:
            for _ in run() or ():
                pass
        except OutOfRange as error:
            self._raise_with_row(error, rows, indices, first)
            raise

    def run_with_exchanges(self, rows: RowSource, indices: Array, first: int) -> Iterator[Array]:
        """Compute these rows, yielding each partial sum for the caller to replace by its total."""
        fill, run = self._bound.get(len(indices)) or self.prepare(len(indices))
        fill(rows, indices, first)
        try:
            yield from run() or ()
        except OutOfRange as error:
            self._raise_with_row(error, rows, indices, first)
            raise

    def _raise_with_row(
        self, error: OutOfRange, rows: RowSource, indices: Array, first: int
    ) -> None:
        """Bisect the rows to find one with an index out of range, and raise an error naming it."""
        (cause,) = error.diagnostics
        if len(indices) == 1:
            message = f"{cause.message}, on {rows.describe(int(indices[0]))}"
            raise NncliError.of([replace(cause, message=message)]) from None
        for half, offset in split(indices, 2):
            self.run(rows, half, first + offset)


def _aligned_like(array: Array) -> Array:
    """Return zeros with the shape and alignment of `array`, as BLAS's rounding depends on it."""
    skipped = array.ctypes.data % CACHE_LINE // array.itemsize
    return aligned_zeros(skipped + array.size, array.dtype.name)[skipped:].reshape(array.shape)


def _check_memory(
    own_bytes: int, copies: int, graph: Graph, feeds: Feeds, token_bytes: int
) -> None:
    """Refuse a program too large for memory, as the system would kill it only once it runs."""
    rows, runtime = feeds.capacity, feeds.runtime
    instances = copies * (runtime.group.size if runtime.group.backend == "processes" else 1)
    if shortage := memory_shortage(
        (own_bytes + token_bytes) * instances + runtime.weights.flat.nbytes
    ):
        widest = max(graph.nodes, key=lambda x: math.prod(x.outputs[0].type.array_shape(rows)))
        raise NncliError(
            f"the model is too large for memory: computing {rows * instances:,} rows {shortage}",
            widest.origin.span,
            help="lower `train.batch` or, unless a `batch_norm` trains, "
            "set more `parallel.shards` than workers",
        )


def split(indices: Array, count: int) -> list[Shard]:
    """Split the rows into `count` shards like `numpy.array_split`, leaving out empty ones."""
    size, longer = divmod(len(indices), count)
    starts = [offset * size + min(offset, longer) for offset in range(min(count, len(indices)) + 1)]
    return [(indices[start:end], start) for start, end in pairwise(starts)]


def chunk_rows(outputs: Sequence[Value], rows: int, engine: str = "auto") -> int:
    """Return how many rows to evaluate at once: enough for large products, few for the cache.

    `reference` and `xla` compute the padding too, which the others skip. Rows that read each other
    go batch by batch.
    """
    for node in toposort(outputs):
        if isinstance(node.op, WholeBatch):
            return max(1, min(rows, node.op.batch or rows))
    elements = _CHUNK_ELEMENTS
    if engine == "xla":
        outputs, elements = rewrite(outputs, {}, expand_composite), _DEVICE_CHUNK_ELEMENTS
    elif engine != "reference":
        outputs = _packed(tuple(outputs)) or outputs
    types = [value.type for node in toposort(outputs) for value in node.outputs]
    sizes = (x.size * (x.packing.likely(1) if x.packing else 1) for x in types if x.batched)
    widest = max(sizes, default=1)
    return max(1, min(rows, _CHUNK_ROWS, elements // widest))


def token_share(outputs: Sequence[Value], rows: RowSource) -> float:
    """Estimate from a sample of `rows` the share of positions that computing `outputs` needs."""
    nodes = toposort(_packed(tuple(outputs)))
    masks = Graph.of(node.inputs[0] for node in nodes if isinstance(node.op, Locate))
    feeds = list(map(Feed.of, masks.inputs))
    if not (masks.outputs and len(rows)) or any(x.kind is not FeedKind.FIELD for x in feeds):
        return 1
    sample = np.arange(0, len(rows), -(-len(rows) // _SAMPLED_ROWS))
    arrays = [x.type.zeros(len(sample)) for x in masks.inputs]
    for feed, array in zip(feeds, arrays, strict=True):
        rows.gather(feed.name, sample, array)
    with suppress(OutOfRange):  # running the model reports that, with its row
        return max(float(mask.mean()) for mask in interpret(masks, arrays, len(sample)))
    return 1


@lru_cache(4)
def _packed(outputs: tuple[Value, ...]) -> tuple[Value, ...]:
    """Return the outputs as the compiled engines compute them, or none if nothing is packed."""
    packed = pack_tokens(graph := simplify(Graph.of(outputs)), _CHUNK_ROWS)
    return () if packed is graph else packed.outputs


def chunks(rows: int, size: int) -> Sequence[Shard]:
    """Split the rows from 0 to `rows` into consecutive shards of `size`."""
    shards = _Chunks(rows, size)
    return shards if large.is_long(rows) else shards[:]


@dataclass(frozen=True)
class _Chunks(Sequence[Shard]):
    """`_Chunks` makes each shard when it is asked for, and reports how far that has come."""

    rows: int
    size: int

    def __len__(self) -> int:
        return -(-self.rows // self.size)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(firsts := range(0, self.rows, self.size)[key], int):
            return self[key : key + 1 or None][0]
        if firsts and large.is_long(self.rows):
            advance(firsts[0] / self.rows)
        return [(np.arange(first, min(first + self.size, self.rows)), first) for first in firsts]


def fields_read(outputs: Sequence[Value]) -> set[str]:
    """Return the names of the fields that `outputs` depend on."""
    return {Feed.of(value).field for value in fed_inputs(outputs, FeedKind.FIELD).values()}
