"""These tests cover `inspect --gradcheck`."""

import numpy as np
import pytest

from nncli import api
from nncli.diagnostics import NncliError

NET = """
    dtype: float64
    data:
      train: data.npz
      fields: {x: {type: number}, y: {type: category, classes: 3}}
    model:
      conv: {type: conv, filters: 2, kernel: 3}
      norm: {type: batch_norm, activation: relu}
      pool: {type: max_pool, size: 2}
      flat: {type: flatten}
      dead: {type: dense, units: 4, init: 0, bias: false, activation: relu}
      drop: {type: dropout, rate: 0.2}
      head: {type: dense, units: 3}
    outputs: {y: head}
    train: {steps: 1}
"""
KINKED = """
    dtype: float64
    data:
      train: data.npz
      fields: {x: {type: number}}
    model:
      w: {type: param, shape: [], init: 1}
    train: {steps: 1}
"""


@pytest.fixture(autouse=True)
def data(project):
    images = np.random.default_rng(0).normal(size=(6, 8, 8, 1))
    images[:, :4] = 0  # a plain background makes ties in the pool
    project.data(x=images, y=[0, 1, 2] * 2)


def by_node(check, key):
    return {each["path"].partition(".")[0]: each[key] for each in check["tensors"]}


@pytest.mark.parametrize("engine", ["reference", "numpy", "fused"])
def test_right_gradients_pass_despite_ties_kinks_and_dropout(opened, engine):
    if engine == "fused":
        pytest.importorskip("llvmlite")
    check = api.check_gradients(opened(NET, f"engine={engine}"))
    assert check["passed"] and check["engine"] == engine
    assert [each["status"] for each in check["tensors"]] == ["ok"] * 7
    assert not any(each["cut"] for each in check["tensors"])


def test_a_kink_within_the_first_step_is_stepped_inside_of(opened):
    inspected = opened(KINKED, "loss=w + abs(w - stop_gradient(w) + 3e-6)")
    [tensor] = api.check_gradients(inspected)["tensors"]
    assert (tensor["status"], tensor["norm"]) == ("ok", pytest.approx(2))


def test_stop_gradient_is_checked_as_written_and_reported(opened):
    [tensor] = api.check_gradients(opened(KINKED, "loss=w * stop_gradient(w)"))["tensors"]
    assert (tensor["status"], tensor["cut"]) == ("ok", True)
    assert tensor["norm"] == pytest.approx(1, abs=0.01)  # the whole slope is 2


def test_tensors_without_a_gradient_say_why(opened):
    check = api.check_gradients(opened(NET, "train.freeze=conv", "train.stop_gradient=dead"))
    statuses = {"conv": "frozen", "norm": "no gradient", "dead": "ok", "head": "ok"}
    assert check["passed"] and by_node(check, "status") == statuses


def test_a_gradient_that_is_nan_fails(opened):
    check = api.check_gradients(opened(KINKED, "loss=sqrt(w * 0)"))
    assert not check["passed"]


def test_selectors_and_rows_narrow_it(opened):
    check = api.check_gradients(opened(NET), selectors=["*.bias"], rows=[range(1, 3)])
    assert [each["path"] for each in check["tensors"]] == ["conv.bias", "norm.bias", "head.bias"]
    assert check["passed"] and check["rows"] == [1, 2]


def test_float32_is_refused(opened):
    with pytest.raises(NncliError, match="float64"):
        api.check_gradients(opened(NET, "dtype=float32"))


@pytest.mark.parametrize(
    "setting",
    [
        "model.run.truncate=2",
        "model.run.body.new=tanh(mix) * stop_gradient(h + 1)",
        "train.stop_gradient=run.mix",
    ],
)
def test_a_cut_inside_a_loop_is_checked_as_written(opened, setting):
    recipe = """
        dtype: float64
        data: {train: data.npz, fields: {x: {type: number}, y: {type: category, classes: 3}}}
        model:
          run:
            type: loop
            over: {x_t: "x[:, :, 0]"}
            lengths: 5 + y
            state: {h: {size: 3, next: new}}
            body: {mix: {type: dense, from: "concat(x_t, h)", units: 3}, new: tanh(mix)}
        outputs: {y: run.h}
        train: {steps: 1}
    """
    check = api.check_gradients(opened(recipe, setting))
    assert [(each["status"], each["cut"]) for each in check["tensors"]] == [("ok", True)] * 2
