"""These tests cover bfloat16 weights, and the kernels that suit only some products."""

import numpy as np
import pytest

from nncli.diagnostics import NncliError
from nncli.engine.llvm import host
from nncli.engine.passes.simplify import simplify
from nncli.engine.program import Engine
from nncli.engine.threads import thread_limit
from nncli.ir import ops
from nncli.ir.autodiff import gradients
from nncli.ir.control_flow.loop_builder import LoopBuilder
from nncli.ir.control_flow.when import only_where
from nncli.ir.graph import Graph, Input
from nncli.ir.primitives.contract import Contract
from nncli.ir.types import BFLOAT16, Type


def slow(value):
    return pytest.param(value, marks=pytest.mark.slow)


def stored(rng, shape, dtype):
    """Random weights as a mapped file gives them, read-only and misaligned, and their numbers."""
    numbers = (rng.integers(-128, 128, shape) / 64).astype("float32")  # these fit in bfloat16
    elements = numbers.view("<u2")[..., 1::2] if dtype == BFLOAT16 else numbers.astype(dtype)
    return np.frombuffer(b"  " + elements.tobytes(), dtype, offset=2), numbers


def weight_of(shape, dtype):
    given = Input("weight", Type(shape, dtype))()
    return given, ops.widen(given) if dtype == BFLOAT16 else given


def run(program, graph, arrays, rows, threads=1):
    results = [np.full_like(y.type.zeros(rows), 9) for y in graph.outputs]
    with thread_limit(threads):
        program.bind(arrays, results, rows)()
    return results


@pytest.mark.parametrize("engine", ["reference", "numpy", "fused"])
def test_every_bfloat16_is_the_upper_half_of_its_float32(engine):
    bits, numbers = weight_of((1 << 16,), BFLOAT16)
    graph, every = Graph((bits,), (numbers,)), np.arange(1 << 16, dtype=BFLOAT16)
    ((found,),) = run(Engine(engine).compile(graph, 1), graph, [every], 1)
    assert found[[0x3F80, 0xC020, 0xFF80]].tolist() == [1, -2.5, -np.inf]
    assert np.array_equal(found.view("uint32"), every.astype("uint32") * 65536)


def in_a_loop(x, w):
    loop = LoopBuilder(2, [x], [])
    return loop.finish([ops.tanh(ops.linear(loop.states[0], w) / 9)], []).states[0]


READERS = {
    "products": lambda x, w: ops.linear(ops.linear(x, w), ops.transpose(w)),
    "lookup": lambda x, w: ops.lookup(w, ops.argmax(x)) * ops.lookup(w * 2, ops.argmax(-x)),
    "elementwise": lambda x, w: ops.reduce_sum(x * w, 0) + ops.subscript(w, [3]),
    "copies": lambda x, w: ops.concat([x, ops.reshape(ops.transpose(w), [-1])]),
    "NumPy's rule": lambda x, w: ops.cumsum(w, 0) * x,
    "loop": in_a_loop,
    "case": lambda x, w: only_where(ops.reduce_sum(x) > 0, lambda: [ops.linear(x, w)])[0],
}


@pytest.mark.parametrize("engine", ["numpy", "fused"])
@pytest.mark.parametrize("reader", READERS)
def test_widened_weights_give_the_results_of_float32_ones(engine, reader):
    rng, results = np.random.default_rng(0), []
    x, rows = Input("x", Type((37,), "float32", True))(), rng.normal(size=(21, 37)).astype("f")
    bits, numbers = stored(rng, (37, 37), BFLOAT16)
    for name, array in ((engine, bits), ("reference", numbers)):
        given, weight = weight_of((37, 37), array.dtype.name)
        y = READERS[reader](x, weight)
        graph = Graph((x, given), (y, *gradients(y * y, [x])))
        results.append(run(Engine(name).compile(graph, 21), graph, [rows, array], 21))
    for found, wanted in zip(*results, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-5 * np.abs(wanted).max())


@pytest.mark.parametrize("rows", [1, 8])
def test_a_tied_table_of_bfloat16_is_never_copied(rows):
    index = Input("index", Type((), "int64", True, classes=5000))()
    given, table = weight_of((5000, 64), BFLOAT16)
    hidden = ops.lookup(table, index)
    logits = ops.linear(hidden, table)
    graph = Graph((index, given), (logits, *gradients(logits * logits, [hidden])))
    assert Engine("fused").compile(graph, rows).arena_bytes < 5000 * 64 * 2


def assert_multiplies(rng, kernel, capacity, steps, inner, units, dtype, is_transposed):
    """Compare with NumPy's product in float64, for a full and a short batch."""
    real = "float32" if dtype == BFLOAT16 else dtype
    shape = (inner, units) if is_transposed else (units, inner)
    x, (given, weight) = Input("x", Type((steps, inner), real, True))(), weight_of(shape, dtype)
    graph = Graph((x, given), (ops.linear(x, ops.transpose(weight) if is_transposed else weight),))
    program, (array, numbers) = Engine("fused").compile(graph, capacity), stored(rng, shape, dtype)
    assert f"{kernel}(" in program.code
    for rows in {capacity, int(rng.integers(1, capacity + 1))}:
        vectors = rng.normal(size=(rows, steps, inner)).astype(real)
        wanted = vectors.astype("float64") @ (numbers if is_transposed else numbers.T)
        alone, shared = (run(program, graph, [vectors, array], rows, n)[0] for n in (1, 3))
        tolerance = 30 * np.finfo(real).eps * np.abs(wanted).max()
        np.testing.assert_allclose(alone, wanted, rtol=0, atol=tolerance)
        assert np.array_equal(alone, shared)


@pytest.mark.parametrize("dtype", [slow("float32"), slow("float64"), BFLOAT16])
@pytest.mark.parametrize("kernel", ["matvec_by_dots", "matvec_by_axpy"])
def test_few_rows_read_the_matrix_where_it_lies(rng, kernel, dtype):
    for capacity, steps in ((1, 1), (7, 1), (2, 3)):
        inner, units = map(int, rng.integers(257, 330, 2))
        is_transposed = kernel == "matvec_by_axpy"
        assert_multiplies(rng, kernel, capacity, steps, inner, units, dtype, is_transposed)


@pytest.mark.parametrize("dtype", [slow("float32"), BFLOAT16])
def test_many_rows_multiply_blocks_with_remainders_on_every_side(rng, dtype):
    for is_transposed in (False, True):
        inner, units = int(rng.integers(513, 600)), int(rng.integers(130, 1200))
        assert_multiplies(rng, "blocked_matmul", 47, 3, inner, units, dtype, is_transposed)


@pytest.mark.slow
@pytest.mark.parametrize(
    "activation, kernel", [(ops.tanh, "blocked_matmul("), (ops.relu, "sparse_matmul(")]
)
@pytest.mark.parametrize("inner, units", [(1024, 131), (129, 512)])
def test_the_three_products_of_a_layer_at_any_number_of_rows(rng, activation, kernel, inner, units):
    x, weight = Type((inner,), "float64", True), Type((units, inner), "float64")
    inputs = Input("x", x)(), Input("weight", weight)()
    y = activation(ops.linear(activation(inputs[0]), inputs[1]) / 30)
    graph = Graph(inputs, (y, *gradients(y * y, inputs)))
    program, reference = (Engine(x).compile(graph, 600, None, [2]) for x in ("fused", "reference"))
    assert kernel in program.code and " matmul(" not in program.code
    for rows in (600, 257, int(rng.integers(2, 256)), 1, 0):
        arrays = [rng.normal(size=each.array_shape(rows)) for each in (x, weight)]
        alone = run(program, graph, arrays, rows)
        for found, wanted in zip(alone, run(reference, graph, arrays, rows), strict=True):
            np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-11)
        assert all(map(np.array_equal, run(program, graph, arrays, rows, threads=3), alone))


@pytest.mark.parametrize(
    ("activation", "capacity", "inner", "units", "calls"),
    [
        (ops.tanh, 4201, 67, 70, {"blocked_matmul(": 3, "share.chunks(rows, 4)": 1}),
        (ops.relu, 301, 101, 259, {"sparse_matmul(": 2}),
    ],
    ids=["many rows", "zeros in the input"],
)
def test_the_products_of_a_pointwise_convolution(rng, activation, capacity, inner, units, calls):
    x, weight, dy = Type((inner,), "float32", True), Type((units, inner), "float32"), (units,)
    inputs = [Input("x", each)() for each in (x, weight, Type(dy, "float32", True))]
    y = ops.linear(hidden := activation(inputs[0]), inputs[1])
    graph = Graph(tuple(inputs), (y, *gradients(y * inputs[2], [hidden, inputs[1]])))
    program, reference = (Engine(x).compile(graph, capacity) for x in ("fused", "reference"))
    assert {call: program.code.count(call) for call in calls} == calls
    for rows in (capacity, 3, 0):
        arrays = [rng.normal(size=each.type.array_shape(rows)).astype("f") for each in inputs]
        alone = run(program, graph, arrays, rows)
        for found, wanted in zip(alone, run(reference, graph, arrays, rows), strict=True):
            np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-3)
        assert all(map(np.array_equal, run(program, graph, arrays, rows, threads=3), alone))


def test_a_large_product_needs_no_memory_for_packing():
    x, (given, weight) = (
        Input("x", Type((512,), "float32", True))(),
        weight_of((700, 512), BFLOAT16),
    )
    assert (
        Engine("fused").compile(Graph((x, given), (ops.linear(x, weight),)), 4096).arena_bytes == 0
    )


def test_the_generator_can_be_held_to_avx2(monkeypatch):
    monkeypatch.setenv("NNCLI_MAX_ISA", "avx2")
    held = host._detected.__wrapped__()
    assert held.vector_bytes <= 32 and held.cache_bytes <= 512 << 10
    assert "+avx512" not in held.features
    monkeypatch.setenv("NNCLI_MAX_ISA", "sse9")
    with pytest.raises(NncliError, match="NNCLI_MAX_ISA is `sse9`"):
        host._detected.__wrapped__()


def test_the_gradient_of_a_transposed_weight_needs_no_copy():
    x, (weight, _) = Input("x", Type((3, 5), "float64", True))(), weight_of((7, 5), "float64")
    graph = Graph((x, weight), tuple(gradients(ops.matmul(x, ops.transpose(weight)), [weight])))
    assert isinstance(simplify(graph).outputs[0].op, Contract)
    rows = np.random.default_rng(0).normal(size=(4, 3, 5))
    ((found,),) = run(Engine("numpy").compile(graph, 4), graph, [rows, np.ones((7, 5))], 4)
    np.testing.assert_allclose(found, np.tile(rows.sum((0, 1)), (7, 1)))


def test_threads_divide_the_columns_of_a_wide_product_that_skips_zeros():
    rng, x = np.random.default_rng(0), Input("x", Type((70,), "float32", True))()
    (given, weight), (bits, numbers) = (
        weight_of((1601, 70), BFLOAT16),
        stored(rng, (1601, 70), BFLOAT16),
    )
    graph, rows = Graph((x, given), (ops.linear(ops.relu(x), weight),)), rng.normal(size=(53, 70))
    program = Engine("fused").compile(graph, 53)
    assert "sparse_matmul(" in program.code and "share.span(1601," in program.code
    alone, shared = (run(program, graph, [rows.astype("f"), bits], 53, n)[0] for n in (1, 3))
    np.testing.assert_allclose(alone, np.maximum(rows, 0) @ numbers.T, rtol=0, atol=1e-4)
    assert np.array_equal(alone, shared)
