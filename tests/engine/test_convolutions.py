"""These tests compare the `fused` engine's rewrites for convolutional networks with `reference`."""

import numpy as np
import pytest

from nncli.engine import winograd
from nncli.engine.fused import winograd as kernels
from nncli.engine.program import Engine
from nncli.engine.threads import thread_limit
from nncli.ir import ops
from nncli.ir.autodiff import gradients
from nncli.ir.graph import Graph, Input
from nncli.ir.primitives.convolution import Conv, Geometry
from nncli.ir.types import FLOAT, Type, using
from nncli.model.layer_types import layer_ops


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def run(program, graph, arrays, rows, threads=1):
    results = [np.full_like(y.type.zeros(rows), 9) for y in graph.outputs]
    with thread_limit(threads):
        program.bind(arrays, results, rows)()
    return results


def assert_agrees(function, *types, capacity=5, draw=None):
    """Compare the value and all gradients, on a full batch and on one row. Return the code."""
    inputs, rng = [Input("x", type)() for type in types], np.random.default_rng(0)
    with using(FLOAT, types[0].dtype):
        output = function(*inputs)
        inputs.append(Input("dy", output.type)())
        graph = Graph(tuple(inputs), (output, *gradients(output * inputs[-1], inputs[:-1])))
    fused, reference = (Engine(name).compile(graph, capacity) for name in ("fused", "reference"))
    for rows in (capacity, 1):
        numbers = (rng.normal(size=x.type.array_shape(rows)) for x in inputs)
        arrays = [(draw or np.array)(x).astype(types[0].dtype) for x in numbers]
        found, threaded = (run(fused, graph, arrays, rows, threads) for threads in (1, 3))
        for own, other, wanted in zip(
            found, threaded, run(reference, graph, arrays, rows), strict=True
        ):
            tolerance = 100 * np.finfo(wanted.dtype).eps * np.abs(wanted).max()
            np.testing.assert_allclose(own, wanted, rtol=0, atol=tolerance)
            assert np.array_equal(own, other)
    return fused.code


def assert_convolves(image, filters, before, after, dtype):
    """Convolve with weights in PyTorch's order."""
    sides = (n + a + b - 2 for n, a, b in zip(image, before, after, strict=False))
    shapes = image, (filters, 3, 3, image[2]), (*sides, filters)
    op = Conv(Geometry(*shapes, (1, 1), (1, 1), before))
    types = Type(image, dtype, True), Type((filters, image[2], 3, 3), dtype)
    return assert_agrees(lambda x, w: op(x, ops.transpose(w, [0, 2, 3, 1])), *types)


def test_winograd_takes_a_layer_of_many_channels_and_rounds_little():
    code = assert_convolves((19, 22, 64), 128, (1, 1), (1, 1), "float32")
    assert code.count("def winograd") == 3


def test_winograd_leaves_a_layer_of_few_channels():
    assert "transform_tiles" not in assert_convolves((8, 8, 3), 4, (1, 1), (1, 1), "float32")


@pytest.mark.parametrize(
    ("side", "kernel", "stride"), [(23, (3, 3), 1), slow(40, (3, 3), 2), slow(9, (1, 3), 1)]
)
def test_depthwise_filters_and_their_gradients_go_pixel_by_pixel(rng, side, kernel, stride):
    channels = int(rng.integers(65, 130))
    sides = [(side + 2 - size) // stride + 1 for size in kernel]
    shapes = (side, side, channels), (channels, *kernel, 1), (*sides, channels)
    op = Conv(Geometry(*shapes, (stride, stride), (1, 1), (1, 1)))
    types = Type(shapes[0], "float32", True), Type((channels, 1, *kernel), "float32")
    code = assert_agrees(lambda x, w: op(x, ops.transpose(w, [0, 2, 3, 1])), *types, capacity=9)
    assert "Tiling(Dim(1, (0, 0, 0))" in code and ", 2, False, False, 0), 1)" in code


def assert_winograd_at_random(rng, monkeypatch, is_blocked):
    monkeypatch.setattr(winograd, "_MIN_GAIN", 0)
    monkeypatch.setattr(kernels, "_SMALL_FILTERS", 1 << 30 if is_blocked else 0)
    before, after = (tuple(rng.integers(0, 4, 2).tolist()) for _ in range(2))
    channels, filters = rng.choice([1, 5, 16, 21, 64], 2).tolist()
    image = *rng.integers(3, 24, 2).tolist(), channels
    assert "transform_tiles" in assert_convolves(image, filters, before, after, "float64")


@pytest.mark.parametrize("seed", [0, 1, *map(slow, range(2, 6))])
def test_winograd_on_any_sizes_paddings_and_channels(seed, monkeypatch):
    assert_winograd_at_random(np.random.default_rng(seed), monkeypatch, seed % 2)


@pytest.mark.slow
@pytest.mark.parametrize("is_blocked", [False, True])
def test_winograd_on_each_kind_of_processor(rng, monkeypatch, is_blocked):
    assert_winograd_at_random(rng, monkeypatch, is_blocked)


@pytest.mark.parametrize(
    ("image", "size", "stride", "padding"),
    [
        ((12, 9, 19), (3, 3), (2, 2), 1),
        ((3, 8, 2), (3, 2), (1, 1), 0),
        slow((7, 3, 16), (3, 3), (2, 2), 0),
        slow((9, 9, 1), (2, 2), (2, 2), 1),
        slow((9, 10, 3), (3, 2), (2, 3), 0),
        slow((6, 11, 17), (2, 4), (1, 3), 1),
    ],
)
def test_max_pooling_gives_the_gradient_to_the_first_tie(image, size, stride, padding):
    def pool(x):
        x = ops.pad(ops.pad(x, 0, padding, -np.inf), 1, padding, -np.inf)
        x = ops.windows(ops.windows(x, 0, size[0], stride[0]), 2, size[1], stride[1])
        return layer_ops.first_max(x, (-4, -2))

    assert_agrees(pool, Type(image, "float32", True), draw=np.round)


def test_a_batch_norm_and_its_gradient_pass_over_the_batch_four_times():
    def normalised(x, weight, bias):
        count = layer_ops.batch_count(x)
        centred = x - layer_ops.batch_sum(x) / count
        variance = layer_ops.batch_sum(centred**2) / count
        return ops.relu(centred * (weight / ops.sqrt(variance + 1e-5)) + bias)

    channels = Type((19,), "float64")
    code = assert_agrees(normalised, Type((7, 5, 19), "float64", True), channels, channels)
    assert code.count("rows * 35") == 4  # the sums of the gradient join the normalising
