"""This module lowers the primitives that have a body to JAX: loops, cases and whole batches."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from nncli.engine.xla.tracing import JaxTrace, on_host, rule
from nncli.ir.control_flow.loop import Loop
from nncli.ir.control_flow.when import When
from nncli.ir.graph import Node, Value
from nncli.ir.primitives.composite import expand_composite
from nncli.ir.primitives.constant import Constant
from nncli.ir.primitives.views import Broadcast
from nncli.ir.subgraphs import argument, prune
from nncli.ir.types import Type
from nncli.ir.whole_batch import AllRows, StackedBatch, WholeBatch, row_index


def _all_true(active: Value) -> bool:
    """Return whether a loop's mask of steps is known to leave none out."""
    op, node = active.op, active.node
    is_taken = isinstance(op, Loop) and not op.ends_early and active is node.outputs[-1]
    if is_taken or isinstance(op, Broadcast):
        return _all_true(node.inputs[0])
    return isinstance(op, Constant) and bool(op.array.all())


@rule(Loop)
def _loop(trace: JaxTrace, op: Loop, node: Node, active: jax.Array, *operands: jax.Array) -> Any:
    """Scan over all steps, or else run a `while` loop over only those that are taken."""
    starts, captures = list(operands[: op.carries]), operands[op.carries + op.sequences :]
    sequences = [x.swapaxes(0, 1) for x in operands[op.carries :][: op.sequences]]
    steps = active.shape[1]

    def body(state: Any, slices: list[jax.Array]) -> tuple[Any, list[jax.Array]]:
        inner = trace.inner()
        carries, inner.failed = state
        results = inner.run(op.body, [*carries, *slices, *captures])
        pairs = zip(results, starts, strict=False)
        nexts = [jnp.broadcast_to(y, x.shape) for y, x in pairs]
        return (nexts, inner.failed), results[op.carries :]

    def take_step(loop: Any) -> Any:
        count, _, state, stacks = loop
        step = order[count]
        state, results = body(state, [x[step] for x in sequences])
        goes_on = results.pop().reshape(()) if op.ends_early else True
        pairs = zip(stacks, [*results, np.ones(1, bool)], strict=True)
        stacks = [lax.dynamic_update_index_in_dim(x, y, step, 0) for x, y in pairs]
        return count + 1, goes_on & (count + 1 < total), state, stacks

    state = starts, trace.failed
    if _all_true(node.inputs[0]) and not op.ends_early:
        state, stacks = lax.scan(body, state, sequences, steps, op.reverse)
        stacks.append(active.T)
    else:
        order, total = jnp.argsort(active[0] ^ (not op.reverse), stable=True), active.sum()
        order = order[::-1] if op.reverse else order
        types = [*(y.type for y in op.stacked), node.inputs[0].type.reshaped(())]
        zeros = [jnp.zeros((steps, *y.array_shape(trace.capacity)), y.dtype) for y in types]
        *_, state, stacks = lax.while_loop(lambda x: x[1], take_step, (0, total > 0, state, zeros))
    lasts, trace.failed = state
    return [*lasts, *(x.swapaxes(0, 1) for x in stacks)]


@rule(When)
def _when(trace: JaxTrace, op: When, node: Node, picked: jax.Array, *operands: jax.Array) -> Any:
    """Run the body on all rows, of which only those picked are real. Packed rows stay in place."""
    picked = trace.masked(node.inputs[0], picked)
    inner, any_picked = trace.inner(live=picked), picked.any()
    results = inner.run(op.body, operands)
    trace.report(jnp.where(any_picked, inner.failed, 0))

    def selected(y: Value, result: jax.Array, is_packed: bool) -> jax.Array:
        if not y.type.batched:
            return jnp.where(any_picked, result, np.zeros((), result.dtype))
        return result if is_packed else inner.masked(y, result)

    return list(map(selected, node.outputs, results, op.packed_outputs))


@rule(AllRows)
def _all_rows(
    trace: JaxTrace, op: AllRows, node: Node, x: jax.Array, index: jax.Array
) -> jax.Array:
    return x[None]


@rule(WholeBatch)
def _whole_batch(trace: JaxTrace, op: WholeBatch, node: Node, *operands: jax.Array) -> Any:
    """Trace the body for the number of rows. If that is traced, a short batch runs on the host."""

    def on_device(rows: int) -> tuple[list[jax.Array], jax.Array]:
        inner = trace.inner(capacity=rows, live=None)
        body = prune(op.body_for(rows).rewritten(expand_composite))
        results = inner.run(body, [jnp.arange(rows), *(x[:rows] for x in operands[1:])])
        for at, y in enumerate(body.outputs):
            widths = [(0, trace.capacity - rows if y.type.batched else 0), *[(0, 0)] * len(y.shape)]
            shape = op.results[at].array_shape(trace.capacity)
            results[at] = jnp.broadcast_to(jnp.pad(results[at], widths), shape)
        return results, inner.failed

    def short() -> tuple[list[jax.Array], jax.Array]:
        return on_host(inner := trace.inner(), op, node, *operands), inner.failed

    live, full = trace.live, min(op.batch or trace.capacity, trace.capacity)
    if live is None or isinstance(live, np.ndarray):
        results, failed = on_device(trace.capacity if live is None else int(live.sum()))
    else:
        is_full = jnp.array_equal(live, np.arange(trace.capacity) < full)
        results, failed = lax.cond(is_full, lambda: on_device(full), short)
    trace.report(failed)
    return results


@rule(StackedBatch)
def _stacked_batch(
    trace: JaxTrace, op: StackedBatch, node: Node, count: jax.Array, *operands: jax.Array
) -> Any:
    """Run the `WholeBatch` with the stacks as its rows."""
    values, arrays = [row_index(None)], [jnp.arange(op.size)]
    stacked = op.stacked[len(node.outputs) :]
    for x, array, is_stack in zip(node.inputs[1:], operands, stacked, strict=True):
        values.append(argument(Type(x.shape[1:], x.type.dtype, True)) if is_stack else x)
        arrays.append(array[0] if is_stack else array)
    inner = trace.inner(capacity=op.size, live=arrays[0] < count)
    results = _whole_batch(inner, op.op, Node(op.op, values), *arrays)
    trace.report(inner.failed)
    return results
