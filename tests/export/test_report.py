"""These tests read `report.html` back, and check it against the data and the predictions."""

import csv
import re
from collections import Counter
from html.parser import HTMLParser
from pathlib import Path
from xml.etree.ElementTree import TreeBuilder

import numpy as np
import pytest

from nncli import api
from nncli.diagnostics import Diagnostic
from nncli.export.report import target_section, writing
from nncli.export.report.axes import AxisScale

ROOT = Path(__file__).parents[2]
CLASSES = """
data:
  train: train.csv
  test: test.csv
  fields: {x: {type: features}, y: {type: category}}
model: {logits: {type: dense, units: $y.classes}}
outputs: {y: logits}
train: {epochs: 5, optimizer: {lr: 0.1}}
"""
NUMBERS = ("data.fields.y={type: number, normalize: standard}", "model.logits.units=1")


class Page(HTMLParser):
    def __init__(self, run):
        super().__init__()
        self._builder = TreeBuilder()
        self.feed((run.folder / "report.html").read_text(encoding="utf-8"))
        self.root = self._builder.close()
        self.text = "".join(self.root.itertext())

    def handle_starttag(self, tag, attributes):
        if tag != "meta":
            self._builder.start(tag, dict(attributes))

    def handle_endtag(self, tag):
        self._builder.end(tag)

    def handle_data(self, data):
        self._builder.data(data)

    def table(self, heading):
        tables = ([[cell.text for cell in row] for row in t] for t in self.root.iter("table"))
        head, *rows = next(table for table in tables if heading in table[0])
        return [dict(zip(head, row, strict=True)) for row in rows]

    def drawing(self, title):
        return next(each for each in self.root.iter("svg") if each.get("aria-label") == title)


def write(name, header, *columns):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *zip(*columns, strict=True)])


@pytest.fixture
def tested(project):
    """The test rows' targets: 0, 1 or 2, and loosely tied to `x`."""
    rng = np.random.default_rng(0)
    for name, counts in (("train.csv", [20, 50, 30]), ("test.csv", [25, 10, 15])):
        y = rng.permutation(np.repeat([0, 1, 2], counts))
        write(name, ["x", "y"], y + rng.normal(0, 0.7, len(y)), y)
    return y


def test_classes_get_a_baseline_a_matrix_and_their_worst_rows(project, tested):
    run = project.train(CLASSES, html=True)
    page, result = Page(run), api.predict(run.folder, Path("test.csv"), probabilities=True)
    _, accuracy, f1 = page.table("baseline on test")
    predicted = result["y"].astype(int)
    assert float(accuracy["test"]) == pytest.approx((predicted == tested).mean())
    assert float(accuracy["baseline on test"]) == 10 / 50  # training has most of class 1
    assert float(f1["baseline on test"]) == pytest.approx(2 * 10 / (50 + 10) / 3, abs=1e-4)

    cells = {each.text for each in page.drawing("confusion matrix").iter("title")}
    pairs = Counter(zip(tested, predicted, strict=True))
    assert cells == {f"{actual} as {guess}: {n}" for (actual, guess), n in pairs.items()}

    chances = np.array([result[f"y_probability_{y}"][row] for row, y in enumerate(tested)])
    worst, listed = chances.argsort()[:10], page.table("probability of actual")
    assert [each["row"] for each in listed] == [f"row {row + 2} of test.csv" for row in worst]
    shown = [float(each["probability of actual"]) for each in listed]
    np.testing.assert_allclose(shown, chances[worst], rtol=1e-3)


def test_numbers_get_a_baseline_and_a_plot_in_their_own_units(project, tested):
    run = project.train(CLASSES, *NUMBERS, html=True)
    page, predicted = Page(run), api.predict(run.folder, Path("test.csv"))["y"]
    rmse = next(row for row in page.table("baseline on test") if row[None] == "y.rmse")
    expected = np.sqrt(((tested - 1.1) ** 2).mean())  # 1.1 is the training mean
    assert float(rmse["baseline on test"]) == pytest.approx(expected, rel=1e-3)

    dots = [
        (float(e.get("cx")), float(e.get("cy"))) for e in page.drawing("predicted y").iter("circle")
    ]
    across, down = np.sort(dots, axis=0).T
    assert np.corrcoef(across, np.sort(tested))[0, 1] > 0.9999
    assert np.corrcoef(down, np.sort(predicted)[::-1])[0, 1] < -0.9999
    errors = predicted - tested
    assert float(page.table("error")[0]["error"]) == pytest.approx(max(errors, key=abs), rel=1e-3)


def test_columns_are_ranked_and_probabilities_are_checked_against_outcomes(project):
    rng = np.random.default_rng(0)
    for name in ("train.csv", "test.csv"):
        x, noise = rng.normal(size=(2, 3000))
        y = rng.random(3000) < 1 / (1 + np.exp(-2 * x))
        write(name, ["noise", "<b>x", "kind", "y"], noise, x, rng.choice(["p", "q"], 3000), y)
    page = Page(project.train(CLASSES, "train.batch=500", "train.epochs=15", html=True))
    assert next(page.drawing("importance").iter("text")).text == "<b>x"
    assert {"p", "q"} <= {each.text for each in page.drawing("kind").iter("text")}

    def points(title, style):
        path = page.drawing(title).find(f"path[@class='{style}']").get("d")
        return np.array(re.findall(r"([\d.]+) ([\d.]+)", path), float)

    assert (np.diff(points("<b>x", "curve train")[:, 1]) < 0).all()  # it rises on the page
    zero, one = points("observed share", "kept")
    predicted, observed = ((points("observed share", "curve right") - zero) / (one - zero)).T
    assert predicted[0] < 0.1 and predicted[-1] > 0.9
    assert observed == pytest.approx(predicted, abs=0.08)  # the model has the true form


def test_curves_follow_the_log_and_the_graph_has_times(project, tested):
    run = project.train(CLASSES, html=True)
    page = Page(run)
    (curve,) = page.drawing("loss").findall("path[@class='curve train']")
    heights = [float(y) for y in re.findall(r" ([\d.]+)", curve.get("d"))]
    assert np.corrcoef(heights, [line["train"]["loss"] for line in run.log])[0, 1] < -0.9999
    graph = page.drawing("the model's graph")
    assert {"logits", "dense", "[3]", "6"} <= {each.text for each in graph.iter("text")}
    assert [each.get("class") for each in graph.iter("rect")] == ["forward", "backward"]
    recipe = (run.folder / "recipe.yaml").read_text().partition("# Written by nncli")[0]
    assert page.root.find("body/pre").text == recipe


def test_users_text_stays_text_and_nothing_is_fetched(project):
    labels = ["<script>f()</script>", '"><img src=x>', "</svg><b>", "&lt;", "=1+1", "[red]", "-1"]
    write("<i>.csv", ["x", "</pre><u>"], range(14), labels * 2)
    sets = ("data.train=<i>.csv", "data.test=null", "data.fields.y.column=</pre><u>")
    page = Page(project.train(CLASSES, *sets, out="<a href=x>", html=True))
    assert set(labels) <= {each.text for each in page.drawing("confusion matrix").iter("text")}
    assert all(each in page.text for each in ("<a href=x>", "</pre><u>", "of <i>.csv"))
    for element in page.root.iter():
        assert element.tag not in ("script", "img", "b", "i", "u", "a", "link")
        assert not {"src", "href"} & set(element.keys())
    assert "No rows were held out" in page.text


def test_masked_blanks_are_left_out(project, tested):
    write("test.csv", ["x", "y"], range(4), [1, "", 2, ""])
    page = Page(project.train(CLASSES, "data.blanks=mask", html=True))
    assert {each["row"] for each in page.table("actual")} == {
        f"row {n} of test.csv" for n in (2, 4)
    }
    assert float(page.table("baseline on test")[1]["baseline on test"]) == 0.5


def test_a_sample_is_called_one(project, tested, monkeypatch):
    monkeypatch.setattr(target_section, "_MAX_ELEMENTS", 20)
    assert "A random 20 of the 50 rows" in Page(project.train(CLASSES, html=True)).text


def test_an_error_in_the_report_leaves_the_run_intact(project, tested, monkeypatch):
    monkeypatch.setattr(writing, "page", lambda *_: 1 / 0)
    run = project.train(CLASSES, html=True)
    (warning,) = (each for each in run.events if isinstance(each, Diagnostic))
    assert "report.html was not written" in warning.message and run.summary["steps"] == 20


@pytest.mark.extended
@pytest.mark.parametrize(
    ("name", "part"), [("ponder", "switch"), ("digits-vae", "divergence"), ("auto-mpg", "mpg.r2")]
)
def test_shipped_recipes_get_a_report(project, name, part):
    run = project.train(ROOT / f"recipes/{name}.yaml", "train.steps=2", html=True)
    assert part in Page(run).text


@pytest.mark.parametrize("values", [[0], [5, 5], [-1e-30, 1e-30], [1e-9, 1e9], [1e30, 1.1e30]])
def test_any_values_fit_their_scale(values):
    scale = AxisScale.around(values, may_be_log=True)
    assert all(0 < scale.fraction(value) < 1 for value in values)
    assert 2 <= len({name for _, name in scale.ticks()}) <= 7


@pytest.mark.parametrize(("seconds", "is_timed"), [(1e-3, True), (30, False)])
def test_a_costly_model_that_took_no_step_is_not_timed(project, monkeypatch, seconds, is_timed):
    monkeypatch.setattr(writing, "time_estimator", lambda work: lambda rows: seconds)
    project.data(x=np.eye(4), y=np.arange(4.0))
    recipe = """
    data: {train: data.npz, fields: {x: number, y: number}}
    model: {total: sum(x)}
    outputs: {y: total}
    """
    run = project.train(recipe, html=True)
    assert run.summary["steps"] == 0
    assert ("Times are medians" in Page(run).text) == is_timed
