"""Every row of data is read, and nothing else."""

import csv
import io

import openpyxl
import pytest

from nncli.diagnostics import NncliError, Report
from nncli.recipe.data_options import DataOptions
from nncli.sources.opening import open_source


@pytest.fixture
def read(write):
    def read(content, name="t.csv", rules=2, needed=()):
        path = write(content, name) if isinstance(content, str) else content
        options = DataOptions.model_validate({"train": path, "fields": {"x": "features"}})
        source = open_source(path, options.with_rules(rules), Report(), needed)
        columns = [source.column(name).raw_text().tolist() for name in source.data_names()]
        return list(map(list, zip(*columns, strict=True)))

    return read


def table(rows, separator, end="\n"):
    return "".join(separator.join(row) + end for row in rows)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("separator", "\t|")
@pytest.mark.parametrize("columns", [[0, 1], [1, 0], [0, 1, 2]])
@pytest.mark.parametrize(
    "texts",
    [
        {5: '"Well, yes', 25: 'said he"'},
        {5: '"Well', 6: 'he"'},
        {0: '"never closed'},
        {39: '"never closed'},
        {3: '"Jaws" is good', 9: 'a 5" nail', 11: '"a" or "b"'},
        {1: '"', 2: '"one', 7: '"two', 8: 'a "" b', 30: 'three"'},
    ],
)
def test_quotes_in_a_table_without_quoting_are_text(read, texts, columns, separator, end):
    rows = [[str(n), texts.get(n, f"text {n}"), "ab"[n % 2]] for n in range(40)]
    header, *rows = [[row[at] for at in columns] for row in [["n", "text", "y"], *rows]]
    assert read(table([header, *rows], separator, end), "t.tsv") == rows


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("separator", "\t,;|")
@pytest.mark.parametrize(
    "rows",
    [
        [["1", "two\nlines"], ["2", "a\tb,c;d|e"], ["3", '"a" b']],
        [["two\nlines", "1"], ['"', "2"], ['a\t"b', "3"]],
        [["1", 'a\t"b'], ["2", "c"]],
        [["Ann", "1 Main St\nSalem, OR\nEarth, Sol"], ["Bo", "2 High St\nBend, OR"]],
    ],
)
def test_cells_that_a_writer_quoted_stay_whole(read, rows, separator, quoting):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([["x", "y"], *rows])
    assert read(text.getvalue(), needed=["x", "y"]) == rows


def test_a_quote_may_follow_a_space_or_end_in_another_column(read):
    assert read('x\ty\n1\t "a\n2\tb"\n') == [["1", ' "a'], ["2", 'b"']]
    assert read('x\ty\n"a\tb"\n"c"\td\n') == [['"a', 'b"'], ["c", "d"]]


def test_a_single_column_has_to_show_whether_it_is_quoted(read):
    assert read('text\n"a\nb\n"c" d\n', "t.tsv") == [['"a'], ["b"], ['"c" d']]
    assert read('text\n"a\n""b"" c"\nd\n', "t.tsv") == [['a\n"b" c'], ["d"]]
    with pytest.raises(NncliError, match=r"row 2 of t\.tsv opens a quote that runs to row 4"):
        read('text\n"a\nb\nc"\n', "t.tsv")


@pytest.mark.parametrize(
    "content",
    [
        "x,y\n1,a\nx,y\n2,b\n",
        "x,y\nx,y\n1,a\n\n X ,Y\r\n2,b\nx,y\n",
        '\ufeff"x","y"\n1,a\n\ufeff"x","y"\n2,b\n',
        ",x,y\n0,1,a\n,x,y\n0,2,b\n",
        "Sales,\nYear,2023\nx,y\n1,a\nSales,\nYear,2024\nx,y\n2,b\n",
        "x,y\n-,-\n1,a\n2,b\n",
        "x,y\n---,---\n1,a\n2,b\n",
        "x,y\n\N{EN DASH},\n1,a\n2,b\n",
        "x,y\nkg,-\n1,a\nx,y\nkg,-\n2,b\n",
        "x,y\n[m/s],[-]\n1,a\n2,b\n",
        "x,y\n(°C),\n1,a\n2,b\n",
    ],
)
def test_headers_and_units_are_not_rows(read, content):
    assert read(content, needed=["x", "y"]) == [["1", "a"], ["2", "b"]]


def test_dashes_are_units_where_only_some_columns_hold_money(read):
    assert read("x,y\n-,-\n$5,3\n") == [["$5", "3"]]


def test_a_sheet_loses_its_headers_and_units_too(read, tmp_path):
    book = openpyxl.Workbook()
    for row in [["x", "y"], ["-", "-"], [1, "a"], ["x", "y"], [2, "b"]]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx") == [["1", "a"], ["2", "b"]]


@pytest.mark.parametrize(
    "content",
    [
        "A,B\nA,B\nB,B\nB,A\nA,A\n",
        "0,1\n0,1\n2,3\n",
        "x,y\nx,a\nb,y\n",
        "x,y\n-,a\n1,b\n",
        "x,y\nNA,NA\n1,2\n",
        "x,y\n1,2\n-,-\n",
        "x,y\n-,-\n$5.00,(12.50)\n",
        "x,y\n-,-\nCHF 5,1'200.00\n",
        "x,y\n-,-\n+,-\n+,+\n",
        "x,y\n(1.50),(2)\n1,2\n",
        "x,y\n[deleted],-\nhello,2\n",
    ],
)
def test_data_that_resembles_headers_or_units_stays(read, content):
    assert read(content) == [line.split(",") for line in content.splitlines()[1:]]


def test_a_run_of_rules_1_keeps_its_own_rows_and_reads_new_ones_correctly(read):
    content = 'x\ty\n-\t-\n1\t"a\n2\tb"\nx\ty\n'
    assert read(content, rules=1) == [["-", "-"], ["1", "a\n2\tb"], ["x", "y"]]
    assert read(content, rules=1, needed=["x"]) == [["1", '"a'], ["2", 'b"']]


def test_an_address_of_two_lines_is_one_cell(read):
    assert read('x,y\na,1\n"Via Roma, 12\nMilano",2\n') == [
        ["a", "1"],
        ["Via Roma, 12\nMilano", "2"],
    ]
