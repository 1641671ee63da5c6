"""These tests fit layers on difficult data, such as blank targets and tiny classes."""

import numpy as np
import pytest

from nncli import api
from nncli.diagnostics import NncliError

random = np.random.default_rng(0)
X = np.cumsum(random.normal(size=(60, 3)), axis=0)
LABEL = np.arange(60) % 3


def recipe(model, dtype="float64"):
    fields = {"x": {"type": "number"}, "label": {"type": "category"}}
    return {"dtype": dtype, "data": {"train": "data.npz", "fields": fields}, "model": model}


def output(project, x, layer):
    path = project.data(x=x, label=LABEL)
    run = project.train(recipe({"out": layer}))
    return api.predict(run.folder, path, outputs=["out"])["out"]


def refusal(project, model, x=X, label=LABEL, dtype="float64"):
    project.data(x=x, label=label)
    with pytest.raises(NncliError) as caught:
        project.train(recipe(model, dtype), out="run")
    assert not (project.folder / "run").exists()
    (error,) = caught.value.diagnostics
    assert error.span and error.help
    return error.message


@pytest.mark.parametrize(
    "layer",
    [
        {"type": "sfa"},
        {"type": "fda", "target": "label"},
        {"type": "gaussian", "target": "label"},
        {"type": "ridge", "target": "label", "alpha": 0},
    ],
    ids=lambda layer: layer["type"],
)
def test_constant_and_duplicate_columns_and_scales_change_nothing(project, layer):
    wider = np.column_stack([X * [1e-8, 1, 1e6], np.full(60, 0.1), X[:, 1], X[:, 0] + X[:, 2]])
    found, expected = output(project, wider, layer), output(project, X, layer)
    np.testing.assert_allclose(abs(found), abs(expected), atol=1e-8)


def test_a_constant_column_standardizes_to_zero_and_is_not_a_component(project):
    x = np.column_stack([X, np.full(60, 0.1)])
    assert not output(project, x, {"type": "standardize"})[:, 3].any()
    white = output(project, x, {"type": "pca", "whiten": True})
    np.testing.assert_allclose(np.cov(white.T), np.eye(3), atol=1e-12)


@pytest.mark.parametrize(("dtype", "shift"), [("float64", 0), ("float32", 0), ("float32", 1e4)])
def test_too_low_a_rank_is_given(project, dtype, shift):
    x = np.column_stack([X[:, :2], X[:, 0] + X[:, 1]]) + shift
    message = refusal(project, {"slow": {"type": "sfa", "units": 3}}, x, dtype=dtype)
    assert message == "`slow` needs 3 units, but its input has rank 2"


def test_the_copy_with_too_low_a_rank_is_named(project):
    x = np.stack([X, X * [1, 1, 0]], axis=1)
    tiles = {"type": "clone", "copies": True, "body": {"a": {"type": "pca", "units": 3}}}
    assert refusal(project, {"tiles": tiles}, x).startswith("`tiles.1.a` needs 3 units")


def test_a_class_with_too_few_rows_is_named(project):
    label = ["rare"] * 2 + ["common"] * 58
    message = refusal(project, {"g": {"type": "gaussian", "target": "label"}}, label=label)
    assert message.startswith("`g` has too few rows of the class `rare`: 2 training rows")


@pytest.mark.parametrize(
    ("degree", "start"),
    [(9, "`wide` is too large for memory"), (4, "`slow` is too large for memory: the expansion")],
)
def test_an_expansion_too_large_for_memory_is_named(project, degree, start):
    model = {"wide": {"type": "expand", "degree": degree}, "slow": {"type": "sfa", "units": 1}}
    assert refusal(project, model, random.normal(size=(60, 100))).startswith(start)


def test_the_layer_without_an_inverse_is_named(project):
    body = {"wide": {"type": "expand"}, "few": {"type": "pca", "units": 2}}
    model = {"up": {"type": "block", "body": body}, "down": {"type": "inverse", "of": "up"}}
    assert "`down` cannot go back through `up.wide`" in refusal(project, model)


def test_numbers_that_are_not_finite_are_refused(project):
    message = refusal(project, {"p": {"type": "pca", "from": "log(x - 1000)"}})
    assert message.startswith("`p` gets numbers that are not finite")


def test_a_fitted_layer_in_a_loop_is_refused(project):
    body = {"p": {"type": "standardize", "from": "x"}}
    message = refusal(project, {"l": {"type": "loop", "steps": 2, "body": body}})
    assert message == "`l.p` is a fitted layer, which cannot be in a loop"


def test_rows_with_a_blank_target_are_left_out(project):
    y = X @ [1.0, -2.0, 3.0] + 4
    project.data(x=X, y=np.where(LABEL == 0, np.nan, y))
    tensors = project.train("""
        dtype: float64
        data: {train: data.npz, blanks: mask, fields: {x: {type: number}, y: {type: number}}}
        model: {line: {type: ridge, target: y, alpha: 0}}
        outputs: {y: line}
    """).tensors
    np.testing.assert_allclose([*tensors["line.weight"][0], *tensors["line.bias"]], [1, -2, 3, 4])


def test_posteriors_stay_finite_far_from_every_class(project):
    """Classes of variance 2 at -2 and 2 have the log odds 2 x, whose exponential overflows."""
    project.data(x=[[-3.0], [-1], [1], [3]], label=[0, 0, 1, 1])
    run = project.train(recipe({"out": {"type": "gaussian", "target": "label"}}))
    found = api.predict(run.folder, project.data("far.npz", x=[[1e4]]), outputs=["out"])["out"]
    assert found[0] == pytest.approx([-2e4, 0], abs=1e-3)


def test_fda_may_have_more_units_than_the_classes_separate(project):
    found = output(project, X, {"type": "fda", "target": "label", "units": 3})
    np.testing.assert_allclose(np.cov(found.T), np.eye(3), atol=1e-9)
    last_by_class = [found[label == LABEL, 2].mean() for label in range(3)]
    assert last_by_class == pytest.approx([0, 0, 0], abs=1e-9)
