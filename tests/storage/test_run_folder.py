"""These tests cover the files of a run folder."""

import signal

import numpy as np
import pytest

from nncli import api
from nncli.diagnostics import NncliError
from nncli.training.events import Evaluated

LIBRARY = """
vars: {width: 3, rate: 1e-2}
blocks:
  unused: {body: {a: input}}
  gain: {inputs: [], body: {w: {type: param, init: 1}}}
  residual:
    args: {width: 2 * $width, act: tanh, shift: null}
    body:
      inner: {type: dense, units: $width, activation: $act}
      drop: {type: dropout, rate: 0.2}
      outer: {type: dense, units: $x.size}
      gain: {type: gain}
      sum: input + gain * outer + $shift ** 2
train: {optimizer: {type: adamw, lr: $rate}, schedule: {type: cosine, warmup: 2}}
"""
RECIPE = """
include: library.yaml
seed: 7
vars: {sizes: {size: mean(abs(tower))}}
data:
  train: ta$$ble.csv
  split: {valid: 0.25}
  fields:
    x: {type: number, columns: [a, b], normalize: standard}
    y: {type: category, classes: ["1e3", "08", no, 010]}
model:
  tower: {type: residual, repeat: 2, shift: -1}
  net: {type: block, body: {0: {type: batch_norm}, 10: {type: dense, units: $width + 1}}}
outputs: {y: net.10}
metrics: $sizes
load: {source: start.safetensors, rename: {1.10: net.10.bias}}
train:
  epochs: 2
  batch: 8
  freeze: [tower.0]
  stages:
    1: {steps: 3, freeze: [], lr_scale: {net.10: 2, net: 0.5}, metrics: {size: null}}
    02: {loss: target_loss + $rate * sum(tower**2), optimizer: sgd, metrics: {one: 1}}
    last: {data: {train: other.csv, split: {valid: 0.5}}, reset: "*.bias", monitor: y.f1}
parallel: {shards: 2}
"""
SMALL = """
data: {train: data.npz, fields: {x: {type: number}}}
model: {w: {type: param, shape: 4, init: 5}}
loss: w * x
outputs: {out: w * x}
train: {epochs: 2}
"""
LABELS = ["1e3", "08", "no", "010"]


@pytest.fixture
def run(project):
    project.data(x=[1.0, 2.0])
    return project.train(SMALL)


def test_a_runs_recipe_trains_the_same_run_from_anywhere(project, monkeypatch):
    random = np.random.default_rng(0)
    for name in ("ta$ble.csv", "other.csv"):
        rows = (f"{random.normal()},{random.normal()},{label}\n" for label in LABELS * 6)
        (project.folder / name).write_text("a,b,y\n" + "".join(rows))
    project.recipe(LIBRARY, "library.yaml")
    project.weights({"1.10": np.ones(4)})
    first = project.train(RECIPE, "vars.rate=0.02")
    monkeypatch.chdir(first.folder)
    second = project.train(first.folder / "recipe.yaml", out="second")
    for name in ("recipe.yaml", "model.safetensors"):
        assert (first.folder / name).read_bytes() == (second.folder / name).read_bytes()
    assert [record["valid"] for record in first.log] == [record["valid"] for record in second.log]
    columns = api.predict(second.folder, project.folder / "other.csv", probabilities=True)
    assert list(columns) == ["y", *(f"y_probability_{label}" for label in LABELS)]


def test_the_model_file_alone_predicts(project, run):
    alone = (run.folder / "model.safetensors").rename(project.folder / "alone.safetensors")
    (project.folder / "data.npz").unlink()
    out = api.predict(alone, project.data("new.npz", x=[2.0]))["out"]
    assert out[0] == pytest.approx([2 * (5 - 2e-3)] * 4)  # each step of Adam is its rate


def test_a_run_is_never_overwritten(project, run):
    assert (run.folder.name, project.train(SMALL).folder.name) == ("net", "net-2")
    before = (run.folder / "model.safetensors").read_bytes()
    with pytest.raises(NncliError, match="holds a run already"):
        project.train(SMALL, "seed=1", out=run.folder)
    assert (run.folder / "model.safetensors").read_bytes() == before


def test_an_invalid_recipe_leaves_no_folder(project):
    with pytest.raises(NncliError):
        project.train(SMALL, out="run")
    assert not (project.folder / "run").exists()


def test_a_signal_ends_the_run_after_a_whole_step_and_saves_it(project):
    def interrupt(event):
        if isinstance(event, Evaluated) and event.record["step"] == 3:
            signal.raise_signal(signal.SIGINT)

    project.data(x=[1.0])
    overrides = api.Overrides(["train.stages={one: {epochs: 9}, two: {}}"])
    summary = api.train(project.recipe(SMALL), overrides, callback=interrupt)
    assert (summary["steps"], summary["signal"]) == (3, signal.SIGINT)
    assert api.evaluate(project.folder / summary["run"])["metrics"]["loss"] == pytest.approx(4.997)
