"""These tests cover reading CSV and other delimited files."""

import gzip

import pytest

from nncli.sources import files
from nncli.sources.formats import delimited

FIELDS = {"x": "number", "y": "category"}


@pytest.mark.parametrize(
    "content",
    [
        "x,y\n1.5,a\n-2,é\n",
        "x,y\n1.5,a\n-2,é",
        "\ufeffx,y\r\n1.5,a\r\n-2,é\r\n",
        "x,y\r1.5,a\r-2,é\r",
        "x;y\n1,5;a\n-2;é\n",
        "x;y\n1.5;a\n-2;é\n",
        "x\ty\n1.5\ta\n-2\té\n",
        "x|y\n1.5|a\n-2|é\n",
        "sep=;\nx;y\n1,5;a\n-2;é\n",
        "\n,\nx,y\n\n1.5,a\n,\n-2,é\n\n\n",
        "x,y\n1.5,a\n  \n,,,\n-2,é\n",
        " X , Y \n 1.5 , a \n\N{MINUS SIGN}2\xa0,é \n",
        '"x", "y"\n"1.5", "a"\n"-2", "é"\n',
        ",x,y\n0,1.5,a\n1,-2,é\n",
        "x,y,,\n1.5,a,,\n-2,é,,\n",
        'x,y,note\n15e-1,a,"two\nlines, ""quoted"""\n-2.,é,5" nail\n',
        "Sales\nx,y\n1.5,a\n-2,é\n",
        "Sales,\n,\nx,y\n1.5,a\n-2,é\n",
        "Sales, by region, 2024\r\n\r\nx;y\r\n1,5;a\r\n-2;é\r\n",
        '"A title\nof two lines"\nExported,2024-01-31\nBy,us\n\nx,y\n1.5,a\n-2,é\n',
        "X\nx,y,z\n1.5,a,0\n-2,é,0\n",
        "Amount,Kind\nx,y\n1.5,a\n-2,é\n",
        "x,y\n1.5,a,\n-2,é,\n",
        "x,y,\n1.5,a\n-2,é\n",
        "x,y\n$1.50,a\n($2.00),é\n",
        "x;y\n1,50 €;a\n-2,00\xa0€;é\n",
        "x,y\n150%,a\n-200 %,é\n",
        "x,y,z,z\n1.5,a,0,0\n-2,é,0,0\n",
    ],
)
def test_a_table_reads_alike_however_it_was_saved(load, content):
    data = load(content, FIELDS)
    assert data("x").tolist() == [1.5, -2]
    assert data.labels("y") == ["a", "é"]
    assert not data.warnings


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", ["train.csv has no rows"]),
        ("x,y\n,\n", ["train.csv has no rows"]),
        ("x,y\n1,a\n\n2\n", ["row 4 of train.csv has 1 cell,", "header has 2"]),
        ("x,y\n1,5,a\n", ["row 2 of", "3 cells", "data.separator"]),
        ("Sales\n\nx,y\n1,a\noops,b\n", ["row 5 of", "`oops`"]),
        ("x,y\n1,a\nSource: our shop\n", ["row 3 of", "note under the table"]),
        ("x,y\n$1,a\n$2,a\n€3,a\n", ["row 4 of", "`€3`", "as the other numbers"]),
        ("x,y\n1%,a\n2%,a\n3,a\n", ["row 4 of", "`3`"]),
        ("x,y\n1,a\n2,a\n3%,a\n", ["row 4 of", "`3%`"]),
        ('x,y\n1,a\n2,"b\n3,c\n', ["row 3 of", "quote"]),
        ('x,y\n1,"a\n2,b\n3,"c"\n', ["row 2 of", "quote"]),
        ('x,y\n"1,a\n2,b\n', ["row 2 of", "quote"]),
        ('x,y\n1,"a\n2,b\n3,c"\n4,d\n', ["row 2 of", "quote", "to row 4"]),
        ('x,y\n1,"a\n2,b"\n3,c', ["row 2 of", "quote", "to row 3"]),
        ('y,z,x\na,"b,1\nc,d",2\n', ["row 2 of", "quote", "to row 3"]),
        ("x,y\n1,a\ny,x\nb,2\n", ["row 3 of", "another order"]),
        ("x,y\n1,a\n2,b\n9,Total\n", ["row 4 of", "looks like a total"]),
        ("x,y\nkg,name\n1,a\n", ["row 2 of", "`kg`"]),
        ("x,x,y\n1,2,a\n", ["2 columns named `x`"]),
        ("x,yy\n1,a\n", ["no column `y`", "did you mean `yy`"]),
        ('x,y\n\n1,"a\nb"\noops,c\n', ["row 5 of train.csv", "`oops` in column `x`"]),
        ("x,y\n\n,,,\n1,a\n \noops,c\n", ["row 6 of train.csv", "`oops`"]),
        ("x,y\n0x10,a\n", ["`0x10`", "not a number"]),
        ("x,y\n1,a\n-inf,a\n", ["row 3 of", "`-inf`", "infinite"]),
        ('x,y\n"1,234",a\n', ["`1,234`", "data.decimal"]),
        ("x;y\n1,234;a\n", ["`1,234`", "data.decimal"]),
        ("x,y\n1,é\n".encode("cp1252"), ["row 2 of", "data.encoding"]),
        ("x,y\n1,a\n".encode("utf-16"), ["data.encoding"]),
        ("x,y\n1,a\n".encode("utf-16-le"), ["data.encoding"]),
        (gzip.compress(b"x,y\n1,a\n", mtime=0)[:-9], ["cannot read"]),
    ],
)
def test_a_bad_table_names_its_cause(load, content, words):
    error = load(content, FIELDS).error
    assert all(word in error for word in words), error


@pytest.mark.parametrize(
    ("content", "keys", "expected"),
    [
        ('x\n"1,234"\n', {"decimal": ","}, [1.234]),
        ('x\n"1,234"\n', {"decimal": "."}, [1234]),
        ('x\n"1,234"\n"1,000.5"\n', {}, [1234, 1000.5]),
        ("x;z\n1.234;0,5\n", {}, [1234]),
        ("x;z\n1.234,5;0\n1 000;0\n", {}, [1234.5, 1000]),
        ("x:z\n3:4\n", {"separator": ":"}, [3]),
        ("x,é\n3,4\n".encode("utf-16"), {"encoding": "utf-16"}, [3]),
        ("x,é\n3,4\n".encode("cp1252"), {"encoding": "cp1252"}, [3]),
    ],
)
def test_notation_is_settled_by_a_key_or_by_other_cells(load, content, keys, expected):
    assert load(content, {"x": "number"}, **keys)("x").tolist() == expected


def test_a_single_column_keeps_its_blanks(load):
    assert "row 3 of train.csv: column `x` is blank" in load("x\n1\n\n2\n\n", {"x": "number"}).error


def test_a_header_is_found_by_its_shape_where_the_recipe_names_no_column(load):
    data = load("Sales,,,\nYear,2024,,\na,b,c,d\n1,2,3,4\n", {"x": "features"})
    assert data.dataset.encoders["x"].columns == ("a", "b", "c", "d")


def test_a_row_of_data_is_not_taken_for_the_header(load):
    assert "no column `y`" in load("x,z\n1,y\n2,n\n", FIELDS).error
    data = load("x,,,\n1,2,3,4\n5,6,7,8\n", {"all": "features"})
    assert data("all").tolist() == [[-1], [1]]
    assert "column 2 of train.csv has no name" in data.warnings[0]


@pytest.mark.parametrize(
    ("rows", "expected", "warning"),
    [
        ("1,a\n2,b\n3,Total\n,\n", [1, 2], "row 4 of train.csv is a total"),
        ("1,a\n2,b\n3,Total\nx,y\n4,a\n5,b\n9,Total\n", [1, 2, 4, 5], "is a total"),
        ("1,total\n2,b\n3,total\n", [1, 2, 3], ""),
    ],
)
def test_a_total_is_left_out_if_it_adds_up(load, rows, expected, warning):
    data = load("x,y\n" + rows, FIELDS)
    assert data("x").tolist() == expected
    assert warning in data.warnings[-1] if warning else not data.warnings


def test_a_point_that_may_group_thousands_is_refused(load):
    assert "data.decimal" in load("x;y\n1.234;a\n980;b\n", FIELDS).error


def test_a_table_in_a_txt_file_needs_its_separator(load, write):
    assert load(write("x\ty\n3\ta\n", "t.txt"), FIELDS, separator="\t")("x").tolist() == [3]


def test_a_table_of_many_blocks_that_leaves_memory(load, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 256)
    monkeypatch.setattr(files, "MOST_BYTES_IN_MEMORY", 512)
    rows = "Title\nx,y\n" + "".join(
        f"{n},0{n % 3}\n" + (",,\n" if n == 70 else "") for n in range(500)
    )
    data = load(rows + f"{499 * 250},Total\n" + ",\n" * 300, FIELDS)
    assert data("x").tolist() == list(range(500))
    assert data.labels("y") == ["00", "01", "02"]
    assert "row 504 of train.csv: `5O` in column `x`" in load(rows + "5O,00\n", FIELDS).error


@pytest.mark.parametrize("rows", ["1,a\n" * 200, "1\n" + "1,a\n" * 200], ids=["even", "short"])
def test_pyarrow_frees_what_it_was_lent_before_reading_ends(load, monkeypatch, rows):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 256)
    monkeypatch.setattr(delimited, "_SECONDS_TO_FREE", 30)
    monkeypatch.setattr(delimited, "Empty", ())  # so that waiting in vain raises
    assert len(load("x,y\n" + rows, {"x": "number"}, short_rows=True)("x")) == rows.count("\n")


def test_a_cell_of_megabytes(load):
    assert load(f'x,y\n1,"{"a" * 3_000_000}\nb"\n2,c\n', FIELDS)("x").tolist() == [1, 2]


def test_a_glob_joins_files_by_column_name(load, write):
    write("x,y\n1,a\n", "run[1]/1.csv")
    write("x,y\n", "run[1]/2.csv")
    path = write(gzip.compress(b"Y\tX\nb\t2\nb\t3\n", mtime=0), "run[1]/3.tsv.gz")
    data = load(path.with_name("*"), FIELDS)
    assert data("x").tolist() == [1, 2, 3]
    assert data.dataset.splits["train"].describe(2) == "row 3 of 3.tsv.gz"
    write("y\na\n", "run[1]/4.csv")
    assert "4.csv has no column `x`" in load(path.with_name("*"), FIELDS).error


def test_paths_that_name_no_table(load, write):
    path = write("x,y\n1,a\n", "sales.csv")
    assert "did you mean `sales.csv`" in load(path.with_name("sale.csv"), FIELDS).error
    assert "no file matches" in load(path.with_name("*.tsv"), FIELDS).error
    assert "as a table" in load(write("x,y", "sales.doc"), FIELDS).error
    assert "as a table" in load(write("", "sales.doc"), FIELDS).error
