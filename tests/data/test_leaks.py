"""No row of a held-out split is one that training saw, and rows equal by chance are left alone."""

import numpy as np
import pytest

from nncli.data.splits.hashing import hash_rows
from nncli.recipe.data_options import DataOptions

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
    return {f"x{i}": random.integers(2, size=100) for i in range(16)}


@pytest.mark.parametrize("kind", ["reals", "one real", "many flags"])
@pytest.mark.parametrize("split", [{"valid": 0.2}, {"folds": 4, "fold": 1}], ids=str)
def test_copies_of_a_row_stay_on_one_side(load, kind, split):
    random = np.random.default_rng(0)
    columns = distinct_inputs(kind, random) | {"y": random.integers(2, size=100)}
    originals = random.permutation(np.arange(300) % 100)
    loaded = load(table(**{k: x[originals] for k, x in columns.items()}), X_AND_Y, split=split)
    train, valid = (set(originals[rows_of(loaded, name)]) for name in ("train", "valid"))
    assert len(valid) >= 10
    assert not train & valid
    assert len(train | valid) == 100


@pytest.mark.parametrize("change", ["a running number", "other labels", "thirty copies"])
def test_copies_stay_on_one_side_whatever_else_differs(load, change):
    random = np.random.default_rng(0)
    originals = np.arange(300) % (10 if change == "thirty copies" else 100)
    columns = distinct_inputs("reals", random) | {"y": random.integers(2, size=100)}
    columns = {name: x[originals] for name, x in columns.items()}
    if change == "a running number":
        columns["number"] = range(300)
    if change == "other labels":
        columns["y"] = random.integers(2, size=300)
    loaded = load(table(**columns), X_AND_Y, split={"valid": 0.3})
    assert not {*originals[rows_of(loaded, "train")]} & {*originals[rows_of(loaded, "valid")]}


def test_a_split_in_order_keeps_its_rows_and_training_loses_their_copies(load):
    columns = distinct_inputs("reals", np.random.default_rng(0)) | {"y": np.arange(100) % 2}
    originals = np.r_[:90, 3:13]
    text = table(**{name: x[originals] for name, x in columns.items()})
    loaded = load(text, X_AND_Y, split={"valid": 0.2, "by": "order"})
    assert rows_of(loaded, "valid").tolist() == [*range(80, 100)]
    assert rows_of(loaded, "train").tolist() == [0, 1, 2, *range(13, 80)]


def test_copies_of_a_padded_sequence_stay_on_one_side(load):
    values = np.random.default_rng(0).normal(size=150)
    text = table(who=np.arange(450) // 5, x=np.tile(values, 3), y=np.arange(450) // 5 % 2)
    fields = {"x": {"type": "number", "window": 5, "pad": True}, "y": {"type": "category"}}
    loaded = load(text, fields, group="who", split={"valid": 0.3})
    assert not {*rows_of(loaded, "train") % 150 // 5} & {*rows_of(loaded, "valid") % 150 // 5}


def test_copies_of_texts_and_images_stay_on_one_side(load, write_image):
    originals = np.arange(120) % 60
    for row, original in enumerate(originals):
        write_image(f"{row}.png", int(original))
    text = table(
        x=[f"{'note' if row < 60 else 'Note '} {n}" for row, n in enumerate(originals)],
        p=[f"{n}.png" for n in range(120)],
        y=originals % 2,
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
    products = random.integers(20, size=400)
    facts = {f"x{i}": random.uniform(1, 50, 20).round(2)[products] for i in range(2)}
    yield pytest.param(facts | {"y": products % 3}, id="a price list")
    readings = random.normal(20, 3, 400).round(1)
    yield pytest.param({"x0": readings, "y": readings > 20}, id="rounded readings")
    kinds = random.integers(40, size=400)
    symptoms = (random.random((40, 10)) < 0.5)[kinds] ^ (random.random((400, 10)) < 0.02)
    columns = {f"x{i}": x for i, x in enumerate(symptoms.T)}
    yield pytest.param(columns | {"y": kinds % 3}, id="correlated flags")
    spent = random.exponential(size=(8, 400)) * (random.random(400) < 0.9)
    columns = {f"x{i}": x for i, x in enumerate(spent)}
    yield pytest.param(columns | {"y": spent[0] > 1}, id="rows of zeros")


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


def test_a_held_out_folder_cannot_lie_in_the_training_folder(load, write_image, tmp_path):
    write_image("all/cat/1.png", 1), write_image("all/more/cat/2.png", 2)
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


def test_a_run_of_format_1_keeps_two_spellings_of_a_class_apart_in_its_split(load, monkeypatch):
    monkeypatch.setattr(DataOptions, "rules", 1)
    picks = np.random.default_rng(0).integers(3, size=60)
    spelled, named = (
        load(table(x0=range(60), y=np.array(labels)[picks]), X_AND_Y, split={"valid": 0.3})
        for labels in (["1", "1.0", "2"], ["a", "b", "c"])
    )
    assert rows_of(spelled, "valid").tolist() == rows_of(named, "valid").tolist()
