"""These tests train on data in memory. It must give the model that the same rows in a file give."""

import copy
import pickle
import shutil
import signal
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml
from PIL import Image

import nncli
from nncli import api

pytestmark = pytest.mark.filterwarnings("ignore::nncli.NncliWarning")

RECIPE = {
    "data": {
        "split": {"valid": 0.2, "test": 0.2},
        "fields": {"x": {"type": "features", "exclude": ["id"]}, "y": {"type": "category"}},
    },
    "model": {"logits": {"type": "dense", "units": "$y.classes"}},
    "outputs": {"y": "logits"},
    "train": {"epochs": 2},
}
FOLDS = {"data.split": {"valid": 0, "folds": 2}}
SEARCH = {"search": {"trials": 3, "space": {"train.optimizer.lr": [0.01, 0.1, 0.3]}}}


@pytest.fixture
def frame(project, monkeypatch):
    """A table that is also in rows.csv. Temporary files go to `temp`, and none may stay."""
    random, count = np.random.default_rng(0), 40
    table = {
        "id": [f"secret-{n}" for n in range(count)],
        "size": np.where(np.arange(count) % 9, random.normal(size=count).round(3), np.nan),
        "count": [n % 5 if n % 7 else None for n in range(count)],
        "kind": [["a", "b", None, "7"][n % 4] for n in range(count)],
        "flag": random.random(count) > 0.5,
        "day": pd.Timestamp("2020-01-31") + pd.to_timedelta(random.integers(900, size=count), "D"),
        "y": random.choice(["no", "yes"], count),
    }
    pd.DataFrame(table).to_csv("rows.csv", index=False)
    Path("temp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(project.folder / "temp"))
    yield pd.read_csv("rows.csv", parse_dates=["day"])
    assert not list((project.folder / "temp").glob("nncli*"))


def assert_same_model(run, other, message=""):
    np.testing.assert_equal(run.tensors, other.tensors, message)


def files(folder):
    return {x: x.read_bytes() for x in Path(folder).rglob("*") if x.is_file()}


FORMS = {
    "frame": lambda frame: frame,
    "nullable": lambda frame: frame.convert_dtypes(),
    "objects": lambda frame: frame.astype(object).replace({"kind": {"7": 7, np.nan: pd.NA}}),
    "categorical": lambda frame: frame.astype({"kind": "category", "y": "category"}),
    "zoned": lambda frame: frame.assign(day=frame["day"].dt.tz_localize("UTC")),
    "index": lambda frame: frame.set_index(["id", frame.index.rename("row")[::-1]]),
    "arrow": lambda frame: pa.Table.from_pandas(frame.iloc[[*range(40)]].set_axis([3] * 40)),
    "records": lambda frame: frame.to_dict("records"),
    "odd": lambda frame: frame.assign(id=[object(), {}, [1], 1j] * 10),
    "arrays": lambda frame: {**frame, "size": frame["size"].to_numpy().astype(">f8")},
}


@pytest.mark.parametrize(
    "forms", [[*FORMS][:3], pytest.param([*FORMS][3:], marks=pytest.mark.extended)]
)
def test_every_form_trains_the_model_that_its_file_trains(frame, forms):
    expected = nncli.train(RECIPE, data="rows.csv")
    assert not Path(expected, "rows").exists()
    for name in forms:
        assert_same_model(nncli.train(RECIPE, data=FORMS[name](frame)), expected, name)


@pytest.mark.extended
def test_polars_trains_that_model_too(frame):
    polars = pytest.importorskip("polars")
    table = polars.read_csv("rows.csv", try_parse_dates=True)
    table = table.cast({"kind": polars.Categorical, "y": polars.Enum(["yes", "no"])})
    run = nncli.train(RECIPE, data=table)
    assert_same_model(run, nncli.train(RECIPE, data="rows.csv"))
    assert run.evaluate(table) == run.evaluate(pa.table(table)) == run.evaluate("rows.csv")


def test_intervals_and_periods_are_read_as_their_text(frame):
    frame = frame.assign(size=pd.cut(frame["size"], 3), day=frame["day"].dt.to_period("M"))
    frame.to_csv("rows.csv")
    before, run = frame.copy(), nncli.train(RECIPE, data=frame)
    assert_same_model(run, nncli.train(RECIPE, data="rows.csv"))
    assert run.evaluate(frame) == run.evaluate({**frame}) == run.evaluate("rows.csv")
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.extended
def test_arrays_and_unnamed_columns_train_as_a_file_does(project):
    x, y = np.random.default_rng(0).normal(size=(12, 2, 3)), np.arange(12.0)
    recipe = {
        "data": {"fields": {"x": {"type": "number"}, "y": {"type": "number"}}},
        "model": {"flat": "flatten(x)", "out": {"type": "dense", "units": 1}},
        "outputs": {"y": "out"},
        "train": {"epochs": np.int64(2)},
    }
    expected = nncli.train(recipe, data=project.data(x=x, y=y))
    for form in ({"x": x, "y": y}, pd.DataFrame({"x": list(x), "y": y})):
        assert_same_model(nncli.train(recipe, data=form), expected)
    matrix = np.column_stack([x.reshape(12, 6), y])
    recipe["data"]["fields"]["x"]["columns"], recipe["data"]["fields"]["y"]["column"] = range(6), 6
    for form in (matrix, pd.DataFrame(matrix)):
        assert_same_model(nncli.train(recipe, data=form), expected)


@pytest.mark.parametrize(
    ("command", "settings"),
    [
        (nncli.train, {}),
        pytest.param(nncli.train, FOLDS, marks=pytest.mark.extended),
        pytest.param(nncli.search, SEARCH | {"parallel.workers": 1}, marks=pytest.mark.extended),
        pytest.param(nncli.search, SEARCH | FOLDS, marks=pytest.mark.slow),
        pytest.param(nncli.train, {"parallel.workers": 2}, marks=pytest.mark.slow),
        pytest.param(nncli.train, FOLDS | {"parallel.workers": 2}, marks=pytest.mark.slow),
    ],
)
def test_a_moved_run_has_its_rows(frame, monkeypatch, command, settings):
    first = command(RECIPE, "run", data=frame, settings=settings)
    (rows,) = Path("run").rglob("*.parquet")
    for path, content in files("run").items():
        assert path == rows or b"secret-" not in content
        assert tempfile.tempdir.encode() not in content
    assert Path("run/report.html").exists()
    moved = Path("run").rename("moved $1 [x]").absolute()
    monkeypatch.chdir("temp")

    run = nncli.load(moved)
    assert run.evaluate() == pytest.approx(first.summary["metrics"]["test"])
    held_out = run.predict(split="valid", keep="id")
    assert held_out["id"].tolist() == frame["id"][held_out["row"]].tolist()
    for member in moved.glob("folds/0"):
        assert nncli.load(member).evaluate() and not nncli.validate(member / "recipe.yaml")
    again = nncli.train(moved / "recipe.yaml", "again")
    shutil.rmtree(moved)
    assert again.evaluate()
    if command is nncli.train:
        assert_same_model(again, first)


def test_training_into_the_same_folder_loses_nothing(frame):
    nncli.train(RECIPE, "run", data=frame)
    before, other = files("run"), frame.assign(size=frame["size"][::-1].to_numpy())
    for resume, message in ((False, "holds a run already"), (True, "the data differs")):
        with pytest.raises(nncli.NncliError, match=message):
            nncli.train(RECIPE, "run", data=other, resume=resume)
        assert files("run") == before
    nncli.train(RECIPE, "run", data=frame, settings={"train.epochs": 3}, resume=True)
    resumed = nncli.train("run/recipe.yaml", "run", settings={"train.epochs": 4}, resume=True)
    assert_same_model(resumed, nncli.train(RECIPE, data=frame, settings={"train.epochs": 4}))
    (rows,) = Path("run/rows").iterdir()
    assert f"train: rows/{rows.name}\n" in Path("run/recipe.yaml").read_text()
    assert [x["settings"] for x in api.compare([Path("run"), Path("runs/recipe")])] == [{}, {}]


@pytest.mark.extended
def test_a_run_on_a_frame_is_tracked(frame):
    pytest.importorskip("tensorboardX")
    run = nncli.train(RECIPE, data=frame, track="tensorboard")
    logged = b"".join(x.read_bytes() for x in run.path.rglob("events.out.tfevents*"))
    assert b"y.accuracy" in logged and b"secret-" not in logged


@pytest.mark.extended
def test_splits_come_as_a_dict(frame):
    frame[:30].to_csv("a.csv", index=False), frame[30:].to_csv("b.csv", index=False)
    expected = nncli.train(RECIPE, settings={"data.train": "a.csv", "data.test": "b.csv"})
    for test in (frame[30:], "b.csv"):
        run = nncli.train(RECIPE, data={"train": frame[:30], "test": test}, track=None, merge=None)
        assert run.summary["metrics"] == expected.summary["metrics"]
        assert run.evaluate() == expected.evaluate()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: {"train": x, "validation": x}, "split `validation`.*did you mean `valid`"),
        (lambda _: {"train": "a.csv", "val": "b.csv"}, "names a split `val`"),
        (lambda x: {"train": x, "test": x.drop(columns="y")}, "the test data has no column `y`"),
        (lambda x: x.assign(size=["big", *x["size"][1:]]), r"row 0 \(.*\) of the data: `big`"),
        (lambda x: pd.concat([x, x["size"]], axis=1), "the data has 2 columns named `size`"),
        (lambda x: {**x, "kind": ["caf\udce9"] * 40}, r"caf.udce9' in column `kind` is not valid"),
        (lambda x: x[:0], "the data has no rows"),
        (lambda x: x.to_numpy(), "without column names"),
    ],
)
def test_bad_data_is_named_and_leaves_nothing(frame, change, message):
    with pytest.raises(nncli.NncliError, match=message) as raised:
        nncli.train(RECIPE, data=change(frame))
    assert repr(raised.value) == f"NncliError({str(raised.value)!r})"
    assert nncli.validate(RECIPE, data=change(frame)) == raised.value.diagnostics
    assert sorted(map(str, Path().iterdir())) == ["rows.csv", "temp"]


def test_a_frame_in_the_wrong_place_is_named(frame):
    for call, message in [
        (lambda: nncli.train(RECIPE, frame), r"`out` is a `DataFrame`.*data=frame"),
        (lambda: nncli.train(frame), "`recipe` is a `DataFrame`"),
        (lambda: nncli.train(RECIPE, settings={"data.train": frame}), "the argument `data`"),
        (lambda: nncli.init(frame, frame["y"]), "`target` is a `Series`"),
    ]:
        with pytest.raises(nncli.NncliError, match=message):
            call()


def test_a_failure_before_any_result_takes_the_rows_away_again(frame, monkeypatch):
    monkeypatch.setattr("nncli.training.launch.train_on_rank", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        nncli.train(RECIPE, "run", data=frame)
    assert not Path("run").exists()


@pytest.mark.extended
def test_ctrl_c_keeps_the_rows_for_resuming(frame):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        nncli.train(RECIPE, "run", data=frame, on_evaluation=lambda _: signal.raise_signal(2))
    signal.signal(signal.SIGINT, before)
    resumed = nncli.train("run/recipe.yaml", "run", resume=True)
    assert_same_model(resumed, nncli.train(RECIPE, data="rows.csv"))


@pytest.mark.extended
def test_pictures_start_from_the_working_folder(project, monkeypatch):
    for number in range(4):
        Image.new("L", (2, 2), 60 * number).save(f"{number}.png")
    frame = pd.DataFrame({"x": [Path(f"{n}.png") for n in range(4)], "y": list("abab")})
    frame.to_csv("rows.csv")
    recipe = RECIPE | {"data": {"fields": {"x": {"type": "image"}, "y": {"type": "category"}}}}
    recipe["model"] = {"flat": "flatten(x)", **RECIPE["model"]}
    expected, run = (nncli.train(recipe, data=data) for data in ("rows.csv", frame))
    assert_same_model(run, expected)
    monkeypatch.chdir(run)
    assert_same_model(nncli.train("recipe.yaml"), expected)


def test_an_error_in_a_dict_names_its_keys(frame):
    recipe = copy.deepcopy(RECIPE)
    recipe["train"]["optimizer"] = {"lr": "fast"}
    recipe["model"]["logits"]["unit"] = 3
    recipe["data"]["fields"]["x"]["exclude"].append("sizes")
    found = sorted(str(x).partition(": ")[0] for x in nncli.validate(recipe, data=frame))
    assert found == ["data.fields.x.exclude.1", "model.logits.unit", "train.optimizer.lr"]
    (error,) = nncli.validate({**RECIPE, "data": {"train": frame}})
    assert str(error).startswith("data.train: a recipe can't hold a `DataFrame`")


def test_init_drafts_what_the_command_drafts(frame):
    options = api.InitOptions("y", exclude=["flag"], categories=["count"])
    text = api.init(Path("rows.csv"), options).text
    recipe = nncli.init("rows.csv", "y", exclude="flag", categories=["count"])
    recipe.save("saved.yaml")
    assert Path("saved.yaml").read_text() == text

    recipe = nncli.init(frame, "y", exclude="flag", categories=["count"])
    expected = yaml.safe_load(text)
    del expected["data"]["train"]
    assert yaml.safe_load(str(recipe)) == expected
    assert set(text.splitlines()) - set(str(recipe).splitlines()) == {"data:", "  train: rows.csv"}
    assert b"secret-" not in pickle.dumps(recipe) and pickle.loads(pickle.dumps(recipe)) == recipe


@pytest.mark.extended
def test_an_edited_draft_is_printed_saved_and_trained(frame):
    original = nncli.init(frame[:30], target="y", test=frame[30:])
    recipe = original.copy()
    recipe["train"]["epochs"], recipe["data"]["split"], recipe["seed"] = 1, {"valid": 5}, 3
    del recipe["search"]
    assert yaml.safe_load(str(recipe)) == recipe != original
    assert "y: {type: category}    # 2 classes" in str(recipe)
    run = nncli.train(recipe)
    assert run.summary["rows"] == {"train": 25, "valid": 5, "test": 10}

    recipe["data"]["test"] = "b.csv"
    frame[30:].to_csv("b.csv")
    recipe.save("sub/saved.yaml")
    saved = nncli.train("sub/saved.yaml", data=frame[:30])
    assert saved.summary["metrics"] == run.summary["metrics"]
    with pytest.raises(nncli.NncliError, match="exists already"):
        original.save("sub/saved.yaml")
