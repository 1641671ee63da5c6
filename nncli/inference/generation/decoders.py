"""This module runs a model for the logits that follow some ids, with a cache or without."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nncli.data.text.chat import shared_length
from nncli.diagnostics import NncliError
from nncli.engine.cost_model import Work, choose_threads
from nncli.engine.program import Engine, Program
from nncli.engine.resident import Resident
from nncli.engine.threads import THREAD_POOL, ThreadPool, thread_limit
from nncli.inference.generation.decoding_graph import DecodingGraph, logits_at
from nncli.inference.saved_model import SavedModel
from nncli.ir import ops
from nncli.ir.graph import Graph, Input, Value
from nncli.ir.interpreter import interpret
from nncli.ir.types import Array, Type, using
from nncli.parallel.machine import memory_shortage
from nncli.runtime.engine_choice import inference_engine
from nncli.runtime.runner import Feeds, Runner, Runtime

_SHORT_CHUNK = 8  # tokens; products of so few rows read their weights in place
_LONG_CHUNK = 256
_LONG_PROMPT = 32  # tokens; a shorter one does not repay packing the weights for long chunks
_REPAYS_COMPILING = 512  # tokens, in all such prompts together


class _Decoder:
    """A `_Decoder` has the engine, the threads and the arrays for many runs of one graph."""

    def __init__(self, saved: SavedModel, work: Work, capacity: int, seed: int) -> None:
        self._engine = inference_engine(saved.recipe, work)
        self._feeds = Feeds(Runtime(self._engine, saved.weights, seed), capacity)
        self._pool = ThreadPool(saved.parallel.threads or choose_threads(work))
        weakref.finalize(self, self._pool.close)

    def _run(self, program: Callable[[], Any]) -> None:
        """Run a bound program. Kernels keep their threads, as starting them takes too long."""
        pool, is_fused = self._pool, self._engine.name == "fused"
        threads = using(THREAD_POOL, pool) if is_fused else thread_limit(pool.threads)
        with threads, np.errstate(all="ignore"):
            program()


class WindowDecoder(_Decoder):
    """A `WindowDecoder` computes the whole window for each token, so it suits any model."""

    def __init__(
        self,
        saved: SavedModel,
        logits: Value,
        ids: Value,
        length: Value | None,
        *,
        runs: int,
        seed: int,
        shift: int = -1,
        pad_id: int = 0,
    ) -> None:
        """After `n` ids, the next token's are `logits[n + shift]`, or all if they are a vector."""
        self.length, self._shift, self._pad_id = ids.shape[0], shift, pad_id
        position = Input("position", Type((), "int64", batched=True))()
        wanted = [ops.for_each_row(logits_at(logits, position) if logits.shape[1:] else logits)]
        super().__init__(saved, Work(Graph.of(wanted), 1, runs), 1, seed)
        self._ids, self._position = self._feeds[ids][0], self._feeds[position]
        self._count = self._feeds[length] if length else np.zeros(1)
        runner = Runner(wanted, self._feeds)
        self._program, self._logits = runner.prepare(1)[1], runner.results[0][0]

    def logits(self, ids: list[int], call: int = 0) -> Array:
        """Return the logits after `ids`. Each `call` has its own draws, in a model that has any."""
        self._ids[: len(ids)], self._ids[len(ids) :] = ids, self._pad_id
        self._count[0], self._position[0] = len(ids), len(ids) + self._shift
        self._feeds.step[0] = -1 - call  # training's steps count up from 0
        self._run(self._program)
        return np.array(self._logits)


class CachedDecoder(_Decoder):
    """A `CachedDecoder` reads only the ids that follow those which it has read before."""

    def __init__(self, saved: SavedModel, decoding: DecodingGraph, runs: int) -> None:
        self.length, self._decoding, self._graph = decoding.length, decoding, decoding.graph
        if shortage := memory_shortage(sum(x.type.nbytes for x in decoding.states)):
            message = f"the cache for {self.length:,} tokens {shortage}"
            raise NncliError(message, help="give a shorter prompt, or fewer `--steps`")
        super().__init__(saved, Work(self._graph, 1, runs), _LONG_CHUNK, saved.recipe.seed)
        if self._engine.name in ("fused", "xla"):  # NumPy would widen bfloat16 for each token
            self._graph = self._feeds.graph_of(self._graph.outputs)
        self._feeds.arrays.update(zip(decoding.tables, _tables(saved, decoding), strict=True))
        self._feeds.residents = {x: Resident() for x in (*decoding.tables, *decoding.states)}
        self._logits = self._feeds.zeros(decoding.logits)
        self._programs: dict[int, Program] = {}
        self._bound: dict[tuple[int, int], Callable[[], Any]] = {}
        self._read: list[int] = []
        self._in_long_prompts = 0

    def logits(self, ids: list[int]) -> Array:
        """Return the logits after `ids`, of which there are from 1 to `length`."""
        decoding, feeds = self._decoding, self._feeds
        read, self._read = self._read, []  # in case of an interrupt
        kept = len(read) if read == ids[:-1] else shared_length(ids, read[: len(ids) - 1])
        kept = 0 if decoding.is_recurrent and kept < len(read) else kept
        capacity = self._capacity(len(ids) - kept)
        for start in range(kept, len(ids), capacity):
            count = len(chunk := ids[start : start + capacity])
            feeds[decoding.token][:count, 0] = chunk
            feeds[decoding.position][:count] = range(start, start + count)
            feeds[decoding.last][0] = start + count - 1
            self._run(self._bound.get((capacity, count)) or self._bind(capacity, count))
        self._read = list(ids)
        return np.array(self._logits[0])

    def _capacity(self, count: int) -> int:
        """Return the size of the chunks in which to read `count` tokens."""
        if self._decoding.is_recurrent:
            return 1
        if self._engine.name == "xla":  # it computes a whole chunk, however few tokens are in it
            return 1 if count == 1 else min(self.length, _LONG_CHUNK)
        if count < _LONG_PROMPT:
            return _SHORT_CHUNK
        self._in_long_prompts += count
        return _SHORT_CHUNK if self._in_long_prompts < _REPAYS_COMPILING else _LONG_CHUNK

    def _bind(self, capacity: int, count: int) -> Callable[[], Any]:
        graph, states = self._graph, self._decoding.states
        if capacity not in self._programs:
            overwrites = dict(enumerate(map(graph.inputs.index, states)))
            self._programs[capacity] = self._engine.compile(graph, capacity, overwrites)
        outputs = [*(self._feeds[x] for x in states), self._logits]
        bound = self._feeds.bind(self._programs[capacity], graph, outputs, count)
        return self._bound.setdefault((capacity, count), bound)


def starts_alike(saved: SavedModel, short: DecodingGraph, long: DecodingGraph) -> bool:
    """Tell whether a graph for more positions computes the same on those of a shorter one."""
    steps = [[node.op for node in x.graph.nodes] for x in (short, long)]  # the inputs are not nodes
    if steps[0] != steps[1] or len(short.tables) != len(long.tables):
        return False
    pairs = zip(_tables(saved, short), _tables(saved, long), strict=True)
    return all(np.array_equal(own, other[tuple(map(slice, own.shape))]) for own, other in pairs)


def _tables(saved: SavedModel, decoding: DecodingGraph) -> Sequence[Array]:
    feeds = Feeds(Runtime(Engine("reference"), saved.weights, saved.recipe.seed), 1)
    graph = Graph.of(decoding.tables.values())
    return list(map(np.ascontiguousarray, interpret(graph, [feeds[x] for x in graph.inputs], 1)))
