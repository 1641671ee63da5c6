"""These tests cover how rows are split into train, valid and test."""

from collections import Counter

import numpy as np
import pytest

FIELDS = {"id": "number", "y": "category"}


def table(labels, groups=None):
    rows = zip(labels, groups or [0] * len(labels), strict=True)
    return "id,y,g\n" + "".join(f"{at},{label},{group}\n" for at, (label, group) in enumerate(rows))


def ids(data):
    assert not data.report.errors
    return {split: data("id", split).astype(int).tolist() for split in data.dataset.splits}


@pytest.mark.parametrize("seed", range(3))
def test_a_random_split_is_a_stratified_partition(load, seed):
    labels = "a" * 80 + "b" * 20
    found = ids(load(table(labels), FIELDS, split={"valid": 0.1, "test": 0.2}, seed=seed))
    assert sorted(found["train"] + found["valid"] + found["test"]) == list(range(100))
    assert Counter(labels[at] for at in found["valid"]) == {"a": 8, "b": 2}
    assert Counter(labels[at] for at in found["test"]) == {"a": 16, "b": 4}


def test_the_seed_alone_decides_a_split(load):
    def split(**keys):
        return load(table("ab" * 20), FIELDS, split={"valid": 0.5}, **keys)

    assert ids(split()) == ids(split(preset=split().dataset.encoders)) != ids(split(seed=1))


@pytest.mark.parametrize("split", [{"valid": 0.4, "test": 0.3}, {"folds": 2, "fold": 1}])
@pytest.mark.parametrize("group", [None, "g"])
def test_every_class_keeps_a_training_row(load, split, group):
    content = table("a" * 34 + "bbcdef", [at // 2 for at in range(40)])
    for seed in range(10):
        data = load(content, FIELDS, split=split, group=group, seed=seed)
        assert data.labels("y") == list("abcdef")


def test_groups_stay_whole(load):
    groups = [at % 10 for at in range(50)]
    found = ids(
        load(table("a" * 50, groups), FIELDS, split={"valid": 0.2, "test": 0.01}, group="g")
    )
    assert [len({groups[at] for at in rows}) for rows in found.values()] == [7, 2, 1]
    assert "row 2 of" in load(table("a", [""]), FIELDS, group="g").error


@pytest.mark.parametrize(("by", "rules"), [("random", 2), ("random", 1), ("order", 1)])
@pytest.mark.parametrize("first", [0, 1])
def test_folds_partition_what_the_test_leaves(load, by, rules, first):
    split = {"test": 0.2, "folds": 4, "by": by}
    folds = [
        ids(load(table("ab" * 15), FIELDS, split=split | {"fold": at}, rules=rules))
        for at in range(first, first + 4)
    ]
    assert all(fold["test"] == folds[0]["test"] for fold in folds)
    assert [len(fold["valid"]) for fold in folds] == [6] * 4
    assert sorted([at for fold in folds for at in fold["valid"]] + folds[0]["test"]) == [*range(30)]


@pytest.mark.parametrize("fold", range(4))
def test_an_ordered_fold_trains_only_on_earlier_rows(load, fold):
    split = {"test": 0.2, "folds": 3, "fold": fold, "by": "order"}
    found = ids(load(table("ab" * 15), FIELDS, split=split))
    start = 6 * (fold % 3 + 1)  # the 24 rows before the test make four blocks
    expected = {"train": range(start), "valid": range(start, start + 6), "test": range(24, 30)}
    assert found == {name: list(rows) for name, rows in expected.items()}


@pytest.mark.parametrize(("rules", "times_validated"), [(1, 0), (2, 1)])
def test_the_only_row_of_a_class_is_in_a_fold(load, rules, times_validated):
    content = table("a" * 8 + "b")
    folds = [load(content, FIELDS, split={"folds": 3, "fold": at}, rules=rules) for at in range(3)]
    assert sum(8 in ids(fold)["valid"] for fold in folds) == times_validated
    assert [fold.labels("y") for fold in folds] == [["a", "b"]] * 3


def test_a_split_by_order_works_within_each_group(load):
    split = {"valid": 0.25, "test": 0.25, "by": "order"}
    found = ids(load(table("a" * 8, "pq" * 4), FIELDS, split=split, group="g"))
    assert found == {"train": [0, 1, 2, 3], "valid": [4, 5], "test": [6, 7]}


@pytest.mark.parametrize(
    ("keys", "date_format"),
    [
        (["10", "9", "10", "-1"], None),
        (["c", "b", "c", "a"], None),
        (["2024-10-1", "2024-9-1", "2024-10-1", "2023-12-31"], None),
        (["1.10.2024", "2.9.2024", "1.10.2024", "31.12.2023"], "%d.%m.%Y"),
    ],
)
def test_order_sorts_by_value_and_keeps_ties(load, keys, date_format):
    data = load(table("aaaa", keys), FIELDS, order="g", date_format=date_format)
    assert ids(data) == {"train": [3, 1, 0, 2]}


def test_only_missing_splits_are_taken_from_train(load):
    found = ids(load(table("a" * 10), FIELDS, test=table("a"), split={"valid": 0.2, "test": 0.5}))
    assert [len(rows) for rows in found.values()] == [8, 2, 1]


def test_an_empty_split_is_an_error(load):
    assert (
        "valid split gets none of the 3" in load(table("aaa"), FIELDS, split={"valid": 0.1}).error
    )
    assert "train split" in load(table("a"), FIELDS, split={"test": 0.9, "by": "order"}).error


def test_data_drawn_with_the_recipes_seed_is_split_at_random(load, npz):
    path = npz(x=np.random.default_rng(0).random(2000))
    test = load(path, {"x": "number"}, split={"test": 0.2})("x", "test")
    assert abs(test.mean() - 0.5) < 4 * (1 / 12 / 400) ** 0.5
