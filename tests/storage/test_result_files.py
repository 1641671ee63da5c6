"""These tests check that text in result files is inert in CSV, and exact in Parquet and npz."""

import csv
import io

import numpy as np
import pyarrow.parquet
import pytest

from nncli.storage.result_files import write_csv, writer_for

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1+1", "\uff1dA1"]
NUMBERS = ["-1", "+1", "-1.5", "-.5", "-1,5", "-1e-3", "-1,234.50", "-5%", "010"]
LONE = ["-", "+", "=", "@", "\t", "\r", "\n", " ", '"', ","]
OTHERS = [
    "<script>",
    "[red]",
    "a=1",
    "a;-5;b",
    "a;-;b",
    "a;b",
    "a\r\n",
    "'=1",
    "../up",
    "x.npy",
    "größe",
]
TEXTS = FORMULAS + NUMBERS + LONE + OTHERS


def test_csv_escapes_formulas_and_nothing_else():
    write_csv({text: np.array([text]) for text in TEXTS}, file := io.StringIO(newline=""))
    wanted = [f"'{text}" for text in FORMULAS] + NUMBERS + LONE + OTHERS
    assert list(csv.reader(io.StringIO(file.getvalue(), newline=""))) == [wanted, wanted]


INNER = ["a;=1+1;b", "a\t=1+1", "a\r=1+1", "\n=A1", "\t=1+1", 'a;"@A1";b', "a; +A1", "a;=\tA1"]


@pytest.mark.parametrize("separator", ",;\t")
def test_no_cell_is_a_formula_wherever_a_spreadsheet_splits(separator):
    columns = {"id": np.zeros(len(INNER))} | dict.fromkeys(INNER, np.array(INNER))
    write_csv(columns, file := io.StringIO(newline=""))
    rows = csv.reader(io.StringIO(file.getvalue(), newline=""), delimiter=separator)
    assert not [cell for row in rows for cell in row if cell.lstrip().startswith(tuple("=+-@"))]
    _, first, *_ = csv.reader(io.StringIO(file.getvalue(), newline=""))
    assert first[1] == "a;'=1+1;b"


def test_csv_has_unix_line_ends_and_plain_negative_numbers():
    write_csv({"x": np.array([-1.5, -np.inf], np.float32)}, file := io.StringIO(newline=""))
    assert file.getvalue() == "x\n-1.5\n-inf\n"


def test_csv_cannot_drive_a_terminal():
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    write_csv({"\x1b[2J": np.array(["\x1b]0;title\x07"])}, file := Terminal())
    assert file.getvalue() == "\\x1b[2J\n\\x1b]0;title\\x07\n"


@pytest.mark.parametrize("suffix", ["parquet", "npz"])
def test_binary_files_keep_names_and_labels_exactly(tmp_path, suffix):
    path = tmp_path / f"out.{suffix}"
    writer_for(path)(dict.fromkeys(TEXTS, np.array(TEXTS)))
    if suffix == "npz":
        with np.load(path, allow_pickle=False) as arrays:
            found = {name: array.tolist() for name, array in arrays.items()}
    else:
        found = pyarrow.parquet.read_table(path).to_pydict()
    assert found == dict.fromkeys(TEXTS, TEXTS)
