"""These tests cover `nncli evaluate` and `nncli predict`."""

import csv
import io
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest


def records(text):
    return list(csv.DictReader(io.StringIO(text)))


def as_csv_has_them(labels):
    """A spreadsheet would run `=1+1`."""
    return [f"'{label}" if label.startswith("=") else label for label in labels]


def test_evaluate_says_which_rows_it_scores(nncli, run):
    assert "12 rows of the test split" in nncli("evaluate", run).stdout
    assert "24 rows of the train split" in nncli("evaluate", run, "--split", "train").stdout
    result = nncli("evaluate", Path(run, "model.safetensors"), "rows.csv", "--json").json()
    assert (result["rows"], result["metrics"]["label.accuracy"]) == (48, 1)
    assert "did you mean `valid`?" in nncli("evaluate", run, "--split", "vaild", status=1).stderr


def test_evaluate_finds_its_splits_in_a_file_that_has_moved(nncli, run):
    Path("rows.csv").rename("moved.csv")
    assert "--set data.train=PATH" in nncli("evaluate", run, status=1).stderr
    moved = ("--set", "data.train=moved.csv")
    assert not nncli("evaluate", run, *moved, "--set", "dtype=float64").stderr
    leaky = (*moved, "--set", "data.test=moved.csv")
    assert "also the test data" in nncli("evaluate", run, *leaky, status=1).stderr
    assert not nncli("evaluate", run, *leaky, "--set", "data.allow_leaks=true").stderr


@pytest.mark.parametrize("change", ["label.column=key", "x.exclude=[]", "id=number", "x=null"])
def test_a_runs_fields_cannot_be_changed(nncli, run, change):
    said = nncli("evaluate", run, "--set", f"data.fields.{change}", status=1).stderr
    assert "cannot change in a trained model" in said


@pytest.mark.parametrize("typo", ["train.epohcs=3", "load.sorce=x", "parallel.worker=2"])
def test_a_typo_in_set_is_an_error_on_a_run_too(nncli, run, typo):
    for command in (["evaluate"], ["export", "--onnx", "net.onnx"]):
        assert "did you mean" in nncli(*command, run, "--set", typo, status=1).stderr


def test_evaluate_falls_back_on_the_validation_split(nncli, project, recipe):
    run = project.train(Path(recipe), "data.split.test=null").folder
    assert nncli("evaluate", run, "--json").json()["split"] == "valid"


def test_sums_add_any_shape_over_the_rows(nncli, run):
    sums = ["--sum", "counts=one_hot(label, 6)", "--sum", "label == 0", "--sum", "two=2"]
    result = nncli("evaluate", run, "rows.csv", *sums, "--json").json()
    assert result["sums"] == {"counts": [8] * 6, "label == 0": 8, "two": 96}
    failure = nncli("evaluate", run, "--sum", "a=hiden", status=1).stderr
    assert "--sum:1:3" in failure and "did you mean `hidden`?" in failure


def test_predictions_keep_the_order_and_the_spelling(nncli, run, labels):
    rows = records(nncli("predict", run, "rows.csv", "--keep", "id", "--keep", "label").stdout)
    assert list(rows[0]) == ["id", "label_actual", "label", "label_probability"]
    assert [row["id"] for row in rows] == [f"{number:03}" for number in range(48)]
    assert [row["label"] for row in rows] == as_csv_has_them(labels)
    assert [row["label_actual"] for row in rows] == as_csv_has_them(labels)


def test_probabilities_need_no_target_and_add_up_to_one(nncli, run, labels):
    Path("new.csv").write_text("key\nk3\nk1\n")
    rows = records(nncli("predict", run, "new.csv", "--probabilities").stdout)
    assert [row["label"] for row in rows] == ["NA", "[red]"]
    for row in rows:
        chances = {label: float(row[f"label_probability_{label}"]) for label in labels}
        assert sum(chances.values()) == pytest.approx(1, abs=1e-5)
        assert max(chances, key=chances.get) == row["label"]
    assert "label" in nncli("evaluate", run, "new.csv", status=1).stderr


def test_output_reads_any_node(nncli, run):
    asked = ["--output", "hidden", "--output", "twice=2 * hidden[1]"]
    row = records(nncli("predict", run, "rows.csv", *asked).stdout)[0]
    assert list(row) == [*(f"hidden_{entry}" for entry in range(8)), "twice"]
    assert float(row["twice"]) == pytest.approx(2 * float(row["hidden_1"]))


def test_files_hold_the_labels(nncli, run, labels):
    for suffix in ("csv", "parquet", "npz"):
        assert not nncli("predict", run, "rows.csv", "--out", f"new/out.{suffix}").stdout
    written = records(Path("new/out.csv").read_text(encoding="utf-8"))
    assert [row["label"] for row in written] == as_csv_has_them(labels)
    assert pyarrow.parquet.read_table("new/out.parquet")["label"].to_pylist() == labels
    with np.load("new/out.npz", allow_pickle=False) as arrays:
        assert arrays["label"].tolist() == labels


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run rows.csv --out rows.csv", "would overwrite the data"),
        ("run rows.csv --out new/out.txt", "end its name in .csv"),
        ("run rows.csv --keep di", "`di`"),
        ("run gone.csv", "gone.csv"),
        ("net.yaml rows.csv", "is not a trained run"),
    ],
)
def test_a_refused_prediction_changes_no_file(nncli, run, arguments, message):
    before = {path: path.is_dir() or path.read_bytes() for path in Path().iterdir()}
    assert message in nncli("predict", *arguments.split(), status=1).stderr
    assert {path: path.is_dir() or path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.extended
def test_a_pipe_gets_utf_8_in_an_ascii_locale(spawn, run, labels):
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    text, _ = spawn("predict", run, "rows.csv", env=ascii_only).communicate()
    assert [row["label"] for row in records(text.decode())] == as_csv_has_them(labels)


@pytest.mark.extended
@pytest.mark.skipif(sys.platform == "win32", reason="its pipes fail in another way")
@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_a_closed_pipe_ends_the_command_quietly(spawn, run, command):
    process = spawn(command, run, "rows.csv", env={"PYTHONUNBUFFERED": ""})
    process.stdout.close()
    assert process.stderr.read() == b""
    assert process.wait() == 128 + 13


def test_only_the_fields_that_a_result_needs_are_read(nncli, project):
    project.data(a=[1.0, 2], b=[3.0, 4])
    recipe = """
        data: {train: data.npz, fields: {a: {type: number}, b: {type: number}}}
        model: {twice: 2 * a, both: twice + b}
        outputs: {both: both}
    """
    run, only_a = project.train(recipe).folder, project.data("a.npz", a=[5.0])
    assert nncli("predict", run, only_a, "--output", "twice").stdout == "twice\n10.0\n"
    assert "no column `b`" in nncli("predict", run, only_a, status=1).stderr


def test_labels_like_numbers_survive_a_retraining_and_come_back_as_written(nncli, project):
    labels = ["1e3", "08", "NA", "010", "10"]
    Path("rows.csv").write_text("\n".join(["y", *labels]))
    recipe = """
        data: {train: rows.csv, fields: {y: {type: category, classes: ["1e3", "08", NA, 010, 10]}}}
        model: {logits: "one_hot(y, 5)"}
        outputs: {y: logits}
    """
    again = project.train(project.train(recipe).folder / "recipe.yaml").folder
    lines = nncli("predict", again, "rows.csv").stdout.splitlines()
    assert [line.partition(",")[0] for line in lines[1:]] == labels
