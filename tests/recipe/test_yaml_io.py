"""These tests cover reading and writing YAML."""

import math
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nncli.diagnostics import Report
from nncli.recipe.yaml_io.reading import parse_yaml
from nncli.recipe.yaml_io.writing import dump_yaml


def parse(text):
    report = Report()
    item = parse_yaml(text, "r.yaml", Path(), report)
    assert not report.diagnostics
    return item


def error_in(text):
    report = Report()
    parse_yaml(text, "r.yaml", Path(), report)
    (only,) = report.diagnostics
    assert only.help
    return only


def marked(span):
    return span.text[span.column - 1 :][: span.length]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        ("1.0e3", 1000.0),
        (".5", 0.5),
        ("010", 10),
        ("0x10", 16),
        ("0o10", 8),
        ("-.inf", -math.inf),
        ("True", True),
        ("~", None),
        ("'1'", "1"),
        *((text, text) for text in ["no", "on", "1:30", "2020-13-45", "1_000", "="]),
    ],
)
def test_scalars_follow_yaml_1_2(text, value):
    found = parse(f"a: {text}").get("a").value
    assert (found, type(found)) == (value, type(value))


def test_keys_are_text_in_order():
    assert list(parse("{2: a, 0: b, true: c, 010: d}").value) == ["2", "0", "true", "010"]


def test_a_repeated_key_shows_both_lines():
    error = error_in("a:\n  units: 1\n  units: 2\n")
    assert (error.span.line, error.notes[0].span.line) == (3, 2)


def test_own_keys_beat_merged_ones_and_earlier_sources_beat_later():
    tree = parse(
        "a: &a {u: 1, v: 1}\nb: &b {v: 2, w: 2}\nc: {u: 8, <<: [*a, *b]}\nd: {<<: *a, u: 8}"
    )
    assert tree.get("c").plain() == {"u": 8, "v": 1, "w": 2}
    assert tree.get("d").plain() == {"u": 8, "v": 1}


def test_byte_order_mark_and_crlf_leave_positions_right():
    span = parse("\ufeffa: 1\r\nb: héllo\r\n").get("b").span
    assert (span.line, span.column, span.text) == (2, 4, "b: héllo")


@pytest.mark.parametrize(
    ("text", "quoted"),
    [
        ("a: {from: concat(x, h), units: 3}", "concat(x, h)"),
        ("a: {from: f(g(x, y), h(z, w))}", "f(g(x, y), h(z, w))"),
        ("a: {from: x[0], units: 3}", "x[0]"),
        ("a: {from: reshape(x, [2, 3])}", "reshape(x, [2, 3])"),
        ("a: {type: t,\n  from: x[1:, 0]}", "x[1:, 0]"),
        ("a: {units: ${w}}", "${w}"),
        ("a: [*.bias]", "*.bias"),
        ("a: *.bias", "*.bias"),
        ("a: [*bias]", "*bias"),
        ("a: [concat(a, b)]", "concat(a, b)"),
    ],
)
def test_a_missed_quote_is_one_error_that_says_so(text, quoted):
    error = error_in(text)
    assert f'quote it: "{quoted}"' in error.help
    assert marked(error.span) == quoted


@pytest.mark.parametrize(
    ("text", "words", "line"),
    [
        ("a:\n\tb: 1", "tab", 2),
        ("a: !!python/object/apply:os.getcwd []", "tags", 1),
        ("a: &a [*a]", "anchor", 1),
        ("a: 1\n---\nb: 2", "one YAML document", 2),
        ("a: {b: 1\nc: 2\n", "never closed", 1),
        ("a: 'b\nc: 2\n", "never closed", 1),
        ('a: "C:\\data"', "backslash", 1),
        ("a: {units:8}", "space after the colon", 1),
        ("a: 1\nb\nc: 2", "key: value", 2),
        ("a:\n    b: 1\n  c: 2", "not valid YAML", 3),
        ("a: 1\nb: \0", "U+0000", 2),
        ("{[a]: 1}", "a key can't be a list", 1),
        ("a: {<<: 3}", "merges mappings", 1),
        ("[" * 5000, "deep", 1),
        ("a: &a " + "[" * 40 + "]" * 40 + "\nb: " + "[" * 40 + "*a" + "]" * 40, "deep", 2),
    ],
    ids=lambda each: str(each)[:20],
)
def test_errors_are_located(text, words, line):
    error = error_in(text)
    assert words in error.message
    assert error.span.line == line


def test_aliases_cannot_expand_without_bound():
    levels = [f"k{n + 1}: &k{n + 1} [{', '.join([f'*k{n}'] * 9)}]" for n in range(9)]
    assert "values" in error_in("\n".join(["k0: &k0 x", *levels])).message


quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)
texts = st.text(max_size=8) | st.sampled_from(
    ["1e3", "08", "0o7", "no", "<<", "null", ".inf", "f(a,"]
)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | texts
trees = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=8
)


@pytest.mark.extended
@quick
@given(trees)
def test_what_is_written_reads_back(data):
    assert repr(parse(dump_yaml({"a": {"b": data}})).plain()) == repr({"a": {"b": data}})


def test_a_quoted_merge_key_is_an_ordinary_key():
    assert parse(dump_yaml({"<<": 1})).plain() == {"<<": 1}


@quick
@given(st.text(" \n\t\r:,-[]{}()'\"&*!|>#?%<\\aUx1", max_size=16))
def test_any_text_gives_a_tree_or_an_error(text):
    report = Report()
    assert parse_yaml(text, "r.yaml", Path(), report) or report.errors


def test_labels_that_look_like_a_missed_quote_read_back():
    assert parse(dump_yaml(["sad(", "glad)"])).plain() == ["sad(", "glad)"]


@pytest.mark.parametrize(
    ("text", "words", "position"),
    [
        ("```yaml\nseed: 1\n```\n", "code fence", (1, 1)),
        ("data:\n  train:\xa0a.csv\n  test: b.csv\n", "no-break space", (2, 9)),
        ("seed: 1\ndtype:\xa0float64\nengine: numpy\n", "no-break space", (2, 7)),
    ],
)
def test_what_comes_along_from_a_web_page_is_named(text, words, position):
    report = Report()
    parse_yaml(text, "net.yaml", Path(), report)
    (error,) = report.errors
    assert words in error.message
    assert (error.span.line, error.span.column) == position
