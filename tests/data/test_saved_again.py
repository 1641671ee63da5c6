"""The example tables give the same weights, however another program or locale saves them."""

import csv
import datetime
import re
from pathlib import Path

import numpy as np
import openpyxl
import pytest

pytestmark = pytest.mark.extended

RECIPES = Path(__file__).parents[2] / "recipes"
NUMBER, DATE = re.compile(r"-?\d+(\.\d+)?"), re.compile(r"\d{4}-\d\d-\d\d")


def localized(cell, decimal, thousands, date):
    if DATE.fullmatch(cell):
        return date.format(datetime.date.fromisoformat(cell))
    if not NUMBER.fullmatch(cell):
        return cell
    whole, point, fraction = cell.partition(".")
    return re.sub(r"(?<=\d)(?=(\d{3})+$)", thousands, whole) + (point and decimal) + fraction


def save_text(path, rows, encoding="utf-8", notation=(".", "", "{}"), start="", **dialect):
    with path.open("w", encoding=encoding, newline="") as file:
        file.write(start)
        csv.writer(file, **dialect).writerows([localized(x, *notation) for x in r] for r in rows)


def save_sheet(path, rows):
    def typed(cell):
        if DATE.fullmatch(cell):
            return datetime.date.fromisoformat(cell)
        return float(cell) if NUMBER.fullmatch(cell) else cell

    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(list(map(typed, row)))
    book.save(path)


def saved_again(folder, rows):
    """Yield each file, with the settings that it needs."""
    header, *body = rows
    save_text(path := folder / "Windows Ü.CSV", rows, "utf-8-sig", quoting=csv.QUOTE_ALL)
    yield path, []
    save_text(path := folder / "unicode.txt", rows, "utf-16", delimiter="\t")
    yield path, ["data.encoding=utf-16", r'data.separator="\t"']
    german = ",", ".", "{:%d.%m.%Y}"
    save_text(path := folder / "de.csv", rows, "cp1252", german, "sep=;\r\n", delimiter=";")
    yield path, ["data.encoding=cp1252"]
    french = ",", "\N{NARROW NO-BREAK SPACE}", "{:%d/%m/%Y}"
    save_text(path := folder / "fr.csv", rows, notation=french, delimiter=";")
    yield path, ['data.date_format="%d/%m/%Y"']
    padded = [[*row, ""] for row in [[x.upper() for x in header], *body, [""] * len(header)]]
    american = ".", ",", "{:%b %d, %Y}"
    title = "Export\r\rCreated,2024-01-31\r"
    save_text(
        path := folder / "us.csv", padded, notation=american, start=title, lineterminator="\r"
    )
    yield path, []
    save_text(path := folder / "bare.data", body)
    yield path, [f"data.header=[{', '.join(header)}]"]
    save_sheet(path := folder / "book.xlsx", rows)
    yield path, []


@pytest.mark.parametrize(
    ("recipe", "table"),
    [
        ("penguins", "penguins"),
        ("elnino", "elnino"),
        ("auto-mpg", "auto_mpg"),
        pytest.param("digits", "digits", marks=pytest.mark.slow),
        pytest.param("slow-features", "logistic-map", marks=pytest.mark.slow),
    ],
)
def test_an_example_saved_again_gives_the_same_model(project, recipe, table):
    def weights(*sets):
        quick = [] if recipe == "slow-features" else ["train.epochs=1"]
        path = RECIPES / f"{recipe}.yaml"
        return project.train(path, "engine=numpy", *quick, *sets, out=f"run{next(runs)}").tensors

    runs = iter(range(100))
    expected = weights()
    rows = list(csv.reader((RECIPES / "data" / f"{table}.csv").read_text("utf-8").splitlines()))
    for path, sets in saved_again(project.folder, rows):
        np.testing.assert_equal(weights(f"data.train={path}", *sets), expected, path.name)
