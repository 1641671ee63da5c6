"""These tests cover windows. In most tables `v` is the row's number, so a window shows its rows."""

import pickle
import tracemalloc

import numpy as np
import pytest

from nncli.data.dataset import declared_specs
from nncli.recipe.data_options import DataOptions


def counting(rows, blank=()):
    return "v,w\n" + "".join(f"{'' if row in blank else row},{row}\n" for row in range(rows))


def number(**options):
    return {"type": "number", "column": "v", **options}


def windows(starts, size):
    return [list(range(start, start + size)) for start in starts]


FORECAST = {"x": number(window=3), "y": number(offset=3)}


@pytest.mark.parametrize(
    ("x_offset", "y_offset", "stride", "examples"),
    [
        (0, 3, 1, range(7)),
        (0, 3, 3, [0, 3, 6]),
        (0, 0, 4, [0, 4]),
        (-3, 0, 2, [3, 5, 7, 9]),
        (2, 7, 1, [0, 1, 2]),
        (-5, -1, 1, range(5, 11)),
    ],
)
def test_example_i_holds_the_rows_from_i_plus_offset(load, x_offset, y_offset, stride, examples):
    fields = {"x": number(window=3, offset=x_offset), "y": number(offset=y_offset)}
    data = load(counting(10), fields, stride=stride)
    assert data("x").tolist() == windows([i + x_offset for i in examples], 3)
    assert data("y").tolist() == [i + y_offset for i in examples]


def test_rows_are_split_in_order_before_they_are_windowed(load):
    data = load(counting(20), FORECAST, split={"valid": 0.25, "test": 0.25})
    found = {split: data("y", split).tolist() for split in ("train", "valid", "test")}
    assert found == {"train": [3, 4, 5, 6, 7, 8, 9], "valid": [13, 14], "test": [18, 19]}


def test_a_fold_of_windows_trains_on_the_rows_before_it(load):
    data = load(counting(20), FORECAST, split={"folds": 3, "fold": 1})
    assert (data("y").tolist(), data("y", "valid").tolist()) == ([*range(3, 10)], [13, 14])


def test_under_rules_1_no_window_crosses_the_fold_that_is_held_out(load):
    data = load(counting(15), FORECAST, split={"folds": 3, "fold": 1}, rules=1)
    assert (data("y").tolist(), data("y", "valid").tolist()) == ([3, 4, 13, 14], [8, 9])


@pytest.mark.parametrize(
    ("keys", "starts"),
    [({}, [0, 2, 4]), ({"evaluate_stride": 3}, [0, 3]), ({"stride": 4}, [0, 2, 4])],
)
def test_evaluation_strides_by_the_targets_window(load, write, keys, starts):
    fields = {"x": number(window=3), "y": number(window=2, offset=3)}
    data = load(counting(10), fields, valid=counting(10), allow_leaks=True, **keys)
    assert data("x", "valid").tolist() == windows(starts, 3)
    assert data("x", data.read(write(counting(10)))).tolist() == windows(starts, 3)


SHUFFLED = "g,t,v\nb,3,23\na,2,12\nb,1,21\na,1,11\nc,1,31\nb,2,22\na,3,13\nb,4,24\n"


def test_windows_follow_the_order_and_stay_in_their_group(load):
    data = load(SHUFFLED, {"x": number(window=2), "y": number(offset=2)}, group="g", order="t")
    assert (data("x").tolist(), data("y").tolist()) == (
        [[21, 22], [22, 23], [11, 12]],
        [23, 24, 13],
    )
    assert "1 of the 3 series" in data.warnings[0]
    assert data.dataset.splits["train"].describe(0).endswith("row 7 of train.csv")


def test_a_random_split_of_groups_keeps_their_windows(load):
    table = "g,v\n" + "".join(f"{row // 4},{row}\n" for row in range(40))
    data = load(table, FORECAST, group="g", split={"valid": 0.3, "by": "random"})
    valid, train = data("y", "valid").tolist(), data("y").tolist()
    assert (len(valid), sorted(valid + train)) == (3, list(range(3, 40, 4)))


def test_scaling_is_fitted_to_each_training_row_once(load):
    fields = {"x": number(window=3, normalize="standard"), "y": number(offset=3, like="x")}
    data = load(counting(10), fields, split={"valid": 0.5})
    deviation = np.sqrt(2)  # of 0..4, whose mean is 2
    np.testing.assert_allclose(data("x", "valid"), (np.array(windows([5, 6], 3)) - 2) / deviation)
    np.testing.assert_allclose(
        data.dataset.encoders["y"].inverse_transform(data("y", "valid")), [8, 9]
    )


def test_a_dropped_row_takes_only_the_examples_that_hold_it(load):
    fields = {"x": number(window=2), "y": number(offset=4)}
    data = load(counting(12, blank=[0, 6]), fields, blanks="drop")
    assert data("x").tolist() == windows([1, 3, 4, 7], 2)  # 3 and 4 step over row 6
    assert data("y").tolist() == [5, 7, 8, 11]
    assert "every example" in load(counting(6, blank=[2]), FORECAST, blanks="drop").error


def test_a_windowed_target_is_masked_element_by_element(load):
    fields = {"x": number(column="w"), "y": number(window=2, offset=1)}
    data = load(counting(5, blank=[2]), fields, blanks="mask")
    assert data("y").tolist() == [[1, 0], [0, 3], [3, 4]]
    assert data("y.known").tolist() == [[True, False], [False, True], [True, True]]


def test_prediction_takes_every_full_input_window(load, write):
    fields = {"x": number(window=3, offset=2), "y": number(window=4, offset=5)}
    data = load(counting(20), fields, stride=5)
    rows = data.read(write(counting(5)), ["x"], predicting=True, keep=["w"])
    assert (data("x", rows).tolist(), rows.kept["w"].tolist()) == (
        windows(range(3), 3),
        list("234"),
    )


def test_prediction_sorts_and_groups_only_for_windows(load, write):
    data = load(SHUFFLED, {"x": number(window=2), "y": number(offset=1)}, group="g", order="t")
    rows = data.read(write(SHUFFLED), ["x"], predicting=True, keep=["v"])
    assert rows.kept["v"].tolist() == ["22", "23", "24", "12", "13"]
    data = load(SHUFFLED, {"x": number(), "y": number(offset=1)}, group="g", order="t")
    assert data("x", data.read(write("v\n2\n1\n"), ["x"], predicting=True)).tolist() == [2, 1]


def test_too_few_rows(load, write):
    error = load(counting(20), FORECAST, split={"valid": 0.1}).error
    assert "the valid split of train.csv has 2 rows" in error and "need 4" in error
    data = load(counting(20), FORECAST)
    data.read(write(counting(1)), ["x"], predicting=True)
    assert "t.csv has 1 row," in data.error and "need 3" in data.error


def test_a_mapped_array_is_windowed_a_batch_at_a_time(load, tmp_path):
    frames = np.arange(20, dtype=np.uint8).reshape(5, 2, 2)
    np.save(tmp_path / "v.npy", frames)
    data = load({"v": tmp_path / "v.npy"}, FORECAST)
    assert data("x").tolist() == [frames[:3].tolist(), frames[1:4].tolist()]
    assert data("y").tolist() == frames[3:].tolist()


def test_fields_on_one_column_share_one_copy_of_the_series(load, npz):
    series = np.random.default_rng(0).random((5000, 50))
    data = load(npz(v=series), {"x": number(window=100), "y": number(window=100, offset=1)})
    rows, batch = data.dataset.splits["train"], np.empty((2, 100, 50))
    assert len(pickle.dumps(rows)) < 1.2 * series.nbytes
    tracemalloc.start()
    rows.gather("y", np.array([7, 0]), batch)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < batch.nbytes
    np.testing.assert_array_equal(batch, [series[8:108], series[1:101]])


def test_the_window_axis_is_known_without_data():
    fields = {"x": number(window=3), "y": {"type": "tokens", "length": 5, "window": 2}}
    specs = declared_specs(DataOptions.model_validate({"train": "t.csv", "fields": fields}), ["y"])
    assert (specs["x"].shape, specs["y"].shape) == ((3,), (2, 5))


PADDED = {"x": number(window=3, pad=True), "y": number(column="t")}


def test_pad_gives_each_group_its_last_rows_then_zeros(load, write):
    data = load(SHUFFLED, PADDED, group="g", order="t")
    assert data("x").tolist() == [[22, 23, 24], [11, 12, 13], [31, 0, 0]]
    assert (data("x.length").tolist(), data("y").tolist()) == ([3, 3, 1], [4, 3, 1])
    rows = data.read(write(SHUFFLED), ["x"], predicting=True, keep=["g"])
    assert rows.kept["g"].tolist() == ["b", "a", "c"]


@pytest.mark.parametrize("blanks", ["error", "mask"])
def test_a_padded_target_is_not_known_in_its_padding(load, blanks):
    data = load("g,v\na,1\nb,2\nb,3\n", {"y": number(window=2, pad=True)}, group="g", blanks=blanks)
    assert data.dataset.specs["y"].masked
    assert data("y.known").tolist() == [[True, False], [True, True]]


def test_pad_drops_a_group_only_for_a_blank_that_it_would_hold(load):
    table = "g,v\na,\na,1\na,2\nb,3\nb,\nc,\nc,4\nd,\ne,5\n"
    data = load(table, {"x": number(window=2, pad=True)}, group="g", blanks="drop")
    assert data("x").tolist() == [[1, 2], [5, 0]]


@pytest.mark.parametrize("seed", range(3))
def test_pad_splits_and_balances_whole_groups_by_their_last_label(load, seed):
    # Five long groups end in `rare`, and fifteen short ones in `usual`.
    table = "g,v,y\n" + "".join(
        f"{g},{g},usual\n" * 8 + f"{g},{g},rare\n" if g < 5 else f"{g},{g},usual\n"
        for g in range(20)
    )
    fields = {"x": number(window=2, pad=True), "y": {"type": "category", "balance": True}}
    data = load(table, fields, group="g", split={"valid": 0.2}, seed=seed)
    assert np.bincount(data("y", "valid")).tolist() == [1, 3]
    assert sorted([*data("x")[:, 0], *data("x", "valid")[:, 0]]) == list(range(20))
    assert data.dataset.specs["y"].class_weights == pytest.approx([16 / (2 * 4), 16 / (2 * 12)])


@pytest.mark.parametrize(
    ("fields", "keys", "message"),
    [
        ({"x": number(pad=True)}, {}, "`pad` needs `window`"),
        (PADDED, {}, "`pad` needs `data.group`"),
        (PADDED, {"group": "g", "stride": 2}, "no `stride`"),
        (PADDED | {"y": number(offset=1)}, {"group": "g"}, "no `offset`"),
        (PADDED | {"y": number(window=2)}, {"group": "g"}, "`y` slides"),
        (FORECAST, {"split": {"valid": 0.2, "by": "random"}}, "would scatter"),
    ],
)
def test_options_that_contradict_each_other(project, fields, keys, message):
    recipe = {"data": {"train": "t.csv", "fields": fields, **keys}, "model": {"out": "x"}}
    assert message in project.errors(recipe, data=False)[0].message


@pytest.mark.parametrize("key", ["group", "order"])
@pytest.mark.parametrize("fields", [FORECAST, {"x": number(window=2, pad=True)}])
def test_a_missing_group_or_order_column_is_one_error(load, fields, key):
    table, keys = "g,v\n" + "a,1\nb,2\n" * 8, {"group": "g", key: "absent"}
    assert "no column `absent`" in load(table, fields, split={"valid": 0.5}, **keys).error
