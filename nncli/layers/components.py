"""This module defines the fitted layers that centre, then scale or project: PCA, SFA and FDA."""

from __future__ import annotations

from typing import Annotated, Any, Self

import numpy as np
from pydantic import model_validator

from nncli import plugin as nn
from nncli.layers.directions import signed, spanned_directions, varying
from nncli.layers.shapes import vector
from nncli.plugin import Array, NncliError, OptionError, Scope, Value, layer, ops


@layer("standardize")
class Standardize(nn.FittedLayer):
    """Gives each element of the last axis zero mean and unit variance. A constant becomes 0."""

    def build(self, scope: Scope, x: Value) -> Value:
        features = vector(x)
        self.observe(scope, features)
        mean, weight = (scope.fitted(name, features.shape[-1:]) for name in ("mean", "weight"))
        return ops.reshape((features - mean) * weight, x.shape)

    def invert(self, module: nn.ModuleNode, y: Value) -> Value:
        return ops.reshape(y / module.own("weight") + module.own("mean"), y.shape)

    def statistics(self, sample: nn.Sample, task: nn.FitTask) -> nn.Statistics:
        return (nn.Moments.of(sample.x, diagonal=True),)

    def statistics_size(self, task: nn.FitTask) -> int:
        return 2 * task.width

    def solve(self, statistics: nn.Statistics, problem: nn.FitProblem) -> nn.Solution:
        (moments,) = statistics
        problem.check_rows(moments)
        variance = np.where(varying(moments, problem.dtype), moments.covariance, 1)
        return {"mean": moments.mean, "weight": variance**-0.5}


class _Projection(nn.FittedLayer):
    """A `_Projection` computes `(x - mean) @ weight.T`."""

    units: nn.Count | None = None
    """Components to keep. Default: as many as the training rows span."""

    def build(self, scope: Scope, x: Value) -> Value:
        self.observe(scope, x := vector(x))
        return self.project(scope, x, self.units)

    def declare_extras(self, scope: Scope, width: int, units: int) -> None:
        """Declare the tensors that the projection itself does not read."""
        scope.fitted("spectrum", (width,))

    def project(self, scope: Scope, x: Value, units: int | None) -> Value:
        """Declare the tensors and apply them."""
        width = x.shape[-1]
        if units is None:
            units = self.solved_units(scope)
        elif units > width:
            raise NncliError(
                f"`{scope.path}` needs {units} units, but its input has rank {width} at most",
                self.span("units"),
                help=f"lower `units` to {width}, or `expand` the input first",
            )
        mean, weight = scope.fitted("mean", (width,)), scope.fitted("weight", (units, width))
        self.declare_extras(scope, width, units)
        return ops.linear(x - mean, weight)


@layer("pca")
class Pca(_Projection):
    """Principal components of the last axis, by falling variance."""

    variance: Annotated[float, nn.Number(above=0, at_most=1)] | None = None
    """In place of `units`: keep the fewest components that explain this share of the variance."""
    whiten: nn.Bool = False
    """Whether to scale each component to unit variance."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.units and self.variance:
            raise OptionError("`units` and `variance` both set the size", "variance", "remove one")
        return self

    def invert(self, module: nn.ModuleNode, y: Value) -> Value:
        weight = module.own("weight")  # its rows are orthogonal
        return ops.matmul(y / ops.reduce_sum(weight * weight, -1), weight) + module.own("mean")

    def solve(self, statistics: nn.Statistics, problem: nn.FitProblem) -> nn.Solution:
        (moments,) = statistics
        # The factor's singular values keep twice the digits of the covariance's eigenvalues.
        factor = spanned_directions(problem, moments, problem.units).factor
        axes, deviations, _ = np.linalg.svd(factor, full_matrices=False)
        spectrum = np.zeros(len(moments.mean))
        spectrum[: len(deviations)] = deviations**2
        units = problem.units or len(deviations)
        if problem.units is None and self.variance and self.variance < 1:
            units = min(units, 1 + int((spectrum.cumsum() < self.variance * spectrum.sum()).sum()))
        weight = (axes / deviations if self.whiten else axes).T[:units]
        return {"mean": moments.mean, "weight": signed(weight, problem.dtype), "spectrum": spectrum}

    def summary(self, tensors: nn.Solution) -> dict[str, Any]:
        spectrum = tensors["spectrum"]
        shares = spectrum[: len(tensors["weight"])] / spectrum.sum()
        return {"spectrum": spectrum.tolist(), "explained_variance": shares.tolist()}


class _Oblique(_Projection):
    """An `_Oblique` projection has uncorrelated components, which are not orthogonal."""

    def declare_extras(self, scope: Scope, width: int, units: int) -> None:
        scope.fitted("spectrum", (units,))
        scope.fitted("inverse", (width, units))

    def invert(self, module: nn.ModuleNode, y: Value) -> Value:
        return ops.linear(y, module.own("inverse"), module.own("mean"))

    def completed(self, loaded: nn.Solution) -> nn.Solution:
        return {"inverse": np.linalg.pinv(loaded["weight"].astype(np.float64))}

    def solution(self, problem: nn.FitProblem, moments: nn.Moments, ranking: Array) -> nn.Solution:
        """Return the unit-variance components `w` with the least `w @ ranking @ w`."""
        directions = spanned_directions(problem, moments, problem.units)
        values, weight = directions.ranked_by(ranking)
        weight = signed(weight[: problem.units], problem.dtype)
        return {
            "mean": moments.mean,
            "weight": weight,
            "inverse": directions.inverse_of(weight),
            "spectrum": np.abs(values[: problem.units]),
        }


@layer("sfa")
class Sfa(_Oblique):
    """Slow feature analysis: the components that change least from row to row, at unit variance."""

    reads_time = True

    def statistics(self, sample: nn.Sample, task: nn.FitTask) -> nn.Statistics:
        return nn.Moments.of(sample.x), nn.Moments.of_steps(sample)

    def statistics_size(self, task: nn.FitTask) -> int:
        return 2 * task.width**2

    def solve(self, statistics: nn.Statistics, problem: nn.FitProblem) -> nn.Solution:
        moments, steps = statistics
        if not steps.count:
            raise problem.error(
                "has no time difference: no training row follows another",
                "rows follow one another within a group and a split: check `data.group`",
            )
        return self.solution(problem, moments, steps.scatter / steps.count)

    def summary(self, tensors: nn.Solution) -> dict[str, Any]:
        return dict.fromkeys(("spectrum", "slowness"), tensors["spectrum"].tolist())


@layer("fda")
class Fda(_Oblique):
    """Fisher's discriminants: the components that separate the classes best, at unit variance."""

    units: nn.Count | None = None
    """Components to keep. Default: one fewer than the classes, as further ones separate nothing."""
    target: nn.Expr
    """The category field to tell apart."""

    def build(self, scope: Scope, x: Value) -> Value:
        x, target = vector(x), nn.FitTarget.of(scope, self.target)
        classes = target.check_category(scope, x, self.span("target"))
        self.observe(scope, x, target)
        return self.project(scope, x, self.units or min(max(classes - 1, 1), x.shape[-1]))

    def statistics(self, sample: nn.Sample, task: nn.FitTask) -> nn.Statistics:
        by_class = nn.Moments.of_classes(sample, task.classes or 0, diagonal=True)
        return nn.Moments.of(sample.x, sample.known), by_class

    def solve(self, statistics: nn.Statistics, problem: nn.FitProblem) -> nn.Solution:
        moments, classes = statistics
        if np.count_nonzero(classes.count) < 2:
            raise problem.error(
                "needs training rows of at least 2 classes",
                f"all are of {problem.label(int(classes.count.argmax()))}: check `target`",
            )
        gaps = (classes.mean - moments.mean) * np.sqrt(classes.count / (moments.count - 1))[:, None]
        return self.solution(problem, moments, -gaps.T @ gaps)

    def summary(self, tensors: nn.Solution) -> dict[str, Any]:
        return dict.fromkeys(("spectrum", "separation"), tensors["spectrum"].tolist())
