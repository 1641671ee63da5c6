"""These tests cover the Python API. Data in memory must act as the same rows in a file do."""

import shutil
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import nncli
from tests.manual import first_example

ROOT = Path(__file__).parents[2]
TABLE = """
data:
  train: rows.csv
  fields: {x: {type: features}, y: {type: category}}
model: {logits: {type: dense, units: $y.classes}}
outputs: {y: logits}
train: {epochs: 2}
"""
ROWS = """\
size,count,kind,flag,day,y
0.5,1,a,True,2020-01-31,no
,2,b,False,2021-06-01,yes
2.5,,,True,,no
-1,4,7,False,2019-12-24,yes
"""
IMAGES = """
data:
  train: data.npz
  fields: {x: {type: number, normalize: standard}, y: {type: number}}
model: {flat: flatten(x), out: {type: dense, units: 1}}
outputs: {y: out}
train: {epochs: 1}
"""


@pytest.fixture
def recipe(project):
    Path("rows.csv").write_text(ROWS)
    return project.recipe(TABLE)


@pytest.fixture
def run(recipe):
    return nncli.train(recipe, "run")


def test_the_manuals_example_runs(project, capsys):
    shutil.copytree(ROOT / "recipes", "recipes")
    code = first_example("python.md", "python")
    exec(code, names := {})
    right = (names["result"]["species"] == names["birds"]["species"]).mean()
    assert float(capsys.readouterr().out.splitlines()[1]) == pytest.approx(right) and right > 0.9


FORMS = {
    "frame": lambda frame: frame,
    "text": lambda _: pd.read_csv("rows.csv", dtype=str, keep_default_na=False),
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow-backed": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda frame: frame.astype(object).assign(kind=["a", "b", pd.NA, 7]),
    "categorical": lambda frame: frame.astype({"kind": "category", "count": "category"}),
    "zoned": lambda frame: frame.assign(day=frame["day"].dt.tz_localize("UTC")),
    "dates": lambda frame: frame.assign(day=frame["day"].dt.date),
    "shuffled": lambda frame: frame.iloc[:, ::-1].set_axis([9, 3, 3, 0]).rename(columns=str.upper),
    "extras": lambda frame: frame.assign(other=[object(), 1, "a", {}]),
    "arrow": pa.Table.from_pandas,
    "lists": lambda frame: frame.to_dict("list"),
    "arrays": lambda frame: {name: cells.to_numpy() for name, cells in frame.items()},
    "masked": lambda frame: {**frame, "count": np.ma.masked_equal([1, 2, 99, 4], 99)},
    "records": lambda frame: frame.to_dict("records"),
    "structured": lambda frame: frame.to_records(),
    "matrix": lambda frame: frame.drop(columns="y").to_numpy(),
    "rows": lambda frame: frame.drop(columns="y").to_numpy().tolist(),
}


@pytest.mark.filterwarnings("error::nncli.NncliWarning")
def test_every_form_of_a_table_gives_what_its_file_gives(run):
    expected = run.predict("rows.csv", outputs={"x": "x"})["x"]
    frame = pd.read_csv("rows.csv", parse_dates=["day"])
    for name, form in FORMS.items():
        found = run.predict(form(frame), outputs={"x": "x"})["x"]
        np.testing.assert_array_equal(found, expected, name)
    assert run.evaluate(frame) == run.evaluate("rows.csv") == run.evaluate(split="train")


def test_arrays_of_any_rank_are_scaled_as_in_training(project):
    x = np.random.default_rng(0).normal(5, 3, (6, 2, 3))
    project.data(x=x, y=np.arange(6.0))
    run = nncli.train(project.recipe(IMAGES))
    for form in (x, x.tolist(), list(x), {"x": x}, pd.DataFrame({"x": list(x)})):
        seen = run.predict(form, outputs={"seen": "x"})["seen"]
        np.testing.assert_allclose(seen, (x - x.mean(0)) / x.std(0), atol=1e-5)


def test_a_loaded_run_needs_its_files_no_more(run):
    loaded = nncli.load(Path(run, "model.safetensors"))
    assert loaded.summary == run.summary and run.summary["steps"] == 2
    shutil.rmtree(run)
    result = loaded.predict("rows.csv", keep="kind", probabilities=True)
    assert list(result) == ["kind", "y", "y_probability_no", "y_probability_yes"]
    assert result["kind"].tolist() == ["a", "b", "", "7"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"size": [1]}, "the data has no column `count`"),
        ({"size": [1], "count": [1, 2]}, "`size` has 1 rows, but `count` has 2"),
        ({"size": 1.5}, "`size` is one `float`"),
        ({}, "no rows"),
        (np.ones((3, 4)), r"reads 5 columns, and got an array of shape \[3, 4\]"),
        (7, "reads 5 columns"),
        ([["big", 1, "a", True, None]], r"row 0 \(counting from 0\) of the data: `big`"),
        ("gone.csv", "gone.csv"),
    ],
)
def test_bad_data_is_an_error_that_names_it(run, data, message):
    with pytest.raises(nncli.NncliError, match=message):
        run.predict(data)


def test_a_warning_points_at_the_caller(run):
    with pytest.warns(nncli.NncliWarning, match="`z` in column `kind` was never seen") as caught:
        run.predict([[1, 1, "z", True, None]])
    assert caught[0].filename == __file__


def test_settings_are_python_values(recipe, capsys):
    Path("rows.csv").rename("größe: 🐧.csv")
    Path("more.yaml").write_text("train: {batch: 2}")
    settings = {"data.train": Path("größe: 🐧.csv"), "train.epochs": np.int64(3), "seed": None}
    lines = []
    nncli.train(recipe, settings=settings, merge="more.yaml", on_evaluation=lines.append)
    assert [line["step"] for line in lines] == [2, 4, 6]
    assert capsys.readouterr() == ("", "")


def test_validate_returns_what_train_raises(recipe):
    (error,) = nncli.validate(recipe, settings={"train.epohcs": 3})
    assert "epohcs" in error.message and error.severity == "error"
    with pytest.raises(nncli.NncliError) as raised:
        nncli.train(recipe, settings={"train.epohcs": 3})
    assert raised.value.diagnostics == [error]
    Path("rows.csv").unlink()
    assert nncli.validate(recipe) and not nncli.validate(recipe, data=False)


def test_ctrl_c_saves_the_model_and_stops_the_caller(recipe):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        nncli.train(recipe, "run", on_evaluation=lambda _: signal.raise_signal(signal.SIGINT))
    signal.signal(signal.SIGINT, before)
    assert nncli.load("run").summary["steps"] == 1


def test_plugins_are_loaded(recipe, no_plugins):
    code = first_example("plugins.md", "python")
    Path("snake.py").write_text(code)
    settings = {"model.wave": {"type": "snake"}, "outputs.y": "wave"}
    assert nncli.validate(recipe, settings=settings)
    run = nncli.train(recipe, settings=settings, plugins=["snake.py"])
    seen = run.predict("rows.csv", outputs={"x": "logits", "y": "wave", "a": "wave.a"})
    x, y, a = seen.values()
    np.testing.assert_allclose(y, x + np.sin(a * x) ** 2 / a, atol=1e-6)
