"""These fixtures give folds and searches a small table, with a number and a class to predict."""

import json
from pathlib import Path

import numpy as np
import pytest

from nncli import api
from tests.parallel.conftest import start  # noqa: F401 (a fixture)

RECIPE = """
vars: {width: 4}
data:
  train: data.npz
  split: {folds: 3, test: 0.2}
  fields:
    x: {type: number, normalize: standard}
    size: {type: number, normalize: standard}
    kind: {type: category}
model:
  hidden: {type: dense, from: x, units: $width, activation: tanh}
  estimate: {type: dense, units: 1}
  logits: {type: dense, from: hidden, units: $kind.classes}
outputs: {size: estimate, kind: logits}
train: {epochs: 2, batch: 16, optimizer: {type: adam, lr: 0.03}}
engine: numpy
parallel: {workers: 1}
search:
  trials: 5
  space:
    train.optimizer.lr: {low: 1e-2, high: 0.3, log: true}
    vars.width: [2, 4, 8]
"""
WITHOUT_FOLDS = "data.split={folds: null, valid: 0.3}"


def made_up(rows=90):
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, 3))
    kind = np.where(x[:, 1] + random.normal(size=rows) > 0.5, "rare", "usual")
    return {"x": x, "size": 100 + 10 * x[:, 0] + 3 * random.normal(size=rows), "kind": kind}


@pytest.fixture
def columns(project):
    project.data(**(found := made_up()))
    return found


@pytest.fixture
def recipe(project, columns):
    return project.recipe(RECIPE)


def search(recipe, *sets, out="run", html=False, **options):
    return api.search(recipe, api.Overrides(sets), out=out and Path(out), html=html, **options)


def trials(run="run"):
    return list(map(json.loads, Path(run, "trials.jsonl").read_text().splitlines()))


def results(run="run"):
    """All of a run that must not depend on the workers or on interruptions."""
    summary = json.loads(Path(run, "summary.json").read_text())
    keys = ("trial", "state", "score", "settings", "steps")
    return {
        "model": Path(run, "model.safetensors").read_bytes(),
        "metrics": summary["metrics"],
        "trials": [[x[key] for key in keys] for x in trials(run)] if "trials" in summary else [],
    }


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
