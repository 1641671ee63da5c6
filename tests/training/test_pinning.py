"""A column that never varied is pinned where a weight acts on it, and nowhere else."""

from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose
from safetensors.numpy import save_file

from nncli import api

RECIPE = """
data:
  train: data.npz
  fields: {a: {type: number}, fee: {type: number}, days: {type: number}, truth: {type: number}}
model:
  rate: {type: dense, from: "stack(a, fee)", units: 1}
outputs: {total: "rate[0] * days"}
loss: (rate[0] * days - 1)**2
metrics: {mean_truth: truth}
train: {steps: 2}
"""


def rows(project, name="data.npz", **columns):
    usual = {"a": [0.0, 1.0], "fee": [5.0, 5.0], "days": [1.0, 1.0], "truth": [0.0, 0.0]}
    return project.data(name, **usual | columns)


def total(run, a, fee):
    return run.tensors["rate.weight"][0] @ [a, fee] + run.tensors["rate.bias"][0]


def test_only_a_field_that_a_weight_acts_on_is_pinned(project):
    rows(project)
    new = rows(project, "new.npz", a=[1.0, 1.0], fee=[5.0, 250000.0], days=[1, 3], truth=[2, 4])
    run = project.train(RECIPE, "data.valid=new.npz")
    assert_allclose(
        api.predict(run.folder, new)["total"], total(run, 1, 5) * np.array([1, 3]), 1e-5
    )
    for data in (new, None):
        assert api.evaluate(run.folder, data)["metrics"]["mean_truth"] == 3


def test_a_column_that_varies_in_a_later_stage_counts(project):
    rows(project)
    rows(project, "later.npz", a=[2.0, 3.0], fee=[6.0, 7.0])
    new = rows(project, "new.npz", a=[1.0, 1.0], fee=[5.5, 6.5])
    stages = "train: {stages: {one: {steps: 1}, two: {steps: 1, data: {train: later.npz}}}}"
    recipe = project.recipe(RECIPE.replace("train: {steps: 2}", stages))
    run = project.train(Path(recipe), "data.valid=new.npz")
    expected = [total(run, 1, 5.5), total(run, 1, 6.5)]
    assert_allclose(api.predict(run.folder, new)["total"], expected, 1e-5)


def test_imported_weights_keep_all_their_inputs(project):
    rows(project)
    weights = {"rate.weight": np.float32([[2, 3]]), "rate.bias": np.float32([0])}
    save_file(weights, "w.safetensors")
    run = project.train(RECIPE, "load=w.safetensors", "train.steps=0")
    new = rows(project, "new.npz", a=[1.0, 1.0], fee=[5.0, 10.0])
    assert api.predict(run.folder, new)["total"].tolist() == [17, 32]


def test_a_field_to_which_a_weight_is_only_added_keeps_its_values(project):
    rows(project)
    run = project.train(RECIPE.replace("rate[0] * days", "days + rate.bias[0]"))
    new = rows(project, "new.npz", days=[1.0, 3.0])
    assert_allclose(np.diff(api.predict(run.folder, new)["total"]), [2], 1e-5)
