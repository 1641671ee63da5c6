"""Masks, labels, lists and tags work with workers, resuming, large data, folds and exports."""

import signal
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import nncli
from nncli import api
from nncli.storage.result_files import writer_for
from nncli.training.steps.host import HostStep
from tests.helpers import shrink_blocks
from tests.parallel.conftest import results
from tests.tiny_tokenizers import json_lines

pytestmark = pytest.mark.extended

RECIPE = """
data:
  train: rows.jsonl
  split: {valid: 0.3}
  fields:
    photo: {type: image}
    mask: {type: mask}
    size: {type: number}
    flags: {type: labels}
    topics: {type: labels}
    words: {type: tokens, length: 9}
    tags: {type: category, aligned_with: words}
    steps: {type: number, normalize: standard}
    sums: {type: number, normalize: standard}
model:
  shifted: {type: random_crop, padding: 1, with: mask}
  pixels: {type: conv, filters: $mask.classes, kernel: 1}
  tokens: {type: embedding, from: words, units: $tags.classes}
  running: {type: dense, from: "cumsum(steps)[:, None]", units: 1}
  votes: {type: dense, from: "concat(flags, [size])", units: $topics.classes}
outputs: {mask: pixels, tags: tokens, sums: running, topics: votes}
train: {epochs: 2, batch: 8, optimizer: {lr: 0.1}}
engine: numpy
parallel: {shards: 3, threads: 1}
"""


@pytest.fixture
def recipe(project):
    random, rows = np.random.default_rng(0), 45
    masks = random.choice([0, 1, 2, 255], (rows, 3, 4))
    sizes = random.normal(size=rows)
    words = [random.choice(["a-b", "c", "d"], x).tolist() for x in random.integers(1, 4, rows)]
    steps = [random.normal(size=x) for x in random.integers(5, size=rows)]
    text = json_lines(
        photo=(masks // 2 * 2).tolist(),
        mask=masks.tolist(),
        size=sizes.tolist(),
        flags=[";".join(random.choice([*"pqr"], x)) for x in random.integers(3, size=rows)],
        topics=[["any", "large"][: 1 + (x > 0)] for x in sizes.tolist()],
        words=words,
        tags=[" ".join({"a-b": "B-X", "c": "I-X", "d": "O"}[x] for x in own) for own in words],
        steps=[x.tolist() for x in steps],
        sums=[x.cumsum().tolist() for x in steps],
    )
    Path("rows.jsonl").write_text(text)
    return project.recipe(RECIPE)


@pytest.mark.parametrize("workers", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_stopping_and_workers_change_no_bit(project, recipe, monkeypatch, workers):
    steps, step = [], HostStep.step

    def counting(self, *arguments):
        steps.append(loss := step(self, *arguments))
        if len(steps) == 3:
            signal.raise_signal(signal.SIGINT)
        return loss

    with monkeypatch.context() as patch:
        patch.setattr(HostStep, "step", counting)
        assert api.train(recipe, out=Path("run"), html=False)["steps"] == 3
    several = api.Overrides([f"parallel.workers={workers}"])
    assert (
        api.train(recipe, several, out=Path("run"), resume=True, html=False)["workers"] == workers
    )
    assert results("run") == results(project.train(recipe).folder)


def test_large_data_gives_the_same_model(project, recipe, monkeypatch):
    small = nncli.load(project.train(recipe, out="small").folder)
    wanted = small.predict("rows.jsonl", keep="steps")
    shrink_blocks(monkeypatch)
    monkeypatch.setenv("NNCLI_CACHE", str(project.folder / "cache"))
    large = nncli.load(project.train(recipe, out="large").folder)
    np.testing.assert_equal(large.tensors, small.tensors)
    for name, column in large.predict("rows.jsonl", keep="steps").items():
        np.testing.assert_equal(column.tolist(), wanted[name].tolist())


def test_folds_average_the_probabilities_of_labels(project, recipe):
    sets = "data.split.valid=null", "data.split.folds=2", "parallel.workers=1"
    run = nncli.load(project.train(recipe, *sets, html=True).folder)
    assert (run.path / "report.html").exists() and len(run.predict(split="valid")["tags"]) == 45
    writer_for(Path("out"))(api.predict(run.path, None, split="valid"))
    assert {x.name for x in Path("out/mask").iterdir()} == {f"{row}.png" for row in range(45)}
    each = run.predict(
        "rows.jsonl",
        outputs={"p": "sigmoid(votes.bias + concat(flags, [size]) @ transpose(votes.weight))"},
    )["p"]
    found = run.predict("rows.jsonl", probabilities=True)["topics_probability_large"]
    np.testing.assert_allclose(found, each[..., 1].mean(1), rtol=1e-5)


def test_explanations_and_intervals(project, recipe):
    run = nncli.load(project.train(recipe, "train.epochs=10").folder)
    importance = run.explain()["importance"]
    assert min(importance[x] for x in ("size", "words", "steps")) > 10 * abs(importance["flags"])
    with pytest.raises(nncli.NncliError, match="no single prediction to explain"):
        run.predict("rows.jsonl", explain=True)
    with pytest.raises(nncli.NncliError, match="no lists"):
        run.predict("rows.jsonl", interval=0.5)
    alone = nncli.load(run.path, settings={f"outputs.{x}": None for x in ("mask", "tags", "sums")})
    assert set(alone.predict("rows.jsonl", explain=True)["topics_column_1"]) <= {"size"}


def test_onnxruntime_reproduces_predict(project, recipe):
    folder = project.train(recipe).folder
    about = api.export_onnx(folder, Path("net.onnx"), probabilities=True)
    row = {"photo": [np.eye(3, 4)], "size": [0.5], "flags": ["r;p"], "steps": [[2.0, -1.0]]}
    wanted = nncli.load(folder).predict(row | {"words": ["a-b c"]}, probabilities=True)
    ids = [
        about["inputs"]["words"]["labels"].index(x) for x in ["a", "-", "b", "c", *["<pad>"] * 5]
    ]
    feeds = row | {"photo": [np.eye(3, 4)[..., None]], "flags": [[1, 0, 1]], "words": [ids]}
    feeds |= {"steps": [[2, -1, 9, 9]], "steps.length": [2]}
    typed = {name: np.array(feeds[name], x["dtype"]) for name, x in about["inputs"].items()}
    mask, tags, sums, topics = (
        x[0] for x in onnxruntime.InferenceSession("net.onnx").run(None, typed)
    )
    np.testing.assert_allclose(mask[..., 2], wanted["mask_probability_2"][0], rtol=1e-4)
    np.testing.assert_allclose(tags[[0, 3], 2], wanted["tags_probability_O"][0], rtol=1e-4)
    np.testing.assert_allclose(sums[:2], wanted["sums"][0], rtol=1e-4)
    np.testing.assert_allclose(topics[1], wanted["topics_probability_large"][0], rtol=1e-4)
