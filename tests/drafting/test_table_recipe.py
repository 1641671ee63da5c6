"""These tests train the recipes that `init` drafts for tables."""

from pathlib import Path

import numpy as np
import pytest

import nncli
from nncli import api
from nncli.diagnostics import Report
from nncli.recipe.recipe import read_recipe


def write_homes(name, rows, seed=0):
    """The price is 100 a unit of area and 300 more with a view, give or take 20."""
    random = np.random.default_rng(seed)
    area, view = random.uniform(5, 15, rows).round(2), random.integers(2, size=rows)
    price = (100 * area + 300 * view + random.normal(0, 20, rows)).round()
    lines = (f"{a},{['no', 'sea'][v]},{p}" for a, v, p in zip(area, view, price, strict=True))
    Path(name).write_text("\n".join(["area,view,price", *lines]))
    return Path(name)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::nncli.NncliWarning")
def test_a_hundred_rows_are_learned_and_a_wild_cell_wrecks_nothing(project):
    options = api.InitOptions("price", test=write_homes("later.csv", 200, seed=1))
    draft = api.init(write_homes("homes.csv", 100), options)
    assert len(draft.text.splitlines()) <= 28 and not nncli.validate(draft.path)
    run = nncli.train(draft.path, settings={"parallel.workers": 1})
    assert (run.summary["rows"]["valid"], run.summary["rows"]["test"]) == (100, 200)
    assert run.summary["metrics"]["test"]["price.rmse"] < 1.5 * 20
    usual, wild = run.predict({"area": [10, 10_000], "view": ["no", "no"]})["price"]
    assert usual == pytest.approx(1000, abs=30) and wild < 1700  # the largest area costs 1,500


def test_a_test_file_that_shares_rows_by_chance_can_be_scored_again(project):
    random = np.random.default_rng(0)
    rows = np.column_stack([random.integers(40, size=(700, 3)) / 4, random.normal(size=700)])
    rows[500:515] = rows[:15]
    for name, part in (("a.csv", rows[:500]), ("b.csv", rows[500:])):
        np.savetxt(name, part, "%.2f", ",", header="p,q,r,y", comments="")
    draft = api.init(Path("a.csv"), api.InitOptions("y", test=Path("b.csv")))
    trained = project.train(draft.path, "train.epochs=1", "engine=numpy", "data.split.folds=2")
    assert api.evaluate(trained.folder)["metrics"] == trained.summary["metrics"]["test"]


def test_columns_that_are_listed_for_several_reasons_keep_their_odd_names(project):
    random, names = np.random.default_rng(0), ["x", "a, b}", "# [c]", "$id", "zip", "y"]
    x, y = random.normal(size=(2, 40)).round(2)
    rows = zip(x, [1] * 40, [""] * 40, range(40), [10, 20] * 20, y, strict=True)
    Path("t.csv").write_text("\n".join(";".join(map(str, row)) for row in [names, *rows]))
    text = api.init(Path("t.csv"), api.InitOptions("y")).text
    field = read_recipe(Path("t.yaml"), Report()).data.fields["inputs"]
    assert (field.exclude, field.categories) == (("a, b}", "# [c]", "$id"), ("zip",))
    assert all(f"# it is {reason}" in text for reason in ("constant", "empty", "named as a code"))


def test_a_wide_tables_penalty_starts_at_zero(project):
    """At full strength from the first step, it leaves a constant model of 2,000 columns."""
    x = np.random.default_rng(0).normal(size=(81, 20))
    project.data(**{f"x{number}": column for number, column in enumerate(x)}, y=x.sum(0))
    text = api.init(Path("data.npz"), api.InitOptions("y")).text
    assert "penalty: net.penalty * minimum(1, 10 * progress)" in text
