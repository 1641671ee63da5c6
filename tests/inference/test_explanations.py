"""These tests check explanations against a linear model's formulas, and against `predict`."""

import csv
import io
import json
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

import nncli
from nncli.cli.main import app
from nncli.diagnostics import Report
from nncli.inference import contributions
from nncli.inference.explaining import Effort, Explainer
from nncli.inference.own_splits import read_own_split
from nncli.storage.model_file import ModelFile

LINEAR = """
data:
  train: data.npz
  split: {valid: 0.1, test: 0.5}
  fields: {x: {type: features}, y: {type: number, normalize: standard}}
model: {out: {type: dense, units: 1}}
outputs: {y: out}
train: {epochs: 20, batch: 100, optimizer: {type: sgd, lr: 0.1}}
"""
MIXED = """
data:
  train: data.npz
  split: {folds: 2, test: 0.2}
  fields:
    x:
      type: features
      columns: [Size, colour, day, blanky]
      normalize: robust
      flags: true
      bins: 4
      one_hot: 2
    again: {type: number, columns: [size], normalize: standard}
    code: {type: category, column: colour}
    y: {type: category}
model:
  looked_up: {type: embedding, from: code, units: 2}
  embedded: {type: embedding, from: x.labels, units: 2}
  joined: concat(x, x.quantiles, flatten(embedded), again, looked_up)
  hidden: {type: dense, units: 8, activation: tanh}
  out: {type: dense, units: $y.classes}
outputs: {y: out}
train: {epochs: 30, optimizer: {lr: 0.05}}
"""
SLOPES = {"a": 3.0, "b": -2.0, "c": 0.0, "d": 1.0}


def linear_table(rows, seed=0):
    columns = dict(zip(SLOPES, np.random.default_rng(seed).normal(size=(4, rows)), strict=True))
    return columns | {"y": 50 + sum(slope * columns[name] for name, slope in SLOPES.items())}


def mixed_table(rows, seed=0):
    generator = np.random.default_rng(seed)
    size, colour = generator.normal(size=rows), generator.choice(["red", "green", "blue"], rows)
    days = np.datetime64("2020-01-01") + generator.integers(0, 900, rows)
    blanky = np.where(generator.random(rows) < 0.3, np.nan, generator.normal(size=rows))
    y = np.where(colour == "red", "up", np.where(size > 0, "left", "right"))
    return {"Size": size, "colour": colour, "day": days.astype("U10"), "blanky": blanky, "y": y}


@pytest.fixture
def linear(project):
    project.data(**linear_table(2000))
    return nncli.load(project.train(LINEAR).folder)


def test_shuffling_a_column_of_a_linear_model_adds_twice_its_share_of_the_variance(linear):
    variance = sum(slope**2 for slope in SLOPES.values())
    expected = {name: 2 * slope**2 / variance for name, slope in SLOPES.items()}
    with_targets = linear_table(3000, 1)
    without = {name: with_targets[name] for name in SLOPES}
    with pytest.warns(nncli.NncliWarning, match="the targets are not used: .* no column `y`"):
        results = linear.explain(), linear.explain(with_targets), linear.explain(without)
    sources = [("loss", "test"), ("loss", None), ("change", None)]
    assert [(found["measure"], found["split"]) for found in results] == sources
    for found in results:
        assert list(found["importance"]) == ["a", "b", "d", "c"]
        assert found["importance"] == pytest.approx(expected, rel=0.12, abs=1e-4)
    for name, effect in found["effects"].items():
        slope, _ = np.polyfit(effect["values"], effect["predictions"]["y"], 1)
        assert slope == pytest.approx(SLOPES[name], abs=0.01)
    with pytest.warns(nncli.NncliWarning, match="the targets are not used"):
        assert linear.explain(without | {"y": np.full(3000, np.nan)}) == found


def test_a_contribution_of_a_linear_model_is_its_slope_times_the_distance_from_the_mean(linear):
    alone = linear.path / "model.safetensors"
    (linear.path.parents[1] / "data.npz").unlink()
    found = nncli.load(alone).predict([{"a": 0.5, "b": 2, "c": 9, "d": -2.5}], explain=True)
    assert [found[f"y_column_{rank}"][0] for rank in (1, 2, 3)] == ["b", "d", "a"]
    amounts = [found[f"y_contribution_{rank}"][0] for rank in (1, 2, 3)]
    assert amounts == pytest.approx([-4, -2.5, 1.5], abs=0.4)


def test_only_the_columns_that_move_the_prediction_most_are_measured(linear, monkeypatch):
    _, parts = read_own_split(linear._predictor, None, Report())
    found = Explainer(parts, True, Effort(seconds=0, columns=2)).explain({})
    assert (list(found["importance"]), found["columns"], found["rows"]) == (["a", "b"], 4, 200)
    monkeypatch.setattr(contributions, "_MAX_COLUMNS", 2)
    found = linear.predict([{"a": 1, "b": 3, "c": 0, "d": 9}], explain=True)
    assert [found[name][0] for name in found if "column" in name] == ["b", "a"]


def test_an_ensemble_is_explained_as_if_the_cells_were_replaced_and_encoded_again(project):
    project.data(**mixed_table(400))
    run, new = nncli.load(project.train(MIXED).folder), mixed_table(30, 1)
    found = run.explain(new)
    assert set(list(found["importance"])[:2]) == {"Size", "colour"}
    assert found["effects"].keys() == found["importance"].keys() == new.keys() - {"y"}
    assert found["effects"]["blanky"]["values"][-1] is None
    assert sorted(found["effects"]["colour"]["values"]) == ["blue", "green", "red"]
    for column, effect in found["effects"].items():
        for at in (0, -1):
            cell = effect["values"][at]
            changed = new | {column: np.full(30, np.nan if cell is None else cell)}
            predicted = run.predict(changed, probabilities=True)
            for name, curve in effect["predictions"].items():
                assert curve[at] == pytest.approx(predicted[name].mean(), abs=1e-5)

    # Two rows can only swap their cells.
    def log_loss(rows):
        predicted = run.predict(rows, probabilities=True)
        return -np.log(
            [predicted[f"y_probability_{y}"][at] for at, y in enumerate(rows["y"])]
        ).mean()

    pair = {name: column[:2] for name, column in new.items()}
    for column, rise in run.explain(pair)["importance"].items():
        swapped = pair | {column: pair[column][::-1]}
        assert rise == pytest.approx(log_loss(swapped) - log_loss(pair), abs=1e-4)

    rows = run.predict(split="valid", explain=True, keep="colour")
    is_red = rows["colour"] == "red"
    assert (rows["y_column_1"][is_red] == "colour").mean() > 0.9
    assert np.median(rows["y_contribution_1"][is_red]) == pytest.approx(2 / 3, abs=0.1)
    # The other classes need a size that half of the rows have, and a colour that 2 in 3 have.
    assert (rows["y_column_1"][~is_red] == "Size").mean() > 0.8
    for rank, share in ((1, (1 + 2 / 3) / 4), (2, (1 + 1 / 2) / 6)):
        assert np.median(rows[f"y_contribution_{rank}"][~is_red]) == pytest.approx(share, abs=0.1)


def test_a_window_of_a_column_is_one_column(project):
    a, b = np.random.default_rng(0).normal(size=(2, 600))
    project.data(a=a, b=b, y=np.roll(a, 1) + np.roll(a, 2))
    sets = "data.fields.x.window=3", "data.fields.y.offset=3", "model.out.from=flatten(x)"
    run = nncli.load(project.train(LINEAR, *sets).folder)
    found = run.explain()
    assert found["importance"] == pytest.approx({"a": 2, "b": 0}, abs=0.25)
    effect = found["effects"]["a"]
    assert effect["predictions"]["y"] == pytest.approx(2 * np.array(effect["values"]), abs=0.05)
    rows = run.predict({"a": a[:20], "b": b[:20]}, explain=True)
    assert rows["y_contribution_1"] == pytest.approx(a[1:19] + a[2:20], abs=0.4)


def test_a_text_is_ranked_as_a_column_and_keeps_its_words_when_a_row_is_explained(project):
    generator = np.random.default_rng(0)
    a, is_good = generator.normal(size=600), generator.random(600) < 0.5
    words = [f"{'good' if x else 'bad'} w{at % 7}" for at, x in enumerate(is_good)]
    project.data(a=a, review=words, y=a + 4 * is_good)
    recipe = """
    data:
      train: data.npz
      split: {valid: 0.5}
      fields: {x: {type: features}, review: {type: tokens}, y: {type: number}}
    model:
      words: {type: embedding, from: review, units: 2}
      out: {type: dense, from: "concat(x, flatten(words))", units: 1}
    outputs: {y: out}
    train: {epochs: 30, optimizer: {lr: 0.05}}
    """
    run = nncli.load(project.train(recipe).folder)
    found = run.explain()  # the two columns have the variances 4 and 1
    assert found["importance"] == pytest.approx({"review": 8 / 5, "a": 2 / 5}, rel=0.25)
    assert list(found["effects"]) == ["a"]
    row = run.predict([{"a": 2, "review": "good w1"}], explain=True, interval=0.9)
    assert (row["y_column_1"], row["y_contribution_1"]) == ("a", pytest.approx(2, abs=0.2))
    assert row["y_lower"] < row["y_upper"] < row["y_lower"] + 0.5


def test_an_older_file_takes_its_typical_values_from_the_data(linear):
    path, rows = linear.path / "model.safetensors", linear_table(5, 1)
    replace(ModelFile.read(path), column_summaries=None).write(path)
    np.testing.assert_equal(
        nncli.load(path).predict(rows, explain=True), linear.predict(rows, explain=True)
    )
    (linear.path.parents[1] / "data.npz").unlink()
    with pytest.raises(nncli.NncliError, match="holds no typical values"):
        nncli.load(path).predict(rows, explain=True)
    with pytest.warns(nncli.NncliWarning, match="no effects are given"):
        assert nncli.load(path).explain(rows)["effects"] == {}


def test_what_cannot_be_explained_is_an_error(project):
    project.data(x=np.random.default_rng(0).normal(size=(50, 3)), y=np.arange(50))
    run = nncli.load(project.train(LINEAR, "data.split={valid: 0, test: 0}").folder)
    with pytest.raises(nncli.NncliError, match="no held-out rows"):
        run.explain()
    with pytest.raises(nncli.NncliError, match="at least 2 rows"):
        run.explain({"x": np.ones((1, 3)), "y": [1]})
    with pytest.raises(nncli.NncliError, match="no column of single numbers"):
        run.predict({"x": np.ones((1, 3))}, explain=True)


def test_the_commands_print_what_the_library_returns(linear):
    def printed(*arguments):
        result = CliRunner().invoke(app, [*map(str, arguments)])
        assert result.exit_code == 0, result.output
        return result.stdout

    assert json.loads(printed("explain", linear.path, "--json")) == linear.explain()
    lines = printed("explain", linear.path).splitlines()
    assert [line.split()[0] for line in lines[1:6]] == ["column", "a", "b", "d", "c"]
    text = printed("predict", linear.path, "--split", "valid", "--explain", "--interval", 0.9)
    expected = linear.predict(split="valid", explain=True, interval=0.9)
    first = next(csv.DictReader(io.StringIO(text)))
    assert first == {name: str(column[0]) for name, column in expected.items()}
