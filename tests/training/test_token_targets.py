"""A `tokens` target is a text that learns its end, or one tag for each token of an input."""

import csv
from pathlib import Path

import pytest

import nncli

ANSWERS = """
data: {train: t.csv, fields: {x: {type: category}, y: {type: tokens}}}
model:
  table: {type: embedding, units: 3 * $y.classes}
  logits: reshape(table, [3, $y.classes])
outputs: {y: logits}
train: {steps: 40, batch: all, optimizer: {lr: 0.3}}
"""
TAGGER = """
data: {train: t.csv, fields: {x: {type: tokens}, y: {type: tokens}}}
model:
  logits: {type: embedding, units: $y.classes}
outputs: {y: logits}
train: {steps: 40, batch: all, optimizer: {lr: 0.3}}
"""
YES_OR_NO = [("a", "yes"), ("b", "not at all")]


def write(rows, name="t.csv"):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([("x", "y"), *rows])


def predicted(run, *texts):
    return [" ".join(row) for row in nncli.load(run.folder).predict({"x": list(texts)})["y"]]


@pytest.mark.parametrize("sets", [[], ["loss=cross_entropy(logits, y)"]])
def test_a_text_learns_to_end(project, sets):
    write(YES_OR_NO)
    run = project.train(ANSWERS, *sets)
    assert predicted(run, "a", "b") == ["yes <pad> <pad>", "not at all"]
    assert nncli.load(run.folder).evaluate()["y.accuracy"] == 1


@pytest.mark.parametrize(
    ("indices", "sets", "hits"),
    [
        ("[5, 3, 2]", [], 3),  # yes at all: the first row does not end
        ("[0, 0, 0]", [], 1),  # only the first padding counts
        ("[0, 3, 2]", [], 1),  # nothing follows an end
        ("[1, 1, 1]", ["data.fields.y.vocabulary=3"], 0),  # <unknown> is not a word
    ],
)
@pytest.mark.filterwarnings("ignore:.*unseen text")
def test_accuracy_counts_the_tokens_and_the_end(project, indices, sets, hits):
    write(YES_OR_NO)
    fixed = f"outputs.y=one_hot(argmax(one_hot({indices}, 6), -1), $y.classes)"
    run = project.train(ANSWERS, fixed, "train.steps=0", *sets)
    assert nncli.load(run.folder).evaluate()["y.accuracy"] == hits / 5


@pytest.mark.parametrize(
    "rows",
    [
        [("book a flight", "B-ACT O B-OBJ"), ("cancel it", "B-ACT O")],
        [("don't e-mail U.S. banks", "O B-ACT B-LOC I-LOC"), ("stop", "B-ACT")],
        [("Stop, now!", "B-ACT O B-TIME O"), ("go", "B-ACT")],
        [("his dog .", "PRP$ NN ."), ("( sits )", "-LRB- VBZ -RRB-")],
        [("two dogs bark", "num noun:pl verb-pres"), ("cat", "noun:sg")],
    ],
)
def test_each_token_gets_one_whole_tag(project, rows):
    write(rows)
    run = project.train(TAGGER)
    found = predicted(run, *(text for text, _ in rows))
    assert [tags.replace(" <pad>", "") for tags in found] == [tags for _, tags in rows]
    assert nncli.load(run.folder).evaluate()["y.accuracy"] == 1


def test_a_row_with_too_few_tags_is_named(project):
    write([("book a flight", "B-ACT O B-OBJ"), ("cancel my flight", "B-ACT B-OBJ")])
    (error,) = project.errors(TAGGER)
    assert "row 3" in error.message and "2 tags for the 3 tokens of `x`" in error.message


@pytest.mark.parametrize("split", ["valid", "test", None])
def test_tags_are_checked_in_every_file(project, split):
    write([("book a flight", "B-ACT O B-OBJ"), ("cancel it", "B-ACT O")])
    write([("book it", "B-ACT O"), ("cancel a flight", "B-ACT O O B-OBJ")], "new.csv")
    with pytest.raises(nncli.NncliError, match=r"row 3 of new\.csv: `y` has 4 tags for the 3 tok"):
        if split:
            project.train(TAGGER, f"data.{split}=new.csv")
        else:
            nncli.load(project.train(TAGGER, "train.steps=1").folder).evaluate("new.csv")
