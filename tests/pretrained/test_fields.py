"""These tests feed `pretrained` from `tokens` and `image` fields."""

import json
import shutil

import numpy as np
import pytest

from nncli import api
from tests.pretrained.models import CASES, write_model
from tests.tiny_tokenizers import tokenizer_source

RECIPE = """
engine: numpy
data:
  train: texts.csv
  fields:
    text: {type: tokens, tokenizer: base, length: 9}
model:
  net: {type: pretrained, source: base, from: text, pooling: mean}
outputs: {pooled: net.pooled}
"""
WORDS = "bert.embeddings.word_embeddings.weight"


@pytest.fixture(autouse=True)
def model(project):
    """The tiny BERT, with a table that is large enough for either tiny tokenizer."""
    table = np.random.default_rng(0).normal(size=(300, 6))
    tensors = CASES["bert"].start | {WORDS: table}
    folder = write_model(project, "bert", config={"vocab_size": 300}, tensors=tensors)
    shutil.copytree(tokenizer_source(project.folder, "word_pieces"), folder, dirs_exist_ok=True)
    (project.folder / "texts.csv").write_text("text,other\na,b\na b c,a\nc a,b b\n")


def test_a_pair_gives_its_length_and_segments(project):
    ids = "outputs={ids: text, n: text.length, segments: text.segments}"
    run = project.train(RECIPE, "data.fields.text.columns=[text, other]", ids)
    found = api.predict(run.folder, project.folder / "texts.csv")
    assert found["segments"].any() and len(set(found["n"])) > 1
    # The same ids as numbers, which `test_families` compares with `transformers`.
    data = project.data(**{key: found[key] * 1.0 for key in ("ids", "n", "segments")})
    numbers = "{text: null, ids: {type: number}, n: {type: number}, segments: {type: number}}"
    given = "model.net={from: ids, lengths: n, segments: segments}"
    plain = project.train(RECIPE, f"data.train={data}", f"data.fields={numbers}", given)
    np.testing.assert_allclose(
        found["pooled"], api.predict(plain.folder, data)["pooled"], atol=1e-6
    )


def test_only_the_start_of_a_field_keeps_its_length(project):
    start = project.train(RECIPE, "model.net.from=text[:4]", "outputs.whole=net")
    found = api.predict(start.folder, project.folder / "texts.csv")
    expected = [states[:n].mean(0) for states, n in zip(found["whole"], (3, 4, 4), strict=True)]
    np.testing.assert_allclose(found["pooled"], expected, atol=1e-6)
    (error,) = project.errors(RECIPE, "model.net.from=text[1:]")
    assert "cannot tell its `lengths`" in error.message


def test_ids_of_another_vocabulary_are_refused(project):
    for tokenizer in ("null", tokenizer_source(project.folder, "byte_pairs")):
        (error,) = project.errors(RECIPE, f"data.fields.text.tokenizer={tokenizer}")
        assert "`text` has another vocabulary" in error.message
    assert project.errors(RECIPE, "data.fields.text.tokenizer=word_pieces") == []
    write_model(project, "bert")
    (error,) = project.errors(RECIPE)
    assert "110 tokens, and the model has 13" in error.message


def test_pictures_need_the_models_preprocessing(project):
    folder = write_model(project, "vit")
    (folder / "preprocessor_config.json").write_text(json.dumps({"size": 6}))
    project.data(text=np.random.default_rng(0).integers(0, 256, (3, 8, 8, 3), np.uint8))
    sets = "data.train=data.npz", "data.fields.text={type: image}"
    (error,) = project.errors(RECIPE, *sets)
    assert "preprocessor: " in error.help
    assert project.errors(RECIPE, *sets, "data.fields.text.preprocessor=base") == []
    assert project.errors(RECIPE, *sets, "model.net.from=2 * text - 1") == []
