"""A part of a saved model that no longer fits stops only the commands that need it."""

import numpy as np
import pytest

import nncli
from nncli import api
from nncli.api.generating import sample
from nncli.diagnostics import NncliError

RECIPE = """
data:
  train: data.npz
  fields: {x: number, path: number}
model:
  rate: {type: param, shape: 1, init: 0.5}
  walk:
    type: loop
    steps: 3
    state: {at: {init: x, next: moved}}
    body: {moved: "at + rate[0]"}
  critic: {type: dense, from: walk, units: 1}
  error: walk - path
outputs: {route: walk}
samples: {start: random_normal()}
loss: sum(error**2) + critic[0]**2
metrics: {far: max(walk - path)}
train: {steps: 1, freeze: [rate]}
engine: numpy
"""
LONGER = api.Overrides(["model.walk.steps=5"])
ROUTES = np.array([[1.0], [4.0]]) + 0.5 * np.arange(1, 6)


@pytest.fixture
def run(project):
    project.data(x=np.arange(6.0), path=np.arange(18.0).reshape(6, 3))
    return project.train(RECIPE).folder


@pytest.fixture
def new(project):
    """Rows without the column that only the loss reads."""
    return project.data("new.npz", x=[1.0, 4.0])


def test_a_loss_that_no_longer_fits_stops_only_the_scores(run, new):
    assert np.array_equal(api.predict(run, new, LONGER)["route"], ROUTES)
    loaded = nncli.load(run, settings={"model.walk.steps": 5})
    assert np.array_equal(loaded.predict({"x": [1, 4]})["route"], ROUTES)
    for refused in (
        loaded.evaluate,
        lambda: api.evaluate(run, None, LONGER),
        lambda: api.open_for_inspection(run, LONGER),
        lambda: loaded.predict(new, outputs={"a": "error"}),
        lambda: loaded.predict(new, outputs={"a": "critic"}),
    ):
        with pytest.raises(NncliError, match=r"(?s)in `error`.*no `critic.weight` of shape"):
            refused()


@pytest.mark.extended
def test_export_needs_only_the_outputs(project, run):
    import onnxruntime

    api.export_onnx(run, file := project.folder / "model.onnx", LONGER)
    (found,) = onnxruntime.InferenceSession(file).run(None, {"x": np.float32([1, 4])})
    assert np.array_equal(found, ROUTES)


@pytest.mark.parametrize("node", ["critic", "error"])
def test_outputs_that_no_longer_fit_stop_neither_expressions_nor_samples(project, run, new, node):
    run = project.train(RECIPE, f"outputs.other={node}").folder
    assert np.array_equal(api.predict(run, new, LONGER, outputs=["a=walk"])["a"], ROUTES)
    assert len(sample(run, 2, LONGER)["start"]) == 2
    with pytest.raises(NncliError, match="in `error`"):
        api.predict(run, new, LONGER)


@pytest.mark.parametrize("setting", ["model.wlak.steps=5", "loss=nothing", "model.critic.unit=2"])
def test_a_mistake_in_a_setting_is_never_skipped(run, new, setting):
    with pytest.raises(NncliError, match="--set"):
        api.predict(run, new, api.Overrides([setting]))


@pytest.mark.extended
def test_an_ensemble_needs_only_its_outputs(project, run, new):
    run = project.train(RECIPE, "data.split.folds=2", "parallel.workers=1").folder
    assert np.array_equal(api.predict(run, new, LONGER)["route"], ROUTES)
    with pytest.raises(NncliError, match="in `error`"):
        api.evaluate(run, None, LONGER)


@pytest.mark.parametrize("folds", [None, pytest.param(2, marks=pytest.mark.extended)])
def test_a_target_may_be_predicted_at_another_length(project, run, new, folds):
    sets = "outputs={path: walk, route: null}", f"data.split.folds={folds or 'null'}"
    run = project.train(RECIPE, *sets, "parallel.workers=1").folder
    assert np.array_equal(api.predict(run, new, LONGER)["path"], ROUTES)
    for refused in (
        lambda: api.predict(run, new, LONGER, interval=0.5),
        lambda: api.explain(run, new, LONGER),
        lambda: api.forecast(run, new, LONGER),
    ):
        with pytest.raises(NncliError, match=r"\[5\] does not fit a target of shape \[3\]"):
            refused()


def test_a_target_that_is_scaled_by_position_keeps_its_length(project, run, new):
    sets = "outputs.path=walk", "data.fields.path={type: number, normalize: standard}"
    with pytest.raises(NncliError, match="does not fit a target"):
        api.predict(project.train(RECIPE, *sets).folder, new, LONGER)
