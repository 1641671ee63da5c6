"""These tests cover `nncli init`, for tables and for the shipped examples."""

import csv
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from nncli.drafting.examples import examples
from nncli.locations import shipped

pytestmark = pytest.mark.extended

LABELS = ["NA", "None", "off", "010", "10"]
BRIEF = ("--set", "data.split.folds=2", "--set", "engine=numpy", "--set", "parallel.workers=1")


def write_table(path, header, rows, encoding="utf-8", **dialect):
    with Path(path).open("w", newline="", encoding=encoding) as file:
        csv.writer(file, **dialect).writerows([header, *rows])


def test_three_commands_give_a_model_that_predicts(nncli):
    random = np.random.default_rng(0)
    size, is_new = random.uniform(20, 200, 300).round(1), random.random(300) < 0.5
    price = 1000 * size + 80_000 * is_new
    rows = zip(range(300), size, np.where(is_new, "new", "old"), price, strict=True)
    write_table("homes.csv", ["id", "size", "state", "Sale Price"], [*rows, [300, 50, "old", ""]])
    said = nncli("init", "homes.csv", "--target", "sale price").stdout
    assert "id (an identifier" in said
    assert "nncli train homes.yaml" in said
    scores = nncli("train", "homes.yaml", "--out", "run", "--json", *BRIEF).json()["metrics"]
    assert min(scores[split]["Sale Price.r2"] for split in ("valid", "test")) > 0.99
    Path("new.csv").write_text("size,state\n100,new\n")
    name, value = nncli("predict", "run", "new.csv").stdout.splitlines()
    assert (name, float(value)) == ("Sale Price", pytest.approx(180_000, rel=0.03))


@pytest.mark.parametrize("target", ["inputs", "net", "=1+1", "$ {a}: #b", "null", "pi"])
def test_any_names_and_labels_stay_text(nncli, target):
    constants = ["$cost", "a, b]", "010", "[red]", "two\nlines", "it's (", "*"]
    rows = [[LABELS[n % 5], f"k{n % 5}", *[1] * len(constants)] for n in range(50)]
    write_table("my $data.csv", [target, "key", *constants], rows)
    nncli("init", "my $data.csv", "--target", target, "--out", "deep/net.yaml")
    nncli("train", "deep/net.yaml", "--out", "run", "--set", "train.epochs=40", *BRIEF)
    nncli("predict", "run", "my $data.csv", "--out", "p.npz")
    assert np.load("p.npz")[target].tolist() == LABELS * 10


def test_an_untidy_file_gives_the_same_model_as_a_clean_one(nncli):
    days = np.datetime64("2024-01-01") + np.arange(40)
    rows = [[day, n * 37 % 41 / 4 or "", LABELS[n % 5]] for n, day in enumerate(days.tolist())]
    write_table("clean.csv", ["day", "größe", "y"], rows)
    untidy = [[f"{d:%d.%m.%Y}", str(x).replace(".", ",") or "n/a", f" {y}"] for d, x, y in rows]
    top = [[], ["Day ", "Größe", "Y"], ["", "", ""]]
    write_table("untidy.csv", ["Report"], top + untidy, "cp1252", delimiter=";")
    assert "data.encoding" in nncli("init", "untidy.csv", "--target", "y", status=1).stderr

    weights = []
    for name, *sets in (["clean"], ["untidy", "--set", "data.encoding=cp1252"]):
        nncli("init", f"{name}.csv", "--target", "y", *sets)
        nncli("train", f"{name}.yaml", "--out", name, "--set", "train.epochs=2", *BRIEF)
        weights.append(load_file(f"{name}/model.safetensors"))
    np.testing.assert_equal(*weights)


def test_no_file_is_replaced(nncli, recipe):
    before = Path(recipe).read_text()
    refused = nncli("init", "rows.csv", "--target", "label", "--out", recipe, status=1)
    assert "exists already" in refused.stderr
    Path("digits.yaml").write_text(before)
    assert "differs" in nncli("init", "--example", "digits", status=1).stderr
    assert Path(recipe).read_text() == Path("digits.yaml").read_text() == before
    assert not Path("data").exists()


def test_wrong_use(nncli, recipe):
    assert "did you mean `label`" in nncli("init", "rows.csv", "--target", "lable", status=1).stderr
    assert "did you mean `digits`" in nncli("init", "--example", "digit", status=1).stderr
    refused = nncli("init", "rows.csv", "--target", "label", "--set", "seed=1", status=1)
    assert "can't set `seed`" in refused.stderr
    nncli("init", "rows.csv", status=2)
    nncli("init", "rows.csv", "--example", "digits", status=2)


def test_an_example_comes_with_its_data(nncli):
    assert "digits " in nncli("init", "--list").stdout
    nncli("init", "--example", "digits", "--out", "try")
    summary = nncli("train", "try/digits.yaml", "--json", "--set", "train.epochs=1").json()
    assert "test" in summary["metrics"]


def test_every_example_is_copied_with_each_file_that_it_names(nncli):
    tables = [f"data/{path.name}" for path in shipped("recipes").glob("data/*.csv")]
    for name in examples():
        nncli("init", "--example", name, "--out", name)
        text = Path(name, f"{name}.yaml").read_text(encoding="utf-8")
        assert all(Path(name, table).exists() for table in tables if f": {table}" in text)


def test_prose_is_read_beside_the_other_columns(nncli):
    moods = [("dull", "bad"), ("superb", "good")] * 50
    rows = [[f"visit {n} was {word} all day", n % 7, y] for n, (word, y) in enumerate(moods)]
    write_table("reviews.csv", ["review", "weekday", "text"], rows)
    nncli("init", "reviews.csv", "--target", "text")
    summary = nncli("train", "reviews.yaml", "--json", "--set", "train.epochs=10", *BRIEF).json()
    assert summary["metrics"]["test"]["text.accuracy"] == 1
