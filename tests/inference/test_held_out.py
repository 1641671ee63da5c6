"""A model knows which rows it was trained on, and no later score passes them off as held out."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from nncli import api
from nncli.diagnostics import NncliError

RECIPE = """
data:
  train: data.npz
  split: {valid: 0.25}
  fields: {x: {type: number}, y: {type: category}}
model: {hidden: {type: dense, from: x, units: 3}, logits: {type: dense, units: 2}}
outputs: {y: logits}
train: {steps: 2}
"""


def write(project, rows, seed=0, name="data.npz"):
    x = np.random.default_rng(seed).normal(size=(rows, 5))
    return project.data(name, x=x[:, 1:], y=x[:, 0] > 0)


@pytest.mark.parametrize("rows", [80, 8000], ids=["every row", "a sample of the rows"])
def test_the_model_file_alone_notices_a_split_made_anew(project, rows):
    write(project, rows)
    run = project.train(RECIPE)
    model = Path(shutil.copy(run.folder / "model.safetensors", "alone.safetensors"))
    assert model.stat().st_size < 25_000
    assert api.evaluate(model)["metrics"] == run.summary["metrics"]["valid"]
    with pytest.raises(NncliError, match="valid split is not held out"):
        api.evaluate(model, None, api.Overrides(["seed=1"]))
    write(project, rows + 1)
    project.data(**{name: x[::-1] for name, x in np.load("data.npz").items()})
    with pytest.raises(NncliError, match="valid split is not held out"):
        api.evaluate(model)
    assert api.evaluate(model, split="train")["rows"] > rows / 2
    write(project, rows)
    project.data(
        **{
            name: x[::-1].round(3) if name == "x" else x[::-1]
            for name, x in np.load("data.npz").items()
        }
    )
    with pytest.raises(NncliError, match="valid split is not held out"):
        api.evaluate(model)
    assert api.evaluate(model, project.folder / "data.npz")["rows"] == rows


@pytest.mark.parametrize("source", ["first", "first/checkpoint.safetensors"])
def test_load_refuses_rows_that_the_run_trained_on(project, source):
    write(project, 80)
    project.train(RECIPE, out="first")
    assert not project.errors(RECIPE, f"load={source}")
    (error,) = project.errors(RECIPE, f"load={source}", "seed=1")
    assert "valid split is not held out" in error.message
    assert "first" in error.message


def test_load_follows_a_column_that_was_renamed(project):
    columns = dict(np.load(write(project, 80)))
    project.train(RECIPE, out="first")
    project.data(x=columns["x"][::-1], label=columns["y"][::-1])
    (error,) = project.errors(RECIPE, "load=first", "data.fields.y.column=label")
    assert "valid split is not held out" in error.message


def test_the_rows_of_a_loaded_run_are_remembered_by_the_next(project):
    write(project, 80), write(project, 80, seed=1, name="other.npz")
    project.train(RECIPE, out="first")
    project.train(RECIPE, "load=first", "data.train=other.npz", out="second")
    assert not project.errors(RECIPE, "load=second")
    (error,) = project.errors(RECIPE, "load=second", "seed=1")
    assert "not held out" in error.message


def test_pretraining_without_the_targets_is_not_a_leak(project):
    write(project, 80)
    unlabelled = ("data.split=null", "data.fields.y=null", "outputs=null", "loss=square(hidden)")
    project.train(RECIPE, *unlabelled, out="first")
    assert not project.errors(RECIPE, "load=first")


def test_a_later_stage_cannot_hold_out_what_an_earlier_one_trained_on(project):
    write(project, 80)
    stages = "train.stages={{one: {{}}, two: {{data: {{split: {}}}}}}}".format
    (error,) = project.errors(RECIPE, stages("{valid: 0.5}"))
    assert "the stage `one` trained on 50% of its rows" in error.message
    assert not project.errors(RECIPE, stages("{valid: 0.1}"))
    assert not project.errors(RECIPE, stages("{valid: 0}"))


@pytest.mark.slow
def test_resume_notices_a_change_in_any_row_of_large_data(project):
    x = np.ones((9, 1 << 20), np.uint8)
    project.data(x=x, y=np.arange(9) % 2)
    sets = ["data.split=null", "model.hidden.from=x[:2]", "train.batch=1", "engine=numpy"]
    run = project.train(RECIPE, *sets)
    x[1::2, -1] = 0
    project.data(x=x, y=np.arange(9) % 2)
    with pytest.raises(NncliError, match="cannot resume: the data differs"):
        api.train(Path("net.yaml"), api.Overrides(sets), out=run.folder, resume=True)
