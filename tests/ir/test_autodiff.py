"""These tests cover automatic differentiation, mostly against finite differences."""

import importlib
import pkgutil

import numpy as np
import pytest

from nncli.ir import control_flow, ops, primitives
from nncli.ir.autodiff import gradients, row_gradient
from nncli.ir.graph import Input, Primitive, toposort
from nncli.ir.types import FLOAT, ORIGIN, Origin, Type, using
from tests.ir.cases import CASES, ROWS, operands, run


@pytest.fixture(autouse=True)
def in_float64():
    with using(FLOAT, "float64"):
        yield


def scrambled(values):
    """One number that depends on every element in its own, curved way."""
    terms = []
    for value in values:
        weights = ops.constant(np.linspace(0.5, 1.5, value.type.size).reshape(value.shape))
        terms.append(ops.shard_total(ops.sin(value * weights)))
    return sum(terms[1:], terms[0])


def central_differences(inputs, output, arrays, step=1e-6):
    found = [np.zeros_like(array) for array in arrays]
    random = np.random.default_rng(1)
    for array, gradient in zip(arrays, found, strict=True):
        gradient[...] = np.nan
        for element in random.permutation(array.size)[:6]:
            ends = []
            for offset in (step, -step):
                before, array.flat[element] = array.flat[element], array.flat[element] + offset
                ends.append(run("reference", inputs, [output], arrays)[0].item())
                array.flat[element] = before
            gradient.flat[element] = (ends[0] - ends[1]) / (2 * step)
    return found


def is_long(name):
    return " loop" in name or "attention" in name


@pytest.mark.parametrize(
    ("name", "order"),
    [(name, 1) for name in CASES]
    + [
        pytest.param(name, 2, marks=pytest.mark.slow if is_long(name) else pytest.mark.extended)
        for name in CASES
    ],
)
def test_derivatives_match_finite_differences(name, order):
    for inputs, arrays in operands(name):
        output = scrambled([CASES[name][0](*inputs)])
        if order == 2:
            output = scrambled(gradients(output, inputs))
        exact = run("reference", inputs, gradients(output, inputs), arrays)
        for gradient, estimate in zip(
            exact, central_differences(inputs, output, arrays), strict=True
        ):
            tried = ~np.isnan(estimate)
            np.testing.assert_allclose(gradient[tried], estimate[tried], rtol=2e-5, atol=1e-6)


def test_the_cases_use_every_primitive():
    defined = set()
    packages = primitives, control_flow
    for module in (m for x in packages for m in pkgutil.iter_modules(x.__path__, f"{x.__name__}.")):
        for each in vars(importlib.import_module(module.name)).values():
            is_primitive = isinstance(each, type) and issubclass(each, Primitive)
            if is_primitive and each.__module__ == module.name:
                defined.add(each.__name__)
    used = set()
    for name, (function, _) in CASES.items():
        inputs, _ = next(operands(name))
        output = function(*inputs)
        used |= {type(node.op).__name__ for node in toposort([output, *gradients(output, inputs)])}
    assert defined - used == {
        "Composite",
        "Elementwise",
        "Reduction",
        "View",
        "Call",
    }  # bases, and kernels


@pytest.mark.parametrize("name", sorted(CASES.keys() - {"totals over rows"}))
def test_a_gradient_by_a_tensor_is_each_rows_own(name):
    for inputs, arrays in operands(name):
        output = CASES[name][0](*inputs)
        for x in (x for x in inputs if output.type.batched and not x.type.batched):
            (each_row,) = run("numpy", inputs, [row_gradient(output, x)], arrays)
            for row in range(ROWS):
                alone = [array[row : row + 1] if len(array) > 1 else array for array in arrays]
                (expected,) = run("reference", inputs, gradients(output, [x]), alone, rows=1)
                np.testing.assert_allclose(each_row[row], expected[0], rtol=1e-10, atol=1e-12)


def test_stop_gradient_makes_a_factor_constant():
    x = Input("x", Type((), "float64"))()
    (gradient,) = run("reference", [x], gradients(x * ops.stop_gradient(x), [x]), [np.array([3.0])])
    assert gradient == 3


def test_backward_nodes_keep_the_origin_of_their_forward_node():
    x = Input("x", Type((), "float64"))()
    with using(ORIGIN, Origin("hidden")):
        y = ops.sin(x)
    (gradient,) = gradients(y, [x])
    assert gradient.node.origin == Origin("hidden", backward=True)
