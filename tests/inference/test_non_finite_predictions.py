"""A NaN or an infinity never becomes a class or a result."""

import numpy as np
import pytest

import nncli

RECIPE = """
data: {train: data.npz, fields: {x: {type: number}, y: {type: category}}}
model:
  logits: sqrt(x) * arange(2)
outputs: {y: logits}
"""
ROWS = {"x": [4.0, -1.0, 9.0, -2.0]}


@pytest.fixture
def folder(project):
    project.data(x=[1.0, 4.0], y=["a", "b"])
    return project.train(RECIPE).folder


@pytest.mark.parametrize("engine", ["numpy", "fused", "reference"])
@pytest.mark.parametrize("probabilities", [False, True])
def test_nan_logits_name_their_row(folder, engine, probabilities):
    run = nncli.load(folder, settings={"engine": engine})
    with pytest.raises(nncli.NncliError, match=r"`y` on row 1 .* and 1 other row"):
        run.predict(ROWS, probabilities=probabilities)
    with pytest.raises(nncli.NncliError, match="`c` on row 1 "):
        run.predict(ROWS, outputs={"c": "argmax(logits)"})


@pytest.mark.parametrize("output", ["1 / (x + 1)", "log(x)", "sqrt(x) > 1"])
def test_any_other_output_must_be_finite(folder, output):
    run = nncli.load(folder, settings={"outputs": {"y": None, "z": output}})
    with pytest.raises(nncli.NncliError, match="`z` on row 1 "):
        run.predict(ROWS)


def test_an_expression_shows_its_nan(folder):
    found = nncli.load(folder).predict(ROWS, outputs={"root": "sqrt(x)"})["root"]
    np.testing.assert_array_equal(found, [2, np.nan, 3, np.nan])


def test_minus_infinity_rules_a_class_out_and_plus_infinity_is_refused(folder):
    run = nncli.load(folder, settings={"model.logits": "log(arange(2)) * x"})
    found = run.predict({"x": [1.0]})
    assert (found["y"].tolist(), found["y_probability"].tolist()) == (["b"], [1])
    with pytest.raises(nncli.NncliError, match="row 1 "):
        run.predict({"x": [1.0, -1.0]})


def test_columns_that_share_a_label_do_not_hide_its_probability(project):
    project.data(a=["no", "yes"], b=["no", "yes"])
    run = nncli.load(
        project.train("""
        data: {train: data.npz, fields: {y: {type: category, columns: [a, b]}}}
        model: {logits: "log(1.0 + arange(4)) * ones(2)[:, None] + 0 * y[:, None]"}
        outputs: {y: logits}
        """).folder
    )
    found = run.predict({"a": ["no"], "b": ["no"]}, probabilities=True)
    np.testing.assert_allclose(found["y_probability_no"], [[0.1 + 0.3] * 2], rtol=1e-5)


@pytest.mark.parametrize("engine", ["numpy", "reference"])
def test_a_nan_in_a_hidden_argmax_is_refused(folder, engine):
    logits = "1.0 * one_hot(argmax(sqrt(x) * arange(2)), 2)"
    run = nncli.load(folder, settings={"model.logits": logits, "engine": engine})
    assert run.predict({"x": [4.0]})["y"].tolist() == ["b"]
    with pytest.raises(nncli.NncliError, match=r"`y` on row 1 .* and 1 other row"):
        run.predict(ROWS)


@pytest.mark.parametrize(
    "root",
    [
        "where(x > 0, sqrt(x), 0)",
        "where(sqrt(x) > 0, sqrt(x), 0)",
        "where(x > 0, 1.0 * argmax(sqrt(x) * arange(2)), 0)",
    ],
)
def test_a_guarded_nan_is_not_an_error(folder, root):
    run = nncli.load(folder, settings={"model.logits": f"({root} - 0.5) * arange(2)"})
    assert run.predict(ROWS)["y"].tolist() == ["b", "a", "b", "a"]
