"""These tests run kernels at sizes that fill vectors, tiles and blocks, and leave remainders."""

import numpy as np
import pytest

from nncli.engine.program import Engine
from nncli.ir import composites, ops
from nncli.ir.autodiff import gradients
from nncli.ir.graph import Graph, Input
from nncli.ir.primitives.convolution import Conv, Geometry
from nncli.ir.types import FLOAT, Type, using

pytestmark = pytest.mark.extended

CAPACITY = 21


def assert_agrees(rng, function, *types, capacity=CAPACITY):
    inputs = [Input("x", type)() for type in types]
    with using(FLOAT, types[0].dtype):
        output = function(*inputs)
        outputs = (output, *gradients(output * output, [x for x in inputs if x.type.is_float]))
    graph = Graph(tuple(inputs), outputs)
    programs = [Engine(name).compile(graph, capacity) for name in ("fused", "reference")]
    for rows in (capacity, int(rng.integers(1, capacity))):
        arrays = [
            rng.normal(size=x.array_shape(rows)).astype(x.dtype)
            if x.is_float
            else rng.integers(x.classes, size=x.array_shape(rows))
            for x in types
        ]
        results = [[np.full_like(y.type.zeros(rows), 9) for y in outputs] for _ in programs]
        for program, into in zip(programs, results, strict=True):
            program.bind(arrays, into, rows)()
        for found, wanted in zip(*results, strict=True):
            tolerance = 100 * np.finfo(wanted.dtype).eps * np.abs(wanted).max()
            np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance)
    return programs[0]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products(rng, dtype):
    for _ in range(3):
        steps, inner, units = (int(rng.choice([1, 3, 16, 37, 150, 600])) for _ in range(3))
        x, weight = Type((min(steps, 37), inner), dtype, True), Type((units, inner), dtype)
        assert_agrees(rng, ops.linear, x, weight)


def test_products_of_stacked_and_transposed_matrices(rng):
    def attend(a, b):
        return ops.matmul(ops.transpose(a, [1, 0, 2]), ops.transpose(ops.flip(b, [0]), [1, 2, 0]))

    assert_agrees(
        rng, attend, Type((19, 3, 20), "float32", True), Type((70, 3, 20), "float32", True)
    )


def test_convolutions(rng):
    for _ in range(6):
        groups, channels, filters = (
            int(rng.choice(n)) for n in ([1, 1, 5], [1, 3, 18], [1, 7, 20])
        )
        kernel, stride, dilation, before = (tuple(rng.integers(1, 4, 2).tolist()) for _ in range(4))
        before, image = (before[0] - 1, before[1] - 1), (8, 11, groups * channels)
        sides = zip(image, kernel, stride, dilation, before, strict=False)
        windows = [(n + 2 * pad - d * (k - 1) - 1) // s + 1 for n, k, s, d, pad in sides]
        weight, features = (groups * filters, *kernel, channels), (*windows, groups * filters)
        convolve = Conv(Geometry(image, weight, features, stride, dilation, before))
        assert_agrees(rng, convolve, Type(image, "float64", True), Type(weight, "float64"))


@pytest.mark.parametrize("width", [5, 16, 37])
def test_fused_loops_and_copies(rng, width):
    def mixed(x, table, index):
        rows = composites.softmax(x + ops.lookup(table, index))
        pooled = ops.reduce_max(ops.windows(ops.pad(rows, 0, 1), 0, 3, 2), 1)
        return ops.reshape(ops.transpose(ops.concat([pooled, x], 0)), [-1])

    x, table = Type((18, width), "float32", True), Type((7, width), "float32")
    assert_agrees(rng, mixed, x, table, Type((18,), "int64", True, classes=7))


def test_parts_that_are_written_straight_into_a_padded_or_concatenated_value(rng):
    def joined(x, weight):
        a, b = ops.tanh(x), ops.linear(x, weight)
        padded = ops.pad(ops.pad(ops.concat([a, b, a], 1), 0, 1), 1, 2)
        return ops.reshape(padded, [-1]) * ops.reduce_max(ops.reshape(a * b, [-1]), 0)

    assert_agrees(rng, joined, Type((3, 19), "float64", True), Type((19, 19), "float64"))


def test_a_layer_on_looked_up_rows(rng):
    def embedded(table, index, a, b):
        rows = ops.lookup(table, index)
        return ops.linear(rows, a) * ops.linear(rows, b)

    table, weight = Type((7, 5), "float64"), Type((20, 5), "float64")
    assert_agrees(rng, embedded, table, Type((9,), "int64", True, classes=7), weight, weight)


def test_rows_along_several_tiles(rng):
    x, weight = Type((40,), "float32", True), Type((700, 40), "float32")
    assert_agrees(rng, ops.linear, x, weight, capacity=150)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("offset", [-9, 0, 0.5, 9], ids=["none", "half", "most", "all"])
def test_products_that_skip_the_zeros_of_relu(rng, dtype, offset):
    def layers(x, a, b):
        return ops.matmul(ops.relu(ops.linear(x, a) / 10 + offset), b)

    types = Type((101,), dtype, True), Type((135, 101), dtype), Type((135, 210), dtype)
    assert "sparse_matmul(" in assert_agrees(rng, layers, *types, capacity=77).code


@pytest.mark.parametrize("odd", [np.nan, np.inf])
def test_a_skipped_zero_times_infinity_is_still_nan(odd):
    x, weight = Input("x", Type((70,), "float32", True))(), Input("w", Type((70, 200), "float32"))()
    program = Engine("fused").compile(Graph((x, weight), (ops.matmul(ops.relu(x), weight),)), 50)
    assert "sparse_matmul(" in program.code
    rows, matrix = np.full((50, 70), -1, "float32"), np.ones((1, 70, 200), "float32")
    rows[7, 3] = matrix[0, 66, 199] = odd
    found, wanted = np.ones((2, 50, 200), "float32")
    wanted[:], wanted[7], wanted[:, 199] = 0, odd, np.nan
    program.bind([rows, matrix], [found], 50)()
    np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("activation", [ops.relu, ops.tanh])
@pytest.mark.parametrize("width", [128, 131])
def test_a_shared_product_bypasses_the_cache_at_any_alignment(rng, activation, width):
    x, weight = (Input("x", Type(shape, "float32"))() for shape in ((50, 40), (40, width)))
    graph = Graph((x, weight), (ops.matmul(activation(x), weight),))
    arrays = [rng.normal(size=(1, *each.shape)).astype("float32") for each in graph.inputs]
    program, plain = (Engine("fused").compile(graph, 1, None, own) for own in ([0], []))
    assert program.code != plain.code
    wanted = np.zeros(50 * width, "float32")
    plain.bind(arrays, [wanted], 1)()
    for start in range(17):
        found = np.zeros(len(wanted) + 20, "float32")
        program.bind(arrays, [found[start:]], 1)()
        assert np.array_equal(found, np.pad(wanted, (start, 20 - start)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_shared_output_bypasses_the_cache_at_any_alignment(rng, dtype):
    x = Input("x", Type((), dtype, True))()
    program = Engine("fused").compile(Graph((x,), (x + x,)), 100, {0: 0}, shared=[0])
    assert "store_nontemporal(" in program.code
    for start in range(17):
        for length in (1, 5, 16, 33, 100):
            found, span = np.arange(120, dtype=dtype), slice(start, start + length)
            program.bind([found[span]], [found[span]], length)()
            assert found.tolist() == [n * (1 + (start <= n < span.stop)) for n in range(120)]
