"""These tests cover `inspect --trace`."""

import math

import numpy as np
import pytest

from nncli import api

LINE = """
    data:
      train: data.npz
      fields: {x: {type: number}, y: {type: number}}
    model:
      w: {type: param, shape: [], init: 2}
      b: {type: param, shape: [], init: 0}
      scaled: w * x
      fit: scaled + b
      unused: log(x)
    outputs: {y: fit}
    train: {steps: 1, batch: 3, shuffle: false}
"""
X, Y = np.array([0.0, 1, 2, -1]), np.array([1.0, 2, 1, 0])


@pytest.fixture(autouse=True)
def data(project):
    project.data(x=X, y=Y)


def parts_of(trace):
    return {part["path"]: part for part in trace["parts"]}


def summary(array):
    moments = {name: getattr(np, name)(array) for name in ("mean", "std", "min", "max")}
    return pytest.approx(moments | {"zeros": np.mean(array == 0), "non_finite": 0}, abs=1e-6)


@pytest.mark.parametrize("engine", ["numpy", "reference"])
@pytest.mark.parametrize("reduce", ["mean", "sum"])
@pytest.mark.parametrize(("rows", "taken"), [((), [0, 1, 2]), ([range(3, 4), range(1)], [3, 0])])
def test_values_and_gradients_are_the_derived_ones(opened, engine, reduce, rows, taken):
    trace = api.trace(opened(LINE, f"engine={engine}", f"train.reduce={reduce}"), rows=rows)
    x, parts = X[taken], parts_of(trace)
    error = 2 * x - Y[taken]
    slope = 2 * error / (len(taken) if reduce == "mean" else 1)
    assert trace["rows"] == taken
    assert trace["loss"] == pytest.approx(np.mean(error**2))
    assert parts["x"]["value"] == summary(x)
    assert parts["scaled"]["value"] == summary(2 * x)
    assert parts["scaled"]["gradient"] == summary(slope)
    assert parts["w"]["gradient"] == summary(slope @ x)
    assert parts["b"]["gradient"] == summary(slope.sum())


def test_what_is_not_finite_is_counted_and_the_rest_described(opened):
    unused = parts_of(api.trace(opened(LINE), rows=[range(4)]))["unused"]
    assert unused["value"]["non_finite"] == 2
    assert unused["value"]["max"] == pytest.approx(math.log(2))
    assert unused["gradient"] is None


@pytest.mark.parametrize("setting", ["train.freeze=w", "train.stop_gradient=fit"])
def test_no_gradient_shows_where_training_computes_none(opened, setting):
    parts = parts_of(api.trace(opened(LINE, setting, "outputs.y=fit + b")))
    assert [path for path, part in parts.items() if part["gradient"]] == ["b", "fit"]
    assert parts["w"]["frozen"] == ("freeze" in setting)


def test_it_is_the_first_training_step_and_changes_nothing(opened, project):
    body = "{norm: {type: batch_norm, from: 'stack(x, y)'}, drop: {type: dropout, rate: 0.5}}"
    sets = [f"model.fit={{type: block, body: {body}}}", "outputs.y=sum(fit)", "train.shuffle=true"]
    run = project.train(LINE, *sets)
    assert api.trace(opened(LINE, *sets))["loss"] == pytest.approx(run.log[0]["train"]["loss"])
    inspected = opened(run.folder)
    first = api.trace(inspected, selectors=["fit.norm"])
    assert parts_of(first)["fit.norm.num_batches_tracked"]["value"]["mean"] == 1
    assert "x" not in parts_of(first)
    assert api.trace(inspected, selectors=["fit.norm"]) == first


def test_gradients_inside_loops_and_cases_include_what_passes_through_the_state(opened):
    """Each of three steps doubles, so a step's result counts 4, 2 and 1 times."""
    cases = "{never: {when: x > 9, body: {k: input}}, all: {body: {half: h + w, k: 2 * half}}}"
    body = f"{{pick: {{type: switch, from: h, cases: {cases}}}}}"
    loop = f"model.fit={{type: loop, steps: 3, state: {{h: {{next: pick}}}}, body: {body}}}"
    parts = parts_of(api.trace(opened(LINE, loop, "outputs=null", "loss=fit.h"), rows=[range(1)]))
    assert parts["fit.h"]["gradient"] == summary(np.ones(1))
    assert parts["fit.pick"]["gradient"] == summary(np.array([4, 2, 1]))
    assert parts["fit.pick.all.half"]["gradient"] == summary(np.array([8, 4, 2]))
    assert parts["fit.pick.never.k"]["gradient"] is None
