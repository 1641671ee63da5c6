"""This module defines the fitted predictors: ridge regression and a Gaussian classifier."""

from __future__ import annotations

import math
import string
from typing import Any

import numpy as np

from nncli import plugin as nn
from nncli.layers.directions import Directions, rounding, spanned_directions, varying
from nncli.layers.shapes import vector
from nncli.plugin import Array, Scope, Value, composites, layer, layer_ops, ops


@layer("ridge")
class Ridge(nn.FittedLayer):
    """Linear least squares with a penalty on the weights, as scikit-learn's `Ridge`.

    Its tensors are those of a `dense`. For a category it predicts the one-hot vector.
    """

    target: nn.Expr
    """The field to predict, or an expression."""
    alpha: nn.NonNegative = 1.0
    """The factor on the squared weights, beside the summed squared error. The bias is free."""

    def build(self, scope: Scope, x: Value) -> Value:
        x, target = vector(x), nn.FitTarget.of(scope, self.target)
        shape = (*target.own_shape(x), *filter(None, [target.classes])) or (1,)
        self.observe(scope, x, target)
        units = math.prod(shape)
        weight, bias = scope.fitted("weight", (units, x.shape[-1])), scope.fitted("bias", (units,))
        return ops.reshape(ops.linear(x, weight, bias), (*x.shape[:-1], *shape))

    def statistics(self, sample: nn.Sample, task: nn.FitTask) -> nn.Statistics:
        assert sample.target is not None
        y = sample.target
        if task.classes:
            hot = y[..., None] == np.arange(task.classes)
            y = hot.reshape(*y.shape[:2], y.shape[2] * task.classes)
        return (nn.Moments.of(np.concatenate([sample.x, y], axis=2), sample.known),)

    def statistics_size(self, task: nn.FitTask) -> int:
        return (task.width + task.values["target"].shape[2] * (task.classes or 1)) ** 2

    def solve(self, statistics: nn.Statistics, problem: nn.FitProblem) -> nn.Solution:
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
class Gaussian(nn.FittedLayer):
    """The log posterior of each class, under one full-covariance Gaussian a class.

    `weight` whitens each class about its `mean`; `bias` holds its log prior and normaliser.
    """

    target: nn.Expr
    """The category field to predict."""

    def build(self, scope: Scope, x: Value) -> Value:
        x, target = vector(x), nn.FitTarget.of(scope, self.target)
        classes, width = target.check_category(scope, x, self.span("target")), x.shape[-1]
        self.observe(scope, x, target)
        centred = ops.expand_dims(x, -2) - scope.fitted("mean", (classes, width))
        weight = scope.fitted("weight", (classes, width, width))
        leading = string.ascii_lowercase[3 : 2 + len(x.shape)]  # the axes before the classes
        white = layer_ops.einsum(f"{leading}ca,cba->{leading}cb", centred, weight)
        bias = scope.fitted("bias", (classes,))
        return composites.log_softmax(bias - 0.5 * ops.reduce_sum(white * white, -1))

    def statistics(self, sample: nn.Sample, task: nn.FitTask) -> nn.Statistics:
        return (nn.Moments.of_classes(sample, task.classes or 0),)

    def statistics_size(self, task: nn.FitTask) -> int:
        return (task.classes or 0) * task.width**2

    def solve(self, statistics: nn.Statistics, problem: nn.FitProblem) -> nn.Solution:
        (classes,) = statistics
        basis = spanned_directions(problem, classes.pooled()).whitening
        weight, bias = np.zeros_like(classes.scatter), np.log(classes.count / classes.count.sum())
        for number in range(len(bias)):
            variances, axes = self._class_covariance(classes.at(number), basis, problem, number)
            weight[number, : len(variances)] = (basis @ axes / np.sqrt(variances)).T
            bias[number] -= np.log(variances).sum() / 2
        return {"mean": classes.mean, "weight": weight, "bias": bias}

    def _class_covariance(
        self, moments: nn.Moments, basis: Array, problem: nn.FitProblem, number: int
    ) -> tuple[Array, Array]:
        """Return the eigenvalues and eigenvectors of a class's covariance within `basis`."""
        rank, label = basis.shape[1], problem.label(number)
        if moments.count <= rank:
            rows = "1 training row" if moments.count == 1 else f"{moments.count:,.0f} training rows"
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

    def summary(self, tensors: nn.Solution) -> dict[str, Any]:
        return {"rank": int(tensors["weight"][0].any(axis=1).sum())}
