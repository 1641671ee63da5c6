"""These tests cover how fields encode their columns."""

import json
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nncli.data.encoders import encoder_from_state, text_feature
from nncli.diagnostics import NncliError

STANDARD = {"type": "number", "normalize": "standard"}


def column(name, *cells):
    return "\n".join([name, *map(str, cells)]) + "\n"


def category(**options):
    return {"type": "category", **options}


def test_scaling_comes_from_the_training_rows(load):
    data = load(column("x", 1, 2, 3), {"x": STANDARD}, test=column("x", 100))
    assert_allclose(data("x"), np.array([-1, 0, 1]) / math.sqrt(2 / 3))
    assert_allclose(data("x", "test"), [98 / math.sqrt(2 / 3)])
    assert_allclose(data.dataset.encoders["x"].inverse_transform(data("x", "test")), [100])


@pytest.mark.parametrize("field", [STANDARD, STANDARD | {"normalize": "minmax"}, "features"])
def test_a_constant_becomes_zero(load, field):
    assert not load(column("x", 0.1, 0.1, 0.1), {"x": field})("x").any()


def test_each_element_is_scaled_then_reshaped(load):
    field = {"type": "number", "columns": ["b", "a"], "shape": [2, 1], "normalize": "minmax"}
    data = load("a,b\n0,10\n1,50\n4,20\n", {"x": field, "a": {"type": "number", "shape": 1}})
    assert data("x").tolist() == [[[0], [0]], [[1], [0.25]], [[0.25], [1]]]
    assert data.dataset.encoders["x"].inverse_transform(data("x"))[1].tolist() == [[50], [1]]
    assert data("a").tolist() == [[0], [1], [4]]


def test_shapes_that_do_not_fit(load, npz):
    path = npz(x=np.zeros((1, 2, 3)))
    assert "needs 4 elements" in load(path, {"x": {"type": "number", "shape": [2, 2]}}).error
    data = load(path, {"x": "number"})
    assert len(data.read(npz(x=np.zeros((5, 6))))) == 5
    data.read(npz(x=np.zeros((1, 3, 2))))
    assert "shape [3, 2], but the training rows have [2, 3]" in data.error


def test_a_number_beyond_the_dtype_is_an_error(load):
    assert "too large for float32" in load("x\n1e39\n", {"x": "number"}, dtype="float32").error


@pytest.mark.parametrize(
    ("cells", "labels", "indices"),
    [
        (["NA", "010", "10"], ["010", "10", "NA"], [2, 0, 1]),
        (["10", "9", "-1"], ["-1", "9", "10"], [2, 1, 0]),
        (["b ", "a ", " b"], ["a", "b"], [1, 0, 1]),
    ],
)
def test_labels_keep_their_spelling(load, cells, labels, indices):
    data = load(column("y", *cells), {"y": "category"}, test=column("y", *cells))
    assert data.labels("y") == labels
    assert data("y").tolist() == data("y", "test").tolist() == indices


def test_listed_classes_stay_text_through_a_saved_recipe(load):
    first = load(column("y", "08", "1e3"), {"y": category(classes=["1e3", "08"])})
    saved = first.options.dump()
    data = load(first.options.train, saved["fields"])
    assert (data.labels("y"), data("y").tolist()) == (["1e3", "08"], [1, 0])


@pytest.mark.parametrize(
    ("array", "cells"),
    [
        (np.array([1, 0], "u1"), ["1", "0"]),
        (np.array([10.0, 2.0], "f4"), ["10", "2"]),
        (np.array([10.0, 2.0]), ["10.0", "2.0"]),
        (np.array([True, False]), ["True", "False"]),
        (np.array([True, False]), ["1", "0"]),
    ],
)
def test_typed_labels_match_written_ones(load, npz, array, cells):
    sources = [npz(y=array), column("y", *cells)]
    for train, test in (sources, sources[::-1]):
        assert load(train, {"y": "category"}, test=test)("y", "test").tolist() == [1, 0]


def test_unseen_text(load):
    train, test = column("y", "a", "b"), column("y", "c", "b", "d")
    assert "row 2 of test.csv: `c`" in load(train, {"y": "category"}, test=test).error
    assert "`010`" in load("y\n10\n", {"y": "category"}, test="y\n010\n").error
    assert "`2`" in load("y\n2\n", {"y": category(classes=2)}).error

    data = load(train, {"y": category(unknown=True)}, test=test)
    assert (data("y", "test").tolist(), data.dataset.specs["y"].classes) == ([2, 1, 2], 3)

    data = load(train, {"x": "features"}, test=test)
    assert data("x", "test").tolist() == [[0.5, 0.5], [0, 1], [0.5, 0.5]]
    (warning,) = data.warnings
    assert "`c`" in warning


def test_balance(load):
    data = load(column("y", 0, 0, 0, 2), {"y": category(classes=3, balance=True)})
    assert data.dataset.specs["y"].class_weights == (4 / (2 * 3), 1, 4 / (2 * 1))


def test_columns_have_their_own_classes_unless_these_are_listed(load):
    table = "a,b\np,q\nq,r\n"
    data = load(table, {"x": category(columns=["a", "b"])})
    assert (data.labels("x"), data("x").tolist()) == (list("pqqr"), [[0, 2], [1, 3]])
    data = load(table, {"x": category(columns=["a", "b"], classes=list("pqr"))})
    assert data("x").tolist() == [[0, 1], [1, 2]]


def test_like_shares_scaling_and_classes(load):
    fields = {
        "pair": {"type": "number", "columns": ["a", "b"], "like": "a"},
        "a": STANDARD,
        "d": category(like="c"),
        "c": "category",
        "left": {"type": "features", "columns": ["a", "c"]},
        "right": {"type": "features", "columns": ["b", "d"], "like": "left"},
    }
    data = load("a,b,c,d\n1,5,p,q\n3,2,q,q\n", fields)
    assert data("pair").tolist() == [[-1, 3], [1, 0]]
    assert data("d").tolist() == [1, 1]
    assert data("right").tolist() == [[3, 0, 1], [0, 0, 1]]


def test_categories_on_one_column_share_their_classes(load):
    fields = {"x": category(column="Y"), "y": category(classes=["b", "a"], unknown=True)}
    data = load(column("y", "a", "b"), fields)
    assert data.labels("x") == data.labels("y") == ["b", "a", "<unknown>"]
    fields["x"]["classes"] = ["a", "b"]
    assert "differ in their classes" in load(column("y", "a", "b"), fields).error


def test_features_take_the_columns_that_are_left(load):
    table = ",n,text,zip,skip,g,y\n0,1,b,20,0,0,0\n1,NA,,10,0,0,0\n2,3,NA,10,0,0,0\n"
    field = {"type": "features", "exclude": "SKIP", "categories": ["zip"]}
    data = load(table, {"x": field, "y": "number"}, group="g")
    assert data("x").tolist() == [[-1, 0, 1, 0, 1], [0, 0, 0, 1, 0], [1, 1, 0, 1, 0]]
    for key in ("exclude", "categories"):
        assert "did you mean `zip`" in load(table, {"x": field | {key: "zipp"}}).error


def test_how_many_numbers_make_a_numeric_column(load):
    def with_numbers(count):
        return load(column("c", *[1] * count, *["a"] * (20 - count)), {"x": "features"})

    assert "row 21 of train.csv: `a` in column `c` is not a number" in with_numbers(19).error
    assert "90%" in with_numbers(18).warnings[0]
    assert with_numbers(18)("x").shape == (20, 2)
    assert not with_numbers(10).report.diagnostics
    assert "looks like numbers" in load(column("c", "$5", "7%"), {"x": "features"}).warnings[0]


def test_identifiers(load, monkeypatch):
    table = column("id", *(f"u{row}" for row in range(30)))
    assert "identifier" in load(table, {"x": "features"}).warnings[0]
    monkeypatch.setattr(text_feature, "MOST_LABELS", 29)
    assert "too many" in load(table, {"x": "features"}).error


def test_dates_become_a_trend_and_cycles(load):
    def waves(day):
        angles = [2 * math.pi * day / period for period in (365.2425, 7)]
        return [wave(angle) for angle in angles for wave in (math.sin, math.cos)]

    expected = [[-1, *waves(1)], [0] * 5, [1, *waves(31)]]
    for cells, keys in [
        (["1970-01-02", "", "1970/2/1"], {}),
        (["02/01/1970", "NA", "01/02/1970"], {"date_format": "%d/%m/%Y"}),
        (["19700102", "", "19700201"], {"date_format": "%Y%m%d"}),
    ]:
        assert_allclose(load(column("d", *cells), {"x": "features"}, **keys)("x"), expected)
    at_six = load(column("d", "1970-01-02 06:00"), {"x": "features"})("x")
    assert_allclose(at_six[0, -2:], [1, 0], atol=1e-9)


@pytest.mark.parametrize("cell", ["01/02/2024", "24-03-01", "2023-02-29"])
def test_a_doubtful_date_is_not_guessed(load, cell):
    error = load(column("d", cell), {"x": "features"}).error
    assert cell in error
    assert "data.date_format" in error


BLANKS = "x,y,z\n1,a,1\nNaN,b,2\n3,,\n4,b,5\n"


def test_errors_of_all_fields_come_at_once(load):
    data = load(BLANKS, {"x": "number", "y": "category", "z": "features", "w": "number"})
    assert sorted(error.message for error in data.report.errors) == [
        "row 3 of train.csv: `NaN` in column `x` is blank",
        "row 4 of train.csv: column `y` is blank",
        "train.csv has no column `w`",
    ]
    assert [spec.shape for spec in data.dataset.specs.values()] == [(), (), (1,), ()]


def test_blanks_drop(load, write):
    data = load(BLANKS, {"x": "number", "y": "category"}, blanks="drop")
    assert data("x").tolist() == [1, 4]
    assert "dropped 2 of the 4 rows" in data.warnings[0]
    assert data.dataset.splits["train"].describe(1) == "row 5 of train.csv"
    assert len(data.read(write(BLANKS))) == 2
    data.read(write(BLANKS), ["x"], predicting=True)
    assert "row 3 of t.csv" in data.error
    assert "every row" in load("x,z\n,1\n", {"x": "number"}, blanks="drop").error


def test_blanks_mask(load):
    fields = {"x": STANDARD | {"normalize": "minmax"}, "y": "category"}
    data = load(BLANKS, fields, targets=("x", "y"), blanks="mask")
    assert data("x").tolist() == [0, 0, 2 / 3, 1]
    assert data("x.known").tolist() == [True, False, True, True]
    assert (data("y").tolist(), data("y.known").tolist()) == ([0, 1, 0, 1], [1, 1, 0, 1])
    assert "column `x` is blank" in load(BLANKS, fields, blanks="mask").error
    assert "every training row" in load("y,z\n,1\n", {"y": "number"}, blanks="mask").error


def test_prediction_needs_no_target_and_keeps_order_and_spelling(load, write):
    data = load("t,x,y\n2,1,a\n1,3,b\n", {"x": STANDARD, "y": "category"}, order="t")
    rows = data.read(write("id,x,t\n007,4,9\n,2,1\n"), ["x"], predicting=True, keep=["ID"])
    assert data("x", rows).tolist() == [2, 0]
    assert rows.kept["ID"].tolist() == ["007", ""]


SAVED = {
    "x": {
        "type": "features",
        "features": [
            {"column": "n", "kind": "number", "shape": [], "offset": [2.0], "scale": [1.0]},
            {"column": "t", "kind": "text", "shape": [], "labels": ["p", "q"]},
            {
                "column": "d",
                "kind": "date",
                "shape": [],
                "offset": [1.0],
                "scale": [1.0],
                "periods": [365.2425, 7.0],
            },
        ],
    },
    "w": {
        "type": "number",
        "columns": ["w"],
        "shape": [1],
        "source_shape": [],
        "offset": [0.1],
        "scale": [0.3 - 0.1],
    },
    "y": {
        "type": "category",
        "columns": ["y"],
        "shape": [],
        "classes": [["a", "b"]],
        "unknown": False,
        "weights": [1.0, 1.0],
    },
}


def history(low, high, **notation):
    seen = {"low": [low], "high": [high], "has_blanks": False}
    return {"notation": notation, "range": seen, "is_pinned": True}


NUMBER, TEXT, DATE = SAVED["x"]["features"]
RECORDED = {
    "x": {
        "type": "features",
        "features": [
            NUMBER | history(1, 3, decimal="."),
            TEXT | {"shares": [0.5, 0.5], "is_pinned": True},
            DATE | history(0, 2, zone="none") | {"fixed": [[365.2425, 0], [1, 0]]},
        ],
    },
    "w": SAVED["w"] | {"histories": [history(0.1, 0.3, decimal=".")]},
    "y": SAVED["y"],
}
SAVED_FIELDS = {
    "x": "features",
    "w": {"type": "number", "shape": [1], "normalize": "minmax"},
    "y": category(balance=True),
}


def test_the_saved_form_of_encoders(load):
    data = load("n,t,d,w,y\n1,p,1970-01-01,0.1,a\n3,q,1970-01-03,0.3,b\n", SAVED_FIELDS)
    for name, encoder in data.dataset.encoders.items():
        state = json.loads(json.dumps(encoder.state()))
        assert state == RECORDED[name]
        assert encoder_from_state(state).state() == state
        assert encoder_from_state(SAVED[name]) == encoder
        assert encoder_from_state(SAVED[name]).state() == SAVED[name]
    with pytest.raises(NncliError, match="newer"):
        encoder_from_state({"type": "sound"})


def test_preset_encoders_are_not_fitted_again(load):
    preset = {name: encoder_from_state(state) for name, state in SAVED.items()}
    table = "y,w,extra,d,t,n\nb,0.5,0,1970-01-02,q,10\n"
    data = load(table, SAVED_FIELDS, preset=preset)
    assert data.dataset.encoders == preset
    assert (data("x")[0, :4].tolist(), data("y").tolist()) == ([8, 0, 1, 0], [1])
    assert "of a `number`" in load(table, {"w": "category"}, preset=preset).error


@pytest.mark.parametrize(
    "state",
    [
        SAVED["w"] | {"offset": [0, 0]},
        SAVED["w"] | {"shape": "wide"},
        SAVED["w"] | {"histories": [{}, {}]},
        SAVED["w"] | {"histories": [history(0, 1, decimal=";")]},
        SAVED["w"] | {"histories": [{"range": {"low": [0], "high": [], "has_blanks": False}}]},
        {"type": "features", "features": [TEXT | {"shares": [1.0]}]},
        {"type": "features", "features": [DATE | {"periods": []}]},
        {"type": "features", "features": [NUMBER | {"kind": "colour"}]},
        {"type": "tokens", "columns": ["x"], "length": 2, "unit": "syllable", "vocabulary": []},
        {"type": "image", "columns": ["x"], "shape": [2, 2]},
        {"type": "image", "columns": ["x"], "shape": [2, 2, 1], "scale": {"levels": [1, 1]}},
        SAVED["w"] | {"histories": [history(0, 1, calendar="lunar")]},
        {"type": "category", "columns": ["y"]},
    ],
)
def test_a_damaged_encoder_is_refused(state):
    with pytest.raises(NncliError, match="cannot read the saved preprocessing"):
        encoder_from_state(state)
