"""These tests compare the `xla` engine with `reference`, on XLA's CPU backend."""

import importlib
import pkgutil
import re

import numpy as np
import pytest

pytest.importorskip("jax")

import jax

import nncli.ir
from nncli.diagnostics import NncliError
from nncli.engine.program import Engine
from nncli.engine.xla.context import jax_settings, reporting_out_of_memory
from nncli.engine.xla.lowering import lower
from nncli.engine.xla.ties import compared_with_themselves
from nncli.engine.xla.tracing import RULES
from nncli.ir import composites, noise, ops
from nncli.ir.autodiff import gradients
from nncli.ir.control_flow.loop_builder import LoopBuilder
from nncli.ir.control_flow.when import only_where
from nncli.ir.graph import Graph, Input, Primitive
from nncli.ir.interpreter import interpret
from nncli.ir.primitives.composite import Composite
from nncli.ir.primitives.convolution import Conv, Geometry
from nncli.ir.primitives.indexing import OutOfRange
from nncli.ir.types import FLOAT, Type, using
from nncli.ir.whole_batch import all_rows, whole_batch
from tests.engine.random_graphs import random_graph
from tests.engine.test_agreement import assert_agrees
from tests.ir.cases import CASES, GEOMETRY, ROWS, operands, run

pytestmark = pytest.mark.extended

QUICK = ["where", "first max", "sort", "windows", "gather", "convolve", "switch", "reversed loop"]


def batched(*shape, dtype="float32"):
    return Input("x", Type(shape, dtype, batched=True))()


def among_nan(inputs, outputs, arrays, precision="float32", traced=True):
    """Return the outputs for these rows, when two more rows hold NaN or a wild integer."""
    graph = Graph(tuple(inputs), tuple(outputs))
    rows = max((len(x) for x in arrays), default=1)
    wild = (np.full((2, *x.shape[1:]), np.nan if x.dtype.kind == "f" else -99) for x in arrays)
    given = [
        np.concatenate([x, more.astype(x.dtype)]) if value.type.batched else x
        for value, x, more in zip(inputs, arrays, wild, strict=True)
    ]
    lowered = lower(graph, rows + 2, precision)
    with jax_settings():
        found, failed = jax.jit(lowered, static_argnums=() if traced else 1)(given, rows)
    lowered.raise_if(failed)
    found = list(map(np.asarray, found))
    assert not any(x[rows:].any() for x in found)
    return [x[:rows] for x in found]


def assert_right(inputs, outputs, arrays, tolerance=1e-10, **options):
    found = among_nan(inputs, outputs, arrays, **options)
    expected = interpret(Graph(tuple(inputs), tuple(outputs)), arrays, max(map(len, arrays)))
    for each, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(each, wanted, rtol=tolerance, atol=tolerance, strict=True)


def test_every_primitive_has_a_rule():
    def kinds(base):
        return {base}.union(*map(kinds, base.__subclasses__()))

    for module in pkgutil.walk_packages(nncli.ir.__path__, "nncli.ir."):
        importlib.import_module(module.name)
    modules = "nncli.ir.", "nncli.engine.kv_cache"
    own = {x for x in kinds(Primitive) - kinds(Composite) if x.__module__.startswith(modules)}
    bases = {"Primitive", "Elementwise", "View", "Reduction", "Control"}
    never_lowered = {"Input", "Call"}
    assert {x.__name__ for x in own - RULES.keys()} == bases | never_lowered


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=() if x in QUICK else pytest.mark.slow) for x in CASES]
)
def test_values_and_gradients(name):
    choices = list(operands(name))
    inputs, arrays = choices[len(choices) // 2 - 1]
    with using(FLOAT, "float64"):
        output = CASES[name][0](*inputs)
        assert_right(inputs, [output, *gradients(output * output, inputs)], arrays)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_programs_of_second_derivatives_with_any_operands_batched(name):
    with using(FLOAT, "float64"):
        for inputs, arrays in operands(name):
            output = CASES[name][0](*inputs)
            first = gradients(output * output, inputs)
            outputs = [output, *first, *gradients(first[-1] * first[-1], inputs)]
            assert_agrees("xla", inputs, outputs, arrays, tolerance=1e-9)


@pytest.mark.slow
def test_random_graphs():
    for seed in range(60):
        assert_agrees("xla", *random_graph(seed), tolerance=1e-8)


def test_draws_are_the_same_to_the_bit():
    key, keys = batched(dtype="int64"), np.array([0, -1, 2**63 - 1, -(2**63), 123456789012345])
    outputs = [noise.derive(key, 2**55 + 1), noise.uniform(noise.derive(key, key), (7, 30))]
    assert_right([key], outputs, [keys], tolerance=0)
    assert not jax.config.jax_enable_x64


def test_extreme_numbers():
    special = [0, -0.0, 1, -2.5, 30, -30, 1e30, -1e30, np.inf, -np.inf, np.nan, 1]
    x, n = batched(len(special)), batched(4, dtype="int64")
    column, counts = ops.expand_dims(x, -1), ops.expand_dims(n, -1)
    unary = [ops.relu, ops.softplus, ops.sigmoid, ops.tanh, ops.erf, composites.gelu, ops.log1p]
    outputs = [
        *(function(x) for function in [*unary, composites.gelu_tanh, ops.rint, ops.truth]),
        *(function(column, x) for function in (ops.maximum, ops.power)),
        *(ops.floor_divide(x, number) for number in (0.0, 2.0)),
        *(function(counts, n) for function in (ops.floor_divide, ops.remainder)),
        *(ops.argsort(x, descending=flag) for flag in (False, True)),
        *(function(x) for function in (ops.argmax, ops.reduce_max)),
    ]
    assert_right([x, n], outputs, [np.array([special], "float32"), np.array([[0, 7, -7, 2]])], 1e-6)


def test_a_test_for_nan_does_not_split_kernels():
    y = ops.sin(x := batched())
    assert not compared_with_themselves(Graph((x,), (ops.equal(y, y),)))


def test_a_maximum_equals_one_of_its_elements():
    """XLA would compute `x` in each kernel, with a fused multiply-add in only some."""
    inputs = a, b, c = batched(3, 2), batched(2), batched(2)
    x = a * b - c
    graph = Graph(inputs, tuple(gradients(ops.reduce_max(x, -1), [a])))
    with jax_settings():
        compiled = jax.jit(lower(graph, 3)).lower([y.type.zeros(3) for y in inputs], 2).compile()
    assert compiled.as_text().count(" subtract(") == 1


@pytest.mark.parametrize("traced", [True, False])
def test_rows_that_read_each_other(traced):
    x, numbers = batched(2, dtype="float64"), batched(dtype="int64")

    def build(index):
        others = all_rows(x, index)
        return [ops.logical_and(1, index) * composites.logsumexp(ops.matmul(others, x))]

    with using(FLOAT, "float64"):
        (y,) = whole_batch(build, numbers, batch=4)
        outputs = [y, *gradients(y, [x])]
        for rows in (3, 4):
            arrays = [np.random.default_rng(0).normal(size=(rows, 2)), np.arange(rows)]
            assert_right([x, numbers], outputs, arrays, traced=traced)


def test_an_index_is_checked_only_where_it_is_used():
    x, table = batched(2), ops.constant([1.0, 2.0, 3.0])

    def looked_up():
        loop = LoopBuilder(2, [ops.constant(0.0)], [x])
        return loop.finish([loop.states[0] + ops.lookup(table, loop.slices[0])], []).states

    outputs = only_where(ops.reduce_sum(x) < 100, looked_up)
    assert among_nan([x], outputs, [np.float32([[0, 2], [500, 1]])])[0].tolist() == [4, 0]
    with pytest.raises(
        OutOfRange, match=r"the index 1\.5, which is not a whole number from 0 to 2"
    ):
        run("xla", [x], outputs, [np.float32([[500, 0], [0, 1.5], [0, 7]])])


class Ranks(Primitive, name="ranks"):
    """A primitive from outside, which has only its NumPy rule."""

    def infer(self, x):
        return Type(x.shape, "int64", x.batched)

    def compute(self, out, x):
        if not (x > 0).all():
            raise NncliError("not positive")
        out[...] = x.argsort().argsort() + 2**40


def test_a_primitive_without_a_rule_runs_on_the_host():
    x = batched(3, dtype="float64")
    (found,) = among_nan([x], [Ranks()(x)], [np.array([[1 + 1e-12, 1, 3]])])
    assert (found - 2**40).tolist() == [[1, 0, 2]]
    with pytest.raises(NncliError, match="not positive"):
        among_nan([x], [Ranks()(x)], [np.zeros((1, 3))])


@pytest.mark.parametrize(("name", "choice"), [("linear", 1), ("convolve", 0), ("convolve", 1)])
def test_products_in_bfloat16(name, choice):
    inputs, arrays = list(operands(name, "float32"))[choice]
    output = CASES[name][0](*inputs)
    outputs = [output, *gradients(output, inputs)]
    rounded = [x.astype(jax.numpy.bfloat16).astype("float32") for x in arrays]
    expected = interpret(Graph(tuple(inputs), tuple(outputs)), rounded, ROWS)
    found = among_nan(inputs, outputs, arrays, "bfloat16")
    tolerance = 1e-6 if name == "linear" else 2**-8  # a convolution rounds its result too
    for each, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(each, wanted, rtol=tolerance, atol=1e-6, strict=True)
    assert np.abs(found[0] - run("reference", inputs, [output], arrays)[0]).max() > 1e-4


def test_float32_products_ask_for_full_precision():
    """A CPU would not show it, but a GPU's default is TF32."""
    image, filters = batched(*GEOMETRY.image), Input("w", Type(GEOMETRY.filters, "float32"))()
    features = Conv(GEOMETRY)(image, filters)
    y = composites.attention(features, features, features)
    graph = Graph((image, filters), tuple(gradients(y, [image, filters])))
    with jax_settings():
        traced = jax.jit(lower(graph, 4)).lower([x.type.zeros(4) for x in graph.inputs], 3)
    products = re.findall(r".*stablehlo\.(?:dot_general|convolution).*", traced.as_text())
    assert len(products) > 6
    assert all(x.count("HIGHEST") == 2 and "f64" not in x for x in products)


@pytest.mark.slow
@pytest.mark.parametrize(
    "geometry",
    [
        Geometry((8, 7, 2), (4, 3, 3, 1), (4, 4, 4), (2, 2), (1, 1), (1, 1)),
        Geometry((9, 9, 1), (1, 2, 1, 1), (2, 3, 1), (3, 3), (2, 1), (0, 0)),
        Geometry((2, 3, 2), (2, 4, 2, 2), (5, 3, 2), (1, 1), (1, 1), (3, 0)),
    ],
)
def test_convolutions_that_pad_or_leave_pixels_out(geometry):
    types = Type(geometry.image, "float64", True), Type(geometry.filters, "float64")
    inputs = [Input("x", x)() for x in types]
    y = Conv(geometry)(*inputs)
    arrays = [np.random.default_rng(0).normal(size=x.array_shape(ROWS)) for x in types]
    assert_right(inputs, [y, *gradients(y * y, inputs)], arrays)


def test_lack_of_device_memory_is_an_error_with_advice():
    x = batched()
    huge = ops.argsort(ops.sin(x + ops.broadcast(x, (1 << 24, 1 << 22))))  # beyond any address
    program = Engine("xla").compile(Graph((x,), (ops.reduce_max(huge),)), 1)
    with pytest.raises(NncliError, match="too large for the device's memory") as caught:
        program.bind([np.ones(1, "float32")], [np.zeros(1, "int64")], 1)()
    assert "parallel.shards" in caught.value.diagnostics[0].help
    for line in (
        "CUDA_ERROR_OUT_OF_MEMORY",
        "Underlying backend ran out of memory trying to instantiate command buffer",
        "CUBLAS_STATUS_ALLOC_FAILED",
        "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
    ):
        with pytest.raises(NncliError, match=f"memory: {line}"), reporting_out_of_memory():
            raise jax.errors.JaxRuntimeError(f"INTERNAL: a call failed\n{line}")
    with pytest.raises(ValueError, match="another"), reporting_out_of_memory():
        raise ValueError("another")
