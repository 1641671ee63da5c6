"""Models that read a pretrained tokenizer's ids train, save, score and export."""

import shutil

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from safetensors import safe_open

import nncli
from nncli import api
from tests.tiny_tokenizers import ANSWERS, CHAT, TEXTS, json_lines, tokenizer_source

CLASSIFIER = """
engine: numpy
data:
  train: t.jsonl
  split: {valid: 0.25}
  fields:
    text: {type: tokens, tokenizer: word_pieces, columns: [a, b]}
    y: {type: category}
model:
  words: {type: embedding, units: 4}
  sides: {type: embedding, units: 4, from: text.segments}
  mean: sum(words * sides, axis=0) / text.length
  logits: {type: dense, units: $y.classes}
outputs: {y: logits}
train: {epochs: 1}
"""
LANGUAGE = """
engine: numpy
data:
  train: t.jsonl
  fields:
    text: {type: tokens, tokenizer: byte_pairs, chat: messages}
model:
  table: {type: embedding, units: 4}
  logits: {type: dense, units: $text.classes + 3}
outputs: {text: logits}
metrics: {written: "cross_entropy(logits, text.next)"}
train: {epochs: 2}
"""


@pytest.fixture
def pairs(project):
    tokenizer_source(project.folder, "word_pieces")
    table = json_lines(a=["the " + "cat " * n for n in range(16)], b=["a"] * 16, y=["p", "q"] * 8)
    (project.folder / "t.jsonl").write_text(table)


@pytest.fixture
def chats(project):
    tokenizer_source(project.folder, "byte_pairs")
    (project.folder / "t.jsonl").write_text(json_lines(messages=[CHAT]))


def test_recipes_are_checked_without_their_files(project):
    assert not project.errors(CLASSIFIER, data=False)
    assert not project.errors(LANGUAGE, data=False)


def test_an_ensemble_holds_its_tokenizer_once_and_needs_no_folder(project, pairs):
    run = project.train(CLASSIFIER, "data.split={folds: 2, valid: 0}", html=True)
    shutil.rmtree(project.folder / "word_pieces")
    with safe_open(run.folder / "model.safetensors", "numpy") as file:
        assert sum(name.startswith("nncli/") for name in file.keys()) == 1  # noqa: SIM118
        assert '"packed": "nncli/' in file.metadata()["nncli"]
    assert len(nncli.load(run.folder).predict({"a": ["a dog"], "b": [""]})["y"]) == 1


def test_onnx_takes_ids_and_ids_unseen_in_training_keep_their_rows(project, pairs):
    run = project.train(CLASSIFIER, "data.fields.text.length=16", html=True)
    wanted = ANSWERS["word_pieces"]["pair"]
    ids, segments = np.array(wanted["input_ids"]), np.array(wanted["token_type_ids"])
    lengths, tensors = np.sum(wanted["attention_mask"], 1), run.tensors
    mean = (tensors["words.weight"][ids] * tensors["sides.weight"][segments]).sum(1)
    logits = mean / lengths[:, None] @ tensors["logits.weight"].T + tensors["logits.bias"]
    rows = {"a": TEXTS, "b": TEXTS[::-1]}
    with pytest.warns(match="cuts"):
        found = nncli.load(run.folder).predict(rows, outputs={"logits": "logits"})["logits"]
    assert_allclose(found, logits, atol=1e-5)
    api.export_onnx(run.folder, project.folder / "m.onnx")
    feeds = {"text": ids, "text.segments": segments, "text.length": lengths}
    (exported,) = onnxruntime.InferenceSession(project.folder / "m.onnx").run(None, feeds)
    assert_allclose(exported, logits, atol=1e-5)


def test_a_trained_model_takes_another_length(project, pairs):
    run, rows = project.train(CLASSIFIER, "data.fields.text.length=8"), {"a": TEXTS[:1], "b": ["a"]}
    with pytest.warns(match="cuts 1 of 1 texts to 8 tokens"):
        nncli.load(run.folder).predict(rows)
    longer = nncli.load(run.folder, settings={"data.fields.text.length": 40})
    assert longer.predict(rows, outputs={"n": "text.length"})["n"] > 8


def test_a_language_model_is_scored_on_its_answers_alone(project, chats):
    run = project.train(LANGUAGE, html=True)
    tensors, chat = run.tensors, ANSWERS["byte_pairs"]["chat"]
    ids, scored = np.array(chat["input_ids"]), np.flatnonzero(chat["assistant_masks"])
    logits = tensors["table.weight"][ids[scored - 1]] @ tensors["logits.weight"].T
    logits += tensors["logits.bias"]
    loss = np.mean(np.log(np.exp(logits).sum(1)) - logits[np.arange(len(scored)), ids[scored]])
    accuracy = np.mean(logits.argmax(1) == ids[scored])
    wanted = {"loss": loss, "text.perplexity": np.exp(loss), "text.accuracy": accuracy}
    model = nncli.load(run.folder)
    scores = model.evaluate([{"messages": CHAT}])
    assert scores == pytest.approx(wanted | {"written": loss}, rel=1e-5)
    assert "most surprising tokens" in (run.folder / "report.html").read_text()
    assert run.summary["data"] == "DATA"  # so `predict` is not suggested


def test_a_language_model_must_be_causal(project, chats):
    recipe = LANGUAGE.replace("  logits:", "  mixed: {type: attention, heads: 1}\n  logits:")
    (error,) = project.errors(recipe)
    assert "sees later tokens" in error.message
    assert not project.errors(recipe, "model.mixed.causal=true")
