"""Updates, averages and Muon give the same bytes on any ranks, and after any interruption."""

import signal
from pathlib import Path

import pytest

import nncli
from nncli import api
from nncli.training.steps.composite import CompositeStep
from tests.parallel.conftest import TWO_HOSTS, results, write_rows

pytestmark = pytest.mark.extended

RECIPE = """
data:
  train: data.npz
  valid: held.npz
  fields: {x: {type: number}, weight: {type: number}, y: {type: category}}
model:
  wide: {type: dense, units: 40, activation: tanh}
  norm: {type: batch_norm}
  drop: {type: dropout, rate: 0.3}
  narrow: {type: dense, units: 9, activation: tanh}
  logits: {type: dense, units: 2}
  spy: {type: dense, from: narrow, units: 1}
  label: {type: embedding, from: y, units: 1}
outputs: {y: logits}
train:
  batch: 16
  epochs: 2
  ema: 0.7
  schedule: cosine
  optimizer: {type: muon, lr: 0.02, adamw: {lr: 0.03}}
  updates:
    spy:
      loss: mse(spy + label, weight)
      only: [spy, label]
      optimizer: {type: sparse_adam, lr: 0.1}
      every: 3
    fit: {penalty: "-0.1 * mse(spy, weight)", only: [wide, norm, narrow, logits]}
  stages:
    game: {clip: 0.5, evaluate_every: 3}
    polish: {steps: 4, keep: last, evaluating: [norm], updates: {spy: {optimizer: lbfgs}}}
    alone: {steps: 3, updates: null}
engine: numpy
parallel: {shards: 3, threads: 1}
"""


@pytest.fixture
def recipe(project):
    write_rows(project)
    return project.recipe(RECIPE)


@pytest.fixture
def resume(recipe, monkeypatch):
    """Trains with `--resume`, and has Ctrl-C pressed after `stop` steps."""

    def resume(*sets, stop):
        steps, step = [], CompositeStep.step

        def counting(self, *arguments):
            steps.append(loss := step(self, *arguments))
            if len(steps) == stop:
                signal.raise_signal(signal.SIGINT)
            return loss

        with monkeypatch.context() as patch:
            patch.setattr(CompositeStep, "step", counting)
            return api.train(recipe, api.Overrides(sets), out=Path("run"), resume=True, html=False)

    return resume


def test_stopping_in_every_stage_loses_nothing(project, recipe, resume):
    assert [resume(stop=stop)["steps"] for stop in (5, 5, 3, None)] == [5, 10, 13, 15]
    assert results("run") == results(project.train(recipe).folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("workers", "sets"),
    [(2, []), (3, ["engine=fused", "parallel.shards=4"]), (2, ["parallel.shards=1"])],
)
def test_processes_give_the_bytes_of_one(project, recipe, resume, workers, sets):
    resume(*sets, stop=2)
    several = [f"parallel.workers={workers}", *sets]
    assert "signal" in resume(*several, stop=3)
    assert resume(*several, stop=None)["workers"] == workers
    assert results("run") == results(project.train(recipe, *sets).folder)


@pytest.mark.slow
def test_ranks_on_two_hosts_give_the_bytes_of_one(project, recipe, resume, start):
    resume(stop=2)
    start("train", recipe, "--out", "run", "--resume", ranks=3, env=TWO_HOSTS).finish()
    assert results("run") == results(project.train(recipe).folder)


def test_folds_train_and_score_every_update(project, recipe):
    sets = ("data.valid=null", "data.split.folds=2", "train.stages=null", "parallel.workers=1")
    run = project.train(recipe, *sets, html=True)
    scores = run.summary["metrics"]["valid"]
    assert scores["fit.loss"] == scores["loss"] != scores["spy.loss"]
    assert nncli.load(run.folder).evaluate("held.npz").keys() == scores.keys()
