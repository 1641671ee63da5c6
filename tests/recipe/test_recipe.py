"""These tests cover reading a whole recipe, and its errors."""

import subprocess
import sys
from pathlib import Path

import pytest

from nncli.diagnostics import NncliError, Report
from nncli.recipe import includes
from nncli.recipe.overrides import Overrides, merge, merge_stage
from nncli.recipe.recipe import read_recipe, recipe_from_text
from nncli.recipe.tree import Item

BASE = """\
vars: {width: 4}
data: {train: a.csv, fields: {x: {type: features}}}
model:
  hidden: {type: dense, units: $width}
  out: {type: dense, from: [a, b], units: $count}
train: {epochs: 3, optimizer: sgd}
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("lib/base.yaml", BASE)


def write(name, text):
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def read(text="", *sets, withs=()):
    report = Report()
    path = write("r.yaml", "include: lib/base.yaml\n" + text)
    return read_recipe(path, report, Overrides(sets, withs)), report.errors


@pytest.mark.parametrize(
    ("base", "over", "merged"),
    [
        ({"a": {"b": 1, "c": [1]}}, {"a": {"c": [2]}}, {"a": {"b": 1, "c": [2]}}),
        ({"a": 1, "b": 2}, {"a": None, "c": None}, {"b": 2}),
        ({"type": "x", "a": 1}, {"type": "y"}, {"type": "y"}),
        ({"type": "x", "a": 1}, {"type": "x", "b": 2}, {"type": "x", "a": 1, "b": 2}),
        ({"type": "x", "a": 1}, {"a": 2}, {"type": "x", "a": 2}),
        ({"type": "x", "a": 1}, {"use": "y"}, {"use": "y"}),
        ({"train": {"epochs": 1}}, {"train": {"steps": 2}}, {"train": {"steps": 2}}),
        ({"vars": {"epochs": 1}}, {"vars": {"steps": 2}}, {"vars": {"epochs": 1, "steps": 2}}),
    ],
)
def test_merging(base, over, merged):
    assert merge(Item.of(base), Item.of(over)).plain() == merged


def test_a_stage_merges_over_train():
    stages = "train: {clip: 1, stages: {fine: {epochs: 1}}}"
    recipe, _ = read(stages, "train.stages.fine={steps: 5, clip: null, optimizer: {lr: 2}}")
    train = recipe.section("train")
    merged = merge_stage(train, train.get("stages").get("fine"))
    assert merged.plain() == {"steps": 5, "optimizer": {"type": "sgd", "lr": 2}}


def test_includes_then_with_then_set():
    withs = [write("one.yaml", "{seed: 2, dtype: float64}"), write("two.yaml", "seed: 3")]
    assert read("seed: 1", withs=withs)[0].seed == 3
    recipe, errors = read("seed: 1", "seed=$width + 1", withs=withs)
    assert not errors
    assert (recipe.seed, recipe.dtype, recipe.engine) == (5, "float64", "auto")
    assert recipe.section("include") is None


def test_paths_start_where_they_were_named():
    here = Path.cwd()
    assert read()[0].data.train == here / "lib/a.csv"
    assert read("", "data.train=b.csv")[0].data.train == here / "b.csv"
    write("lib/base.yaml", BASE.replace("a.csv", "$dir/$name.csv"))
    assert read("", "vars={dir: d, name: n}")[0].data.train == here / "d/n.csv"


def test_set_reaches_mappings_lists_and_downloads():
    download = "data: {train: {x: {url: 'https://example.org/x.gz', sha256: none}}}"
    sets = ["model.hidden.units=8", "model.out.from.1=c", "train.steps=9", "data.train.x=f.gz"]
    recipe, errors = read(download, *sets, "train.lr_scale={a.b: 1}", "vars.count=2")
    assert not errors
    assert recipe.data.train == {"x": Path.cwd() / "f.gz"}
    assert recipe.section("model").plain()["hidden"] == {"type": "dense", "units": 8}
    assert recipe.section("model").plain()["out"]["from"] == ["a", "c"]
    expected = {"optimizer": "sgd", "steps": 9, "lr_scale": {"a.b": 1}}
    assert recipe.section("train").plain() == expected


@pytest.mark.parametrize(
    ("argument", "marked_text", "words"),
    [
        ("data.splt.valid=0.1", "splt", "did you mean `split`?"),
        ("seed=-1", "-1", "at least 0"),
        ("vars.widht=1", "widht", "did you mean `width`?"),
        ("model.out.from.2=c", "2", "a list of 2 has no entry `2`"),
        ("train.freeze=*.bias", "*.bias", "quote"),
        ("seed", "seed", "KEY=VALUE"),
    ],
)
def test_a_bad_set_points_into_the_argument(argument, marked_text, words):
    _, (error,) = read("", argument)
    assert (error.span.file, error.span.line, error.span.text) == ("--set", 1, argument)
    assert argument[error.span.column - 1 :][: error.span.length] == marked_text
    assert words in str(error)


def test_errors_come_at_once_and_leave_defaults():
    report = Report()
    text = "seed: 7\ndtype: float16\nmodle: {a: 1}\ndata: {train: a.csv}\n"
    recipe = recipe_from_text(text, "r.yaml", Path(), report)
    assert [error.span.line for error in report.errors] == [2, 3, 4]
    assert (recipe.seed, recipe.dtype, recipe.data) == (7, "float32", None)


def test_an_empty_recipe_needs_data_and_model():
    report = Report()
    recipe_from_text("# nothing\n", "r.yaml", Path(), report)
    messages = [error.message for error in report.errors]
    assert messages == ["the recipe needs `data`", "the recipe needs `model`"]


def test_shipped_includes(monkeypatch):
    write("configs/exact.yaml", "dtype: float64")
    monkeypatch.setattr(includes, "shipped", Path)
    assert read("", "include=nncli:exact")[0].dtype == "float64"
    with pytest.raises(NncliError, match="did you mean `exact`"):
        read("", "include=nncli:exatc")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"include: r.yaml", "includes itself"),
        (b"include: lib/bsae.yaml", "did you mean `base.yaml`"),
        (b"include: lib", "can't read"),
        (b"include: [{a: 1}]", "must be a path"),
        (b"version: 2", "upgrade"),
        (b"- 1", "must be a mapping"),
        (b"a: [", "never closed"),
        (b"a: caf\xe9", "not UTF-8"),
    ],
)
def test_errors_that_end_the_reading(content, words):
    Path("r.yaml").write_bytes(content)
    with pytest.raises(NncliError, match=words):
        read_recipe(Path("r.yaml"), Report())


def test_reading_needs_no_numpy():
    code = "import sys, nncli.recipe.recipe; sys.exit('numpy' in sys.modules)"
    root = Path(includes.__file__).parents[2]
    assert subprocess.run([sys.executable, "-c", code], cwd=root).returncode == 0
