"""These tests train whole recipes whose padding is packed away."""

import numpy as np
import pytest
from safetensors.numpy import load_file

import nncli
from nncli import api
from nncli.diagnostics import NncliError, Report
from nncli.inference.opening import open_model
from nncli.inference.predictor import Predictor
from nncli.parallel import machine
from nncli.runtime.runner import chunk_rows, token_share

# 49 rows leave a last batch of one.
RECIPE = """
include: nncli:blocks/transformer
data:
  train: data.npz
  fields: {text: {type: tokens, length: 256}, y: {type: category}}
model:
  words: {type: embedding, units: 32}
  encoder: {type: encoder_block, from: [words, text.length], width: 32, dropout: 0.2}
  mean: sum(encoder * (text > 0)[:, None], axis=0) / maximum(text.length, 1)
  logits: {type: dense, units: 2}
outputs: {y: logits}
train: {steps: 4, batch: 16, optimizer: {type: sgd, lr: 0.1}}
"""
SHORT = "data.fields.text.length=24"


@pytest.fixture
def columns(project):
    """Texts of 0 to 24 words, and 12 on average."""
    random = np.random.default_rng(0)
    lengths = np.arange(49) * 7 % 25
    texts = [" ".join(random.choice(list("abcdefgh"), n)) for n in lengths]
    project.data(text=texts, y=random.choice(["no", "yes"], 49))
    return {"text": np.array(texts)}


@pytest.mark.parametrize("engine", ["numpy", pytest.param("fused", marks=pytest.mark.slow)])
def test_shards_and_threads_train_and_predict_as_the_padded_graph(project, columns, engine):
    wanted = project.train(RECIPE, SHORT, "dtype=float64", "engine=reference")
    parallel = "parallel={backend: none, shards: 3, threads: 2}"
    found = project.train(RECIPE, "dtype=float64", f"engine={engine}", parallel)
    for path, tensor in wanted.tensors.items():
        np.testing.assert_allclose(found.tensors[path], tensor, rtol=0, atol=1e-12)
    means = [nncli.load(x.folder).predict(columns, outputs={"m": "mean"}) for x in (found, wanted)]
    np.testing.assert_allclose(means[0]["m"], means[1]["m"], rtol=0, atol=1e-12)


@pytest.mark.slow
def test_a_run_continues_exactly_on_other_workers(project, columns):
    def train(steps, workers, out):
        parallel = f"parallel={{workers: {workers}, shards: 3, threads: 1}}"
        overrides = api.Overrides([f"train.steps={steps}", "engine=fused", parallel])
        api.train(project.recipe(RECIPE), overrides, out=out, resume=True, html=False)
        return {path: x.tobytes() for path, x in load_file(out / "model.safetensors").items()}

    train(3, 2, project.folder / "parts")
    assert train(9, 1, project.folder / "parts") == train(9, 1, project.folder / "whole")


def test_memory_follows_the_real_tokens(project, columns, monkeypatch):
    """The block's 128 inner units alone take 512 bytes a token: 2 MB padded, and 0.1 MB packed."""
    settings = "engine=numpy", "parallel.backend=none"
    monkeypatch.setattr(machine, "_memory_limit", lambda: 2_000_000)
    assert project.train(RECIPE, *settings).summary["steps"] == 4
    project.data(text=["a b " * 128] * 49, y=["no", "yes"] * 24 + ["no"])
    with pytest.raises(NncliError, match="too large for memory: computing 16 rows"):
        project.train(RECIPE, *settings)


def test_estimates_leave_the_padding_out(project, columns):
    stage = api.open_for_inspection(project.recipe(RECIPE)).stage
    logits, states = (stage.evaluation.root.members[x].value for x in ("logits", "encoder"))
    share = np.mean([len(text.split()) for text in columns["text"]]) / 256
    assert token_share([logits], stage.splits["train"]) == pytest.approx(share)
    assert token_share([states], stage.splits["train"]) == 1
    assert chunk_rows([logits], 10**6) >= 8 * chunk_rows([states], 10**6)


def test_the_reference_engine_takes_chunks_that_suit_the_padding(project, columns):
    """A row has 256 positions of 128 inner units, and a chunk about 2**20 numbers."""
    run = project.train(RECIPE, "engine=numpy", "train.epochs=0").folder
    saved = open_model(run, Report(), api.Overrides(["engine=reference"]))
    logits = saved.model.root.members["logits"].value
    assert Predictor(saved).capacity((logits,), 1000) <= 2**20 // (256 * 128)


def test_inspect_counts_the_memory_of_the_real_tokens(project, columns):
    """The backward pass needs the 128 inner units of about 16 * 12 tokens, and not of 16 * 256."""
    inspected = api.open_for_inspection(project.recipe(RECIPE), api.Overrides(["engine=numpy"]))
    assert 16 * 12 * 512 < api.inspect(inspected, timings=False)["buffer_bytes"] < 16 * 256 * 512
