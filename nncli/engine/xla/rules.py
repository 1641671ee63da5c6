"""This module lowers the elementwise primitives, views, reductions and indexing to JAX."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from nncli.engine.kv_cache import CacheUpdate
from nncli.engine.primitives import Exchange
from nncli.engine.xla.tracing import JaxTrace, rule
from nncli.ir.graph import Node, Primitive
from nncli.ir.primitives import elementwise, random, reductions, transcendental, views
from nncli.ir.primitives.constant import Constant
from nncli.ir.primitives.elementwise import Cast, aligned
from nncli.ir.primitives.indexing import CheckIndex, Gather, ScatterAdd
from nncli.ir.primitives.sorting import ArgSort
from nncli.ir.primitives.views import Slice
from nncli.ir.primitives.windows import OverlapAdd, Windows


def _floor_divide(a: jax.Array, b: jax.Array) -> jax.Array:
    """Divide as NumPy does, which differs from JAX in dividing by 0."""
    return jnp.where(b == 0, a / b if a.dtype.kind == "f" else 0, a // b)


_ELEMENTWISE: dict[type[Primitive], Callable[..., jax.Array]] = {
    elementwise.Add: jnp.add,
    elementwise.Subtract: jnp.subtract,
    elementwise.Multiply: jnp.multiply,
    elementwise.Divide: jnp.divide,
    elementwise.FloorDivide: _floor_divide,
    elementwise.Remainder: jnp.remainder,
    elementwise.Floor: jnp.floor,
    elementwise.Round: jnp.rint,
    elementwise.Abs: jnp.abs,
    elementwise.Maximum: jnp.maximum,
    elementwise.Relu: lambda x: jnp.maximum(x, 0),
    elementwise.Less: jnp.less,
    elementwise.LessEqual: jnp.less_equal,
    elementwise.Equal: jnp.equal,
    elementwise.LogicalAnd: jnp.logical_and,
    elementwise.LogicalOr: jnp.logical_or,
    elementwise.LogicalNot: jnp.logical_not,
    elementwise.Where: jnp.where,
    elementwise.Mask: lambda condition, x: jnp.where(condition, x, np.zeros((), x.dtype)),
    elementwise.Widen: lambda x: lax.bitcast_convert_type(x, jnp.bfloat16).astype("float32"),
    transcendental.Sqrt: jnp.sqrt,
    transcendental.Exp: jnp.exp,
    transcendental.Log: jnp.log,
    transcendental.Log1p: jnp.log1p,
    transcendental.Sin: jnp.sin,
    transcendental.Cos: jnp.cos,
    transcendental.Tanh: jnp.tanh,
    transcendental.Sigmoid: lax.logistic,
    transcendental.Softplus: jax.nn.softplus,
    transcendental.Erf: lax.erf,
    transcendental.Power: jnp.power,
    random.DeriveKey: partial(random.derive_key, to=jnp),
    random.DrawUniform: partial(random.draw_uniform, to=jnp),
}


@rule(*_ELEMENTWISE)
def _elementwise(trace: JaxTrace, op: Primitive, node: Node, *operands: jax.Array) -> jax.Array:
    type_ = node.outputs[0].type
    result = _ELEMENTWISE[type(op)](*(aligned(x, len(type_.shape) + 1) for x in operands))
    return result.astype(type_.dtype)


@rule(Cast, elementwise.Copy, elementwise.Alias, reductions.AcrossShards, Exchange)
@rule(elementwise.StopGradient, elementwise.StopTrainingGradient)
def _copy(trace: JaxTrace, op: Primitive, node: Node, x: jax.Array) -> jax.Array:
    return x.astype(node.outputs[0].type.dtype)


@rule(Constant)
def _constant(trace: JaxTrace, op: Constant, node: Node) -> jax.Array:
    array = op.array[None]
    if array.dtype == np.int64 and np.array_equal(array.ravel(), np.arange(array.size)):
        return jnp.arange(array.size).reshape(array.shape)  # as for dropout, which then reads none
    return jnp.asarray(array)


@rule(views.Reshape, views.Transpose)
def _view(trace: JaxTrace, op: views.View, node: Node, x: jax.Array) -> jax.Array:
    return op.view(x)


@rule(views.Broadcast)
def _broadcast(trace: JaxTrace, op: views.Broadcast, node: Node, x: jax.Array) -> jax.Array:
    return aligned(x, len(op.shape) + 1)


@rule(Slice)
def _slice(trace: JaxTrace, op: Slice, node: Node, x: jax.Array) -> jax.Array:
    return _sliced(x, op)


def _sliced(x: jax.Array, region: Slice) -> jax.Array:
    axis, (first, last) = region.axis % x.ndim, _ends(region)
    part = lax.slice_in_dim(x, first, last + 1, abs(region.step), axis)
    return part if region.step > 0 else jnp.flip(part, axis)


def _ends(region: Slice) -> list[int]:
    return sorted([region.start, region.start + (region.count - 1) * region.step])


def _padded(x: jax.Array, region: Slice, size: int, fill: float = 0) -> jax.Array:
    widths, (first, last) = [(0, 0, 0)] * x.ndim, _ends(region)
    widths[region.axis] = first, size - 1 - last, abs(region.step) - 1
    x = x if region.step > 0 else jnp.flip(x, region.axis)
    return lax.pad(x, np.array(fill).astype(x.dtype), widths)


@rule(views.Pad)
def _pad(trace: JaxTrace, op: views.Pad, node: Node, x: jax.Array) -> jax.Array:
    return _padded(x, op.region, op.size, op.fill)


@rule(views.Concat)
def _concat(trace: JaxTrace, op: views.Concat, node: Node, *parts: jax.Array) -> jax.Array:
    rows = max(map(len, parts))
    return jnp.concatenate([jnp.broadcast_to(x, (rows, *x.shape[1:])) for x in parts], op.axis)


def _taps(op: Windows) -> list[Slice]:
    """Return the elements that each position in a window has."""
    return [Slice(op.axis, offset, op.count, op.stride) for offset in range(op.size)]


@rule(Windows)
def _windows(trace: JaxTrace, op: Windows, node: Node, x: jax.Array) -> jax.Array:
    return jnp.stack([_sliced(x, tap) for tap in _taps(op)], op.axis)


@rule(OverlapAdd)
def _overlap_add(trace: JaxTrace, op: OverlapAdd, node: Node, x: jax.Array) -> jax.Array:
    pairs = zip(jnp.unstack(x, axis=op.windows.axis), _taps(op.windows), strict=True)
    return reduce(jnp.add, (_padded(part, tap, op.size) for part, tap in pairs))


@rule(reductions.Sum)
def _sum(trace: JaxTrace, op: reductions.Sum, node: Node, x: jax.Array) -> jax.Array:
    x = trace.masked(node.inputs[0], x) if op.rows else x
    return jnp.sum(x, op.array_axes, x.dtype, keepdims=True)


@rule(reductions.Max, reductions.FirstMax)
def _max(trace: JaxTrace, op: reductions.Max, node: Node, x: jax.Array) -> jax.Array:
    if op.rows:
        x = trace.masked(node.inputs[0], x, -np.inf if x.dtype.kind == "f" else -(2**63))
    return jnp.max(x, op.array_axes, keepdims=True)


@rule(reductions.ArgMax)
def _argmax(trace: JaxTrace, op: reductions.ArgMax, node: Node, x: jax.Array) -> jax.Array:
    return jnp.argmax(x, op.axis, keepdims=True)


@rule(reductions.CumSum)
def _cumsum(trace: JaxTrace, op: reductions.CumSum, node: Node, x: jax.Array) -> jax.Array:
    return jnp.cumsum(x, op.axis)


@rule(ArgSort)
def _argsort(trace: JaxTrace, op: ArgSort, node: Node, x: jax.Array) -> jax.Array:
    return jnp.argsort(x, op.axis, stable=True, descending=op.descending).astype("int64")


@rule(CheckIndex)
def _check_index(trace: JaxTrace, op: CheckIndex, node: Node, x: jax.Array) -> jax.Array:
    index = x.astype("int64")
    wrong = (index != x) | (index >= op.size) | (index < (-op.size if op.from_end else 0))
    flags = trace.masked(node.inputs[0], wrong).ravel()
    first = x.ravel()[flags.argmax()].astype("float64")
    trace.report(jnp.where(flags.any(), jnp.array([trace.code_of(op.error), first]), 0))
    return jnp.where(wrong, 0, jnp.where(index < 0, index + op.size, index))


def by_row(function: Callable[..., Any], *operands: jax.Array) -> jax.Array:
    """Apply a function of single rows. An operand of one row serves all."""
    rows = max(map(len, operands))
    axes = [0 if len(x) == rows else None for x in operands]
    return jax.vmap(function, axes)(*(x if len(x) == rows else x[0] for x in operands))


def _narrowed(index: jax.Array, size: int) -> jax.Array:
    """Return indices in 32 bits if they fit, as a GPU has to emulate arithmetic on 64."""
    return index.astype("int32") if size < 2**31 else index


@rule(Gather)
def _gather(
    trace: JaxTrace, op: Gather, node: Node, table: jax.Array, index: jax.Array
) -> jax.Array:
    return by_row(partial(jnp.take, axis=0, mode="clip"), table, _narrowed(index, table.shape[1]))


@rule(ScatterAdd)
def _scatter_add(
    trace: JaxTrace, op: ScatterAdd, node: Node, updates: jax.Array, index: jax.Array
) -> jax.Array:
    def scattered(updates: jax.Array, index: jax.Array) -> jax.Array:
        zeros = jnp.zeros(node.outputs[0].shape, updates.dtype)
        return zeros.at[_narrowed(index, op.size)].add(updates, mode="drop")

    if not op.rows:
        return by_row(scattered, updates, index)
    index = jnp.broadcast_to(index, (max(len(updates), len(index)), *index.shape[1:]))
    for operand in node.inputs:
        index = trace.masked(operand, index, op.size)
    return scattered(updates, index)


@rule(CacheUpdate)
def _cache_update(
    trace: JaxTrace,
    op: CacheUpdate,
    node: Node,
    cache: jax.Array,
    new: jax.Array,
    position: jax.Array,
) -> jax.Array:
    position = trace.masked(node.inputs[2], position, cache.shape[1])
    return cache.at[0, position].set(new[:, 0], mode="drop")
