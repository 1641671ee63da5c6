"""These tests check that a user's labels and names stay exact, inert text in every output."""

import csv
import io
import json
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest

import nncli as library

FORMULAS = ["=1+1", "+A1", "-A1", "@SUM(A1)"]
MARKUP = ["<script>", "[red]", "[/b]", ":smile:", "\x1b[2J", "a\n::error::b", '"];x', "%0A", "{0}"]
NUMBERS = ["-1", "+2.5", "-1e-3", "010", "10"]
LABELS = [*FORMULAS, *MARKUP, *NUMBERS]
NAME = "=<script>[red][/b]\x1b[2J\n::error::"
"""Of the kept column, of an output and of a metric."""
RECIPE = {
    "data": {
        "train": "[red]<script>.csv",
        "fields": {
            "x": {"type": "features", "columns": [NAME]},
            "y": {"type": "category", "column": "=1+1"},
        },
    },
    "model": {"logits": {"type": "dense", "units": "$y.classes"}},
    "outputs": {"y": "logits", NAME + "out": "max(logits)"},
    "metrics": {NAME: "max(logits)"},
    "train": {"epochs": 30, "optimizer": {"lr": 0.3}},
}
DATA, RUN = RECIPE["data"]["train"], "[red]<script>"


@pytest.fixture
def trained(nncli, project):
    with Path(DATA).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([[NAME, "=1+1"], *([label] * 2 for label in LABELS * 2)])
    return nncli("train", project.recipe(RECIPE), "--out", RUN)


def test_csv_has_no_formula_and_no_escaped_number(nncli, trained):
    text = nncli("predict", RUN, DATA, "--keep", NAME, "--probabilities", "--out", "out.csv")
    with Path("out.csv").open(newline="", encoding="utf-8") as file:
        head, *rows = csv.reader(file)
    expected = [*(f"'{each}" for each in FORMULAS), *MARKUP, *NUMBERS] * 2
    assert [row[0] for row in rows] == [row[1] for row in rows] == expected
    assert (head[0], head[-1]) == (f"'{NAME}", f"'{NAME}out") and not text.stdout


def test_parquet_npz_and_python_give_them_back_exactly(nncli, trained):
    for suffix in ("parquet", "npz"):
        nncli("predict", RUN, DATA, "--keep", NAME, "--probabilities", "--out", f"out.{suffix}")
    in_memory = library.load(RUN).predict({NAME: LABELS * 2}, keep=NAME, probabilities=True)
    with np.load("out.npz") as arrays:
        for found in (pyarrow.parquet.read_table("out.parquet").to_pydict(), arrays, in_memory):
            assert list(found[NAME]) == list(found["y"]) == LABELS * 2
            assert {f"y_probability_{label}" for label in LABELS} < set(found)


def test_the_terminal_shows_them_and_is_not_driven(nncli, trained):
    nncli("train", "net.yaml", "--out", "plain", "--set", "metrics=null")
    Path("new.csv").write_text(Path(DATA).read_text().replace("[/b],[/b]", "[/b],[/i]\x1b[2J"))
    results = [
        trained,
        nncli("evaluate", RUN),
        nncli("evaluate", RUN, "new.csv", status=1),
        nncli("compare", RUN, "plain"),
        nncli("predict", RUN, DATA, "--keep", NAME + "s", status=1),
        nncli("init", DATA, "--target", NAME, "--out", "drafted.yaml"),
    ]
    for result in results:
        assert "\\x1b[2J" in "".join(result.output.split()), result.output
        assert "\x1b" not in result.output and "\n::error" not in result.output
    assert all("<script>[red][/b]" in each.stdout for each in results[:2])


def test_an_annotation_stays_one_line(nncli, trained):
    typo = f"data.fields.y.column={json.dumps(NAME + 's%0A')}"
    result = nncli("validate", "net.yaml", "--set", typo, "--format", "github", status=1)
    (line,) = result.stdout.splitlines()
    assert "[red][/b]\\x1b[2J%0A::error::s%250A" in line


@pytest.mark.parametrize("format", ["mermaid", "dot"])
def test_a_diagram_keeps_them_in_one_quoted_label(nncli, trained, format):
    lines = nncli("inspect", RUN, "--format", format).stdout.splitlines()
    (line,) = (each for each in lines if "red" in each or "error" in each)
    label = re.fullmatch(r'[^"]*"([^"]*)"[^"]*', line)[1]
    assert "\x1b" not in label and (format == "dot" or "<script" not in label)


def test_the_report_gains_no_element(trained):
    class Reader(HTMLParser):
        def handle_starttag(self, tag, _):
            assert tag != "script"

        def handle_data(self, data):
            texts.write(data)

    texts = io.StringIO()
    Reader().feed(Path(RUN, "report.html").read_text(encoding="utf-8"))
    assert all(label in texts.getvalue() for label in LABELS if label.isprintable())
