"""`init` groups by a column that marks subjects, and keeps a category that predicts as an input."""

import numpy as np
import pytest

from nncli import api

pytestmark = pytest.mark.extended

random = np.random.default_rng(0)
VISITS = np.arange(800) // 8
UNEVEN = np.arange(150).repeat(random.integers(1, 9, 150))
COINS, LEVELS = random.integers(2, size=400), random.normal(size=400)
NUMBERS = random.permutation(90_000)[:400] + 10_000


def draft(project, y, init_options=(), **columns):
    columns = {**columns, "noise": random.normal(size=len(y)).round(3), "y": y}
    rows = [columns, *zip(*columns.values(), strict=True)]
    (project.folder / "t.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    return api.init(project.folder / "t.csv", api.InitOptions("y", **dict(init_options)))


def roles(made):
    return {column.name: column.role for column in made.profile.inputs}


def named(numbers):
    return [f"K{number}" for number in numbers]


def flipped(labels, share):
    return labels ^ (random.random(len(labels)) < share)


def blurred(values, deviation):
    return (values + deviation * random.normal(size=len(values))).round(3)


def among(groups, rows=800):
    return np.arange(rows) % groups


SUBJECTS = {
    "numbers": ("patient_id", VISITS, COINS[VISITS]),
    "texts of any name": ("c", named(VISITS), COINS[VISITS]),
    "numbers of any name": ("c", NUMBERS[VISITS], COINS[VISITS]),
    "numbered class by class": ("c", VISITS + 1, VISITS // 50),
    "interleaved": ("c", NUMBERS[among(100)], COINS[among(100)]),
    "a quantity": ("c", named(VISITS), blurred(LEVELS[VISITS], 0.2)),
    "nearly constant": ("c", named(VISITS), flipped(COINS[VISITS], 0.1)),
    "unequal visits": ("c", NUMBERS[UNEVEN], COINS[UNEVEN]),
    "two visits": ("c", named(among(400)), COINS[among(400)]),
    "twenty machines": ("machine", named(among(20)), COINS[among(20)]),
    "few subjects": ("Subject", among(12), np.arange(800) % 2),
    "thirty products": ("product_id", NUMBERS[among(30)], COINS[among(30)]),
    "ten shops": ("ShopID", named(among(10)), among(10) % 2),
    "products numbered class by class": ("product_id", among(30), among(30) // 15),
    "a price for each product": ("product_no", named(among(30)), LEVELS[among(30)].round(3)),
    "twelve machines": ("machine", named(among(12)), among(12) % 2),
}
CATEGORIES = {
    "species": ("species", named(among(3)), among(3) // 2),
    "few values": ("c", named(among(12)), among(12) % 2),
    "shops": ("shop_id", NUMBERS[among(50)], blurred(LEVELS[among(50)], 0.3)),
    "cities": ("city", named(among(40)), COINS[among(40)]),
    "five products": ("product_id", named(among(5)), among(5) % 2),
    "a category's code": ("category_id", named(among(12)), among(12) % 2),
    "a copy of the target": ("product_id", named(among(12)), among(12)),
    "an effect": ("c", named(VISITS), blurred(LEVELS[VISITS], 1)),
    "a threshold": ("c", 18 + among(70), among(70) // 40),
    "a count": ("atomic_number", 1 + among(30), among(30) ** 2),
    "a smooth function": ("c", among(100) / 7, among(100) ** 2),
    "no bearing": ("user_id", VISITS, random.integers(2, size=800)),
}


@pytest.mark.parametrize(("name", "cells", "y"), SUBJECTS.values(), ids=SUBJECTS)
def test_a_column_of_subjects_becomes_the_group(project, name, cells, y):
    made = draft(project, y, **{name: cells})
    assert roles(made) == {name: "group", "noise": "number"}
    assert f"group: {name}\n" in made.text and "gives the target away" not in made.text


@pytest.mark.parametrize(("name", "cells", "y"), CATEGORIES.values(), ids=CATEGORIES)
def test_a_category_stays_an_input(project, name, cells, y):
    made = draft(project, y, **{name: cells})
    assert roles(made)[name] in ("text", "codes", "number") and "group:" not in made.text


@pytest.mark.parametrize(
    ("cells", "role"),
    [(np.datetime64("2024-01-01") + VISITS, "date"), (LEVELS[VISITS].round(4), "number")],
)
def test_a_date_or_a_measurement_that_marks_subjects_stays_an_input(project, cells, role):
    made = draft(project, COINS[VISITS], c=cells)
    assert roles(made) == {"c": role, "noise": "number"}
    assert "group: c\n" in made.text and "columns: [c, noise]" in made.text
    assert "gives the target away" not in made.text


def test_the_coarsest_identifier_is_the_group_even_if_it_is_excluded(project):
    columns = {"scan": named(np.arange(800) // 2), "who": named(VISITS), "born": VISITS * 7 % 60}
    made = draft(project, COINS[VISITS], {"exclude": ["who"]}, size=LEVELS[VISITS], **columns)
    numbers = dict.fromkeys(["size", "born", "noise"], "number")
    assert roles(made) == {"scan": "unused", "who": "group", **numbers}


def test_a_blank_subject_is_an_error_unless_the_column_is_a_category(project):
    cells = ["", *named(VISITS)[1:]]
    with pytest.raises(api.NncliError, match=r"row 2 of t\.csv: column `c` is blank, but it marks"):
        draft(project, COINS[VISITS], c=cells)
    assert roles(draft(project, COINS[VISITS], {"categories": ["c"]}, c=cells))["c"] == "codes"


def test_coin_flips_of_products_score_as_chance(project):
    """The model has only noise to go by, so it can't get every held-out row right."""
    made = draft(project, among(40) % 2, product_id=NUMBERS[among(40)])
    run = project.train(made.path, "train.epochs=5", "engine=numpy", "data.split.fold=0")
    assert run.summary["metrics"]["test"]["y.accuracy"] < 0.7


def test_coin_flips_of_patients_score_as_chance(project):
    """Of 60 test patients, 3 deviations above half is 0.7."""
    patients = np.arange(1600) // 4
    made = draft(project, COINS[patients], patient_id=patients)
    run = project.train(made.path, "train.epochs=5", "engine=numpy", "data.split.fold=0")
    assert run.summary["metrics"]["test"]["y.accuracy"] < 0.7
