"""These tests cover packing: padding that reaches no result is not computed, and all else is."""

import numpy as np
import pytest

from nncli.engine.packed import Chunked
from nncli.engine.passes import chunking, padding
from nncli.engine.passes.packing import pack_tokens
from nncli.engine.passes.simplify import simplify
from nncli.engine.program import Engine
from nncli.engine.threads import thread_limit
from nncli.ir import composites, noise, ops
from nncli.ir.autodiff import gradients
from nncli.ir.control_flow.loop_builder import LoopBuilder
from nncli.ir.graph import Graph, Input
from nncli.ir.positions import position_axes
from nncli.ir.primitives.contract import Contract
from nncli.ir.types import FLOAT, Type, using

ROWS, STEPS, WIDTH, CLASSES = 5, 7, 8, 41


@pytest.fixture(autouse=True)
def small_models_count(monkeypatch):
    monkeypatch.setattr(padding, "MIN_SAVING", -(1 << 30))
    for module in (padding, chunking):
        monkeypatch.setattr(module, "MIN_WIDTH", CLASSES)
        monkeypatch.setattr(module, "CHUNK_TOKENS", 6)
    with using(FLOAT, "float64"):
        yield


class Text:
    """Token fields, and the layers that models of them are made of."""

    def __init__(self):
        self.tokens = Input("tokens", Type((STEPS,), "int64", True, CLASSES))()
        self.length = Input("length", Type((), "int64", True, STEPS + 1))()
        self.known = Input("known", Type((STEPS,), "bool", True))()
        self.real = ops.arange(STEPS) < self.length
        self.weights = []

    def weight(self, *shape):
        self.weights.append(Input("weight", Type(shape, "float64"))())
        return self.weights[-1]

    def dense(self, x, units=WIDTH):
        return ops.linear(x, self.weight(units, x.shape[-1]), self.weight(units))

    def embedded(self):
        x = ops.lookup(self.weight(CLASSES, WIDTH), self.tokens) + self.weight(STEPS, WIDTH)
        return ops.mask(noise.uniform(noise.derive(self.length, 3), x.shape) > 0.2, x)

    def block(self, x, memory=None, **options):
        q = ops.reshape(self.dense(x), (x.shape[0], 4, 2))
        k, v = (ops.reshape(self.dense(memory or x, 4), (-1, 2, 2)) for _ in "kv")
        turned = ops.concat(
            [-ops.subscript(q, [..., np.s_[1:]]), ops.subscript(q, [..., np.s_[:1]])]
        )
        q = q + turned * ops.constant(np.sin(np.arange(x.shape[0]))[:, None, None])
        x = x + ops.reshape(composites.attention(q, k, v, **options), x.shape)
        centred = x - ops.mean(x, -1, keepdims=True)
        return composites.gelu(self.dense(centred / ops.sqrt(ops.mean(centred**2, -1, True) + 0.1)))

    def encoded(self):
        return self.block(self.block(self.embedded(), lengths=self.length), lengths=self.length)

    def decoded(self):
        return self.block(self.block(self.embedded(), causal=True), causal=True)

    def losses(self, x):
        return composites.cross_entropy(self.dense(x, CLASSES), self.tokens)

    def mean(self, x):
        return ops.matmul(ops.real(self.real), x) / ops.maximum(self.length, 1)

    def recurrent(self):
        x = self.dense(ops.mask(ops.expand_dims(self.real, -1), self.embedded()))
        loop = LoopBuilder(STEPS, [ops.constant(np.zeros(WIDTH))], [x], lengths=self.length)
        state = ops.tanh(self.dense(loop.states[0]) + loop.slices[0])
        return loop.finish([state], [state]).states[0]


def translated(t):
    memory = t.block(t.embedded(), lengths=t.length)
    return ops.mask(
        t.known, t.losses(t.block(t.block(t.embedded(), causal=True), memory, lengths=t.length))
    )


def pairwise(t):
    """Both axes are of positions, and each has its own mask."""
    scores = ops.matmul(t.encoded(), ops.transpose(t.dense(t.embedded())))
    return ops.mask(t.known, t.dense(ops.mask(ops.expand_dims(t.real, -1), scores), STEPS))


PACKED = {
    "masked mean": lambda t: t.mean(t.encoded()),
    "first token": lambda t: ops.subscript(t.encoded(), [0]),
    "masked maximum": lambda t: ops.reduce_max(
        ops.where(ops.expand_dims(t.real, -1), t.encoded(), -9), 0
    ),
    "masked loss": lambda t: ops.where(t.known, t.losses(t.decoded()), 0),
    "weighted loss": lambda t: t.losses(t.decoded()) * (ops.real(t.known) * ops.real(t.real)),
    "last token": lambda t: ops.subscript(t.decoded(), [ops.maximum(t.length - 1, 0)]),
    "bag of words": lambda t: ops.reduce_sum(
        t.dense(t.embedded()) * ops.expand_dims(t.tokens > 9, -1), 0
    ),
    "positions last": lambda t: ops.reduce_sum(ops.tanh(ops.transpose(t.encoded())) * t.real, -1),
    "cross-attention": translated,
}
PARTLY_PACKED = {
    "running sum": lambda t: ops.mask(t.known, ops.cumsum(ops.reduce_sum(t.decoded(), -1))),
    "recurrent": Text.recurrent,
    "pairs of positions": pairwise,
    "padding on the left": lambda t: ops.mask(ops.arange(STEPS) >= t.length, t.losses(t.decoded())),
    "every position's loss": lambda t: t.losses(t.decoded()),
    "attention to padding": lambda t: t.mean(t.block(t.embedded())),
    "shifted": lambda t: t.mean(t.block(ops.flip(t.dense(t.embedded()), [0]), lengths=t.length)),
    "centred over positions": lambda t: t.mean((x := t.encoded()) - ops.mean(x, 0)),
    "a mask and its opposite": lambda t: ops.where(
        t.known, t.losses(x := t.decoded()), ops.mean(x, -1)
    ),
    "a bias after the mask": lambda t: ops.reduce_sum(
        t.dense(t.encoded() * ops.expand_dims(t.real, -1)), 0
    ),
}
UNCHANGED = {
    "all states": Text.encoded,
    "plain mean": lambda t: ops.mean(t.encoded(), 0),
    "last position": lambda t: ops.subscript(t.decoded(), [-1]),
    "learned mask": lambda t: ops.mask(ops.reduce_sum(x := t.encoded(), -1, True) > 0, x),
}


def step_graph(model, loss=ops.sin):
    text = Text()
    y = model(text)
    slopes = gradients(ops.shard_total(loss(y)), text.weights)
    return Graph((text.tokens, text.length, text.known, *text.weights), (y, *slopes))


def batches(graph):
    """Yield the inputs of batches that are random, empty, full, and of fewer rows."""
    random = np.random.default_rng(0)
    weights = [random.normal(0, 0.5, (1, *x.shape)) for x in graph.inputs[3:]]
    for lengths in ([3, 0, 7, 1, 5], [0] * 5, [7] * 5, [2, 4], [6], random.integers(8, size=5)):
        lengths = np.array(lengths)
        real = np.arange(STEPS) < lengths[:, None]
        known = real & (random.random(real.shape) < 0.6)
        yield [random.integers(CLASSES, size=real.shape), lengths, known, *weights]


def results(program, graph, arrays):
    outs = [np.full_like(y.type.zeros(len(arrays[0])), 9) for y in graph.outputs]
    with np.errstate(all="ignore"):
        program.bind(arrays, outs, len(arrays[0]))()
    return outs


def padded_products(graph):
    nodes = pack_tokens(simplify(graph), ROWS).nodes
    products = [node for node in nodes if isinstance(node.op, Contract)]
    return [x for node in products for x in node.inputs if x.type.batched is True]


QUICK = {"masked mean", "masked loss"}


@pytest.mark.parametrize(
    ("name", "engine"),
    [
        pytest.param(
            name, engine, marks=[] if engine == "numpy" or name in QUICK else [pytest.mark.slow]
        )
        for name in PACKED | PARTLY_PACKED
        for engine in ("numpy", "fused")
    ],
)
def test_results_and_gradients_are_those_of_the_padded_graph(name, engine):
    graph = step_graph((PACKED | PARTLY_PACKED)[name])
    programs = [Engine(each).compile(graph, ROWS) for each in (engine, "reference")]
    assert "resize(" in programs[0].code
    for arrays in batches(graph):
        for found, wanted in zip(*(results(x, graph, arrays) for x in programs), strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("name", PACKED)
def test_no_product_has_padding(name):
    assert not padded_products(step_graph(PACKED[name]))


@pytest.mark.parametrize("name", UNCHANGED)
def test_a_graph_that_reads_its_padding_is_unchanged(name):
    graph = simplify(step_graph(UNCHANGED[name]))
    assert pack_tokens(graph, ROWS) is graph


@pytest.mark.parametrize("name", ["masked loss", "weighted loss", "every position's loss"])
def test_logits_exist_only_in_chunks(name):
    graph = pack_tokens(simplify(step_graph((PACKED | PARTLY_PACKED)[name], ops.real)), ROWS)
    assert any(isinstance(node.op, Chunked) for node in graph.nodes)
    assert not [x for x in graph.computed_values() if x.type.batched and CLASSES in x.shape]


def test_bits_depend_on_neither_earlier_batches_nor_threads():
    graph = step_graph(PACKED["masked loss"])
    program = Engine("fused").compile(graph, ROWS)
    for arrays in batches(graph):
        with thread_limit(3):
            fresh = results(program.copy(), graph, arrays)
        assert all(map(np.array_equal, results(program, graph, arrays), fresh))


def test_the_axis_of_positions_is_followed_back_to_the_inputs():
    text = Text()
    axes = position_axes({ops.transpose(text.decoded()): -1})
    assert (axes[text.tokens], axes[text.weights[1]]) == (-1, -2)
    assert [x for x in text.weights if x in axes] == [text.weights[1]]
