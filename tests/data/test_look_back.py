"""These tests cover splits by row counts, looking back, and masked inputs. `v` numbers the rows."""

import numpy as np
import pytest

from nncli.diagnostics import NncliError
from tests.data.test_windows import counting, number, windows

FIELDS = {"x": number(window=3), "y": number(window=2, offset=3)}


def test_held_out_inputs_look_back_while_every_target_stays_in_its_split(load):
    split = {"valid": 4, "test": 3, "look_back": True}
    data = load(counting(14), FIELDS, split=split, evaluate_stride=1)
    assert data("y").tolist() == windows([3, 4, 5], 2)
    assert data("y", "valid").tolist() == windows([7, 8, 9], 2)
    assert data("x", "valid").tolist() == windows([4, 5, 6], 3)
    assert data("y", "test").tolist() == windows([11, 12], 2)


@pytest.mark.parametrize("first", [-3, 0, 2])
def test_looking_back_starts_at_the_splits_first_row_whatever_the_offsets(load, first):
    fields = {"x": number(window=3, offset=first), "y": number(offset=first + 4)}
    data = load(counting(14), fields, split={"valid": 3, "look_back": True})
    assert data("y", "valid").tolist() == [11, 12, 13]
    assert data("x", "valid").tolist() == windows([7, 8, 9], 3)


def test_no_series_looks_back_into_another(load):
    rows = [("a", v) for v in range(9)] + [("b", v) for v in range(100, 105)]
    table = "g,v\n" + "".join(f"{g},{v}\n" for g, v in rows)
    data = load(table, FIELDS, group="g", split={"valid": 3, "look_back": True}, evaluate_stride=1)
    assert data("x", "valid").tolist() == windows([3, 4, 100], 3)


def test_the_test_of_a_forward_fold_looks_back_into_the_later_folds(load):
    split = {"folds": 2, "fold": 0, "test": 2, "look_back": True}
    data = load(counting(20), FIELDS, split=split)
    assert data("y").tolist() == windows([3, 4], 2)
    assert data("y", "valid").tolist() == windows([6, 8, 10], 2)
    assert (data("x", "test").tolist(), data("y", "test").tolist()) == ([[15, 16, 17]], [[18, 19]])


def test_no_window_looks_back_over_a_dropped_row(load):
    fields = {"x": number(window=3), "y": number(offset=3)}
    data = load(
        counting(14, blank=[8]), fields, split={"valid": 4, "look_back": True}, blanks="drop"
    )
    assert data("x", "valid").tolist() == windows([9, 10], 3)


def test_a_number_of_training_rows_leaves_the_last_rows_unused(load):
    fields = {"x": number(normalize="minmax"), "y": number(column="w")}
    data = load(counting(20), fields, split={"train": 5, "valid": 2, "test": 3, "by": "order"})
    found = [data("y", split).tolist() for split in ("train", "valid", "test")]
    assert found == [[0, 1, 2, 3, 4], [5, 6], [7, 8, 9]]
    assert data("x", "test").tolist() == [7 / 4, 8 / 4, 9 / 4]
    data = load(counting(9), fields, split={"train": 5, "valid": 2, "test": 3, "by": "order"})
    assert "need 10 rows, but train.csv has 9" in data.error


def test_a_random_split_takes_numbers_of_rows(load):
    data = load(
        counting(50), {"x": number(), "y": number(column="w")}, split={"valid": 7, "test": 0.1}
    )
    assert [len(rows) for rows in data.dataset.splits.values()] == [38, 7, 5]


@pytest.mark.parametrize(
    ("split", "message"), [({"valid": 2.5}, "cannot be 2.5"), ({"train": 5}, "split is random")]
)
def test_senseless_counts_are_refused(load, split, message):
    with pytest.raises((NncliError, ValueError), match=message):
        load(counting(9), {"y": number()}, split=split)


def test_masked_inputs_keep_their_examples_unless_mostly_blank(load):
    data = load(counting(10, blank=[1, 5, 6]), FIELDS, blanks="mask_all")
    assert data("x").tolist() == [[0, 0, 2], [0, 2, 3], [2, 3, 4], [3, 4, 0]]
    np.testing.assert_array_equal(data("x.known"), [[1, 0, 1], [0, 1, 1], [1, 1, 1], [1, 1, 0]])
    np.testing.assert_array_equal(data("y.known"), [[1, 1], [1, 0], [0, 0], [0, 1]])
    assert "left out 2 examples" in data.warnings[0]
    assert "is blank" in load(counting(10, blank=[1]), FIELDS, blanks="mask").error
