"""This module makes seeded graphs of views, broadcasts, reductions, products and gradients."""

import contextlib
import random

import numpy as np

from nncli.ir import composites, ops
from nncli.ir.autodiff import gradients
from nncli.ir.graph import Input
from nncli.ir.types import FLOAT, ShapeError, Type, using
from tests.ir.cases import ROWS


def random_graph(seed):
    """Return a graph's inputs and outputs, and arrays for the inputs."""
    chance = random.Random(seed)

    def axis(x):
        return chance.randrange(-max(1, len(x.shape)), 0)

    def shuffled(items):
        return chance.sample(list(items), len(items))

    operations = [
        lambda a, b: a + b,
        lambda a, b: a * b,
        lambda a, b: ops.tanh(a),
        lambda a, b: ops.where(ops.sin(7 * a) > 0.123, a, b),
        lambda a, b: ops.reduce_sum(a, axis(a), keepdims=chance.random() < 0.5),
        lambda a, b: a - ops.reduce_max(a, axis(a), keepdims=True),
        lambda a, b: ops.mean(a),
        lambda a, b: ops.shard_sum(a),
        lambda a, b: composites.softmax(a, axis(a)),
        lambda a, b: ops.transpose(a, shuffled(range(len(a.shape)))),
        lambda a, b: ops.reshape(a, shuffled(a.shape)),
        lambda a, b: ops.expand_dims(a, chance.randint(0, len(a.shape))),
        lambda a, b: ops.broadcast(a, b.shape, b.type.batched),
        lambda a, b: ops.slice_axis(
            a, axis(a), chance.choice([np.s_[1:], np.s_[::-1], np.s_[::2]])
        ),
        lambda a, b: ops.concat([a, b], axis(a)),
        lambda a, b: ops.tanh(ops.matmul(a, b)),
        lambda a, b: ops.matmul(a, b),
    ]
    shapes = [chance.choices([1, 2, 3, 3], k=chance.randrange(4)) for _ in range(4)]
    inputs = [Input("x", Type(tuple(s), "float64", chance.random() < 0.6))() for s in shapes]
    values = list(inputs)
    with using(FLOAT, "float64"):
        while len(values) < 18:
            with contextlib.suppress(ShapeError):
                value = chance.choice(operations)(chance.choice(values[-3:]), chance.choice(values))
                if len(value.shape) <= 4:
                    values.append(value)
        outputs = [values[-1], chance.choice(values)]
        outputs += gradients(ops.sin(values[-1]), inputs)
    numbers = np.random.default_rng(seed)
    return inputs, outputs, [numbers.normal(size=x.type.array_shape(ROWS)) for x in inputs]
