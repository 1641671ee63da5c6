"""Fitted layers that centre their input and scale or project it. Each has an inverse."""

from __future__ import annotations

from typing import Annotated, Any, Self

import numpy as np
from pydantic import model_validator

from nncli.diagnostics import NncliError
from nncli.ir import ops
from nncli.ir.graph import Value
from nncli.ir.types import Array
from nncli.model.core.scope import Scope
from nncli.model.estimators.directions import Directions, signed, varying
from nncli.model.estimators.estimator import FitProblem, FitTask, Solution
from nncli.model.estimators.statistics import Moments, Sample, Statistics
from nncli.model.layer_types.fitted import FitTarget, FittedLayer, vector
from nncli.model.layer_types.registry import layer
from nncli.model.modules import ModuleNode
from nncli.recipe.options import Bool, Count, Expr, Number, OptionError
from nncli.unknown import UNKNOWN


@layer("standardize")
class Standardize(FittedLayer):
    """Gives each entry of the last axis zero mean and unit variance. A constant becomes 0."""

    def build(self, scope: Scope, x: Value) -> Value:
        entries = vector(x)
        self.observe(scope, entries)
        mean, weight = (scope.fitted(name, entries.shape[-1:]) for name in ("mean", "weight"))
        return ops.reshape((entries - mean) * weight, x.shape)

    def invert(self, part: ModuleNode, y: Value) -> Value:
        return ops.reshape(y / part.own("weight") + part.own("mean"), y.shape)

    def statistics(self, sample: Sample, site: FitTask) -> Statistics:
        return (Moments.of(sample.x, diagonal=True),)

    def statistics_size(self, site: FitTask) -> int:
        return 2 * site.width

    def solve(self, statistics: Statistics, problem: FitProblem) -> Solution:
        (moments,) = statistics
        problem.check_rows(moments)
        variance = np.where(varying(moments, problem.dtype), moments.covariance, 1)
        return {"mean": moments.mean, "weight": variance**-0.5}


class _Projection(FittedLayer):
    units: Count | None = None
    """Components to keep. Default: as many as the training rows span."""

    def project(self, scope: Scope, x: Value, units: int | None, spectrum: bool = False) -> Value:
        """`spectrum` asks for one as long as the input, not the result."""
        width = x.shape[-1]
        if units is None:  # only solving tells
            units = scope.builder.sizes.get(scope.family, UNKNOWN)
        elif units > width:
            raise NncliError(
                f"`{scope.module.path}` needs {units} units, "
                f"but its input has rank {width} at most",
                self.span("units"),
                help=f"lower `units` to {width}, or `expand` the input first",
            )
        mean, weight = scope.fitted("mean", (width,)), scope.fitted("weight", (units, width))
        scope.fitted("spectrum", (width if spectrum else units,))
        return ops.linear(x - mean, weight)


@layer("pca")
class Pca(_Projection):
    """Principal components of the last axis, by falling variance."""

    variance: Annotated[float, Number(above=0, at_most=1)] | None = None
    """In place of `units`: keep the fewest components that explain this share of the variance."""
    whiten: Bool = False
    """Whether to scale each component to unit variance."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.units and self.variance:
            raise OptionError("`units` and `variance` both set the size", "variance", "remove one")
        return self

    def build(self, scope: Scope, x: Value) -> Value:
        self.observe(scope, x := vector(x))
        return self.project(scope, x, self.units, spectrum=True)

    def invert(self, part: ModuleNode, y: Value) -> Value:
        weight = part.own("weight")  # its rows are orthogonal
        return ops.matmul(y / ops.reduce_sum(weight * weight, -1), weight) + part.own("mean")

    def solve(self, statistics: Statistics, problem: FitProblem) -> Solution:
        (moments,) = statistics
        # The factor's singular values keep twice the digits of the covariance's eigenvalues.
        axes, deviations, _ = np.linalg.svd(
            problem.directions(moments, problem.units).factor, full_matrices=False
        )
        spectrum = np.zeros(len(moments.mean))
        spectrum[: len(deviations)] = deviations**2
        units = problem.units or len(deviations)
        if problem.units is None and self.variance and self.variance < 1:
            units = min(units, 1 + int((spectrum.cumsum() < self.variance * spectrum.sum()).sum()))
        weight = (axes / deviations if self.whiten else axes).T[:units]
        return {"mean": moments.mean, "weight": signed(weight, problem.dtype), "spectrum": spectrum}

    def summary(self, tensors: Solution) -> dict[str, Any]:
        spectrum = tensors["spectrum"]
        shares = spectrum[: len(tensors["weight"])] / spectrum.sum()
        return {"spectrum": spectrum.tolist(), "explained_variance": shares.tolist()}


class _Oblique(_Projection):
    """Its components have unit variance, and are uncorrelated but not orthogonal."""

    def project(self, scope: Scope, x: Value, units: int | None, spectrum: bool = False) -> Value:
        y = super().project(scope, x, units)
        scope.fitted("inverse", (x.shape[-1], y.shape[-1]))
        return y

    def invert(self, part: ModuleNode, y: Value) -> Value:
        return ops.linear(y, part.own("inverse"), part.own("mean"))

    def completed(self, loaded: Solution) -> Solution:
        return {"inverse": np.linalg.pinv(loaded["weight"].astype(np.float64))}

    def solution(
        self, problem: FitProblem, mean: Array, directions: Directions, ranking: Array
    ) -> Solution:
        """The components in which the matrix `ranking` is least."""
        values, weight = directions.ranked_by(ranking)
        weight = signed(weight[: problem.units], problem.dtype)
        return {
            "mean": mean,
            "weight": weight,
            "inverse": directions.inverse_of(weight),
            "spectrum": np.abs(values[: problem.units]),
        }


@layer("sfa")
class Sfa(_Oblique):
    """Slow feature analysis: the components that change least from row to row, at unit variance."""

    reads_time = True

    def build(self, scope: Scope, x: Value) -> Value:
        self.observe(scope, x := vector(x))
        return self.project(scope, x, self.units)

    def statistics(self, sample: Sample, site: FitTask) -> Statistics:
        return Moments.of(sample.x), Moments.of_steps(sample)

    def statistics_size(self, site: FitTask) -> int:
        return 2 * site.width**2

    def solve(self, statistics: Statistics, problem: FitProblem) -> Solution:
        moments, steps = statistics
        if not steps.count:
            raise problem.error(
                "has no time difference: no training row follows another",
                "rows follow one another within a group and a split: check `data.group`",
            )
        directions = problem.directions(moments, problem.units)
        return self.solution(problem, moments.mean, directions, steps.scatter / steps.count)

    def summary(self, tensors: Solution) -> dict[str, Any]:
        return dict.fromkeys(("spectrum", "slowness"), tensors["spectrum"].tolist())


@layer("fda")
class Fda(_Oblique):
    """Fisher's discriminants: the components that part the classes best, at unit variance."""

    units: Count | None = None
    """Components to keep. Default: one fewer than the classes, as further ones part nothing."""
    target: Expr
    """The category field to tell apart."""

    def build(self, scope: Scope, x: Value) -> Value:
        x, target = vector(x), FitTarget.of(scope, self.target)
        classes = target.check_category(scope, x, self.span("target"))
        self.observe(scope, x, target)
        return self.project(scope, x, self.units or min(max(classes - 1, 1), x.shape[-1]))

    def statistics(self, sample: Sample, site: FitTask) -> Statistics:
        by_class = Moments.of_classes(sample, site.classes or 0, diagonal=True)
        return Moments.of(sample.x, sample.known), by_class

    def solve(self, statistics: Statistics, problem: FitProblem) -> Solution:
        moments, classes = statistics
        if np.count_nonzero(classes.count) < 2:
            raise problem.error(
                "needs training rows of at least 2 classes",
                f"all are of {problem.label(int(classes.count.argmax()))}: check `target`",
            )
        gaps = (classes.mean - moments.mean) * np.sqrt(classes.count / (moments.count - 1))[:, None]
        return self.solution(
            problem, moments.mean, problem.directions(moments, problem.units), -gaps.T @ gaps
        )

    def summary(self, tensors: Solution) -> dict[str, Any]:
        return dict.fromkeys(("spectrum", "separation"), tensors["spectrum"].tolist())
