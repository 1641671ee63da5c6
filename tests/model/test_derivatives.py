"""These tests check `grad` by every kind of name, and through `where`, against analytic values."""

import math

import numpy as np
import pytest

from nncli import api
from nncli.diagnostics import NncliError
from nncli.model.model import ModelSpec

engines = pytest.mark.parametrize("engine", ["reference", "numpy", "fused"])
DATA = "data: {train: data.npz, fields: {x: {type: number}}}\n"
STEP = "train: {steps: 1, batch: all, reduce: sum, optimizer: {type: sgd, lr: 1}}\n"


def check(project, model, x, wanted, engine="numpy", dtype="float64"):
    """`wanted` maps expressions to their values, a row at a time."""
    data = project.data(x=np.array(x, float))
    outputs = ", ".join(f'o{index}: "{text}"' for index, text in enumerate(wanted))
    recipe = f"{DATA}dtype: {dtype}\nengine: {engine}\nmodel:{model}\noutputs: {{{outputs}}}\n"
    found = api.predict(project.train(recipe).folder, data)
    for index, (text, values) in enumerate(wanted.items()):
        np.testing.assert_allclose(found[f"o{index}"], values, rtol=1e-5, err_msg=text)


def test_a_run_of_format_1_keeps_its_derivatives_and_says_so(project, monkeypatch):
    monkeypatch.setattr(ModelSpec, "is_format_1", True)
    check(
        project, "\n  u: x[0]**2 * x[1]", [[3, 5]], {"grad(u, x[0])": [0], "grad(u, x)": [[30, 9]]}
    )
    (warning,) = project.errors(project.folder / "net.yaml")
    assert warning.severity == "warning" and "format 1, a `grad` by a slice" in warning.message


def test_by_elements_of_a_value(project):
    wanted = {
        "grad(u, x[0])": [30],
        "grad(u, x[-1])": [9],
        "grad(u, x[::-1])": [[9, 30]],
        "grad(u, x[[1, 1, 0]])": [[9, 9, 30]],
        "grad(u, x[argmax(x)])": [9],
        "grad(u, x[None][0, 0])": [30],
        "grad(u, reshape(x, [2, 1]))": [[[30], [9]]],
        "grad(grad(u, x[0]), x[0])": [10],
        "grad(grad(u, x[0]), x[1])": [6],
        "grad(grad(u, x)[0], x[1])": [6],
        "grad(x @ w, w[1])": [5],
        "grad(u * w[0], stack(x[1], w[0]))": [[18, 45]],
    }
    model = "\n  u: x[0]**2 * x[1]\n  w: {type: param, shape: [2], init: 2}"
    check(project, model, [[3, 5]], wanted)


def test_by_a_second_name_for_a_value(project):
    model = """
  a: x
  b: a
  y: a * x
  same: x**1
  drop: {type: dropout, from: x, rate: 0.5}
  inner: {type: block, from: x, body: {y: input * x, derivative: "grad(y, input)"}}
  w: {type: param, init: 2}
  v: w
  c: 4.0"""
    wanted = {
        "grad(y, a)": [3],
        "grad(y, x)": [6],
        "grad(b * a * x, b)": [9],
        "grad(b * a * x, a)": [18],
        "grad(grad(y, a), x)": [1],
        "grad(grad(y, a), a)": [0],
        "grad(same * x, same)": [3],
        "grad(drop * x, drop)": [3],
        "inner": [3],
        "grad(v * w * x, v)": [6],
        "grad(c**2 * x, c)": [24],
    }
    check(project, model, [3], wanted)


DOUBLING = """
  rnn:
    type: loop
    over: {x_t: x}
    state: {h: {size: [], next: new}}
    body: {new: 2 * h + x_t, twice: 2 * new}"""


@engines
def test_by_a_node_inside_a_loop(project, engine):
    wanted = {
        "grad(rnn.h, rnn.new)": [[4, 2, 1]],
        "grad(rnn.h, rnn.new[0])": [4],
        "grad(rnn.h**2, rnn.new)": [[88, 44, 22]],
        "grad(rnn.twice, rnn.new)": [[14, 6, 2]],
        "grad(grad(rnn.h**2, rnn.new)[0], rnn.new)": [[32, 16, 8]],
        "grad(grad(rnn.h**2, rnn.new)[0], x)": [[32, 16, 8]],
        "grad(rnn.h, rnn.twice)": [[0, 0, 0]],
    }
    check(project, DOUBLING, [[1, 2, 3]], wanted, engine)


def test_by_a_loop_itself_and_by_steps_that_a_row_does_not_take(project):
    model = """
  rnn:
    type: loop
    over: {x_t: x}
    lengths: x[0]
    reverse: true
    state: {h: {size: [], next: new}}
    body: {new: 2 * h + x_t}"""
    wanted = dict.fromkeys(["grad(rnn.h, rnn.new)", "grad(rnn.h, rnn)"], ((1, 2, 0), (1, 2, 4)))
    check(project, model, [[2, 0, 0], [3, 0, 0]], wanted)


def test_by_a_node_of_a_case_or_a_clone(project):
    model = """
  route:
    type: switch
    from: x[0]
    cases:
      up: {when: input > 0, body: {a: 2 * input, b: a**2}}
      down: {body: {b: input}}
  each: {type: clone, from: x, body: {a: 2 * input, b: a**3}}"""
    wanted = {"grad(route, route.up.a)": [12, 0], "grad(each, each.a)": [[108, 12], [12, 48]]}
    check(project, model, [[3, 1], [-1, 2]], wanted)


def test_training_passes_through_a_derivative_by_an_inner_node(project):
    project.data(x=[[1.0, 2, 3]])
    model = "\n  w: {type: param, init: 2}" + DOUBLING.replace("2 * h", "w * h")
    run = project.train(f"{DATA}{STEP}model:{model}\nloss: sum(grad(rnn.h, rnn.new))")
    assert run.tensors["w"] == 2 - 5  # the loss is w**2 + w + 1


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("  g: ^grad(x**2, 2 * x)", "not by a formula"),
        ("  first: x[0]\n  g: ^grad(x[0]**2, first)", "without reading that node"),
    ],
)
def test_a_derivative_that_would_be_zero_by_accident_is_refused(project, nodes, words):
    project.data(x=[[3.0, 5]])
    assert words in project.marked_error(f"{DATA}model:\n{nodes}\noutputs: {{g: g}}\n").message


@engines
def test_the_side_that_is_not_taken_has_no_derivative(project, engine):
    wanted = {
        "grad(where(x > 0, sqrt(x), 0), x)": [0, 0, 0.25],
        "grad(grad(where(x > 0, sqrt(x), 0), x), x)": [0, 0, -1 / 32],
        "grad(where(x > 0, x * log(x), x), x)": [1, 1, math.log(4) + 1],
        "grad(where(x == 0, 1, sin(x) / x), x)": [
            math.sin(1) - math.cos(1),
            0,
            math.cos(4) / 4 - math.sin(4) / 16,
        ],
        "grad(where(x > 0, x**1.5, 0), x)": [0, 0, 3],
        "grad(where(x < 1, exp(1000 * x), x), x)": [0, 1000, 1],
        "grad(where(x > 0, tanh(root) * 0 + root, 0), x)": [0, 0, 0.25],
        "grad(where(x > 0, sum(softmax(stack(root, root)) * root), 0), x)": [0, 0, 0.25],
        "grad(where(x > 0, max(stack(root, 0)), 0), x)": [0, 0, 0.25],
        "grad(maximum(log(abs(x)), -5), x)": [-1, 0, 0.25],
        "grad(stack(x, root)[0], x)": [1, 1, 1],
        "grad(sqrt(relu(x)), x)": [0, 0, 0.25],
    }
    check(project, "\n  root: sqrt(x)", [-1, 0, 4], wanted, engine)


@engines
def test_a_layer_on_the_side_that_is_not_taken_trains(project, engine):
    project.data(x=[[-1.0], [4]])
    model = """
  w: {type: param, init: 1}
  out: {type: dense, from: sqrt(w * x), units: 1, init: 3, bias: false}"""
    recipe = f"{DATA}{STEP}model:{model}\nloss: where(x > 0, out, 0)"
    tensors = project.train(recipe, f"engine={engine}").tensors
    assert (tensors["w"], tensors["out.weight"]) == (1 - 3, 3 - 2)


def test_the_side_that_is_not_taken_may_lie_in_a_loop_or_around_one(project):
    model = """
  inside:
    type: loop
    over: {x_t: x}
    state: {h: {size: [], next: "h + where(x_t > 0, sqrt(x_t), 0)"}}
    body: {a: x_t}
  around: {type: loop, over: {x_t: x}, body: {a: sqrt(x_t), b: a * a * a}}"""
    wanted = {
        "grad(inside.h, x)": [[0, 0, 0.25]],
        "grad(where(x > 0, around, 0), x)": [[0, 0, 3]],
    }
    check(project, model, [[-1, 0, 4]], wanted)


def test_a_nan_on_the_side_that_is_taken_stays(project):
    project.data(x=[-1.0, 4])
    recipe = (
        f"{DATA}{STEP}model: {{w: {{type: param, init: 1}}}}\nloss: where(x < 9, sqrt(w * x), 0)"
    )
    with pytest.raises(NncliError, match="is the first to become NaN"):
        project.train(recipe)


@engines
def test_functions_reach_their_limits(project, engine):
    x = np.array([-1e30, -1e9, -200, 200, 1e9, 1e30])
    ramp, step = np.maximum(x, 0), x > 0
    wanted = {"erf(x)": np.sign(x), "tanh(x)": np.sign(x), "sigmoid(x)": step}
    for name in ("gelu", "gelu_tanh", "silu", "softplus"):
        wanted |= {f"{name}(x)": ramp, f"grad({name}(x), x)": step}
    wanted |= {
        "norm(x * [3, 4])": 5 * abs(x),
        "norm([3, 4] / x)": 5 / abs(x),
        "grad(norm(x * [3, 4]), x)": 5 * np.sign(x),
        "logsumexp(stack(x, 0))": ramp,
        "binary_cross_entropy(x, 0)": ramp,
    }
    check(project, "\n  a: x", x, wanted, engine, "float32")
