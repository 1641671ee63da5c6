"""A fitted layer as training sees it: what to gather from the rows, and how to solve."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from nncli.diagnostics import NncliError, Span
from nncli.ir.graph import Value
from nncli.ir.types import Array
from nncli.model.estimators.statistics import Moments, Sample, Statistics
from nncli.recipe.options import Bool, Options

Solution = dict[str, Array]
"""The solved tensors of one copy of a layer, by name."""


@dataclass(frozen=True, eq=False)
class FitTask:
    """A `FitTask` is one fitted layer of a model, with all the copies that clones make of it."""

    layer: Estimator
    owners: tuple[str, ...]
    """The path of each copy."""
    family: str
    """The path that the layer would have if no clone had copies."""
    span: Span | None
    values: Mapping[str, Value]
    """The values for `Sample`'s `x`, `target` and `known`: `[copies, samples, features]`."""
    classes: int | None = None
    """The number of classes, if the target is a category."""
    field: str | None = None
    """The name of the target, if it is a field."""

    @property
    def name(self) -> str:
        return self.owners[0] if len(self.owners) == 1 else self.family

    @property
    def width(self) -> int:
        """The number of input features."""
        return self.values["x"].shape[2]


@dataclass(frozen=True)
class FitProblem:
    """A `FitProblem` describes the copy of a layer that `solve` is asked for."""

    task: FitTask
    path: str
    dtype: str
    units: int | None
    """The number of components to find, or None for as many as the data spans."""
    labels: Sequence[str] = ()

    def error(self, message: str, help: str) -> NncliError:
        """Make an error at the layer's node. `message` continues after its path."""
        return NncliError(f"`{self.path}` {message}", self.task.span, help=help)

    def label(self, number: int) -> str:
        """Return a class's label in backquotes, for a message."""
        return f"`{self.labels[number] if number < len(self.labels) else number}`"

    def check_rows(self, moments: Moments) -> None:
        """Raise an error unless there are enough rows for a covariance."""
        if moments.count < 2:
            message = f"needs at least 2 training rows, but has {moments.count:.0f}"
            raise self.error(message, "give it more data")


class Estimator(Options):
    """An `Estimator` says which statistics to gather, how to merge them and how to solve."""

    online: Bool = False
    """Whether to solve it again at each epoch's end, from the rows of that epoch's batches."""

    reads_time: ClassVar[bool] = False
    """Whether each sample comes with the previous row, as `Sample.earlier`."""
    optional: ClassVar[tuple[str, ...]] = ("spectrum", "inverse")
    """The tensors that a file given to `load` may lack."""

    def statistics(self, sample: Sample, task: FitTask) -> Statistics:
        """Return the statistics of some rows, with a first axis for the copies."""
        return (Moments.of(sample.x),)

    def statistics_size(self, task: FitTask) -> int:
        """Estimate how many numbers the statistics of one copy hold."""
        return task.width**2

    def merge(self, a: Statistics, b: Statistics) -> Statistics:
        """Combine the statistics of two sets of rows. The default merges `Moments`."""
        return tuple(map(Moments.merged, a, b))

    def solve(self, statistics: Statistics, problem: FitProblem) -> Solution:
        """Return the tensors of one copy from its statistics."""
        raise NotImplementedError

    def completed(self, loaded: Solution) -> Solution:
        """Compute the `optional` tensors that follow from the loaded ones."""
        return {}

    def summary(self, tensors: Solution) -> dict[str, Any]:
        """Return the figures that `inspect` shows for a solution."""
        return {}
