"""These tests fold and search other kinds of data and model than a plain table's."""

from itertools import cycle
from pathlib import Path

import numpy as np
import pytest

import nncli
from nncli import api
from nncli.diagnostics import Diagnostic
from tests.experiments.conftest import search
from tests.export.conftest import Exported

pytestmark = pytest.mark.extended

COMMON = """
data: {train: data.npz, split: {folds: 2, test: 0.2}}
train: {steps: 3, batch: 16}
engine: numpy
parallel: {workers: 1}
search: {trials: 3, space: {seed: [0, 1, 2]}}
"""
KINDS = {
    "several targets with blanks": """
        data:
          blanks: mask
          fields:
            x: {type: features, columns: [a, b, word]}
            both: {type: number, columns: [gappy, c], normalize: standard}
            label: {type: category}
        model:
          two: {type: dense, from: x, units: 2}
          logits: {type: dense, from: x, units: $label.classes}
        outputs: {both: two, label: logits}
        """,
    "tokens": """
        data: {fields: {text: {type: tokens}, word: {type: category}}}
        model:
          embedded: {type: embedding, units: 3}
          logits: {type: dense, from: "mean(embedded, 0)", units: $word.classes}
        outputs: {word: logits}
        """,
    "images": """
        data: {fields: {image: {type: image}, word: {type: category}}}
        model:
          edges: {type: conv, filters: 2, kernel: 3}
          norm: {type: batch_norm}
          logits: {type: dense, from: flatten(norm), units: $word.classes}
        outputs: {word: logits}
        """,
    "fitted layers": """
        data: {fields: {x: {type: features, columns: [a, b, c]}, word: {type: category}}}
        model:
          parts: {type: pca, variance: 0.7}
          posterior: {type: gaussian, target: word}
        outputs: {word: posterior}
        train: null
        """,
    "stages, a written loss and further outputs": """
        data: {fields: {x: {type: features, columns: [a, b]}, c: {type: number, normalize: minmax}}}
        model:
          hidden: {type: dense, from: x, units: 3, activation: tanh}
          guess: {type: dense, units: 1}
        outputs: {c: guess, code: "hidden[0]", is_high: "hidden[0] > 0"}
        loss: abs(guess[0] - c) + 0.1 * sum(hidden.weight**2)
        metrics: {bias: "guess[0] - c", activity: mean(hidden**2)}
        train: {stages: {rough: {freeze: [hidden]}, fine: {}}}
        """,
    "no target": """
        data: {fields: {x: {type: features, columns: [a, b, c]}}}
        model:
          code: {type: dense, units: 2}
          restored: {type: dense, units: 3}
        outputs: {error: "sum((restored - x)**2)"}
        loss: mse(restored, x)
        """,
}
FORECASTER = """
    data:
      fields:
        past: {type: number, column: c, window: 3, normalize: standard}
        next: {type: number, column: c, offset: 3, like: past}
    model: {guess: {type: dense, from: past, units: 1}}
    outputs: {next: guess}
    """


@pytest.fixture
def columns(project):
    random, rows = np.random.default_rng(0), 80
    a, b, c = random.normal(5, 2, size=(3, rows))
    word = random.choice(["up", "down", "flat"], rows)
    found = {"a": a, "b": b, "c": c, "word": word}
    found["gappy"] = np.where(random.random(rows) < 0.3, np.nan, 100 * a)
    found["label"] = np.where(random.random(rows) < 0.3, "", np.where(a > 5, "big", "small"))
    found["text"] = np.array([f"{x} w{at % 30} w{at // 3}" for at, x in enumerate(word)])
    found["image"] = random.integers(0, 256, (rows, 4, 4), np.uint8)
    project.data(**found)
    project.recipe(COMMON, "common.yaml")
    return found


def recipe_of(project, text):
    return project.recipe(f"\n{text[1 : text.index('data')]}include: common.yaml{text}")


@pytest.mark.parametrize("kind", KINDS)
def test_folds_average_and_export(project, columns, kind):
    trained = project.train(recipe_of(project, KINDS[kind]), html=True)
    assert not [each for each in trained.events if "report" in str(each)]
    runs = [nncli.load(trained.folder / name) for name in (".", "folds/0", "folds/1")]
    found, *own = (run.predict("data.npz", probabilities=True) for run in runs)
    numbers = [name for name, column in found.items() if column.dtype.kind == "f"]
    assert numbers
    for name in numbers:
        np.testing.assert_allclose(found[name], (own[0][name] + own[1][name]) / 2, 1e-4, 1e-5)
    for fold, run in zip(trained.summary["folds"], runs[1:], strict=True):
        assert fold == pytest.approx(run.summary["metrics"]["valid"], rel=1e-4, nan_ok=True)
    Exported(trained.folder).check(Path("data.npz"), columns, batches=[7])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "split"), [*zip([*KINDS, "forecaster"], cycle(["{}", "{folds: null, valid: 0.3}"]))]
)
def test_a_search_gives_a_run_that_scores_as_its_summary_says(project, columns, kind, split):
    recipe, events = recipe_of(project, KINDS.get(kind, FORECASTER)), []
    summary = search(recipe, f"data.split={split}", html=True, callback=events.append)
    assert not [x for x in events if isinstance(x, Diagnostic) and "report" in x.message]
    run = nncli.load("run")
    assert [trial["state"] for trial in run.trials] == ["complete"] * 3
    for name, scores in summary["metrics"].items():
        assert run.evaluate(split=name) == pytest.approx(scores, rel=1e-4, nan_ok=True)
    Exported(run.path).check(Path("data.npz"), columns, batches=[7])


@pytest.mark.slow
def test_a_folded_forecaster_continues_with_the_mean_of_its_members(project, columns):
    folder = project.train(recipe_of(project, FORECASTER)).folder
    members, series = [nncli.load(folder / f"folds/{at}") for at in range(2)], [*columns["c"]]
    for _ in range(3):
        series.append(np.mean([x.predict({"c": series[-3:]})["next"] for x in members]))
    found = api.forecast(folder, Path("data.npz"), steps=3)
    np.testing.assert_allclose(found["c"], series[-3:], 1e-5)


def test_a_saved_ensemble_takes_new_outputs_and_metrics(project, columns):
    folder = project.train(recipe_of(project, KINDS["stages, a written loss and further outputs"]))
    settings = {"outputs.second": "hidden[1]", "metrics.second": "hidden[1]"}
    runs = [nncli.load(folder.folder / x, settings=settings) for x in (".", "folds/0", "folds/1")]
    found, *own = (run.predict(columns)["second"] for run in runs)
    np.testing.assert_allclose(found, np.mean(own, 0), 1e-5, 1e-6)
    assert runs[0].evaluate(columns)["second"] == pytest.approx(found.mean(), abs=1e-5)
