"""A label that training never saw gets the average of those that it saw."""

import numpy as np
import pytest

from nncli import api

SHOPS = """
dtype: float64
data:
  train: data.npz
  fields: {shop: {type: category, unknown: true}, y: {type: number}}
model:
  vector: {type: embedding, from: shop, units: 3}
  out: {type: dense, units: 1}
outputs: {y: out}
train: {steps: 40, batch: all, optimizer: lbfgs}
"""


@pytest.mark.parametrize("sets", [[], ["model.vector=one_hot(shop, $shop.classes)"]])
def test_an_unseen_shop_gets_the_mean(project, sets):
    project.data(shop=["a", "a", "a", "b"], y=[90.0, 90, 90, 126])
    run = project.train(SHOPS, *sets)
    found = api.predict(run.folder, project.data("new.npz", shop=["a", "b", "new"]))
    np.testing.assert_allclose(found["y"], [90, 126, 99], atol=0.01)


def test_a_reserved_class_that_has_training_rows_keeps_its_own_vector(project):
    project.data(shop=["a", "a", "a", "b"], y=[90.0, 90, 90, 126])
    run = project.train(SHOPS, "data.fields.shop.classes=[a]")
    found = api.predict(run.folder, project.data("new.npz", shop=["a", "new"]))
    np.testing.assert_allclose(found["y"], [90, 126], atol=0.01)


def test_each_column_has_its_own_average(project):
    project.data(shop=["a", "a", "a", "b"], day=["x", "y", "x", "y"])
    recipe = """
    data:
      train: data.npz
      fields: {both: {type: category, columns: [shop, day], unknown: true}}
    model: {all: "one_hot(both, 5)", day: "one_hot(both[1], 5)"}
    outputs: {all: all, day: day}
    """
    new = project.data("new.npz", shop=["new"], day=["new"])
    found = api.predict(project.train(recipe).folder, new)
    assert found["all"].tolist() == [[[0.75, 0.25, 0, 0, 0], [0, 0, 0.5, 0.5, 0]]]
    assert found["day"].tolist() == [[0, 0, 0.5, 0.5, 0]]


def test_a_slice_in_a_loop_gets_the_average_too(project):
    project.data(shop=[["a", "a"], ["a", "b"]])
    recipe = """
    data: {train: data.npz, fields: {shop: {type: category, unknown: true}}}
    model: {each: {type: loop, over: {one: shop}, body: {vector: "one_hot(one, 3)"}}}
    outputs: {each: each}
    """
    found = api.predict(project.train(recipe).folder, project.data("new.npz", shop=[["b", "new"]]))
    assert found["each"].tolist() == [[[0, 1, 0], [0.75, 0.25, 0]]]


LISTED = ["data.fields.shop.unknown=false", "data.fields.shop.classes=[a, b, c]"]


def predicted_for_c(project, run):
    return api.predict(run.folder, project.data("new.npz", shop=["c"], other=["a"]))["y"].item()


@pytest.mark.filterwarnings("ignore:.*unseen text")
@pytest.mark.parametrize("field", ["category, classes: [a, b, c]", "tokens"])
def test_a_listed_class_or_a_word_without_training_rows_gets_the_mean(project, field):
    project.data(shop=["a", "a", "a", "b"], y=[90.0, 90, 90, 126])
    recipe = SHOPS.replace("category, unknown: true", field)
    run = project.train(recipe.replace("  out:", "  flat: reshape(vector, [3])\n  out:"))
    assert predicted_for_c(project, run) == pytest.approx(99, abs=0.01)


def test_a_loaded_table_keeps_the_vector_of_a_class_without_training_rows(project):
    project.data(shop=["a", "a", "a", "b"], y=[90.0, 90, 90, 126])
    project.weights({"vector.weight": [[0.0], [1.0], [2.0]]})
    sets = ["model.vector.units=1", "load=start.safetensors", "train.freeze=vector"]
    run = project.train(SHOPS, *LISTED, *sets)
    assert predicted_for_c(project, run) == pytest.approx(90 + 2 * 36, abs=0.01)


def test_a_loaded_run_still_gives_the_mean(project):
    project.data(shop=["a", "a", "a", "b"], y=[90.0, 90, 90, 126])
    first = project.train(SHOPS, *LISTED, out="first")
    project.data(shop=["a", "c"], y=[90.0, 0])
    sets = [f"load={{source: {first.folder}, preprocessing: true}}", "train.steps=0"]
    run = project.train(SHOPS, *LISTED, *sets)
    assert predicted_for_c(project, run) == pytest.approx(99, abs=0.01)


def test_a_later_stage_trains_a_class_that_the_first_lacks(project):
    project.data(shop=["a", "b"], y=[90.0, 126])
    project.data("later.npz", shop=["a", "b", "c"], y=[90.0, 126, 50])
    stages = "train.stages={first: {}, later: {data: {train: later.npz}}}"
    run = project.train(SHOPS, *LISTED, stages)
    assert predicted_for_c(project, run) == pytest.approx(50, abs=0.01)


def test_a_class_that_another_field_trains_in_a_shared_table_keeps_its_vector(project):
    project.data(shop=["a", "b", "a"], other=["a", "a", "c"], y=[2.0, 3, 11])
    sets = [
        "data.fields.other={type: category, like: shop}",
        "model.vector.units=1",
        "model.out={use: vector, from: other}",
        "outputs.y=vector + out",
    ]
    run = project.train(SHOPS, *LISTED, *sets)
    assert predicted_for_c(project, run) == pytest.approx(11, abs=0.01)
