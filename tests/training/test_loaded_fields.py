"""A loaded weight keeps the class, token or column that it stood for."""

import pytest

from nncli import api

RECIPE = """
data:
  train: rows.csv
  fields:
    x: {type: features, columns: [u, colour]}
    word: {type: tokens}
    y: {type: category}
model:
  words: {type: embedding, from: word, units: 2}
  hidden: {type: dense, from: "concat([x, words[0]])", units: 4}
  logits: {type: dense, units: 2}
outputs: {y: logits}
train: {steps: 1}
"""
ROWS = "u,colour,word,y\n1,blue,one,b\n2,red,two,c\n"


@pytest.fixture(autouse=True)
def first(project):
    (project.folder / "rows.csv").write_text(ROWS)
    return project.train(RECIPE, out="first")


@pytest.mark.parametrize(
    ("old", "new", "phrase", "layer"),
    [
        (",c\n", ",a\n", "`y` has `a` where `b` stands", "logits"),
        ("red", "amber", "`x` has `amber` where `blue` stands", "hidden"),
        ("two", "nine", "`word` has `nine` where `one` stands", "words"),
    ],
)
def test_other_classes_are_refused_unless_their_layer_is_skipped(project, old, new, phrase, layer):
    (project.folder / "rows.csv").write_text(ROWS.replace(old, new))
    (error,) = project.errors(RECIPE, "load=first")
    assert error.severity == "error"
    assert phrase in error.message
    assert f"skip: [{layer}]" in error.help
    errors = project.errors(RECIPE, f"load={{source: first, skip: [{layer}]}}")
    assert all(error.severity == "warning" for error in errors)


@pytest.mark.parametrize("change", ["x.columns=[colour, u]", "y.classes=[c, b]"])
def test_another_order_is_refused_or_matched_by_name(project, first, change):
    sets = [f"data.fields.{change}", "train.optimizer={type: sgd, lr: 1e-12}"]
    (error,) = project.errors(RECIPE, "load=first", *sets)
    assert "would be misread" in error.message
    second = project.train(RECIPE, "load={source: first, preprocessing: true}", *sets)
    before, after = (
        api.predict(run.folder, project.folder / "rows.csv", probabilities=True)
        for run in (first, second)
    )
    assert after["y_probability_b"] == pytest.approx(before["y_probability_b"])
