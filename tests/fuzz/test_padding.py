"""These tests write random graphs with masks. However much is packed, no result may change."""

import numpy as np
import pytest

from nncli.engine.program import Engine
from nncli.ir import composites, ops
from nncli.ir.control_flow.loop_builder import LoopBuilder
from tests.engine.test_packing import (  # noqa: F401 (for the fixture)
    ROWS,
    STEPS,
    WIDTH,
    batches,
    results,
    small_models_count,
    step_graph,
)
from tests.fuzz.seeds import MANY


def random_model(seed, t):
    """Return a value of the text `t`, by operations that keep, mix or mask its positions."""
    random = np.random.default_rng(seed)
    values = [t.embedded()]

    def pick(*options):
        return options[random.integers(len(options))]

    def mask():
        made = pick(t.real, t.real, t.known, t.tokens > 20, ops.logical_not(t.known))
        return ops.expand_dims(pick(made, made, ops.logical_and(made, t.real)), -1)

    def recurrent(x):
        lengths, reverse = pick(t.length, t.length, None), pick(True, False)
        start = ops.constant(np.ones(WIDTH))
        loop = LoopBuilder(STEPS, [start], [x], lengths=lengths, reverse=reverse)
        state = ops.tanh(t.dense(loop.states[0]) + t.dense(loop.slices[0]))
        results = loop.finish([state], [pick(state, loop.slices[0] * state, loop.states[0])])
        return pick(results.stacks[0], results.stacks[0] * results.states[0])

    within = [
        recurrent,
        lambda x: t.dense(x),
        lambda x: ops.linear(x, t.weight(WIDTH, WIDTH)),
        lambda x: t.block(x, causal=True),
        lambda x: t.block(x, lengths=t.length),
        lambda x: t.block(x, pick(*values), causal=pick(True, False), lengths=t.length),
        lambda x: pick(ops.tanh, ops.sigmoid, ops.relu, ops.cos, composites.softmax)(x),
        lambda x: pick(ops.add, ops.multiply, ops.maximum)(x, pick(*values)),
        lambda x: x / (1 + pick(*values) ** 2),
        lambda x: x * mask(),
        lambda x: ops.where(mask(), x, pick(0.0, 1.0, *values)),
        lambda x: ops.subscript(ops.concat([x, pick(*values)]), [..., np.s_[::2]]),
        lambda x: x + ops.reduce_sum(pick(*values) * mask(), 0),
    ]
    across = [
        lambda x: t.block(x),
        lambda x: ops.cumsum(x, 0),
        lambda x: ops.flip(x, [0]),
        lambda x: composites.softmax(x, 0),
        lambda x: ops.reshape(ops.transpose(x), x.shape),
        lambda x: ops.matmul(t.weight(STEPS, STEPS), x),
        lambda x: ops.matmul(ops.tanh(ops.matmul(x, ops.transpose(pick(*values)))), x),
        lambda x: x + ops.subscript(pick(*values), [pick(0, 2, -1)]),
        lambda x: x + ops.sum_rows(x * mask()) / 5,
        lambda x: ops.subscript(ops.pad(x, 0, 1), [np.s_[:STEPS]]),
    ]
    endings = [
        lambda x: ops.reduce_sum(x * mask(), 0),
        lambda x: ops.mask(mask(), x),
        lambda x: ops.reduce_max(ops.where(mask(), x, -99), 0),
        lambda x: ops.subscript(x, [pick(0, 3, ops.maximum(t.length - 1, 0))]),
        lambda x: t.losses(x) * ops.squeeze(mask(), [1]),
        t.losses,
    ]
    for _ in range(random.integers(2, 8)):
        values.append(pick(*(across if random.random() < 0.15 else within))(values[-1]))
    return pick(*endings)(values[-1])


def check(seed, engine):
    graph = step_graph(lambda t: random_model(seed, t), ops.sin if seed % 3 else ops.real)
    programs = [Engine(each).compile(graph, ROWS) for each in (engine, "reference")]
    for arrays in batches(graph):
        for found, wanted in zip(*(results(x, graph, arrays) for x in programs), strict=True):
            scale = max(1, np.abs(wanted).max())
            np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-8 * scale)
    return "resize(" in programs[0].code


def test_a_few_graphs():
    assert sum(check(seed, "numpy") for seed in range(4)) > 2


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4, 4 + MANY // 4))
def test_many_graphs(seed):
    check(seed, "numpy" if seed % 15 else "fused")
