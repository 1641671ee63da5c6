"""Fitted layers that predict their target."""

from __future__ import annotations

import math
import string
from typing import Any

import numpy as np

from nncli.ir import composites, ops
from nncli.ir.graph import Value
from nncli.ir.primitives.contract import Contract
from nncli.ir.types import Array
from nncli.model.core.scope import Scope
from nncli.model.estimators.directions import Directions, rounding, varying
from nncli.model.estimators.estimator import FitProblem, FitTask, Solution
from nncli.model.estimators.statistics import Moments, Sample, Statistics
from nncli.model.layer_types.fitted import FitTarget, FittedLayer, vector
from nncli.model.layer_types.registry import layer
from nncli.recipe.options import Expr, NonNegative
from nncli.wording import counted


@layer("ridge")
class Ridge(FittedLayer):
    """Linear least squares with a penalty on the weights, as scikit-learn's `Ridge`.

    Its tensors are those of a `dense`. For a category it predicts the one-hot vector.
    """

    target: Expr
    """The field to predict, or an expression."""
    alpha: NonNegative = 1.0
    """The factor on the squared weights, beside the summed squared error. The bias is free."""

    def build(self, scope: Scope, x: Value) -> Value:
        x, target = vector(x), FitTarget.of(scope, self.target)
        shape = (*target.own_shape(x), *filter(None, [target.classes])) or (1,)
        self.observe(scope, x, target)
        units = math.prod(shape)
        weight, bias = scope.fitted("weight", (units, x.shape[-1])), scope.fitted("bias", (units,))
        return ops.reshape(ops.linear(x, weight, bias), (*x.shape[:-1], *shape))

    def statistics(self, sample: Sample, site: FitTask) -> Statistics:
        assert sample.target is not None
        y = sample.target
        if site.classes:
            hot = y[..., None] == np.arange(site.classes)
            y = hot.reshape(*y.shape[:2], y.shape[2] * site.classes)
        return (Moments.of(np.concatenate([sample.x, y], axis=2), sample.known),)

    def statistics_size(self, site: FitTask) -> int:
        return (site.width + site.values["target"].shape[2] * (site.classes or 1)) ** 2

    def solve(self, statistics: Statistics, problem: FitProblem) -> Solution:
        (moments,), width = statistics, problem.task.width
        problem.check_rows(moments)
        penalised = moments.scatter[:width, :width] + self.alpha * np.eye(width)
        varies = varying(moments, problem.dtype)[:width]
        noise = rounding(moments, problem.dtype)[:width] * (moments.count - 1)
        whitening = Directions.of(penalised, varies, noise).whitening
        weight = (moments.scatter[width:, :width] @ whitening) @ whitening.T
        stored = weight.astype(problem.dtype)  # so that the bias makes up for its rounding
        return {"weight": weight, "bias": moments.mean[width:] - stored @ moments.mean[:width]}


@layer("gaussian")
class Gaussian(FittedLayer):
    """The log posterior of each class, under one full-covariance Gaussian a class.

    `weight` whitens each class about its `mean`; `bias` holds its log prior and normaliser.
    """

    target: Expr
    """The category field to predict."""

    def build(self, scope: Scope, x: Value) -> Value:
        x, target = vector(x), FitTarget.of(scope, self.target)
        classes, width = target.check_category(scope, x, self.span("target")), x.shape[-1]
        self.observe(scope, x, target)
        centred = ops.expand_dims(x, -2) - scope.fitted("mean", (classes, width))
        white = _by_class(centred, scope.fitted("weight", (classes, width, width)))
        bias = scope.fitted("bias", (classes,))
        return composites.log_softmax(bias - 0.5 * ops.reduce_sum(white * white, -1))

    def statistics(self, sample: Sample, site: FitTask) -> Statistics:
        return (Moments.of_classes(sample, site.classes or 0),)

    def statistics_size(self, site: FitTask) -> int:
        return (site.classes or 0) * site.width**2

    def solve(self, statistics: Statistics, problem: FitProblem) -> Solution:
        (classes,) = statistics
        basis = problem.directions(classes.pooled()).whitening
        weight, bias = np.zeros_like(classes.scatter), np.log(classes.count / classes.count.sum())
        for number in range(len(bias)):
            variances, axes = self._spread(classes.at(number), basis, problem, number)
            weight[number, : len(variances)] = (basis @ axes / np.sqrt(variances)).T
            bias[number] -= np.log(variances).sum() / 2
        return {"mean": classes.mean, "weight": weight, "bias": bias}

    def _spread(
        self, moments: Moments, basis: Array, problem: FitProblem, number: int
    ) -> tuple[Array, Array]:
        """A class's covariance among the directions that all rows span."""
        rank, label = basis.shape[1], problem.label(number)
        if moments.count <= rank:
            rows = counted(moments.count, "training row")
            raise problem.error(
                f"has too few rows of the class {label}: {rows}, and rank {rank} needs {rank + 1}",
                "add rows of that class, or put a `pca` or `fda` with fewer `units` before it",
            )
        variances, axes = np.linalg.eigh(basis.T @ moments.covariance @ basis)
        if (found := int((variances > 1e-12 * variances.max()).sum())) < rank:
            raise problem.error(
                f"finds that the class {label} has rank {found}, but all rows have rank {rank}",
                "something is constant within it: put a `pca` or `fda` with fewer `units` before",
            )
        return variances, axes

    def summary(self, tensors: Solution) -> dict[str, Any]:
        return {"rank": int(tensors["weight"][0].any(axis=1).sum())}


def _by_class(x: Value, weight: Value) -> Value:
    """`[..., classes, entries]`, each class through its own matrix."""
    others = string.ascii_lowercase[3 : 1 + len(x.shape)]
    return Contract(others + "ca", "cba", others + "cb")(x, weight)
