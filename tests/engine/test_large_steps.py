"""These tests cover steps large enough for threads, and for longer inner loops in NumPy."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nncli.engine import buffer_assignment, lowering
from nncli.engine.fused import copy_kernels, loop_nest, matmul
from nncli.engine.program import Engine
from nncli.engine.threads import thread_limit
from nncli.ir import composites, ops
from nncli.ir.autodiff import gradients
from nncli.ir.graph import Graph, Input
from nncli.ir.primitives import reductions
from nncli.ir.primitives.convolution import Conv, Geometry
from nncli.ir.primitives.reductions import Max
from nncli.ir.types import FLOAT, Type, using
from tests.engine.random_graphs import random_graph

pytestmark = pytest.mark.slow
CAPACITY = 50
CONVOLVE = Conv(Geometry((20, 22, 9), (18, 3, 3, 9), (20, 22, 18), (1, 1), (1, 1), (1, 1)))

# A function, the shape of a row, and the shapes of its weights.
CASES = {
    "product": (ops.matmul, (7, 300), (300, 90)),
    "wide product": (ops.linear, (500,), (1003, 500)),
    "stacked products": (lambda x: ops.matmul(x, ops.transpose(x, [0, 2, 1])), (5, 30, 64)),
    "sparse product": (lambda x, w: ops.matmul(ops.relu(x), w), (5, 100), (100, 130)),
    "convolution": (CONVOLVE, (20, 22, 9), (18, 3, 3, 9)),
    "flat": (ops.tanh, (3001,)),
    "softmax": (composites.softmax, (30, 75)),
    "channels": (lambda x, a, b: x * a + b, (21, 20, 9), (9,), (9,)),
    "greatest of all rows": (lambda x: x - Max((-2,), rows=True)(x), (200, 20)),
    "pooling": (lambda x: ops.reduce_max(ops.windows(x, 0, 3, 2), 1), (99, 40)),
    "turning": (lambda x: ops.reshape(ops.transpose(ops.pad(x, 0, 1)), [-1]), (70, 50)),
}


def graph_of(case):
    function, row, *weights = CASES[case]
    types = [Type(row, "float64", True), *(Type(shape, "float64") for shape in weights)]
    inputs = [Input("x", type)() for type in types]
    with using(FLOAT, "float64"):
        y = function(*inputs)
        return Graph(tuple(inputs), (y, *gradients(y * y, inputs)))


def run(program, graph, rows, threads, times=1):
    rng = np.random.default_rng(rows)
    arrays = [rng.normal(size=x.type.array_shape(rows)) for x in graph.inputs]
    results = [y.type.zeros(rows) + 9 for y in graph.outputs]
    bound = program.bind(arrays, results, rows)
    with thread_limit(threads):
        for _ in range(times):
            bound()
    return results


@pytest.mark.parametrize("case", CASES)
def test_parallel_kernels_are_right_and_threads_change_no_bit(case):
    graph = graph_of(case)
    program, reference = (Engine(name).compile(graph, CAPACITY) for name in ("fused", "reference"))
    assert re.search(r"share\.(span|chunks)", program.code)
    for rows in (CAPACITY, 13, 1):
        alone = run(program, graph, rows, 1)
        for found, wanted in zip(alone, run(reference, graph, rows, 1), strict=True):
            np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-12 * np.abs(wanted).max())
        for threads in (2, 3, 7):
            assert all(map(np.array_equal, run(program, graph, rows, threads, times=3), alone))


@pytest.mark.parametrize("seed", range(30))
def test_random_graphs_with_every_step_taken_for_large(monkeypatch, seed):
    graph = Graph(*map(tuple, random_graph(seed)[:2]))
    reference = Engine("reference").compile(graph, CAPACITY)
    expected = {rows: run(reference, graph, rows, 1) for rows in (CAPACITY, 2)}
    for module, threshold in [
        (copy_kernels, "ELEMENTS_PER_THREAD"),
        (loop_nest, "ELEMENTS_PER_THREAD"),
        (loop_nest, "_ELEMENTS_PER_TOTAL"),
        (matmul, "MULTIPLIES_PER_THREAD"),
        (matmul, "_MIN_CHUNK_DEPTH"),
        (buffer_assignment, "_MIN_RUN"),
        (lowering, "_MANY_LINES"),
        (reductions, "_LARGE"),
    ]:
        monkeypatch.setattr(module, threshold, 1)
    for engine in ("numpy", "fused"):
        program = Engine(engine).compile(graph, CAPACITY)
        for rows, results in expected.items():
            alone = run(program, graph, rows, 1)
            for found, wanted in zip(alone, results, strict=True):
                np.testing.assert_allclose(found, wanted, rtol=1e-8, atol=1e-8)
            if engine == "fused":
                assert all(map(np.array_equal, run(program, graph, rows, 3), alone))


@pytest.mark.parametrize("case", ["channels", "convolution", "pooling"])
def test_numpy_takes_long_lines_to_the_same_results(case):
    graph = graph_of(case)
    rows = 37
    results = [run(Engine(x).compile(graph, rows), graph, rows, 1) for x in ("numpy", "fused")]
    for found, wanted in zip(*results, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-12 * np.abs(wanted).max())


def test_callers_on_several_threads_have_workers_of_their_own_that_end_with_them():
    graph, before = graph_of("convolution"), threading.active_count()
    programs = [Engine("fused").compile(graph, CAPACITY) for _ in range(3)]
    alone, *_ = [run(program, graph, CAPACITY, 1) for program in programs]
    with ThreadPoolExecutor(3) as callers:
        for found in callers.map(lambda x: run(x, graph, CAPACITY, 2, times=10), programs):
            assert all(map(np.array_equal, found, alone))
    assert threading.active_count() == before


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_clipping_a_large_tensor_is_exact_to_rounding_on_any_threads(project, dtype):
    """Each gradient is `x`, so one step of length 1 leaves `-x / |x|`. Equal terms round alike."""
    project.data(x=np.full(1, 1.1, dtype))
    recipe = """
    data: {train: data.npz, fields: {x: {type: number}}}
    model: {w: {type: param, shape: [2000003]}}
    loss: sum(w * x)
    engine: fused
    train: {steps: 1, batch: 1, clip: 1, optimizer: {type: sgd, lr: 1}}
    """
    alone, shared = (
        project.train(recipe, f"dtype={dtype}", f"parallel.threads={n}").tensors["w"]
        for n in (1, 2)
    )
    wanted = -1 / (np.sqrt(2_000_003) + 1e-6 / 1.1)
    np.testing.assert_allclose(alone, wanted, rtol=100 * np.finfo(dtype).eps)
    assert np.array_equal(alone, shared)
