"""No row of a held-out split is one that training saw, and rows equal by chance are left alone."""

import numpy as np
import pytest

from nncli.data.splits.hashing import hash_rows

X_AND_Y = {"x": {"type": "features"}, "y": {"type": "category"}}
X = {"x": {"type": "features", "exclude": ["who"]}, "y": {"type": "category"}}


def table(**columns):
    rows = zip(*columns.values(), strict=True)
    return "\n".join([",".join(columns), *(",".join(map(str, row)) for row in rows)]) + "\n"


def rows_of(loaded, split):
    assert not loaded.report.errors
    return loaded.dataset.splits[split].source_rows


def distinct_inputs(kind, random):
    if kind == "reals":
        return {f"x{i}": random.normal(size=100).round(4) for i in range(20)}
    if kind == "one real":
        return {"x0": random.normal(size=100)}
    return {f"x{i}": random.integers(2, size=100) for i in range(14)}


@pytest.mark.parametrize("kind", ["reals", "one real", "many flags"])
@pytest.mark.parametrize(
    "split", [{"valid": 0.2}, {"folds": 4, "fold": 1}, {"valid": 0.6, "by": "order"}], ids=str
)
def test_copies_of_a_row_stay_on_one_side(load, kind, split):
    random = np.random.default_rng(0)
    columns = distinct_inputs(kind, random) | {"y": random.integers(2, size=100)}
    originals = random.permutation(np.arange(300) % 100)
    loaded = load(table(**{k: x[originals] for k, x in columns.items()}), X_AND_Y, split=split)
    train, valid = (set(originals[rows_of(loaded, name)]) for name in ("train", "valid"))
    assert len(valid) >= 10
    assert not train & valid
    assert len(train | valid) == 100


def test_copies_of_texts_and_pictures_stay_on_one_side(load, picture):
    originals = np.arange(120) % 60
    for row, original in enumerate(originals):
        picture(f"{row}.png", int(original))
    text = table(
        x=[f"note {n}" for n in originals], p=[f"{n}.png" for n in range(120)], y=originals % 2
    )
    for field in ({"x": {"type": "tokens"}}, {"p": {"type": "image"}}):
        loaded = load(text, field | {"y": {"type": "category"}}, split={"valid": 0.3})
        assert not {*originals[rows_of(loaded, "train")]} & {*originals[rows_of(loaded, "valid")]}


def test_groups_that_share_a_copy_stay_together(load):
    x = np.random.default_rng(0).normal(size=100)
    text = table(who=np.arange(200) // 5, x0=np.tile(x, 2), y=np.arange(200) % 2)
    loaded = load(text, X, group="who", split={"valid": 0.3})
    assert not {*rows_of(loaded, "train") % 100 // 5} & {*rows_of(loaded, "valid") % 100 // 5}


def chance_tables():
    random = np.random.default_rng(1)
    for count in (3, 10):
        flags = {f"x{i}": random.choice(["yes", "no"], 400) for i in range(count)}
        yield pytest.param(flags | {"y": flags["x0"] == flags["x1"]}, id=f"{count} flags")
    shops = np.arange(400) % 80
    yield pytest.param({"x0": [f"s{n}" for n in shops], "y": shops % 7}, id="a lookup")
    facts = {f"x{i}": random.normal(size=80)[shops] for i in range(3)}
    yield pytest.param(facts | {"y": random.integers(2, size=400)}, id="repeated trials")


@pytest.mark.parametrize("columns", list(chance_tables()))
def test_rows_that_are_equal_by_chance_are_split_like_any_others(load, columns):
    unique = load(table(x0=range(400), y=columns["y"]), X_AND_Y, split={"valid": 0.25})
    loaded = load(table(**columns), X_AND_Y, split={"valid": 0.25})
    assert rows_of(loaded, "valid").tolist() == rows_of(unique, "valid").tolist()

    first, second = ({k: x[part] for k, x in columns.items()} for part in np.s_[:300, 300:])
    loaded = load(table(**first), X_AND_Y, test=table(**second))
    assert len(rows_of(loaded, "train")) == 300


@pytest.mark.parametrize("train", ["data/*.csv", "data/../data/test.csv"])
def test_a_held_out_file_cannot_be_a_training_file(load, write, tmp_path, train):
    write("x0,y\nno,a\nyes,b\n", "data/train.csv")
    test = write("x0,y\nno,a\nyes,b\n", "data/test.csv")
    assert "`train` takes in test.csv" in load(tmp_path / train, X_AND_Y, test=test).error


def test_a_held_out_folder_cannot_lie_in_the_training_folder(load, picture, tmp_path):
    picture("all/cat/1.png", 1), picture("all/more/cat/2.png", 2)
    fields = {"image": {"type": "image"}, "label": {"type": "category"}}
    assert "takes in more" in load(tmp_path / "all", fields, valid=tmp_path / "all/more").error


def test_training_leaves_out_copies_of_another_files_rows(load, npz):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(2, 100)).astype(np.float32), random.integers(2, size=100)
    train = table(x0=x[0], x1=x[1], y=y)
    loaded = load(train, X_AND_Y, test=npz(y=y[80:], x1=x[1, 80:], x0=x[0, 80:]))
    assert rows_of(loaded, "train").tolist() == list(range(80))
    assert len(rows_of(loaded, "test")) == 20
    assert "copies of 100 of the 100 training rows" in load(train, X_AND_Y, test=train).error


def test_a_later_series_may_repeat_its_context_but_no_more(load):
    values = np.random.default_rng(0).integers(5, size=300)
    fields = {
        "x": {"type": "number", "column": "v", "window": 40},
        "y": {"type": "number", "column": "v", "offset": 40},
    }
    train = table(v=values[:200])
    assert len(rows_of(load(train, fields, test=table(v=values[160:205])), "test")) == 5
    assert "test split is not held out" in load(train, fields, test=table(v=values[:250])).error


def test_order_holds_out_the_latest_rows(load):
    days = np.random.default_rng(0).permutation(20)
    text = table(day=days, x0=days * 2, y=days % 2)
    loaded = load(text, X_AND_Y, order="day", split={"valid": 0.2, "test": 0.1})
    assert days[rows_of(loaded, "valid")].tolist() == [14, 15, 16, 17]
    assert days[rows_of(loaded, "test")].tolist() == [18, 19]
    loaded = load(text, X_AND_Y, order="day", split={"valid": 0.5, "by": "random"})
    assert days[rows_of(loaded, "valid")].min() < 10


def test_order_holds_out_the_latest_groups_whole(load):
    who = np.random.default_rng(0).permutation(40) // 4
    text = table(who=who, day=who * 2 + np.arange(40) // 10, x0=range(40), y=np.arange(40) % 2)
    days = np.array([int(line.split(",")[1]) for line in text.split()[1:]])
    starts = np.array([days[who == n].min() for n in range(10)])
    loaded = load(text, X, group="who", order="day", split={"valid": 0.2})
    assert sorted(who[rows_of(loaded, "valid")]) == sorted(starts.argsort()[-2:].repeat(4))


def test_small_whole_numbers_hash_apart():
    grid = np.indices((40, 40, 40)).reshape(3, -1).T.astype(np.float64)
    assert len(set(hash_rows("x", grid).tolist())) == 40**3
    by_columns = sum(hash_rows(name, grid[:, at]) for at, name in enumerate("abc"))
    assert len(set(by_columns.tolist())) == 40**3
