"""These tests cover how `init` profiles a table's columns and chooses the task."""

import numpy as np
import pytest

import nncli
from nncli import api

ROWS = 300
random = np.random.default_rng(0)
NOISE = random.normal(size=ROWS).round(3)
AMOUNT = random.lognormal(size=ROWS).round(3)
CLASS = random.choice(["yes", "no"], ROWS)
MIXED_UNITS = [f"{n} {'m' if n % 2 else 'kg'}" for n in range(ROWS)]


@pytest.fixture
def draft(project):
    def draft(y, init_options=(), **columns):
        columns = {"noise": NOISE, **columns, "y": y}
        rows = [columns, *zip(*columns.values(), strict=True)]
        (project.folder / "t.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
        draft.warnings = []
        init_options = api.InitOptions("Y", **dict(init_options))
        return api.init(project.folder / "t.csv", init_options, callback=draft.warnings.append)

    return draft


def cycled(*cells):
    return random.permutation(np.resize(cells, ROWS))


@pytest.mark.parametrize(
    ("name", "cells", "role", "reason"),
    [
        ("n", random.permutation(ROWS) + 1001, "unused", "identifier"),
        ("CustomerId", random.choice(10**6, ROWS, replace=False), "unused", "identifier"),
        ("account", 10**9 + random.choice(10**8, ROWS, replace=False), "unused", "identifier"),
        ("ticket", [f"T-{n}" for n in range(ROWS)], "unused", "identifier"),
        ("n", ["7.0"] * ROWS, "unused", "constant"),
        ("n", ["a"] * ROWS, "unused", "constant"),
        ("n", [""] * ROWS, "unused", "empty"),
        ("n", MIXED_UNITS, "unused", "numbers and text"),
        ("n", [f"{n} kg" for n in range(ROWS)], "number", ""),
        ("paid", random.choice(10**6, ROWS, replace=False), "number", ""),
        ("room number", cycled(1, 2, 3), "number", ""),
        ("n", cycled("010", "10", "7"), "codes", "leading zeros"),
        ("store_id", cycled(4, 17, 23), "codes", "named as a code"),
        ("n", cycled("1", ""), "codes", "blanks"),
        ("n", cycled("NA", "None", "off"), "text", ""),
        ("n", np.datetime64("2020-01-01") + np.arange(ROWS), "date", ""),
        ("n", [f"this is review {n} of the shop" for n in range(ROWS)], "prose", ""),
    ],
)
def test_each_column_gets_its_role(draft, name, cells, role, reason):
    made = draft(CLASS, **{name: cells})
    _, column = made.profile.inputs
    assert (column.role, column.gives_away) == (role, False)
    assert reason in column.reason
    assert reason in made.text


@pytest.mark.parametrize(
    ("cells", "wish", "task"),
    [
        (AMOUNT, None, "regression"),
        (random.integers(0, 40, ROWS), None, "regression"),
        (cycled(0.5, 1.5, 2.5), None, "regression"),
        (cycled(0, 1), None, "classification"),
        (cycled(*range(10)), None, "classification"),
        (cycled(*range(10)), "regression", "regression"),
        (cycled(*(f"{n:03}" for n in range(30))), None, "classification"),
        (cycled(0.5, 1.5, 2.5), "classification", "classification"),
    ],
)
def test_the_task_follows_the_target(draft, cells, wish, task):
    assert draft(cells, {"task": wish}).profile.target.task == task


@pytest.mark.parametrize(
    ("y", "cells", "gives_away"),
    [
        (CLASS, np.where(CLASS == "yes", "paid", "open"), True),
        (CLASS, np.where(CLASS == "yes", AMOUNT, ""), True),
        (np.where(AMOUNT > 1, "high", "low"), AMOUNT, True),
        (AMOUNT, np.log(AMOUNT), True),
        (AMOUNT, AMOUNT + NOISE, False),
        (CLASS, np.where(random.random(ROWS) < 0.85, CLASS, cycled("yes", "no")), False),
        (["a"] * (ROWS - 2) + ["b"] * 2, AMOUNT, False),
    ],
)
def test_a_column_that_gives_the_target_away_is_kept_with_a_warning(draft, y, cells, gives_away):
    made = draft(y, c=cells)
    assert any("`c` gives the target away" in str(each) for each in draft.warnings) == gives_away
    assert ("`c` gives the target away" in made.text) == gives_away
    assert "exclude" not in made.text


@pytest.mark.parametrize(
    ("y", "columns", "words"),
    [
        (CLASS, {"c": [*AMOUNT[1:], "1O"]}, "row 301 of t.csv: `1O` in column `c`.*--category"),
        ([*AMOUNT[1:], "1O"], {}, "row 301 of t.csv: `1O` in column `y`"),
        (MIXED_UNITS, {}, "`1 m` in column `y` is not in `kg`"),
        ([f"u{n}" for n in range(ROWS)], {}, "hardly classes"),
        (cycled("0", "1", "NA"), {}, "`NA` in column `y` would count as a class"),
        (["a"] * ROWS, {}, "one value in every row"),
        ([""] * ROWS, {}, "blank in every row"),
        (["a", "b"] * 2 + [""] * (ROWS - 4), {}, "4 rows with a `y`"),
        (CLASS, {"noise": [1] * ROWS}, "no column to predict `y` from.*constant"),
    ],
)
def test_a_table_that_cannot_train_gets_no_recipe(draft, project, y, columns, words):
    with pytest.raises(api.NncliError, match=words):
        draft(y, **columns)
    assert not list(project.folder.glob("*.yaml"))


def test_wishes_settle_columns(draft):
    codes = [*cycled(1, 2, 3)[1:], "3b"]
    made = draft(CLASS, {"categories": ["A"], "exclude": ["b"]}, a=codes, b=codes)
    assert [column.role for column in made.profile.inputs] == ["number", "codes", "unused"]


@pytest.mark.parametrize(
    ("cells", "task", "field"),
    [
        (("a;b", "a", "", "b;c", "c"), None, "{type: labels}    # 3 labels"),
        (("a|b", "a", "b"), None, '{type: labels, separator: "|"}    # 2 labels'),
        (("a;b", "a", "b"), "classification", "{type: category}    # 3 classes"),
        (("Lee; Ann", "Roy; Bob"), None, "{type: category}    # 2 classes"),
    ],
)
def test_a_target_with_several_labels(draft, cells, task, field):
    text = draft(cycled(*cells), {"task": task}).text
    assert f"y: {field}" in text and ("smoothing" in text) == ("category" in field)


def test_columns_of_lists(project):
    lists = {"y": [["a", "b"], ["b"], []], "tags": [["O", "O", "B-X"], ["O"], ["B-X"]]}
    data = {name: own * (ROWS // 3) for name, own in lists.items()} | {"x": NOISE}
    fields = nncli.init(data, "y")["data"]["fields"]
    assert (fields["y"], fields["inputs"]["exclude"]) == ({"type": "labels"}, ["tags"])
    with pytest.raises(nncli.NncliError, match="`tags` holds lists that are not sets of labels"):
        nncli.init(data, "tags")
