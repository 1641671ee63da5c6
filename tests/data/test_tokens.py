"""These tests cover `tokens` fields and their vocabularies."""

import json

import numpy as np
import pytest

import nncli
from nncli.data.encoders import encoder_from_state
from nncli.data.encoders.tokens import TOKENIZERS


def tokens(**options):
    return {"x": {"type": "tokens", **options}}


def table(*texts):
    return "x,y\n" + "".join(f'"{text}",0\n' for text in texts)


def test_the_most_frequent_come_first_and_ties_go_by_spelling(load):
    data = load(table("c b", "B a c d", "", "c b"), tokens())
    assert data.labels("x") == ["<pad>", "<unknown>", "b", "c", "a", "d"]
    assert data("x").tolist() == [[3, 2, 0, 0], [2, 4, 3, 5], [0, 0, 0, 0], [3, 2, 0, 0]]
    assert data("x.length").tolist() == [2, 4, 0, 2]
    assert (data.dataset.specs["x"].kind, data.dataset.specs["x"].classes) == ("category", 6)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Isn't it\n£3.50?!", "isn ' t it £ 3 . 50 ? !"),
        ("«ÉTÉ»\u00a0e\u0301te\u0301", "« été » été"),
        ("ΟΔΟΣ हिन्दी", "οδος हिन्दी"),
        ("你好。ok❤️", "你 好 。 ok ❤️"),
    ],
)
def test_words(load, text, expected):
    data = load(table(text), tokens())
    assert [data.labels("x")[index] for index in data("x")[0]] == expected.split()


def test_a_latin_text_is_split_the_same_beside_any_other():
    texts = [f"a{chr(code)}b" for code in range(0x250)]
    alone, beside = TOKENIZERS["word"](texts), TOKENIZERS["word"]([*texts, "漢"])
    assert alone.lengths.tolist() == beside.lengths[:-1].tolist()
    assert alone.distinct == beside.distinct[:-1]


def test_characters_keep_their_case(load):
    data = load(table("aA a", "😀"), tokens(unit="char"))
    assert data.labels("x")[2:] == ["a", " ", "A", "😀"]
    assert data("x").tolist() == [[2, 4, 3, 2], [5, 0, 0, 0]]


def test_length_and_vocabulary_are_caps(load):
    data = load(table("a b c a", "a b"), tokens(length=3, vocabulary=4))
    assert data("x").tolist() == [[2, 3, 1], [2, 3, 0]]
    assert (data("x.length").tolist(), data.dataset.specs["x"].classes) == ([3, 2], 4)


def test_the_default_length_is_capped_with_a_warning(load):
    data = load(table("a " * 600), tokens())
    assert data("x.length").tolist() == [512]
    assert "the longest has 600" in data.warnings[0]


def test_held_out_rows_teach_nothing_and_a_few_new_words_are_no_news(load):
    data = load(table("a b", "a new b"), tokens(), split={"valid": 0.5, "by": "order"})
    assert (data("x", "valid").tolist(), data.warnings) == ([[2, 1]], [])


def test_mostly_new_words_get_a_warning(load):
    (warning,) = load(table("a b"), tokens(), test=table("p q", "a r")).warnings
    assert "row 2 of test.csv: `p`" in warning and "3 of 4 tokens" in warning


def test_prediction_warns_once_of_new_words(load, write):
    data = load(table("a b"), tokens())
    rows = data.read(write(table("a b", "b new", "other a")), predicting=True)
    assert data("x", rows).tolist() == [[2, 3], [3, 1], [1, 2]]
    (warning,) = data.warnings
    assert "row 3 of t.csv: `new`" in warning and "2 such rows" in warning


@pytest.mark.parametrize("unit", ["word", "char"])
def test_a_file_of_empty_texts_can_be_predicted(load, write, unit):
    data = load(table("a"), tokens(unit=unit))
    rows = data.read(write(table("")), predicting=True)
    assert (data("x", rows).tolist(), data("x.length", rows).tolist()) == ([[0]], [0])


def test_like_shares_the_vocabulary_and_unit_but_not_the_length(load):
    fields = {"y": {"type": "tokens", "like": "x"}, **tokens(unit="char"), "rest": "features"}
    data = load("x,y,n\nab,bba,1\n", fields, blanks="mask")
    assert data("y").tolist() == [[3, 3, 2]]
    assert data.dataset.encoders["rest"].columns == ("n",)
    fields["y"]["unit"] = "word"
    assert "whose unit is `char`" in load("x,y,n\nab,bba,1\n", fields).error


def test_a_saved_encoder_keeps_its_length_and_vocabulary(load):
    encoder = load(table("a b c"), tokens()).dataset.encoders["x"]
    saved = encoder_from_state(json.loads(json.dumps(encoder.state())))
    assert saved == encoder
    assert load(table("c"), tokens(), preset={"x": saved})("x").tolist() == [[4, 0, 0]]


def test_what_is_not_text(load, npz):
    assert "reads one text" in load(npz(x=np.eye(2)), tokens()).error
    assert "blank in every training row" in load(table("", " "), tokens()).error


def test_a_column_of_blanks_is_refused_if_training_had_none(project):
    recipe = """
    data: {train: data.npz, fields: {x: {type: tokens}}}
    model: {count: x.length}
    outputs: {count: count}
    """
    project.data(x=["a b", "c"])
    run = nncli.load(project.train(recipe).folder)
    assert run.predict({"x": ["", "a"]})["count"].tolist() == [0, 1]
    with pytest.raises(nncli.NncliError, match=r"`x` .* has only blanks"):
        run.predict({"x": ["", ""]})
