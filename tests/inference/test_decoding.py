"""These tests compare a cache with the whole window, and check sampling and stop texts."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import nncli
from nncli import api
from nncli.diagnostics import Report
from nncli.inference.generation.decoders import CachedDecoder
from nncli.inference.generation.generated_text import GeneratedText
from nncli.inference.generation.language import LanguageModel
from nncli.inference.generation.sampling import Sampling
from nncli.inference.opening import open_model
from tests.tiny_tokenizers import tokenizer_source

CAUSAL = {"type": "attention", "heads": 2, "causal": True}
TABLE = {"type": "param", "shape": [12, 4], "init": {"type": "normal"}}
ANGLES = "x + sin(arange($text.size)[:, None] * [1, 0.5, 0.1, 0.01])"
LOOP = {
    "type": "loop",
    "over": {"x_t": "x", "t": "arange(12)"},
    "lengths": "text.length",
    "state": {"h": {"size": 4, "next": "new"}},
}
MIXERS = {  # the nodes, whether they can be cached, and the most positions
    "position table": ({"at": TABLE, "y": CAUSAL | {"from": "x + at"}}, True, 12),
    "sinusoids": ({"y": CAUSAL | {"from": ANGLES, "lengths": "text.length"}}, True, 40),
    "positions as shares": ({"y": "x + arange($text.size)[:, None] / $text.size"}, True, 12),
    "recurrent": ({"y": {"type": "lstm", "units": 4, "lengths": "text.length"}}, True, 40),
    "loop": ({"y": LOOP | {"body": {"new": "tanh(x_t + h + t)"}}}, True, 12),
    "running sum": ({"y": "cumsum(x, axis=0)"}, False, 12),
    "written mask": (
        {"y": {"type": "attention", "mask": "arange(12) <= arange(12)[:, None]"}},
        False,
        12,
    ),
    "a loop reads the length": (
        {"y": LOOP | {"body": {"new": "tanh(x_t + h) + 0 * (t + 1 < text.length)"}}},
        False,
        12,
    ),
    "reads the length": ({"y": CAUSAL | {"from": "x + 0 * text.length"}}, False, 12),
}


@pytest.mark.parametrize(
    ("name", "engine"),
    [
        *((name, "numpy") for name in MIXERS),
        *(pytest.param(x, "fused", marks=pytest.mark.slow) for x in ("recurrent", "running sum")),
    ],
)
def test_each_position_gets_the_logits_of_the_whole_window(project, name, engine):
    nodes, is_cached, limit = MIXERS[name]
    source = tokenizer_source(project.folder, "byte_pairs", model_max_length=40)
    Path("t.csv").write_text("text\nzqxj zqx\n")
    head = {"type": "dense", "units": "$text.classes"}
    recipe = {
        "engine": "numpy",
        "data": {
            "train": "t.csv",
            "fields": {"text": {"type": "tokens", "tokenizer": source, "length": 12}},
        },
        "model": {"x": {"type": "embedding", "units": 4}, **nodes, "logits": head},
        "outputs": {"text": "logits"},
        "train": {"steps": 1},
    }
    run = project.train(recipe).folder
    whole = nncli.load(run, settings={"data.fields.text.length": limit, "engine": "reference"})
    text = "".join("zqxjkvw"[at * at % 7] for at in range(limit))
    found = whole.predict({"text": [text]}, outputs={"ids": "text", "logits": "logits"})
    ids, expected = found["ids"][0].tolist(), found["logits"][0]

    saved = open_model(run, Report(), api.Overrides([f"engine={engine}"]))
    decoder = LanguageModel(saved, "text")._with_room(100)
    assert (isinstance(decoder, CachedDecoder), decoder.length) == (is_cached, limit)
    for count in (10, 11, 11, 3, *range(4, limit + 1)):
        np.testing.assert_allclose(decoder.logits(ids[:count]), expected[count - 1], atol=1e-5)
    decoder.logits([ids[0], 50, 51])  # another text, which shares only its start
    np.testing.assert_allclose(decoder.logits(ids[:5]), expected[4], atol=1e-5)


@pytest.mark.parametrize("mixer", [CAUSAL | {"from": "x + at"}, {"type": "gru", "units": 4}])
def test_characters_equal_those_of_a_forecast_also_beyond_the_window(project, mixer):
    Path("t.txt").write_text("the quick brown fox jumps over a lazy dog" * 2)
    char = {"type": "category", "column": "char", "window": 12}
    nodes = {"x": {"type": "embedding", "units": 4}, "at": TABLE, "y": {"from": "x"} | mixer}
    recipe = {
        "data": {"train": "t.txt", "fields": {"text": char, "next": char | {"offset": 1}}},
        "model": nodes | {"logits": {"type": "dense", "units": "$next.classes"}},
        "outputs": {"next": "logits"},
        "train": {"steps": 1},
    }
    run, options = project.train(recipe).folder, {"temperature": 0.3, "top_p": 0.9, "seed": 3}
    Path("p.txt").write_text("the quick br")
    rolled = api.forecast(run, Path("p.txt"), steps=20, **options)["char"]
    assert nncli.load(run).generate("the quick br", steps=20, **options) == "".join(rolled)

    text = "the" + nncli.load(run).generate("the", steps=10, temperature=0)
    windows = nncli.load(run).predict({"char": list(text[:12])})["next"]
    assert "".join(windows[0, 2:]) == text[3:]


@pytest.mark.parametrize("draw", [Sampling.draw, Sampling.draw_token])
@pytest.mark.parametrize(
    ("options", "odds"),
    [
        ((1, None, 1), [3, 0, 1, 4, 2]),
        ((0.5, None, 1), [9, 0, 1, 16, 4]),
        ((1, None, 0.75), [3, 0, 0, 4, 2]),  # 0.4 and 0.3 are not enough
        ((1, 3, 0.75), [3, 0, 0, 4, 0]),  # but 4 and 3 of 9 are
        ((1, None, 1e-9), [0, 0, 0, 1, 0]),
        ((1e-300, None, 0.5), [0, 0, 0, 1, 0]),
    ],
)
def test_draws_follow_the_odds_that_top_p_leaves(monkeypatch, draw, options, odds):
    monkeypatch.setattr("nncli.inference.generation.sampling._BLOCK", 2)
    logits, shares = np.log([3, 1, 1, 4, 2], dtype=np.float32), np.divide(odds, sum(odds))
    logits[1] = -np.inf
    counts = Counter(int(draw(Sampling(0, *options), logits, step)) for step in range(800))
    errors = np.abs([counts[at] / 800 for at in range(5)] - shares)
    assert (errors <= 4 * np.sqrt(shares * (1 - shares) / 800)).all()


@pytest.mark.parametrize(
    ("stops", "pieces", "reason", "count"),
    [
        ([], ["ab", "ca", "bd", "e"], "steps", 5),
        (["abd"], ["abc"], "stop", 4),
        (["de", "cab"], ["ab"], "stop", 4),
        (["dex"], ["ab", "ca", "b", "de"], "steps", 5),
        (["b", "ab"], [], "stop", 1),
    ],
)
def test_no_part_of_a_stop_text_is_given(stops, pieces, reason, count):
    tokens = [("ab", None), ("", None), ("ca", None), ("bd", None), ("e", "steps")]
    text = GeneratedText(iter(tokens), stops, 1)
    assert (list(text), text.finish_reason, text.new_tokens) == (pieces, reason, count)
