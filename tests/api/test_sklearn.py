"""These tests cover the scikit-learn estimators, with scikit-learn's own checks and tools."""

import datetime
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

pytest.importorskip("sklearn")

from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils import estimator_checks

import nncli
from nncli.sklearn import NncliClassifier, NncliRegressor

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::nncli.NncliWarning")]

QUICK = {"epochs": 30, "folds": 1}
LINEAR = {
    "data": {
        "train": "gone.csv",
        "test": "gone.csv",
        "fields": {"x": {"type": "number", "columns": ["a", "b"]}, "price": {"type": "number"}},
    },
    "model": {"out": {"type": "dense", "units": 1}},
    "outputs": {"price": "out"},
    "train": {"steps": 30, "batch": "all", "optimizer": "lbfgs"},
}


@pytest.fixture(autouse=True)
def leaves_no_files(project, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(project.folder))
    yield
    assert not [*Path().glob("nncli*"), *Path().glob("runs")]


def table(count=120):
    """The label is true for `red`, and for a blank size."""
    random = np.random.default_rng(0)
    size = np.where(random.random(count) < 0.3, np.nan, random.normal(size=count))
    X = pd.DataFrame({"size": size, "colour": random.choice(["red", "blue", None], count)})
    return X, (X["size"].isna() | (X["colour"] == "red")).to_numpy(bool)


@pytest.mark.parametrize("kind", [NncliClassifier, NncliRegressor])
def test_scikit_learns_checks_pass(kind):
    estimator_checks.check_estimator(kind(epochs=10, folds=1), on_skip=None)
    check = estimator_checks.check_dataframe_column_names_consistency
    check(kind.__name__, kind(epochs=1, folds=1))


def test_text_and_blanks_go_through_the_tools():
    X, y = table()
    scaler = make_column_transformer((StandardScaler(), ["size"]), remainder="passthrough")
    pipeline = make_pipeline(scaler, NncliClassifier(**QUICK))
    assert cross_val_score(pipeline, X, y, cv=2, scoring="roc_auc").min() > 0.99
    grid = {"learning_rate": [1e-9, 0.01], "settings__model.net.width": [8]}
    search = GridSearchCV(NncliClassifier(**QUICK), grid, cv=2, scoring="neg_log_loss").fit(X, y)
    assert search.cv_results_["mean_test_score"][0] == pytest.approx(-np.log(2), abs=0.05)
    best = search.best_estimator_
    assert best.learning_rate == 0.01 and best.feature_names_in_.tolist() == ["size", "colour"]
    assert best._model.run.tensors["net.first.bias"].shape == (8,)
    np.testing.assert_array_equal(best.predict(pa.Table.from_pandas(X)), y)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([10, 9, -1]),
        np.array([1.0, 2.0, 3e15]),
        np.array(["1", "1.0", "true"]),
        np.array(["", " a", "a"], object),
        np.array([1, "1", datetime.date(2020, 1, 1)], object),
        np.array(["2021", "2020", "2022"], "datetime64[D]"),
    ],
)
def test_labels_come_back_as_they_were(labels):
    X, y = np.arange(30)[:, None] % 3, labels[np.arange(30) % 3]
    model = NncliClassifier(epochs=60).fit(X, y)
    found = model.predict(X)
    assert found.dtype == y.dtype and found.tolist() == y.tolist()
    assert model.classes_[model.predict_proba(X).argmax(1)].tolist() == y.tolist()


@pytest.mark.parametrize(
    "X",
    [
        pd.DataFrame({"id": np.arange(60)}),
        pd.DataFrame({"y": np.arange(60) // 30, "Y": 0, "Unnamed: 0": 1}),
        pd.DataFrame({"a": 0, "": np.arange(60) / 7, "$b, c": "k"}),
        pd.DataFrame({"title": [f"{['cheap', 'dear'][n // 30]} item{n}" for n in range(60)]}),
        pd.DataFrame({"patient": pd.Categorical(np.arange(60) // 3)}),
        pd.DataFrame({"band": pd.cut(np.arange(60), 2)}),
        pd.DataFrame({"month": pd.period_range("2000-01", periods=60, freq="M")}),
        pd.DataFrame({"ticket": [f"{n // 2}" if n < 34 else f"V{n // 2}" for n in range(60)]}),
        pd.DataFrame({7: [np.array([n, 1.0]) for n in range(60)]}),
    ],
)
def test_any_column_is_used(X):
    y = np.arange(60) // 30 * 1e3 + 1e9
    assert NncliRegressor(folds=1).fit(X, y).score(X, y) > 0.9


def test_a_sparse_matrix_trains_the_model_that_its_array_trains():
    X, y = table()
    pipeline = make_pipeline(OneHotEncoder(), NncliClassifier(**QUICK)).fit(X[["colour"]], y)
    matrix = pipeline[0].transform(X[["colour"]])
    assert sparse.issparse(matrix)
    expected = NncliClassifier(**QUICK).fit(matrix.toarray(), y).predict_proba(matrix.toarray())
    np.testing.assert_array_equal(pipeline.predict_proba(X[["colour"]]), expected)
    with pytest.raises(ValueError, match="10,000,000 by 1,000,000 is made dense"):
        NncliClassifier().fit(sparse.csc_array((10**7, 10**6)), [0, 1])


def test_rows_that_are_all_blank_are_predicted_as_they_are_among_others():
    X, y = table()
    model = NncliClassifier(**QUICK).fit(X.fillna({"size": 0, "colour": "none"}), y)
    for name in X:
        is_blank = X[name].isna()
        expected = model.predict_proba(X)[is_blank]
        np.testing.assert_allclose(model.predict_proba(X[is_blank]), expected)


def test_tiny_and_constant_data_works():
    assert NncliClassifier().fit([[0, "a"], [1, None]], ["x", "z"]).predict([[1, None]]) == ["z"]
    assert NncliClassifier(epochs=1).fit([[0.5], [1]], [7, 7]).predict_proba([[3]]) == [[1]]
    assert NncliRegressor().fit([[1.5]], [3]).predict([[2]]) == pytest.approx(3, abs=0.01)
    average = NncliRegressor().fit(np.ones((24, 2)), np.arange(24)).predict([[1, 1]])
    assert average == pytest.approx(11.5, abs=0.5)


def test_a_given_recipe_fits_least_squares():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(50, 2)), random.normal(size=50)
    design = np.column_stack([X, np.ones(50)])
    expected = design @ np.linalg.lstsq(design, y)[0]
    for form in (X, pd.DataFrame({"b": X[:, 1], "unread": "text", "a": X[:, 0]})):
        found = NncliRegressor(LINEAR).fit(form, y).predict(form)
        np.testing.assert_allclose(found, expected, atol=1e-3)
    with pytest.raises(ValueError, match="one `category` target"):
        NncliClassifier(LINEAR).fit(X, y > 0)


def test_a_drafted_recipe_trains_on_the_rows_of_fit_alone():
    X, y = table()
    recipe = nncli.init(X[:60].assign(label=y[:60]), "label", test=X[60:].assign(label=y[60:]))
    model = clone(NncliClassifier(recipe, epochs=30, folds=2)).fit(X[:100], y[:100])
    assert model.summary_["rows"] == {"train": 50, "valid": 100} and model.score(X, y) > 0.95


def test_a_pickle_needs_nothing_else():
    X, y = table()
    model, rows = NncliClassifier(epochs=2, folds=2, random_state=1), np.arange(len(y))
    elsewhere = cross_validate(model, X, y, cv=[(rows, rows)], n_jobs=2, return_estimator=True)
    found = pickle.loads(pickle.dumps(elsewhere["estimator"][0])).predict_proba(X)
    np.testing.assert_array_equal(found, model.fit(X, y).predict_proba(X))
    assert (clone(model).set_params(random_state=2).fit(X, y).predict_proba(X) != found).any()
    model.save_model("model.safetensors")
    shares = nncli.load("model.safetensors").predict(X, probabilities=True)["y_probability_True"]
    np.testing.assert_allclose(shares, found[:, 1], atol=1e-6)


def test_bad_input_is_a_value_error_that_names_it():
    X, y = table()
    with pytest.raises(ValueError, match="y contains NaN"):
        NncliClassifier().fit(X, pd.array([*y[1:], None], "boolean"))
    with pytest.raises(ValueError, match=r"row 2 .*`inf` in column `size`"):
        NncliClassifier().fit(X.assign(size=[0.5, 1, np.inf] * 40), y)
    with pytest.raises(ValueError, match=r"`soon` in column `size` .*make the column categorical"):
        NncliClassifier().fit(X.assign(size=[n / 7 if n % 4 else "soon" for n in range(120)]), y)
    with pytest.raises(ValueError, match="the lists in column `size` differ"):
        NncliClassifier().fit(X.assign(size=[[1], [1, 2]] * 60), y)
    with pytest.raises(ValueError, match="did you mean `width`"):
        NncliClassifier(settings={"model.net.widht": 3}).fit(X, y)
