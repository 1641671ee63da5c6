"""This module traces the gradients and sums of a whole batch, in a scan over its shards."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from nncli.engine.passes.phases import Phase, split_phases
from nncli.engine.xla.lowering import lower
from nncli.ir.graph import Graph, Value
from nncli.ir.whole_batch import across_shards
from nncli.model.feeds import Feed, FeedKind
from nncli.runtime.runner import Feeds, Runtime
from nncli.training.steps.graph import Lookup, StepGraph


class StepInputs(NamedTuple):
    """`StepInputs` has all that a step's graph reads."""

    tensors: Mapping[str, jax.Array]
    fields: Mapping[str, jax.Array]
    rows: jax.Array | int
    step: jax.Array
    progress: jax.Array


class LookedUp(NamedTuple):
    """`LookedUp` is a table's gradient: `rows` to add at `indices`. Those past its end are void."""

    indices: jax.Array
    rows: jax.Array


class BatchResults(NamedTuple):
    """`BatchResults` has the totals of a batch, and then results with an axis of shards."""

    dense: dict[str, jax.Array]
    sparse: dict[str, LookedUp]
    buffers: dict[str, jax.Array]
    objective: jax.Array
    """The summed loss that the gradients belong to. Only L-BFGS's graph has it."""
    sums: jax.Array
    observed: list[jax.Array]
    failed: jax.Array
    """What `Lowered.raise_if` takes, for each of `BatchGradients.passes` and each shard."""


class BatchGradients:
    """`BatchGradients` is the traceable function from `StepInputs` to `BatchResults`.

    As on the CPU, each level of totals over the rows takes one more pass over several shards.
    """

    def __init__(self, graph: StepGraph, runtime: Runtime, shards: int, capacity: int) -> None:
        self._graph, self._shards, self._capacity = graph, shards, capacity
        whole = Feeds(runtime, capacity).graph_of(graph.outputs)
        self.inputs, outputs = whole.inputs, whole.outputs
        self._phases: list[Phase] = []
        if shards > 1:
            self._phases, outputs = split_phases(across_shards(outputs, shards * capacity))
        self._graphs = [*(Graph.of(phase.parts) for phase in self._phases), Graph.of(outputs)]
        self.passes = [lower(x, capacity, runtime.engine.precision) for x in self._graphs]

    def __call__(self, given: StepInputs) -> BatchResults:
        graph, shards, failures = self._graph, self._shards, []
        totals: dict[Value, jax.Array] = {}
        size, longer = divmod(given.rows, shards) if shards > 1 else (given.rows, 0)
        numbers = np.arange(shards)
        counts = size + (numbers < longer)
        firsts = size * numbers + jnp.minimum(numbers, longer)

        def run_pass(number: int, summed: int) -> list[jax.Array]:
            """Return the first `summed` outputs added up over the shards, and the rest stacked."""
            own, is_even = self._graphs[number], isinstance(longer, int) and not longer

            def shard(fields: Any, count: jax.Array, first: jax.Array) -> list[jax.Array]:
                local = given._replace(fields=fields)
                inputs = [
                    totals[x] if x in totals else self._fed(x, local, first) for x in own.inputs
                ]
                outputs, failed = self.passes[number](inputs, size if is_even else count)
                if shards == 1:
                    return [*outputs, failed]
                # A short batch may leave a shard empty.
                return [jnp.where(count > 0, x, jnp.zeros_like(x)) for x in (*outputs, failed)]

            *results, failed = _scanned(shard, (given.fields, counts, firsts), summed, shards)
            failures.append(failed)
            return results

        for number, phase in enumerate(self._phases):
            totals.update(zip(phase.totals, run_pass(number, len(phase.totals)), strict=True))
        results = iter(run_pass(-1, len(graph.dense)))
        dense = {path: next(results) for path in graph.dense}
        sums = jnp.concatenate([*islice(results, len(graph.metrics.sums))], 1)
        searched = graph.trailer.slices["objective"]
        objective = next(results).sum() if searched.stop > searched.start else jnp.zeros(())
        buffers = {
            path: _mean_of(next(results), given.tensors[path], counts)
            for path in graph.buffers.slices
        }
        sparse = {}
        for path, lookups in graph.sparse.items():
            table = given.tensors[path]
            terms = [_real(x, next(results), next(results), counts, table) for x in lookups]
            sparse[path] = LookedUp(*map(jnp.concatenate, zip(*terms, strict=True)))
        return BatchResults(
            dense, sparse, buffers, objective, sums, [*results], jnp.stack(failures)
        )

    def _fed(self, value: Value, given: StepInputs, first: jax.Array) -> jax.Array:
        """Return an input of the shard that starts at row `first` of the batch."""
        match Feed.of(value):
            case Feed(FeedKind.TENSOR | FeedKind.MAPPED, path):
                return given.tensors[path]
            case Feed(FeedKind.FIELD, name):
                return given.fields[name]
            case Feed(FeedKind.RUN, "seed"):
                return jnp.full(1, self._graph.update.seed, value.type.dtype)
            case Feed(FeedKind.RUN, "step" | "progress" as name):
                return jnp.full(1, getattr(given, name), value.type.dtype)
            case Feed(FeedKind.RUN):
                return first + jnp.arange(self._capacity)
        return jnp.zeros(value.type.array_shape(self._capacity), value.type.dtype)


def _scanned(
    shard: Callable[..., list[jax.Array]], stacks: Sequence[Any], summed: int, shards: int
) -> list[jax.Array]:
    """Call `shard` on each slice of `stacks`. Add up its first results, and stack the others."""
    first = jax.tree.map(lambda x: x[0], stacks)
    if shards == 1:
        return [x if at < summed else x[None] for at, x in enumerate(shard(*first))]
    shard = jax.jit(shard, inline=True)  # which is traced only once

    def add(totals: list[jax.Array], sliced: Sequence[Any]) -> tuple[Any, Any]:
        results = shard(*sliced)
        return list(map(jnp.add, totals, results)), results[summed:]

    zeros = list(map(jnp.zeros_like, jax.eval_shape(shard, *first)[:summed]))
    totals, stacked = lax.scan(add, zeros, stacks)
    return [*totals, *stacked]


def _mean_of(by_shard: jax.Array, current: jax.Array, counts: jax.Array) -> jax.Array:
    """Average the shards' changes to a buffer, so that equal ones, as of a counter, stay exact."""
    new = by_shard.reshape(-1, *current.shape).astype(current.dtype)
    if len(new) == 1:
        return new[0]
    weights = counts.astype(current.dtype).reshape(-1, *[1] * current.ndim)
    return current + ((new - current) * weights).sum(0) / weights.sum()


def _real(
    lookup: Lookup, indices: jax.Array, rows: jax.Array, counts: jax.Array, table: jax.Array
) -> LookedUp:
    """Flatten a lookup of all shards. What belongs to no real row gets an index past the table."""
    _, keys, *item = table.shape
    is_real = np.arange(indices.shape[1]) < counts[:, None]
    is_real = is_real.reshape(*is_real.shape, *[1] * len(lookup.indices.shape))
    indices = jnp.where(is_real, indices.clip(0, keys - 1), keys)  # as the lookup clipped them
    return LookedUp(indices.ravel(), rows.reshape(-1, *item))
