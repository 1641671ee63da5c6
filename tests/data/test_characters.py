"""These tests cover text files that are read one character a row."""

import gzip

import pytest

CHAR = {"type": "category", "column": "char"}


def raw_text(data, name, split="train"):
    return ["".join(data.labels(name)[index] for index in row) for row in data(name, split)]


def test_every_character_is_a_label_and_fields_share_them(load, write):
    fields = {"x": CHAR | {"window": 4}, "y": CHAR | {"window": 4, "offset": 1}}
    data = load(write(" é\r\n😀 ", "t.txt"), fields, blanks="drop")
    assert data.labels("x") == data.labels("y") == ["\n", "\r", " ", "é", "😀"]
    assert (raw_text(data, "x"), raw_text(data, "y")) == (
        [" é\r\n", "é\r\n😀"],
        ["é\r\n😀", "\r\n😀 "],
    )


@pytest.mark.parametrize(
    ("content", "name", "encoding"),
    [
        ("né\n".encode("utf-8-sig"), "t.txt", "utf-8"),
        ("né\n".encode("cp1252"), "T.TXT", "cp1252"),
        ("né\n".encode("utf-16"), "t.txt", "utf-16"),
        (gzip.compress("né\n".encode(), mtime=0), "t.txt.gz", "utf-8"),
    ],
)
def test_encodings(load, write, content, name, encoding):
    data = load(write(content, name), {"x": CHAR | {"window": 3}}, encoding=encoding)
    assert raw_text(data, "x") == ["né\n"]


def test_a_glob_is_one_text(load, write):
    write("cd", "2.txt")
    data = load(write("ab", "1.txt").with_name("*.txt"), {"x": CHAR | {"window": 4}})
    assert raw_text(data, "x") == ["abcd"]


def test_classes_may_list_white_space(load, write):
    data = load(write("a \n", "t.txt"), {"x": CHAR | {"classes": [" ", "a", "\n"]}})
    assert data("x").tolist() == [1, 0, 2]


def test_kept_characters_are_not_stripped(load, write):
    text = write("a \n", "t.txt")
    rows = load(text, {"x": CHAR | {"window": 2}}).read(text, predicting=True, keep=["char"])
    assert rows.kept["char"].tolist() == [" ", "\n"]


def test_an_unseen_character_is_named_with_its_line(load, write):
    data = load(write("ab\n", "t.txt"), {"x": CHAR}, valid=write("a\nb\t", "v.txt"))
    assert "row 2 of v.txt: `\\t`" in data.error


@pytest.mark.parametrize(
    ("content", "field", "message"),
    [
        ("", CHAR, "has no rows"),
        (b"n\xe9", CHAR, "is not utf-8 text"),
        ("ab".encode("utf-16"), CHAR, "data.encoding"),
        ("ab".encode("utf-16-be"), CHAR, "data.encoding"),
        ("12", {"type": "number", "column": "char"}, "holds characters"),
        ("x,y\n1,2\n", {"type": "number"}, "has only `char`"),
    ],
)
def test_errors(load, write, content, field, message):
    assert message in load(write(content, "t.txt"), {"x": field}).error
