"""These tests compare what pretrained models generate with the stored tokens of `transformers`."""

import json
import string
from pathlib import Path

import numpy as np
import pytest

import nncli
from nncli.inference.generation import decoders, language
from tests.oracles.stored import read_cases
from tests.pretrained.models import ADAPTERS, adapter_paths, as_bfloat16, write_model

GENERATED = read_cases("generation")
WORDS = [*string.ascii_lowercase[:13]]


def words(ids):
    return " ".join(WORDS[each] for each in ids)


def write_language_model(project, name, **options):
    """The tokenizer has a word for each id. Its end token is one that the case never writes."""
    case = GENERATED[name].answers
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "a"},
    }
    end = next(word for word, number in vocabulary.items() if number not in case["new"])
    files = {"tokenizer.json": tokenizer, "tokenizer_config.json": {"eos_token": end}}
    return write_model(project, name.split()[0], config=case["config"], files=files, **options)


@pytest.fixture
def drawn_from(monkeypatch):
    """The logits of each step."""
    seen, draw = [], language.Sampling.draw_token
    monkeypatch.setattr(
        language.Sampling,
        "draw_token",
        lambda self, x, *rest: seen.append(x) or draw(self, x, *rest),
    )
    return seen


def assert_generates(model, name, drawn_from):
    case = GENERATED[name]
    text = model.stream(words(case.answers["prompt"]), temperature=0)
    assert "".join(text) == " " + words(case.answers["new"])
    assert text.finish_reason == "limit"
    np.testing.assert_allclose(drawn_from, case.data["logits"], atol=1e-4)
    assert isinstance(model._generator._language_model._decoder, decoders.CachedDecoder)


@pytest.mark.parametrize(
    ("name", "engine"),
    [
        *((name, "numpy") for name in ("gpt2", "llama", "qwen2", "qwen3")),
        ("gpt2", "reference"),
        ("qwen3", "fused"),
        pytest.param("gpt2", "fused", marks=pytest.mark.slow),
    ],
)
def test_a_model_with_nothing_trained(project, drawn_from, name, engine):
    folder = write_language_model(project, name, encode=as_bfloat16)
    assert_generates(nncli.load(folder, settings={"engine": engine}), name, drawn_from)


@pytest.mark.slow
def test_a_long_prompt_is_read_in_long_chunks(project, drawn_from, monkeypatch):
    monkeypatch.setattr(decoders, "_LONG_PROMPT", 10)
    monkeypatch.setattr(decoders, "_REPAYS_COMPILING", 10)
    monkeypatch.setattr(decoders, "_LONG_CHUNK", 9)
    model = nncli.load(write_language_model(project, "qwen3"), settings={"engine": "fused"})
    assert_generates(model, "qwen3", drawn_from)


@pytest.mark.extended
@pytest.mark.parametrize("family", ["gpt2", "qwen3"])
def test_adapters_beyond_the_trained_length(project, drawn_from, monkeypatch, family):
    monkeypatch.setattr(language, "_MIN_LENGTH", 16)  # so the cache grows as the text does
    monkeypatch.setattr(language, "DEFAULT_STEPS", 4)
    write_language_model(project, name := f"{family} lora")
    project.weights(adapter_paths(ADAPTERS[family].end, family))
    Path("t.csv").write_text("text\nb c d\n")
    config = ADAPTERS[family].answers["config"]
    recipe = {
        "engine": "numpy",
        "data": {
            "train": "t.csv",
            "fields": {"text": {"type": "tokens", "tokenizer": "base", "length": 4}},
        },
        "model": {"net": {"type": "pretrained", "source": "base"}},
        "outputs": {"text": "net.logits"},
        "lora": {"targets": "net", "rank": config["r"], "alpha": config["lora_alpha"]},
        "load": "start.safetensors",
        "train": {"steps": 1, "optimizer": {"type": "sgd", "lr": 1e-20}},
    }
    assert_generates(nncli.load(project.train(recipe).folder), name, drawn_from)


def test_a_long_prompt_and_a_model_that_writes_no_text_are_refused(project):
    folder = write_language_model(project, "gpt2")
    with pytest.raises(nncli.NncliError, match="has 10 tokens, but the model reads 9 at most"):
        nncli.load(folder).stream(words(range(10)))
    (folder / "config.json").write_text(json.dumps({"model_type": "bert"}))
    with pytest.raises(nncli.NncliError, match="is not a language model"):
        nncli.load(folder)


@pytest.mark.pretrained
@pytest.mark.parametrize("name", [name for name in GENERATED if "/" in name])
def test_a_real_model(name):
    case = GENERATED[name].answers
    text = nncli.load(f"hf://{name}").stream(case["prompt"], temperature=0, steps=48)
    assert "".join(text) == case["text"]
    assert [text.prompt_tokens, text.new_tokens] == case["counts"]
