"""These tests cover reading Excel workbooks."""

from datetime import date, datetime

import openpyxl
import pytest
from numpy.testing import assert_array_equal

FIELDS = {"x": "number", "y": "category"}
TABLE = [["x", "y"], [1.5, "a"], [-2, "b"]]


@pytest.fixture
def workbook(tmp_path):
    def workbook(formats=(), **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
            for cell, number_format in formats:
                sheet[cell].number_format = number_format
        book.save(tmp_path / "t.xlsx")
        return tmp_path / "t.xlsx"

    return workbook


def test_a_sheet_reads_as_its_csv_does(load, workbook):
    rows = [
        ["Sales"],
        [],
        [None, " Y ", "amount", "day", "moment", "flag"],
        [None, "010", 0.1, date(2024, 1, 31), datetime(2024, 1, 1, 6, 30), True],
        [],
        [None, 10, None, date(2024, 3, 1), datetime(2024, 1, 2), False],
        [None, 7, "#N/A", None, datetime(2024, 1, 3, 12)],
        [None, "NA", 1e20],
    ]
    text = """y,amount,day,moment,flag
        010,0.1,2024-01-31,2024-01-01 06:30,true
        10,,2024-03-01,2024-01-02,false
        007,,,2024-01-03 12:00,
        NA,1e20,,,"""
    fields = {"x": "features", "y": "category"}
    data = load(workbook([("B7", "000")], sales=rows), fields)
    assert data.labels("y") == ["007", "010", "10", "NA"]
    assert_array_equal(data("x"), load(text, fields)("x"))
    assert not data.warnings


def test_typed_numbers_keep_their_value_whatever_the_decimal_mark(load, workbook):
    path = workbook(s=[["x", "y"], [1.234, "a"], ["2,5", "b"]])
    assert load(path, FIELDS, decimal=",")("x").tolist() == [1.234, 2.5]


def test_an_error_cell_is_named_by_its_row_in_the_sheet(load, workbook):
    error = load(workbook(s=[[], *TABLE, ["#DIV/0!", "c"]]), FIELDS).error
    assert "row 5 of t.xlsx: `#DIV/0!` in column `x`" in error


def test_the_sheet_that_has_the_columns_is_read(load, workbook):
    path = workbook(notes=[["About"], ["this"]], empty=[], rows=TABLE)
    assert load(path, FIELDS)("x").tolist() == [1.5, -2]


def test_sheets_that_fit_alike_need_the_key(load, workbook):
    path = workbook(north=TABLE, south=[["x", "y"], [9, "c"]])
    assert "`data.sheet` to one of `north`, `south`" in load(path, FIELDS).error
    assert load(path, FIELDS, sheet="South")("x").tolist() == [9]
    assert "did you mean `south`" in load(path, FIELDS, sheet="soth").error


def test_workbooks_without_a_table(load, workbook, write):
    assert "has no rows" in load(workbook(s=[["x", "y"]]), FIELDS).error
    assert "has no rows" in load(workbook(s=[["x", "y"]]), FIELDS, sheet="s").error
    assert "cannot read" in load(write("x,y\n1,a\n", "text.xlsx"), FIELDS).error
    cut = workbook(s=TABLE).read_bytes()[:-200]
    assert "cannot read" in load(write(cut, "cut.xlsx"), FIELDS).error
