"""These tests compare each primitive's ONNX form, run by onnxruntime, with the reference engine."""

import importlib
import pkgutil

import numpy as np
import onnx
import onnxruntime
import pytest

from nncli.export.onnx.graphs import onnx_model
from nncli.export.onnx.writer import RULES
from nncli.ir import control_flow, noise, ops, primitives
from nncli.ir.autodiff import gradients
from nncli.ir.graph import Graph, Input, Primitive
from nncli.ir.primitives.call import Call
from nncli.ir.primitives.convolution import Conv, ConvTranspose, Geometry
from nncli.ir.subgraphs import Control, prune
from nncli.ir.types import FLOAT, Type, using
from tests.engine.random_graphs import random_graph
from tests.ir.cases import CASES, ROWS, operands, run

pytestmark = pytest.mark.extended


def assert_agrees(inputs, outputs, arrays, tolerance):
    """A further input gives the batch its size where no other is batched."""
    inputs = [*inputs, Input("rows", Type((), "int64", batched=True))()]
    arrays = [*arrays, np.zeros(ROWS, np.int64)]
    pruned = prune(Graph(tuple(inputs), tuple(outputs))).outputs
    model = onnx_model(
        {f"x{n}": x for n, x in enumerate(inputs)}, {f"y{n}": y for n, y in enumerate(pruned)}
    )
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    for rows in (ROWS, 1):
        found = session.run(None, {f"x{n}": x[:rows] for n, x in enumerate(arrays)})
        expected = run("reference", inputs, outputs, arrays, rows)
        for each, wanted in zip(found, expected, strict=True):
            np.testing.assert_allclose(each, wanted, tolerance, tolerance, strict=True)


def batched(array):
    return Input("x", Type(array.shape[1:], array.dtype.name, batched=True))()


def test_every_primitive_has_a_rule():
    found = set()
    packages = primitives, control_flow
    for module in (m for x in packages for m in pkgutil.iter_modules(x.__path__, f"{x.__name__}.")):
        members = vars(importlib.import_module(module.name)).values()
        found |= {x for x in members if isinstance(x, type) and issubclass(x, Primitive)}
    bases = {"Primitive", "Composite", "Control", "Input", "Elementwise", "Reduction", "View"}
    assert {kind.__name__ for kind in found - RULES.keys()} == bases


def test_the_cases_reach_every_rule():
    def used(graph):
        for node in graph.nodes:
            yield type(node.op)
            yield from used(node.op.body) if isinstance(node.op, Control) else ()

    found = {Call}  # it has a test of its own
    with using(FLOAT, "float64"):
        for name, (function, _) in CASES.items():
            for inputs, _ in operands(name):
                output = function(*inputs)
                found.update(used(Graph.of([output, *gradients(output * output, inputs)])))
    assert RULES.keys() - found == set()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name, dtype):
    is_exact = dtype == "float64" and name != "squashing"  # onnxruntime has erf in float32 only
    choices = list(operands(name, dtype))
    with using(FLOAT, dtype):
        for inputs, arrays in choices if dtype == "float64" else [choices[len(choices) // 2 - 1]]:
            output = CASES[name][0](*inputs)
            outputs = [output, *gradients(output * output, inputs)]
            assert_agrees(inputs, outputs, arrays, 1e-9 if is_exact else 1e-4)


def test_random_graphs():
    for seed in range(30):
        assert_agrees(*random_graph(seed), tolerance=1e-8)


def test_bits_that_are_an_input_are_widened():
    array = np.arange(ROWS * 21845, dtype=np.uint16).reshape(ROWS, -1)
    x = batched(array)
    assert_agrees([x], [ops.widen(x)], [array], 0)


def test_a_call_is_written_out():
    array = np.arange(6.0).reshape(ROWS, 2)
    inner, x = batched(array), batched(array)
    assert_agrees([x], [Call(Graph((inner,), (inner * inner,)))(x)], [array], 0)


@pytest.mark.parametrize("dtype", ["int64", "float32", "float64"])
def test_division_keeps_numpys_signs_and_survives_zero(dtype):
    pairs = np.meshgrid([-7, -6, -1, 0, 1, 6, 7], [-3, 0, 2])
    arrays = [np.tile(x.astype(dtype), (ROWS, 1, 1)) for x in pairs]
    a, b = map(batched, arrays)
    assert_agrees([a, b], [ops.floor_divide(a, b), ops.remainder(a, b)], arrays, 0)


@pytest.mark.parametrize("dtype", ["int64", "bool"])
def test_whole_numbers_and_flags(dtype):
    array = np.random.default_rng(0).integers(-1, 3, (ROWS, 2, 3)).astype(dtype)
    x = batched(array)
    outputs = [
        *(x + x, x - x, x * x, -x, x**2, x < 1, ops.equal(x, x)),
        *(ops.absolute(x), ops.relu(x), ops.maximum(x, x), ops.minimum(x, x), ops.cumsum(x, 0)),
        *(ops.reduce_sum(x, 0), ops.reduce_max(x, 1), ops.argmax(x, -1), ops.mean(x)),
        *(ops.where(x > 0, x, x), ops.mask(x > 0, x), ops.pad(x, 1, 1, 0), ops.flip(x, [0])),
        *(ops.matmul(x, ops.transpose(x, [1, 0])), ops.windows(x, 1, 2, 1), ops.logical_not(x)),
    ]
    assert_agrees([x], outputs, [array], 1e-6)


def test_small_and_extreme_values_keep_their_relative_precision():
    array = np.tile(np.float32([-80, -30, -1e-10, 0, 1e-20, 1e-5, 30, 1e30, np.inf]), (ROWS, 1))
    x = batched(array)
    outputs = [ops.sigmoid(x), ops.softplus(x), ops.log1p(ops.absolute(x))]
    model = onnx_model({"x": x}, dict(zip("abc", outputs, strict=True)))
    found = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": array})
    exact = array.astype(float)
    wanted = [1 / (1 + np.exp(-exact)), np.logaddexp(exact, 0), np.log1p(np.abs(exact))]
    np.testing.assert_allclose(found, wanted, rtol=1e-5)


def test_nan_propagates():
    array = np.float32([[np.nan, 1, 2], [1, np.nan, -np.inf], [-200, 200, np.nan]])
    x = batched(array)
    functions = [ops.exp, ops.tanh, ops.erf, ops.sigmoid, ops.softplus, ops.relu, ops.reduce_max]
    functions += [lambda x: ops.maximum(x, 0), lambda x: ops.maximum(0, x)]
    functions += [lambda x: ops.reduce_max(ops.pad(x, 0, 4, -np.inf))]
    assert_agrees([x], [function(x) for function in functions], [array], 1e-6)


def test_draws_are_the_same_bits():
    array = np.array([0, -1, 2**62])
    key = batched(array)
    assert_agrees([key], [noise.uniform(noise.derive(key, 7), (50,))], [array], 0)


def test_convolutions_of_any_geometry():
    random = np.random.default_rng(0)
    for _ in range(25):
        image, kernel, features, stride, gap = map(tuple, random.integers(1, 4, (5, 2)).tolist())
        before = tuple(random.integers(0, 3, 2).tolist())
        geometry = Geometry((*image, 4), (6, *kernel, 2), (*features, 6), stride, gap, before)
        shapes = [(ROWS, *geometry.image), (ROWS, *geometry.features), (1, *geometry.filters)]
        arrays = [random.normal(size=shape).astype(np.float32) for shape in shapes]
        x, y, w = *map(batched, arrays[:2]), Input("w", Type(geometry.filters, "float32"))()
        assert_agrees(
            [x, y, w], [Conv(geometry)(x, w), ConvTranspose(geometry)(y, w)], arrays, 1e-5
        )
