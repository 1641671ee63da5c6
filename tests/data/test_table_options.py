"""These tests check the options of fields that tables need, against values worked out by hand."""

from pathlib import Path

import numpy as np
import pytest

import nncli
from nncli.data.statistics import bin_edges


def encoder_of(project, csv, field, model="{out: x}"):
    """Return a function from new rows and an expression to what the model sees."""
    Path("rows.csv").write_text(csv)
    recipe = f"data: {{train: rows.csv, fields: {{x: {field}}}}}\nmodel: {model}\n"
    run = nncli.load(project.train(recipe + "outputs: {out: out}").folder)
    return lambda rows, expression: run.predict(rows, outputs={"seen": expression})["seen"]


@pytest.mark.filterwarnings("ignore::nncli.NncliWarning")
def test_robust_scaling_goes_by_the_quartiles_and_bounds_a_wild_cell(project):
    seen = encoder_of(project, "a\n1\n2\n3\n4\n1000", "{type: features, normalize: robust}")
    # The median is 3, the quartiles are 2 apart, and a tenth of the range is 99.9.
    scaled = (np.array([3, 5, -1, 1099.9, -98.9]) - 3) / 2 * 1.35
    found = seen({"a": [3, 5, -1, 1e30, -1e30]}, "x[0]")
    np.testing.assert_allclose(found, scaled / np.sqrt(1 + scaled**2 / 9), rtol=1e-6)


def test_flags_mark_blank_numbers_and_give_a_blank_text_its_own_label(project):
    csv = "a,b,c\n1,1,p\n3,2,\n,3,q"
    seen = encoder_of(project, csv, "{type: features, flags: true}")
    rows = {"a": [None, 3], "b": [2, 2], "c": ["p", None]}
    assert seen(rows, "x").tolist() == [[0, 1, 0, 1, 0, 0], [1, 0, 0, 0, 0, 1]]


@pytest.mark.filterwarnings("ignore::nncli.NncliWarning")
def test_quantiles_are_linear_between_the_edges_and_constant_beyond(project):
    csv = "a,flag\n" + "".join(f"{n**2},{n % 2}\n" for n in range(9))
    seen = encoder_of(project, csv, "{type: features, bins: 4}")  # the edges are 0, 4, 16, 36, 64
    rows = {"a": [-5, 2, 16, 50, 1e9], "flag": [0, 1, 0, 1, 0]}
    assert seen(rows, "x.quantiles").tolist() == [[0], [0.125], [0.5], [0.875], [1]]


def test_a_frequent_value_leaves_bins_for_the_others():
    values = np.concatenate([np.zeros(9000), np.arange(1.0, 1001)])
    (edges,) = bin_edges(values, np.arange(len(values)), 10)
    assert (edges[0], edges[-1]) == (0, 1000)
    assert len(edges) >= 9 and np.diff(edges).max() < 200


@pytest.mark.filterwarnings("ignore::nncli.NncliWarning")
def test_a_column_of_many_labels_is_embedded_and_an_unseen_one_gets_its_mean(project):
    csv = "few,many,more\nu,a,p\nv,b,q\nu,c,r\nv,c,"
    model = "{out: {type: embedding, from: x.labels, units: 2}}"
    seen = encoder_of(project, csv, "{type: features, one_hot: 2}", model)
    rows = {"few": [*"uvuvu"], "many": [*"abcc", "new"], "more": [*"pqr", None, "new"]}
    assert seen(rows, "x").shape == (5, 2)
    assert seen(rows, "x.labels").tolist() == [[0, 3], [1, 4], [2, 5], [2, 6], [7, 7]]
    vectors = seen(rows, "out")
    np.testing.assert_allclose(vectors[4], vectors[:4].mean(0), atol=1e-6)


def test_a_category_can_take_a_blank_as_a_label(project):
    seen = encoder_of(project, "x,z\nb,1\n,2\na,3", "{type: category, blank: true}")
    assert seen({"x": ["a", None, "b"]}, "x").tolist() == [0, 2, 1]


LOG = """
data:
  train: data.npz
  fields: {x: {type: number}, y: {type: number, log: true, normalize: standard}}
model: {a: {type: param}, b: {type: param}}
outputs: {y: a * x + b}
train: {steps: 10, batch: all, optimizer: lbfgs}
dtype: float64
"""


@pytest.mark.parametrize("shift", [0, 1])
def test_a_log_target_is_learned_as_its_logarithm_and_predicted_in_its_units(project, shift):
    x = np.arange(6.0)
    project.data(x=x, y=np.exp(x / 2) - shift)  # with the shift, the first is 0
    run = nncli.load(project.train(LOG).folder)
    np.testing.assert_allclose(run.predict({"x": [2.5]})["y"], np.exp(1.25) - shift, rtol=1e-6)
    assert run.evaluate()["y.rmse"] < 1e-5


def test_a_negative_cell_has_no_logarithm(project):
    project.data(x=[1.0, 2, 3], y=[1.0, -4, 2])
    (error,) = project.errors(LOG)
    assert "row 1" in error.message and "has no logarithm" in error.message


def test_a_model_cannot_read_its_target_through_the_quantiles(project):
    project.data(a=np.arange(9.0), y=np.arange(9.0) ** 2)
    recipe = """
    data:
      train: data.npz
      split: {valid: 0.3}
      fields: {x: {type: features, columns: [a, y], bins: 4}, y: {type: number}}
    model: {out: {type: dense, from: x.quantiles, units: 1}}
    outputs: {y: out}
    train: {epochs: 1}
    """
    (error,) = project.errors(recipe)
    assert "`y`" in error.message and "`x`" in error.message
