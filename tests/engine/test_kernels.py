"""Kernels at sizes that fill vectors, tiles and blocks, and leave parts of them over."""

import numpy as np
import pytest

from nncli.engine.native import cache
from nncli.engine.native import host as hosts
from nncli.engine.native.chains import streamer
from nncli.engine.program import Engine
from nncli.engine.threads import computing
from nncli.ir import composites, ops
from nncli.ir.autodiff import gradients
from nncli.ir.graph import Graph, Input
from nncli.ir.primitives.convolution import Convolve, Geometry
from nncli.ir.types import FLOAT, Type, using

CAPACITY = 21


@pytest.fixture(params=[(64, 32), (32, 16), (16, 32)], ids=["avx512", "avx2", "neon"])
def rng(request, monkeypatch):
    """Plans for each kind of processor. LLVM splits vectors that are too wide for this one."""
    planned = hosts.Host(*hosts.host()[:2], *request.param)
    monkeypatch.setattr(hosts, "_detected", lambda: planned)
    monkeypatch.setattr(cache, "_callees", cache._callees.__wrapped__)
    monkeypatch.setattr(cache, "load_kernel", cache.load_kernel.__wrapped__)
    return np.random.default_rng(request.param[0])


def assert_agrees(rng, function, *types):
    inputs = [Input("x", type)() for type in types]
    with using(FLOAT, types[0].dtype):
        output = function(*inputs)
        outputs = (output, *gradients(output * output, [x for x in inputs if x.type.is_float]))
    graph = Graph(tuple(inputs), outputs)
    programs = [Engine(name).compile(graph, CAPACITY) for name in ("fused", "reference")]
    for rows in (CAPACITY, int(rng.integers(1, CAPACITY))):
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


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products(rng, dtype):
    for _ in range(3):
        steps, inner, units = (int(rng.choice([1, 3, 16, 37, 150, 600])) for _ in range(3))
        x, weight = Type((min(steps, 37), inner), dtype, True), Type((units, inner), dtype)
        assert_agrees(rng, ops.linear, x, weight)


def test_products_of_stacked_and_turned_matrices(rng):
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
        convolve = Convolve(Geometry(image, weight, features, stride, dilation, before))
        assert_agrees(rng, convolve, Type(image, "float64", True), Type(weight, "float64"))


@pytest.mark.parametrize("width", [5, 16, 37])
def test_sweeps_and_moves(rng, width):
    def mixed(x, table, index):
        rows = composites.softmax(x + ops.lookup(table, index))
        pooled = ops.reduce_max(ops.windows(ops.pad(rows, 0, 1), 0, 3, 2), 1)
        return ops.reshape(ops.transpose(ops.concat([pooled, x], 0)), [-1])

    x, table = Type((18, width), "float32", True), Type((7, width), "float32")
    assert_agrees(rng, mixed, x, table, Type((18,), "int64", True, classes=7))


def test_a_layer_on_looked_up_rows(rng):
    def embedded(table, index, a, b):
        rows = ops.lookup(table, index)
        return ops.linear(rows, a) * ops.linear(rows, b)

    table, weight = Type((7, 5), "float64"), Type((20, 5), "float64")
    assert_agrees(rng, embedded, table, Type((9,), "int64", True, classes=7), weight, weight)


@pytest.mark.parametrize("shapes", [[(70, 300), (300, 90)], [(5, 60, 64), (5, 64, 70)]])
def test_threads_change_no_bit(shapes):
    a, b = (
        Input("x", Type(shape, "float32", len(shapes[0]) == 3 or not at))()
        for at, shape in enumerate(shapes)
    )
    graph = Graph((a, b), (y := ops.matmul(a, b), *gradients(y * y, [a, b])))
    program = Engine("fused").compile(graph, CAPACITY)
    assert "shared(" in program.code
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=x.type.array_shape(17)).astype("float32") for x in (a, b)]
    results = [[y.type.zeros(17) for y in graph.outputs] for _ in range(3)]
    for threads, into in enumerate(results, 1):
        with computing(threads):
            program.bind(arrays, into, 17)()
    np.testing.assert_allclose(results[0][0], arrays[0] @ arrays[1], atol=1e-3)
    for into in results[1:]:
        assert all(map(np.array_equal, into, results[0]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_streaming_copies_just_its_entries_at_any_alignment(dtype):
    source = np.arange(1, 101, dtype=dtype)
    for start in range(17):
        for length in (1, 5, 16, 33, 100):
            target = np.zeros(120, dtype)
            streamer(target[start : start + length], source)()
            assert target.tolist() == [0] * start + [*range(1, length + 1)] + [0] * (
                120 - start - length
            )
