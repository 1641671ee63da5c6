"""These tests check that frozen layers are computed once, and that this changes no result."""

import math
import os
import signal
from dataclasses import replace

import numpy as np
import pytest

from nncli import api
from nncli.runtime import frozen_part, precomputed
from nncli.runtime.runner import Runner
from nncli.storage.checkpoint import Checkpoint
from nncli.training.events import Evaluated, Notice, Precomputing
from tests.pretrained.models import recipe_for, write_model

ROWS = 60
RECIPE = """
dtype: float64
engine: numpy
data:
  train: data.npz
  split: {valid: 10, test: 10}
  fields: {x: {type: number}, y: {type: category}}
model:
  wide: {type: dense, units: 600, activation: tanh}
  deep: {type: dense, units: 600, activation: tanh}
  code: {type: dense, units: 5}
  logits: {type: dense, units: 3}
outputs: {y: logits}
load: start.safetensors
train: {epochs: 3, batch: 16, freeze: [wide, deep, code], optimizer: {type: sgd, lr: 0.5}}
"""
FOLDS = "data.split={valid: null, folds: 3}"


@pytest.fixture(autouse=True)
def files(project):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(ROWS, 4)), np.arange(ROWS) % 3
    project.data(x=x, y=y)
    shapes = {"wide": (600, 4), "deep": (600, 600), "code": (5, 600), "logits": (3, 5)}
    start = {f"{k}.weight": random.normal(size=s) / s[1] ** 0.5 for k, s in shapes.items()}
    start |= {f"{k}.bias": np.zeros(s[0]) for k, s in shapes.items()}
    project.weights(start)
    return x, y, start


@pytest.fixture
def rows_through(monkeypatch):
    """A list of the number of rows in each run of a program that has the layer `deep`."""
    counts, run = [], Runner.run

    def counting(self, rows, indices, first=0):
        if any(x.op.label.endswith("deep.weight") for x in self.graph.inputs):
            counts.append(len(indices))
        run(self, rows, indices, first)

    monkeypatch.setattr(Runner, "run", counting)
    return counts


def passes(trained):
    return [x.rows for x in trained.events if isinstance(x, Precomputing) and x.done == x.rows]


def assert_same_scores(one, other):
    for split, scores in one.summary["metrics"].items():
        assert scores == pytest.approx(other.summary["metrics"][split], rel=1e-9)


def test_the_head_trains_as_on_the_encoded_rows(project, files, rows_through):
    x, y, start = files
    trained = project.train(RECIPE, "data.split=null", "train.batch=all")
    assert sum(rows_through) == ROWS

    codes = np.tanh(np.tanh(x @ start["wide.weight"].T) @ start["deep.weight"].T)
    codes = codes @ start["code.weight"].T
    weight, bias = start["logits.weight"], start["logits.bias"]
    for _ in range(3):
        odds = np.exp(codes @ weight.T + bias)
        error = (odds / odds.sum(1, keepdims=True) - np.eye(3)[y]) / ROWS
        weight, bias = weight - 0.5 * error.T @ codes, bias - 0.5 * error.sum(0)
    np.testing.assert_allclose(trained.tensors["logits.weight"], weight, atol=1e-12)


@pytest.mark.parametrize("sets", [[], [FOLDS], ["train.stages={one: {}, two: {batch: 8}}"]])
def test_each_row_is_computed_once_for_all_epochs_stages_and_folds(
    project, monkeypatch, rows_through, sets
):
    once = project.train(RECIPE, "parallel.backend=none", *sets)
    assert sum(rows_through) == ROWS and passes(once) == [50, 10]
    monkeypatch.setattr(frozen_part, "MULTIPLIES_PER_ROW", math.inf)
    assert_same_scores(once, project.train(RECIPE, "parallel.backend=none", *sets))


@pytest.mark.slow
def test_the_trials_of_a_search_share_a_pass(project, rows_through):
    search = "search: {trials: 3, space: {train.optimizer.lr: {low: 0.1, high: 1}}}"
    sets = api.Overrides(["parallel.backend=none"])
    assert api.search(project.recipe(RECIPE + search), sets, html=False)["trials"] == 3
    assert [count for count in rows_through if count > 10] == [50]  # the others score a split


def test_an_ensemble_runs_the_layers_that_its_members_share_once(project, monkeypatch):
    run, read, start = project.train(RECIPE, FOLDS), set(), Runner.__init__

    def recording(self, *arguments):
        start(self, *arguments)
        read.update(x.op.label.partition(".")[2] for x in self.graph.inputs)

    monkeypatch.setattr(Runner, "__init__", recording)
    api.predict(run.folder, project.folder / "data.npz")
    assert {"0.deep.weight", "1.logits.weight"} <= read and "1.deep.weight" not in read


CHANGES = {
    "a stage trains them between": (
        ["train.stages={one: {}, two: {unfreeze: deep}, three: {}}"],
        [50, 50, 10],
    ),
    "noise precedes them": (["model.wide.from=x * random_uniform([4])"], []),
    "they read the progress": (["model.wide.from=x * progress"], [10, 10]),
    "each fold scales the rows": ([FOLDS, "data.fields.x.normalize=standard"], [50, 10]),
    "the stage is short": (["train.steps=2"], [10, 10]),
}


@pytest.mark.extended
@pytest.mark.parametrize("name", CHANGES)
def test_values_that_change_are_not_reused(project, monkeypatch, name):
    sets, expected = CHANGES[name]
    once = project.train(RECIPE, *sets)
    assert passes(once) == expected
    monkeypatch.setattr(frozen_part, "MULTIPLIES_PER_ROW", math.inf)
    assert_same_scores(once, project.train(RECIPE, *sets))


def test_batch_statistics_are_not_precomputed(project):
    recipe = RECIPE.replace("  wide:", "  norm: {type: batch_norm}\n  wide:")
    sets = ["train.stop_gradient=logits", "train.batch=10"]  # so only its statistics change
    assert passes(project.train(recipe, *sets)) == []
    assert passes(project.train(recipe, "train.freeze=[norm, wide, deep, code]")) == [50, 10]


def test_large_values_go_to_a_file(project, monkeypatch):
    in_memory = project.train(RECIPE)
    monkeypatch.setattr(precomputed, "MOST_BYTES_IN_MEMORY", 0)
    assert project.train(RECIPE).summary["metrics"] == in_memory.summary["metrics"]


@pytest.mark.slow
def test_a_step_is_timed_without_the_frozen_layers(project, rows_through):
    assert (
        "Times are medians" in (project.train(RECIPE, html=True).folder / "report.html").read_text()
    )
    assert 16 not in rows_through  # which is a batch


@pytest.mark.parametrize("kind", [Precomputing, Evaluated])
def test_a_stopped_run_resumes_to_the_same_bytes(project, monkeypatch, kind):
    monkeypatch.setattr(precomputed, "chunk_rows", lambda *_: 7)
    whole, out = project.train(RECIPE, "dtype=float32"), project.folder / "stopped"

    def train(stop_at, resume):
        def stop(event):
            if isinstance(event, stop_at):
                os.kill(os.getpid(), signal.SIGTERM)

        recipe, sets = project.recipe(RECIPE), api.Overrides(["dtype=float32"])
        return api.train(recipe, sets, out=out, resume=resume, html=False, callback=stop)

    assert train(kind, False)["steps"] == (3 if kind is Evaluated else 0)
    assert train(Precomputing, True)["signal"] == signal.SIGTERM
    assert train((), True)["metrics"] == whole.summary["metrics"]
    files = (folder / "model.safetensors" for folder in (out, whole.folder))
    assert next(files).read_bytes() == next(files).read_bytes()


def test_a_run_of_an_earlier_release_resumes_without_precomputing(project):
    out = project.train(RECIPE).folder
    old = Checkpoint.read(out / "checkpoint.safetensors")
    history = {k: x for k, x in old.metadata["history"].items() if k != "precomputes"}
    replace(old, metadata=old.metadata | {"history": history}).write(out / "checkpoint.safetensors")
    events, sets = [], api.Overrides(["train.epochs=4"])
    recipe = project.recipe(RECIPE)
    summary = api.train(recipe, sets, out=out, resume=True, html=False, callback=events.append)
    assert summary["steps"] == 12 and not any(isinstance(x, Precomputing) for x in events)


@pytest.mark.slow
@pytest.mark.parametrize("sets", [["parallel.shards=2"], [FOLDS]])
def test_the_number_of_workers_changes_no_bit(project, sets):
    x = np.random.default_rng(1).normal(size=(4000, 4))  # three chunks
    project.data(x=x, y=np.arange(4000) % 3)
    sets = [*sets, "dtype=float32", "parallel.threads=1", "train.batch=512"]
    one, two = (project.train(RECIPE, *sets, f"parallel.workers={n}") for n in (1, 2))
    assert two.summary["workers"] == 2 and passes(two) == [3990, 10]
    assert one.summary["metrics"] == two.summary["metrics"]
    files = (each.folder / "model.safetensors" for each in (one, two))
    assert next(files).read_bytes() == next(files).read_bytes()


@pytest.mark.extended
def test_a_pretrained_model_that_is_frozen_whole_has_no_dropout(project):
    write_model(project, "bert")
    recipe = recipe_for(project, "bert")
    recipe["model"]["head"] = {"type": "dense", "from": "net.pooled", "units": 1}
    recipe |= {"loss": "square(head)", "train": {"steps": 1, "batch": "all", "freeze": ["net"]}}

    def first_loss(*sets):
        return project.train(recipe, *sets).summary["metrics"]["train"]["loss"]

    without = first_loss("model.net.dropout=0")
    assert first_loss("model.net.dropout=0.5") == without
    assert first_loss("model.net.dropout=0.5", "train.unfreeze=net.embeddings") != without


def test_a_stage_can_keep_the_weights_that_it_starts_from(project):
    sets = ["train.stages={fit: {}, ruin: {optimizer: {lr: 100}}}"]
    fitted, ruined = project.train(RECIPE), project.train(RECIPE, *sets)
    kept = project.train(RECIPE, *sets, "train.stages.ruin.evaluate_at_start=true")
    losses = [x.summary["metrics"]["valid"]["loss"] for x in (fitted, kept, ruined)]
    assert losses[0] == losses[1] < losses[2] and kept.summary["kept_step"] == 9
    assert any("first weights" in x.text for x in kept.events if isinstance(x, Notice))
