"""These tests cover values unlike training's: in a constant column, all blank, or far away."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

FEATURES = {"x": "features"}
PAIR = {"type": "number", "columns": ["a", "fee"]}
TRAIN = "a,fee\n0,5\n1,5\n"


def column(*cells):
    return "d,id\n" + "".join(f"{cell},r\n" for cell in cells)


@pytest.mark.parametrize(
    ("field", "expected"),
    [("features", [1, 0]), (PAIR, [1, 5]), (PAIR | {"normalize": "minmax"}, [1, 0])],
)
def test_a_constant_input_keeps_its_training_value(load, write, field, expected):
    new = "a,fee\n1,250000\n1,5\n"
    data = load(TRAIN, {"x": field}, test=new)
    assert data("x", "test").tolist() == [expected] * 2
    assert not data.warnings
    assert data("x", data.read(write(new), predicting=True)).tolist() == [expected] * 2
    (warning,) = data.warnings
    assert "`250000` in column `fee` has no effect" in warning
    assert "(1 row of `fee`)" in warning


def test_a_constant_target_keeps_its_own_values(load):
    fields = {"x": {"type": "number", "column": "y"}, "y": {"type": "number", "like": "x"}}
    data = load("y\n5\n5\n", fields, test="y\n7\n")
    assert (data("x", "test").tolist(), data("y", "test").tolist()) == ([5], [7])


def test_constant_elements_of_an_array(load, npz):
    train, test = npz(x=[[0, 3], [1, 3]], e=[np.nan] * 2), npz("n.npz", x=[[2, 9]], e=[8.0])
    data = load(train, {"x": "number", "f": "features"}, test=test)
    assert (data("x", "test").tolist(), data("f", "test").tolist()) == ([[2, 3]], [[0]])


def test_the_positions_of_a_sequence_share_the_constants_of_their_channel(load, npz):
    train = npz(x=[[[0, 3], [0, 3]], [[1, 3], [0, 3]]])
    data = load(train, {"x": "number"}, test=npz("n.npz", x=[[[0, 9], [1, 9]]]))
    assert data("x", "test").tolist() == [[[0, 3], [1, 3]]]


@pytest.mark.parametrize(("field", "expected"), [("features", 4), (PAIR, 9)])
def test_a_column_that_varies_in_further_training_counts(load, field, expected):
    preset = load(TRAIN, {"x": field}).dataset.encoders
    data = load("a,fee\n0,5\n1,6\n", {"x": field}, preset=preset, test="a,fee\n0,9\n")
    assert data("x", "test")[0, 1] == expected


def test_a_field_that_shares_a_scaling_has_its_own_constants(load):
    fields = {"fee": {"type": "number"}, "a": {"type": "number", "like": "fee"}}
    assert load(TRAIN, fields, test="a,fee\n3,9\n")("a", "test").tolist() == [3]


@pytest.mark.parametrize(
    ("training", "new", "positions"),
    [
        (["2024-01-01", "2024-01-01"], "2031-06-12 10:00", slice(None)),
        (["2024-01-01", "2024-03-04"], "2024-02-01", slice(3, 5)),  # Mondays
        (["2020-01-01", "2023-01-01"], "2021-07-01", slice(1, 3)),
        (["2024-01-01", "2024-03-05"], "2024-01-01 15:00", slice(None)),
        (["2024-01-01 06:00", "2024-03-05 06:00"], "2024-01-01 15:00", slice(None)),
    ],
)
def test_date_parts_that_never_varied_have_no_effect(load, training, new, positions):
    data = load(column(*training), FEATURES, test=column(new))
    assert_allclose(data("x", "test")[0, positions], data("x")[0, positions], atol=1e-9)


def test_unseen_text_is_the_mean_unless_blanks_were_trained(load, npz):
    def encoded(*training):
        field = {"type": "features", "column": "d"}
        return load(column(*training), {"x": field}, test=column("z", "", "a"))(
            "x", "test"
        ).tolist()

    assert encoded("a", "a") == [[1], [1], [1]]
    assert encoded("a", "b", "b", "b") == [[0.25, 0.75], [0.25, 0.75], [1, 0]]
    assert encoded("a", "b", "") == [[0, 0], [0, 0], [1, 0]]
    data = load(npz(t=[["a", "c"], ["b", "c"]]), FEATURES, test=npz("n.npz", t=[["c", "a"]]))
    assert data("x", "test").tolist() == [[0.5, 0.5, 0, 0, 0, 1]]


@pytest.mark.parametrize("cells", [(1, 2), ("a", "b"), ("2024-01-01", "2024-02-09")])
def test_a_column_of_only_blanks(load, write, cells):
    data = load(column(*cells), FEATURES)
    data.read(write(column("", "")), predicting=True)
    assert "column `d` of t.csv has only blanks" in data.error
    write(column(*cells), "new/1.csv")
    data.read(write(column("", "", ""), "new/2.csv").with_name("*.csv"))
    assert "column `d` of 2.csv has only blanks" in data.error

    among_others = data("x", data.read(write(column("", "", "", cells[0]))))
    assert not data.warnings
    assert_allclose(data("x", data.read(write(column(""))))[0], among_others[0])
    assert "only blanks" in data.warnings[0]
    assert not load(column(*cells, ""), FEATURES, test=column("", "", "")).report.diagnostics


@pytest.mark.parametrize("field", ["features", {"type": "number", "columns": ["a", "b", "c"]}])
def test_a_prediction_counts_the_rows_far_outside_the_training_range(load, write, field):
    data = load("a,b,c\n0,0,0\n1,1,1\n", {"x": field})
    rows = data.read(write("a,b,c\n0,50,1.5\n-9999,0,-1\n-9999,0,0\n"), predicting=True)
    assert data("x", rows)[1, 0] == (-19999 if field == "features" else -9999)
    (warning,) = data.warnings
    assert "row 3 of t.csv: `-9999` in column `a` is far outside the training range" in warning
    assert "(2 rows of `a`, 1 row of `b`)" in warning
