"""These tests compare the `numpy` and `fused` engines with `reference`."""

import math

import numpy as np
import pytest

from nncli.engine.passes.fusion import fuse
from nncli.engine.passes.simplify import simplify
from nncli.engine.primitives import FusedCall
from nncli.engine.program import Engine
from nncli.ir import composites, ops
from nncli.ir.autodiff import gradients
from nncli.ir.graph import Graph, Input
from nncli.ir.types import FLOAT, Type, using
from tests.engine.random_graphs import random_graph
from tests.ir.cases import CASES, ROWS, operands, run

COMPILED = ["numpy", "fused"]


def assert_agrees(engine, inputs, outputs, arrays, rows=ROWS, tolerance=1e-11):
    expected = run("reference", inputs, outputs, arrays, rows)
    for found, wanted in zip(run(engine, inputs, outputs, arrays, rows), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("engine", COMPILED)
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=pytest.mark.extended if "in a loop" in x else ()) for x in CASES]
)
def test_values_and_gradients(name, engine):
    choices = list(operands(name))
    with using(FLOAT, "float64"):
        for inputs, arrays in choices if engine == "numpy" else [choices[len(choices) // 2 - 1]]:
            output = CASES[name][0](*inputs)
            outputs = [output, *gradients(output * output, inputs)]
            for rows in (ROWS, 1):
                assert_agrees(engine, inputs, outputs, arrays, rows)


@pytest.mark.parametrize(
    ("engine", "first", "stop"),
    [
        ("numpy", 0, 30),
        ("fused", 0, 6),
        pytest.param("numpy", 30, 150, marks=pytest.mark.extended),
        pytest.param("fused", 6, 30, marks=pytest.mark.extended),
    ],
)
def test_random_graphs(engine, first, stop):
    for seed in range(first, stop):
        assert_agrees(engine, *random_graph(seed), tolerance=1e-8)


def test_fusion_keeps_the_function():
    for seed in range(100):
        inputs, outputs, arrays = random_graph(seed)
        grouped = fuse(simplify(Graph(tuple(inputs), tuple(outputs))))
        expected = run("reference", inputs, outputs, arrays)
        found = run("reference", inputs, grouped.outputs, arrays)
        for each, wanted in zip(found, expected, strict=True):
            np.testing.assert_allclose(each, wanted, rtol=1e-8, atol=1e-8)


def test_softmax_is_one_kernel():
    x = Input("x", Type((4, 5), "float32", batched=True))()
    (node,) = fuse(simplify(Graph.of([composites.softmax(x)]))).nodes[-1:]
    assert isinstance(node.op, FusedCall)
    assert node.inputs == (x,)


@pytest.mark.parametrize("engine", COMPILED)
def test_float32_functions_are_good_to_a_few_last_places(engine):
    steps = np.concatenate([np.linspace(-80, 88, 4000), np.geomspace(1e-20, 5, 2000)])
    grid = np.concatenate([steps, np.linspace(-5, 5, 4000)]).astype(np.float32)
    x = Input("x", Type(grid.shape, "float32"))()
    exact = {
        ops.exp: np.exp,
        ops.tanh: np.tanh,
        ops.erf: np.vectorize(math.erf),
        ops.sigmoid: lambda x: 1 / (1 + np.exp(-x)),
        ops.softplus: lambda x: np.logaddexp(x, 0),
    }
    found = run(engine, [x], [-function(x) for function in exact], [grid[None]])
    for result, function in zip(found, exact.values(), strict=True):
        np.testing.assert_allclose(-result[0], function(grid.astype(float)), rtol=6e-7)


@pytest.mark.parametrize("engine", COMPILED)
def test_nan_and_infinity_propagate(engine):
    rows = np.array([[np.nan, 1, 2], [1, np.inf, -np.inf], [-200, 200, np.nan]], np.float32)
    x = Input("x", Type((3,), "float32", batched=True))()
    functions = [ops.exp, ops.tanh, ops.erf, ops.sigmoid, ops.softplus, ops.relu, ops.sqrt]
    functions += [lambda x: ops.maximum(x, 0), lambda x: ops.maximum(0, x), composites.logsumexp]
    functions += [lambda x: ops.reduce_max(x), lambda x: ops.argmax(x, -1), lambda x: 1 / (x - x)]
    assert_agrees(engine, [x], [function(x) * 2 for function in functions], [rows], tolerance=1e-6)


@pytest.mark.parametrize("engine", ["reference", *COMPILED])
def test_an_output_may_replace_an_input_that_is_still_needed(engine):
    a, b = (Input(name, Type((), "float64", batched=True))() for name in "ab")
    program = Engine(engine).compile(Graph((a, b), (a + b, a * b + a)), 2, {0: 0, 1: 1})
    arrays = [np.array([1.0, 2.0]), np.array([3.0, 4.0])]
    program.bind(arrays, arrays, 2)()
    assert [array.tolist() for array in arrays] == [[4, 6], [4, 10]]
