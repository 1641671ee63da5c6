"""This module offers nncli's models as scikit-learn estimators. Its public names are stable."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from nncli.api.arguments import FileName, GivenRecipe, overrides_of, recipe_source, with_sources
from nncli.api.estimator_data import (
    class_texts,
    classes_and_codes,
    dense,
    free_name,
    is_categorical,
    named_columns,
    usable_names,
)
from nncli.api.estimator_model import EstimatorModel
from nncli.data.encoders import CategoryEncoder
from nncli.data.encoders.label_index import LabelIndex
from nncli.diagnostics import NncliError, Report, missing_extra
from nncli.drafting.draft import reading_options
from nncli.drafting.estimator_recipe import estimator_recipe
from nncli.drafting.target import TargetColumn, Task
from nncli.ir.types import Array
from nncli.model.model import output_names
from nncli.recipe.data_options import READING_KEYS, DataOptions
from nncli.recipe.field_options import FIELD_TYPES
from nncli.recipe.recipe import read_recipe
from nncli.sources.formats.memory import MemorySource
from nncli.sources.source import normalized_name
from nncli.storage.atomic_files import open_output

try:
    from joblib import effective_n_jobs  # type: ignore[import-untyped]
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import check_array, check_consistent_length, check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(str(missing_extra("`nncli.sklearn`", "sklearn"))) from error

__all__ = ["NncliClassifier", "NncliRegressor"]

_VALID_SHARE = 0.15  # in place of a recipe's own validation file


class _EstimatorError(NncliError, ValueError):
    """scikit-learn's callers expect a `ValueError` for bad input."""


@contextmanager
def _as_value_error() -> Iterator[None]:
    try:
        yield
    except NncliError as error:
        raise _EstimatorError.of(error.diagnostics) from None


class _NncliEstimator(BaseEstimator):  # type: ignore[misc]
    """An `_NncliEstimator` has all that the classifier and the regressor share."""

    _task: ClassVar[Task]
    _field_type: ClassVar[str]

    def __init__(
        self,
        recipe: GivenRecipe | None = None,
        *,
        epochs: int | None = None,
        learning_rate: float | None = None,
        folds: int | None = None,
        settings: Mapping[str, Any] | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.recipe = recipe
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.folds = folds
        self.settings = settings
        self.n_jobs = n_jobs
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "summary_")

    def set_params(self, **params: Any) -> Self:
        """Set parameters. One like `settings__train.batch` sets that key of `settings`."""
        start = "settings__"
        own = {x.removeprefix(start): params.pop(x) for x in [*params] if x.startswith(start)}
        super().set_params(**params)
        if own:
            self.settings = {**(self.settings or {}), **own}
        return self

    def fit(self, X: Any, y: Any) -> Self:
        """Train on a data frame or an array. Its cells may be numbers, text, dates or blanks."""
        self.__dict__.pop("summary_", None)  # after a failure, no earlier model may answer
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None")
        for name in ("epochs", "folds"):
            count = getattr(self, name)
            if count is not None and not (isinstance(count, int | np.integer) and count > 0):
                raise ValueError(f"`{name}` must be a whole number above 0, not {count!r}")
        table = self._checked(X, reset=True)
        values = self._target_values(_vector(y))
        check_consistent_length(table, values)
        with _as_value_error():
            prepare = self._drafted if self.recipe is None else self._given
            recipe, options, settings = prepare(table, values)
            columns = self._inputs(table) | {self._column: self._target_cells(values, options)}
            overrides = overrides_of(settings | self._settings())
            self._model = EstimatorModel.train(recipe_source(recipe), overrides, columns)
        self.recipe_, self.summary_ = recipe, self._model.summary
        return self

    def save_model(self, path: FileName) -> None:
        """Write a `model.safetensors`, for `nncli.load` and the commands."""
        check_is_fitted(self)
        with open_output(Path(path)) as file:
            file.write(self._model.content)

    def _target_values(self, y: Array) -> Array:
        """Check the target, and return it as numbers or as the indices of classes."""
        raise NotImplementedError

    def _target_cells(self, values: Array, options: DataOptions) -> Array:
        return values

    def _checked(self, X: Any, reset: bool) -> Any:
        """Return a frame as a frame, and all else as an array. Check the columns against `fit`."""
        table = X
        if not (hasattr(X, "shape") and hasattr(X, "columns")):
            if isinstance(X, Sequence) and np.asarray(X).dtype.kind in "SU":
                X = np.array(X, object)  # or numbers and blanks beside text would become text
            table = check_array(X, "csc", dtype=None, ensure_all_finite=False, allow_nd=True)
            table = table if isinstance(table, np.ndarray) else dense(table)
            if table.dtype == object and (odd := set(map(type, table.flat)) & {dict, set}):
                kind = odd.pop().__name__
                raise TypeError(
                    f"each cell of the argument must be a string or a number, not {kind}"
                )
        elif not all(X.shape):
            raise ValueError(f"X has no rows or no columns: its shape is {X.shape}")
        validate_data(self, table, reset=reset, skip_check_array=True)
        return table

    def _inputs(self, table: Any) -> dict[str, Any]:
        if len(self._names) != self.n_features_in_:  # the whole array is the recipe's one column
            return {self._names[0]: np.asarray(table)}
        return dict(zip(self._names, named_columns(table)[1], strict=True))

    def _drafted(self, table: Any, values: Array) -> tuple[Any, DataOptions, dict[str, Any]]:
        """Name the columns, and return a drafted recipe, its reading options and no settings."""
        names, cells = named_columns(table)
        self._names: list[str] = usable_names(names, len(cells))
        self._field = self._column = free_name("y", set(map(normalized_name, self._names)))
        keys = [f"data.{key}" for key in READING_KEYS]
        reading = {key: x for key, x in self._settings().items() if key in keys}
        options = reading_options(overrides_of(reading).sets)
        source = MemorySource(inputs := self._inputs(table), (), options)
        target = TargetColumn(self._column, self._task, np.arange(len(values)), values, False)
        categories = {name for name, own in inputs.items() if is_categorical(own)}
        return estimator_recipe(source, target, categories, self.epochs, self.folds), options, {}

    def _given(self, table: Any, values: Array) -> tuple[Any, DataOptions, dict[str, Any]]:
        """Name the columns, and return the recipe, its options, and settings that hold no test."""
        assert self.recipe is not None
        overrides = with_sources(overrides_of(self._settings()), {"train": Path("X")})
        recipe = read_recipe(recipe_source(self.recipe), report := Report(), overrides)
        report.raise_errors()
        options = recipe.data
        assert options
        fields = options.fields
        targets = [name for name in output_names(recipe) if name in fields]
        columns = [x for name in targets for x in fields[name].named_columns(name) or ()]
        if len(columns) != 1 or not isinstance(fields[targets[0]], FIELD_TYPES[self._field_type]):
            message = f"{type(self).__name__} needs a recipe with one `{self._field_type}` target"
            raise NncliError(message, help="use `nncli.train` for any other")
        if options.is_series:
            message = f"{type(self).__name__} predicts row by row, but the recipe reads a series"
            raise NncliError(message, help="use `nncli.train`")
        self._field, self._column = targets[0], columns[0]
        names, count = named_columns(table)[0], self.n_features_in_
        if not names:
            read = [fields[name].named_columns(name) for name in fields if name != self._field]
            names = [] if None in read else [*dict.fromkeys(x for own in read for x in own or ())]
            if len(names) not in (0, 1, count):
                message = f"the recipe reads {len(names)} columns, and X has {count} without names"
                raise NncliError(message, help="give a data frame")
        self._names = usable_names(names, count)

        split = options.split.dump() | {"test": 0}
        if self.folds:
            split |= {"folds": self.folds if self.folds > 1 else None, "fold": None}
        if split.get("folds"):
            split["valid"] = 0
        elif not split["valid"] and "valid" in options.split_names:
            split["valid"] = _VALID_SHARE
        settings = {"data.valid": None, "data.test": None, "data.split": split}
        return (
            self.recipe,
            options,
            settings | ({"train.epochs": self.epochs} if self.epochs else {}),
        )

    def _settings(self) -> dict[str, Any]:
        """Return what the parameters set in any recipe."""
        seed = self.random_state
        if seed is not None and not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        workers = 1 if self.n_jobs is None else effective_n_jobs(self.n_jobs)
        named = {
            "seed": seed,
            "train.optimizer.lr": self.learning_rate,
            "parallel.workers": workers,
        }
        return {key: x for key, x in named.items() if x is not None} | {**(self.settings or {})}

    def _predicted(self, X: Any, probabilities: bool = False) -> dict[str, Array]:
        check_is_fitted(self)
        columns = self._inputs(self._checked(X, reset=False))
        with _as_value_error():
            return self._model.predict(columns, probabilities)


class NncliClassifier(ClassifierMixin, _NncliEstimator):  # type: ignore[misc]
    """An `NncliClassifier` trains the recipe that `nncli init` drafts for classes, or a given one.

    `recipe` is a file or a dict. `epochs`, `learning_rate` and `folds` default to the recipe's, and
    `settings` changes any other key, as in `{"model.net.width": 128}`. `n_jobs` counts processes,
    and `random_state` is the recipe's `seed`.
    """

    _task, _field_type = "classification", "category"

    def predict_proba(self, X: Any) -> Array:
        """Return each row's probabilities, in the order of `classes_`."""
        columns = self._predicted(X, probabilities=True)
        encoder = self._model.encoders[self._field]
        assert isinstance(encoder, CategoryEncoder)
        labels, absent = encoder.labels, np.zeros(len(columns[self._field]))
        found = [
            columns[f"{self._field}_probability_{labels[at]}"] if at >= 0 else absent
            for at in LabelIndex(labels).find(self._texts)
        ]
        shares = np.column_stack(found)
        return np.asarray(shares / shares.sum(axis=1, keepdims=True))  # a recipe may list more

    def predict(self, X: Any) -> Array:
        """Return each row's likeliest class, as `y` had it."""
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def _target_values(self, y: Array) -> Array:
        if y.dtype.kind in "fc":
            check_classification_targets(check_array(y, ensure_2d=False, input_name="y"))
        self.classes_, codes = classes_and_codes(y)
        return codes

    def _target_cells(self, values: Array, options: DataOptions) -> Array:
        self._texts = class_texts(self.classes_, options.markers)
        return np.array(self._texts, object)[values]


class NncliRegressor(RegressorMixin, _NncliEstimator):  # type: ignore[misc]
    """An `NncliRegressor` trains the recipe that `nncli init` drafts for numbers, or a given one.

    Its parameters are those of `NncliClassifier`.
    """

    _task, _field_type = "regression", "number"

    def predict(self, X: Any) -> Array:
        """Return a number for each row."""
        return np.asarray(self._predicted(X)[self._field], float).ravel()

    def _target_values(self, y: Array) -> Array:
        return np.asarray(check_array(y, dtype=np.float64, ensure_2d=False, input_name="y"))


def _is_blank(value: Any) -> bool:
    """NaN and `NaT` differ from themselves, and `pd.NA` can't tell."""
    return (
        value is None or not isinstance(is_same := value == value, bool | np.bool_) or not is_same
    )


def _vector(y: Any) -> Array:
    """Return the target as a vector of its own values, and refuse blanks."""
    is_mixed = isinstance(y, Sequence) and len(set(map(type, y))) > 1
    vector = np.asarray(y)
    vector = np.array(y, object) if is_mixed and vector.dtype.kind in "SU" else vector
    vector = column_or_1d(vector, warn=True) if vector.ndim != 1 else vector
    if vector.dtype.kind in "OMm" and any(map(_is_blank, vector.tolist())):
        raise ValueError("Input y contains NaN or another blank; leave those rows out")
    return vector
