"""These tests cover the Hessian's eigenvalues, as `inspect --curvature` finds them."""

import numpy as np
import pytest

from nncli import api
from nncli.diagnostics import NncliError
from nncli.inspection.curvature import leading_eigenvalues

LINE = """
    dtype: float64
    data: {train: data.npz, fields: {x: {type: number}, y: {type: number}}}
    model: {fit: {type: dense, from: x, units: 1}}
    outputs: {y: fit}
    train: {steps: 1}
"""
X = np.random.default_rng(0).normal(size=(40, 12)) * np.arange(1, 13)


@pytest.fixture(autouse=True)
def data(project):
    project.data(x=X, y=X[:, 0])


def of_least_squares(x):
    return pytest.approx(np.linalg.eigvalsh(2 * x.T @ x / len(x))[::-1][:5], rel=1e-6)


def test_least_squares_has_the_curvature_of_its_inputs(opened):
    found = api.curvature(opened(LINE))
    assert found["eigenvalues"] == of_least_squares(np.c_[X, np.ones(40)])
    assert (found["parameters"], found["rows"]) == (13, list(range(40)))


def test_selectors_freezing_and_rows_narrow_it(opened):
    found = api.curvature(opened(LINE), selectors=["fit.weight"], rows=[range(20)])
    assert found["eigenvalues"] == of_least_squares(X[:20])
    frozen = api.curvature(opened(LINE, "train.freeze=fit.weight"))
    assert frozen["eigenvalues"] == pytest.approx([2])
    with pytest.raises(NncliError, match="no curvature"):
        api.curvature(opened(LINE, "train.freeze=fit.weight"), selectors=["fit.weight"])


def test_it_is_exact_through_a_loop_a_switch_and_a_total_over_rows(opened, project):
    """Rows give w**3 and -w**2, so the loss is (w**3 - w**2)**2 / 4."""
    project.data(x=[3.0, 2.0])
    recipe = """
        dtype: float64
        data: {train: data.npz, fields: {x: {type: number}}}
        model:
          w: {type: param, shape: [], init: 2}
          pow: {type: loop, steps: 4, lengths: x, state: {h: {init: 1, next: k}}, body: {k: h * w}}
          signed:
            type: switch
            from: pow.h
            cases: {up: {when: x > 2, body: {k: input}}, down: {body: {k: -input}}}
        loss: mean_rows(signed)**2
    """
    found = api.curvature(opened(recipe, "train.steps=1"))
    assert found["eigenvalues"] == pytest.approx([(30 * 2**4 - 40 * 2**3 + 12 * 2**2) / 4])
    assert found["loss"] == pytest.approx(4)


def test_repeated_and_negative_eigenvalues_are_found():
    diagonal = np.r_[-9, 7, 7, 7, 3, np.linspace(-2, 2, 500)]
    found = leading_eigenvalues(lambda x: diagonal * x, len(diagonal), np.random.default_rng(0))
    assert found.eigenvalues == pytest.approx([-9, 7, 7, 7, 3], abs=1e-5)
    assert max(found.errors) < 1e-3


def test_a_loss_without_curvature_has_zeros(opened):
    assert api.curvature(opened(LINE, "loss=fit"))["eigenvalues"] == [0] * 5


def test_it_is_of_the_stage_asked_for_when_a_later_one_has_copies(opened):
    """With a weight each, the Hessian is 2 x x' / 12**2, where x is a row; shared, x is summed."""
    sets = [
        "model.fit={type: clone, from: x, body: {w: {type: param, init: 1}, p: w * input}}",
        "outputs.y=mean(fit)",
        "train.stages={shared: {}, apart: {copies: {fit: true}}}",
    ]
    for stage, x in {"shared": X.sum(axis=1, keepdims=True), "apart": X}.items():
        found = api.curvature(opened(LINE, *sets, stage=stage))
        assert found["eigenvalues"] == of_least_squares(x / 12)
