"""Fields read lists of any length: as labels, as padded elements, and as tags of words."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nncli
from nncli import api
from nncli.sources.columns.splitting import split_cell
from nncli.storage.result_files import writer_for
from tests.oracles.stored import read_cases
from tests.tiny_tokenizers import json_lines, tokenizer_source

LABELS = {"y": {"type": "labels"}}
FLAGS = [[1, 1, 0], [0, 0, 0], [0, 0, 1], [1, 0, 0]]
LISTS = [["b c", "a"], [], ["d"], ["a", "a"]]


@pytest.fixture
def table(write):
    return lambda name="t.jsonl", **columns: write(json_lines(**columns), name)


@pytest.mark.parametrize(
    ("text", "separator", "elements"),
    [
        ("a;b", ";", ["a", "b"]),
        ("a \t b", " ", ["a", "b"]),
        ('["a;b", null, 1.50, "\\u00e9"]', ";", ["a;b", "", "1.50", "é"]),
        ("['it\\'s', \"o'clock\"]", ";", ["it's", "o'clock"]),
        ("['a' 'b c'\n 'd']", " ", ["a", "b c", "d"]),
        ("[ 1 10 -2.5e3]", ";", ["1", "10", "-2.5e3"]),
        ("[a,b]", ";", ["a", "b"]),
        ("[]", " ", []),
        ("[old];[new]", ";", ["[old]", "[new]"]),
        ("[ 1 ]", " ", ["[", "1", "]"]),
        ("[sic]", " ", ["[sic]"]),
    ],
)
def test_spellings_of_a_list(text, separator, elements):
    assert split_cell(text, separator) == elements


@pytest.mark.parametrize("form", ["jsonl", "parquet", "pandas", "texts", "bars"])
def test_labels_are_the_same_in_any_file(load, table, write, form):
    frame, fields = pd.DataFrame({"x": range(4), "y": LISTS}), LABELS
    source = {
        "jsonl": table(y=LISTS),
        "parquet": write(frame.to_parquet(), "t.parquet"),
        "pandas": frame.to_csv(index=False),
        "texts": "x,y\n0, b c ;a;\n1,\n2,d\n3,a;;a\n",
        "bars": "x,y\n0,b c|a\n1,\n2,d\n3,a|a\n",
    }[form]
    if form == "bars":
        assert (
            "row 2 of train.csv: `b c|a` in column `y` may be a list" in load(source, fields).error
        )
        fields = {"y": {"type": "labels", "separator": "|"}}
    loaded = load(source, fields)
    assert loaded.labels("y") == ["a", "b c", "d"] and loaded("y").tolist() == FLAGS


def test_labels_from_flags(load, npz):
    assert load(npz(y=FLAGS), LABELS)("y").tolist() == FLAGS
    fields = {"y": {"type": "labels", "columns": ["b", "a"]}}
    loaded = load("a,b\n1,yes\n0,\n", fields, blanks="mask")
    assert loaded.labels("y") == ["b", "a"] and loaded("y").tolist() == [[1, 1], [0, 0]]
    assert loaded("y.known").tolist() == [[True, True], [False, True]]
    assert "row 3 of train.csv: `2` in column `a` is not" in load("a,b\n1,0\n2,0\n", fields).error


def test_a_blank_is_no_label_unless_it_is_masked_or_dropped(load, table):
    source = table(y=[["a"], None, [], ["a", "b"]])
    assert load(source, LABELS)("y").sum(1).tolist() == [1, 0, 0, 2]
    assert load(source, LABELS, blanks="mask")("y.known")[:, 0].tolist() == [1, 0, 1, 1]
    assert load(source, LABELS, blanks="drop")("y").sum(1).tolist() == [1, 0, 2]


def test_unseen_labels(load, table):
    train, new = table(y=LISTS), table("new.jsonl", y=[["a"], ["d", "e"]])
    error = load(train, LABELS, test=new).error
    assert "row 2 of new.jsonl: `e` in column `y` is not among the classes" in error
    fields = {"y": {"type": "labels", "unknown": True}}
    assert load(train, fields, test=new)("y", "test")[1].tolist() == [0, 0, 1, 1]
    as_input = load(train, fields, test=new, targets=())  # training never sets that weight
    assert as_input("y", "test")[1].tolist() == [0, 0, 1, 0]


def test_a_split_shares_out_rare_labels(load, table):
    cells = [["usual", f"rare{row % 10}"] if row < 40 else ["usual"] for row in range(200)]
    fields = LABELS | {"x": {"type": "number"}}
    loaded = load(table(x=range(200), y=[*cells[:-1], ["once"]]), fields, split={"valid": 0.25})
    assert loaded.labels("y")[0] == "once"
    assert loaded("y", "valid").sum(0)[:-1].tolist() == [0] + [1] * 10


def test_padding_is_in_no_statistic(load, table):
    source = table(x=[[1, 3, 5], [], [7], None], y=["b;c", "c", "", "b;b;c;b"])
    fields = {
        "x": {"type": "number", "length": 4, "normalize": "minmax"},
        "y": {"type": "category", "length": "auto", "balance": True},
    }
    loaded = load(source, fields)
    np.testing.assert_allclose(loaded("x") * 3, [[0, 1, 2, 0], [0] * 4, [3, 0, 0, 0], [0] * 4])
    assert loaded("x.length").tolist() == [3, 0, 1, 0]
    assert loaded("y").tolist() == [[0, 1, 0, 0], [1, 0, 0, 0], [0] * 4, [0, 0, 1, 0]]
    assert loaded("y.known").sum(1).tolist() == loaded("y.length").tolist() == [2, 1, 0, 4]
    assert loaded.dataset.specs["y"].class_weights == (7 / 8, 7 / 6)


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        ([[1]] * 9 + [[1, 2]], None, {}, "row 10 of t.jsonl: column `x` holds a list of 2, where"),
        (["1;2", "3"], None, {}, "`1;2` in column `x` is not a number"),
        (["a;b", "1", "c"], None, {"length": 2}, "is not a number (2 such rows)"),
        ([[], [1, None]], None, {"length": 2}, "row 2 of t.jsonl: column `x` is blank"),
        (["1;2", "", "3;four"], None, {"length": 2}, "row 3 of t.jsonl: `four` in column `x`"),
        ([[[1, 2]], [[1, 2], [3]]], None, {"length": 2}, "row 2 of t.jsonl: column `x` holds a"),
        ([[], []], None, {"length": 2}, "`x` is blank in every training row"),
        (
            [[1], [1, 2]],
            [[1], [1]],
            {"length": 2},
            "row 2 of t.jsonl: column `y` holds a list of 1",
        ),
        ([[1], [1, 2]], [[1], [1, 2]], {"length": 1}, "list of 2, but `x` has a `length` of 1"),
    ],
)
def test_errors_in_lists(load, table, x, y, options, message):
    fields = {"x": {"type": "number", **options}}
    fields |= {"y": {"type": "number", "aligned_with": "x"}} if y else {}
    assert message in load(table(x=x, y=y or x), fields).error


def test_ragged_lists_need_no_option(load, table):
    lists = {"x": [[1, 2], [3], []], "w": ["a", "a b", "a b c"]}
    lists |= {"y": [["p", "q"], ["q"], []], "z": [[1], [2, 3], [4, 5, 6]], "v": [[1], [1], [2, 3]]}
    fields = {"y": "category", "x": "number", "w": "tokens", "z": "number", "v": "number"}
    loaded = load(table(**lists), fields, targets=("y", "v"))
    assert loaded("x").tolist() == [[1, 2], [3, 0], [0, 0]]
    assert loaded("x.length").tolist() == [2, 1, 0]
    assert loaded.dataset.added_options == {
        "x": {"length": "auto"},
        "y": {"aligned_with": "x"},
        "z": {"aligned_with": "w"},
        "v": {"length": "auto"},
    }


@pytest.mark.filterwarnings("ignore:.*the targets are not used")
def test_a_run_keeps_the_options_that_its_lists_gave(project):
    points = [np.arange(2.0 * count).reshape(-1, 2) / count for count in (1, 3, 2)]
    frame = pd.DataFrame({"x": points, "y": [x.sum(1) for x in points]})
    recipe = {
        "data": {"train": "t.parquet", "fields": {"x": "number", "y": "number"}},
        "model": {"sums": {"type": "dense", "units": 1}},
        "outputs": {"y": "sums"},
        "train": {"steps": 1, "stages": {"a": {}, "b": {"data": {"split": {"by": "order"}}}}},
        "engine": "numpy",
    }
    assert not nncli.validate(recipe | {"metrics": {"count": "x.length"}}, data=False)
    run = nncli.train(recipe, data=frame)
    assert list(map(len, run.predict(frame)["y"])) == [1, 3, 2]
    roomy = nncli.load(run.path, settings={"data.fields.x.length": 20})
    assert roomy.evaluate(frame) == pytest.approx(run.evaluate(frame))
    inputs = frame[["x"]]  # without targets too, padding does not count
    assert roomy.explain(inputs)["importance"] == pytest.approx(run.explain(inputs)["importance"])

    recipe["data"]["fields"].pop("y")
    unmasked = recipe | {"outputs": {"s": "sums"}, "loss": "mean(sums)"}
    assert "nothing reads `x.length`" in nncli.validate(unmasked, data=frame)[0].message


def test_only_a_stated_length_cuts_an_input(load, table):
    train, new = table(x=[[1], [2, 3]]), table("new.jsonl", x=[[4, 5, 6]])
    loaded = load(train, {"x": {"type": "number", "length": 2}}, test=new)
    assert loaded("x", "test").tolist() == [[4, 5]] and "list of 3" in loaded.warnings[0]
    fields = {"x": {"type": "number", "length": "auto"}}
    assert load(train, fields, test=new)("x", "test").tolist() == [[4, 5, 6]]
    (loaded := load(train, fields)).read(new, predicting=True)
    assert "data.fields.x.length=3" in loaded.error


def test_a_single_label_shares_the_classes_of_lists(load, table):
    fields = {"x": {"type": "category", "length": "auto"}, "y": {"type": "category", "like": "x"}}
    loaded = load(table(x=[["b", "c"], ["a"]], y=["a", "c"]), fields)
    assert loaded("y").tolist() == [0, 2] and loaded("x").tolist() == [[1, 2], [0, 0]]


def test_copies_of_lists_are_found_in_another_format(load, table, write):
    random = np.random.default_rng(0)
    lists = [random.normal(size=3 + row % 3).round(4).tolist() for row in range(30)]
    held_out = write("i,x\n" + "".join(f"0,{';'.join(map(str, x))}\n" for x in lists[:5]))
    fields = {"x": {"type": "number", "length": "auto"}}
    assert len(load(table(x=lists), fields, test=held_out)("x")) == 25


def tagged(**options):
    return {"x": {"type": "tokens", **options}, "y": {"type": "category", "aligned_with": "x"}}


def test_the_first_token_of_a_word_carries_its_tag(load, table):
    loaded = load(table(x=[["U.S.", "New York", " ", "go"]], y=["c b a b"]), tagged(length=9))
    assert loaded("x.length").tolist() == [8]  # u . s . new york, a blank word, go
    assert loaded("y.known").tolist() == [[1, 0, 0, 0, 1, 0, 1, 1, 0]]
    assert loaded("y").tolist() == [[2, 0, 0, 0, 1, 0, 0, 1, 0]]


@pytest.mark.parametrize("name", ["word_pieces", "byte_pairs"])
def test_pieces_of_words_are_those_of_transformers(load, table, tmp_path, name):
    stored = read_cases("words")[name].answers
    tags = [list(range(len(words))) for words in stored["words"]]
    fields = tagged(tokenizer=tokenizer_source(tmp_path, name))
    loaded = load(table(x=stored["words"], y=tags), fields)
    for row, (ids, word_ids) in enumerate(zip(stored["ids"], stored["word_ids"], strict=True)):
        assert loaded("x")[row, : loaded("x.length")[row]].tolist() == ids
        firsts = np.flatnonzero(loaded("y.known")[row])
        assert firsts.tolist() == [word_ids.index(word) for word in tags[row]]
        assert loaded("y")[row, firsts].tolist() == tags[row]


def test_tags_may_be_numbers_of_named_classes(load, table):
    fields = tagged(length=2)
    fields["y"]["classes"] = ["O", "B-X", "I-X"]
    assert load(table(x=["a b", "c"], y=[[1, 2], [0]]), fields)("y").tolist() == [[1, 2], [0, 0]]


def test_errors_in_tags(load, table, tmp_path):
    source = table(x=["a b", "a b, c"], y=["O B-X", "O B-X"])
    assert (
        "row 2 of t.jsonl: column `y` holds a list of 2 for the 3 words"
        in load(source, tagged()).error
    )
    assert "row 2 of t.jsonl: column `x` has 4 tokens" in load(source, tagged(length=3)).error
    fields = tagged(tokenizer=tokenizer_source(tmp_path, "word_pieces")) | {"y": {"type": "tokens"}}
    assert "aligned_with: x" in load(source, fields).error


TAGGER = """
data:
  train: t.jsonl
  fields:
    x: {type: tokens, length: 5}
    y: {type: category, aligned_with: x}
    sizes: {type: number, aligned_with: x, normalize: standard}
    topics: {type: labels}
model:
  tags: {type: embedding, units: $y.classes}
  numbers: {type: embedding, from: x, units: 1}
  votes: {type: embedding, from: x, units: $topics.classes}
  any: sigmoid(sum(votes * (x > 0)[:, None], axis=0) - 1)
outputs: {y: tags, sizes: numbers, topics: any}
train: {steps: 80, batch: all, optimizer: {lr: 0.2}}
"""


def test_predictions_are_lists(project, table):
    wanted = {
        "x": [["e-mail", "Ann"], ["stop"], []],
        "y": [["O", "B-PER"], ["O"], []],
        "sizes": [[6, 3], [4], []],
        "topics": [["mail", "people"], [], []],
    }
    table(**wanted)
    run = nncli.load(project.train(TAGGER, html=True).folder)
    assert "precision" in (run.path / "report.html").read_text(encoding="utf-8")
    found = run.predict({"x": wanted["x"]}, keep="x")
    assert all(found[name].tolist() == wanted[name] for name in ("x", "y", "topics"))
    assert [np.round(x).tolist() for x in found["sizes"]] == wanted["sizes"]
    assert list(map(len, found["y_probability"])) == [2, 1, 0]
    assert run.predict({"x": [[]]})["y"].tolist() == [[]]
    every = run.predict({"x": ["e-mail Ann"]}, probabilities=True)
    assert every["topics_probability_people"][0] == pytest.approx(found["topics_probability"][0][1])

    for name in ("out.csv", "out.parquet", "out.npz"):
        writer_for(Path(name))(api.predict(run.path, Path("t.jsonl")))
    first, *_ = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert (first["y"], first["topics"]) == ("O B-PER", "mail;people")
    assert np.load("out.npz")["y"].tolist() == ["O B-PER", "O", ""]
    assert list(map(list, pd.read_parquet("out.parquet")["y"])) == wanted["y"]

    long = {"x": ["stop " * 5 + "Ann"]}
    with pytest.raises(nncli.NncliError, match="last words would get no tag"):
        run.predict(long)
    roomy = nncli.load(run.path, settings={"data.fields.x.length": 6})
    assert roomy.predict(long)["y"].tolist() == [["O"] * 5 + ["B-PER"]]
