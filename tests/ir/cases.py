"""This module has small functions that between them use every primitive, and ways to run them."""

import itertools

import numpy as np

from nncli.engine.program import Engine
from nncli.ir import composites, noise, ops
from nncli.ir.control_flow.loop_builder import LoopBuilder
from nncli.ir.control_flow.when import only_where
from nncli.ir.graph import Graph, Input
from nncli.ir.primitives.convolution import Conv, ConvTranspose, Geometry
from nncli.ir.primitives.elementwise import Alias, Copy, StopTrainingGradient
from nncli.ir.primitives.reductions import FirstMax
from nncli.ir.types import BFLOAT16, Type

ROWS = 3  # as long as some axes, so that mixing up the row axis with one of them would pass shapes
GEOMETRY = Geometry((5, 4, 4), (2, 3, 2, 2), (3, 4, 2), (2, 1), (1, 2), (1, 1))


def positive(x):
    return x * x + 0.5


def looped(x, w, **options):
    """A gated sum, whose product with the slice can leave the loop."""
    loop = LoopBuilder(x.shape[0], [ops.reduce_sum(w, 0) * 0.1], [x], **options)
    ((x_t,), (h,)) = loop.slices, loop.states
    weight = ops.concat([w, w * w], 1)
    h_new = ops.tanh(ops.linear(ops.concat([x_t, h]), weight)) * 0.5 + h * ops.sin(h)
    until = ops.reduce_sum(x_t) > 0.5 if options.get("ends_early") else None
    results = loop.finish([h_new], [ops.linear(h_new, w)], until)
    return results.stacks[0] * results.states[0] + results.steps


def ragged(x, w, **options):
    return looped(x, w, lengths=ops.remainder(ops.argmax(x), 4), **options)


def bounded(q, k):
    lengths, offset = ops.remainder(ops.argmax(q), 5), ops.remainder(ops.argmax(k), 3) - 1
    return composites.attention(q, k, k, causal=True, lengths=lengths, offset=offset)


def switched(a, w):
    picked = ops.reduce_sum(a) > 0.2  # the root is NaN for some of the other rows
    (root,) = only_where(picked, lambda: [ops.sqrt(ops.reduce_sum(a)) * ops.matmul(a, w * w)])
    (wave,) = only_where(ops.logical_not(picked), lambda: [ops.sin(ops.matmul(w, a))])
    return root + wave


def nested(x, w):
    """A loop in a case in a loop, beside a switch, and with two states that swap."""
    zeros = ops.constant(np.zeros(2))
    loop = LoopBuilder(x.shape[0], [zeros, zeros + 1], [x], ends_early=True)
    ((x_t,), (a, b)) = loop.slices, loop.states
    picked = ops.logical_and(loop.alive, ops.reduce_max(x_t) > 0.3)
    (inner,) = only_where(picked, lambda: [ops.mean(ragged(x_t + a, w), 0)])
    results = loop.finish([b, ops.tanh(a + inner)], [a], until=ops.reduce_sum(x_t) > 1)
    return results.stacks[0] + results.states[0] * results.states[1]


def twice_looped(x, w):
    loop = LoopBuilder(x.shape[0], [ops.constant(np.ones(2))], [x])
    inner = looped(loop.slices[0] * loop.states[0], w)
    return loop.finish([ops.mean(inner, 0) * 0.2], [inner]).stacks[0]


# name: (function, the shapes of its operands)
CASES = {
    "add and subtract": (lambda a, b: (a + b) * (a - b), [(3,), (2, 1)]),
    "divide": (lambda a, b: a / positive(b), [(), (3,)]),
    "floor_divide": (lambda a, b: ops.floor_divide(a, positive(b)) * a, [(3,), (3,)]),
    "remainder": (lambda a, b: ops.remainder(3 * a, positive(b)), [(3,), (3,)]),
    "power": (lambda a, b: positive(a) ** b + a**3, [(3,), ()]),
    "abs, relu": (lambda a: ops.absolute(a) + ops.relu(a), [(2, 3)]),
    "maximum, minimum": (lambda a, b: ops.maximum(a, b) * ops.minimum(a, 0.1), [(2, 3), (3,)]),
    "where": (
        lambda a, b: ops.where(ops.logical_or(ops.logical_and(a < b, a >= 0), b > 1), a * b, b),
        [(3,), (3,)],
    ),
    "sqrt, logs": (
        lambda a: ops.sqrt(positive(a)) + ops.log(positive(a)) + ops.log1p(a * a),
        [(3,)],
    ),
    "exp, sin, cos": (lambda a: ops.exp(a) + ops.sin(a) * ops.cos(2 * a), [(3,)]),
    "squashing": (lambda a: ops.tanh(a) + ops.sigmoid(a) + ops.softplus(a) + ops.erf(a), [(3,)]),
    "activations": (lambda a: composites.elu(a) + composites.gelu_tanh(a), [(3,)]),
    "widen": (lambda a: a * ops.widen(ops.constant([0x3F80, 0xC020, 0], BFLOAT16)), [(3,)]),
    "copies": (lambda a: Copy()(a) * StopTrainingGradient()(a), [(3,)]),
    "sum": (
        lambda a: ops.reduce_sum(a, 1, keepdims=True) * ops.reduce_sum(a, [0, 2], keepdims=True),
        [(2, 3, 4)],
    ),
    "max": (lambda a: ops.reduce_max(a, 0) * ops.reduce_max(a), [(2, 3)]),
    "first max": (lambda a: FirstMax((-3, -1))(a), [(2, 3, 2)]),
    "floor, round": (lambda a: (ops.floor(3 * a) + 2 * ops.rint(3 * a)) * a, [(3,)]),
    "sort": (lambda a: ops.sort(a, 0) * ops.top_k(a, 1) + ops.argsort(a), [(3, 4)]),
    "cumsum": (lambda a: ops.cumsum(a, 0), [(3, 2)]),
    "softmax": (lambda a: composites.softmax(a) * composites.log_softmax(a, 0), [(2, 3)]),
    "logsumexp, norm": (lambda a: composites.logsumexp(a, -1) * composites.norm(a), [(2, 3)]),
    "cross_entropy": (
        lambda a, b: composites.cross_entropy(a, ops.argmax(b, -1), 0.1),
        [(2, 3), (2, 3)],
    ),
    "totals over rows": (lambda a, b: ops.sum_rows(a * b) * a, [(3,), ()]),
    "alias": (lambda a: Alias()(a) * a, [(3,)]),
    "transpose, reshape": (lambda a: ops.reshape(ops.transpose(a, [2, 0, 1]), [4, 6]), [(2, 3, 4)]),
    "broadcast": (lambda a: ops.reshape(ops.broadcast(a, (2, 3, 2)), [-1]), [(3, 1)]),
    "slices": (lambda a: ops.subscript(a, [np.s_[::-2], None, 1]), [(5, 3)]),
    "concat, pad": (lambda a, b: ops.pad(ops.concat([a, b], 0), 1, 1, 2.0), [(2, 3), (1, 3)]),
    "windows": (lambda a: ops.windows(a, 0, 3, 2), [(6, 2)]),
    "gather": (lambda a, b: ops.subscript(a, [..., ops.argmax(b, -1) - 1]), [(2, 3), (4, 3)]),
    "matmul": (ops.matmul, [(2, 3), (3, 4)]),
    "vector products": (lambda a, b: ops.matmul(ops.matmul(a, b), a), [(3,), (3, 3)]),
    "stacked matmul": (ops.matmul, [(2, 1, 3, 2), (3, 2, 1)]),
    "linear": (lambda a, b: ops.linear(ops.transpose(a, [1, 0, 2]), b), [(2, 3, 4), (3, 4)]),
    "attention": (lambda q, k: composites.attention(q, k, k * k), [(2, 4, 3), (3, 2, 3)]),
    "attention with bounds": (bounded, [(3, 2, 2), (4, 1, 2)]),
    "convolve": (Conv(GEOMETRY), [GEOMETRY.image, GEOMETRY.filters]),
    "spread": (ConvTranspose(GEOMETRY), [GEOMETRY.features, GEOMETRY.filters]),
    "noise": (lambda a: a * noise.normal(noise.derive(ops.argmax(a), 7), (3,)), [(3,)]),
    "loop": (looped, [(4, 2), (2, 2)]),
    "ragged loop": (ragged, [(4, 2), (2, 2)]),
    "reversed loop": (lambda x, w: ragged(x, w, reverse=True, ends_early=True), [(4, 2), (2, 2)]),
    "switch": (switched, [(3,), (3, 3)]),
    "loop in a case in a loop": (nested, [(3, 3, 2), (2, 2)]),
    "loop in a loop": (twice_looped, [(2, 3, 2), (2, 2)]),
}


def operands(name, dtype="float64"):
    """Each way to have some operands batched and the others not: (inputs, their arrays)."""
    random = np.random.default_rng(0)
    shapes = CASES[name][1]
    for flags in itertools.product((True, False), repeat=len(shapes)):
        types = [Type(shape, dtype, flag) for shape, flag in zip(shapes, flags, strict=True)]
        arrays = [random.normal(size=type.array_shape(ROWS)).astype(dtype) for type in types]
        yield [Input("x", type)() for type in types], arrays


def run(engine, inputs, outputs, arrays, rows=ROWS):
    program = Engine(engine).compile(Graph(tuple(inputs), tuple(outputs)), capacity=ROWS + 2)
    results = [value.type.zeros(rows) for value in outputs]
    step = program.bind(arrays, results, rows)
    with np.errstate(all="ignore"):
        step()
        step()  # nothing may linger from one run to the next
    return results
