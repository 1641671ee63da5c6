"""The leading eigenvalues of the loss's Hessian, from exact products of it with vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nncli.diagnostics import NncliError
from nncli.engine.program import Engine
from nncli.engine.threads import thread_limit
from nncli.inspection.description import chosen_parts
from nncli.inspection.probe import named_rows
from nncli.inspection.subject import MadeUpRows, Subject
from nncli.ir import ops
from nncli.ir.autodiff import gradients
from nncli.ir.types import FLOAT, Array, using
from nncli.model.feeds import Feed, FeedKind
from nncli.runtime.runner import Feeds, Runtime, ShardedRunner, chunk_rows, chunks

_COUNT = 5
_MOST_ROWS = 1024
_MOST_PRODUCTS = 300
_MOST_VECTORS = 8 * _COUNT
_TOLERANCE = 1e-4  # of a residual, over the largest eigenvalue


def measure_curvature(
    subject: Subject, selectors: Sequence[str], rows: Sequence[range]
) -> dict[str, Any]:
    stage, count = subject.stage, len(subject.rows)
    chosen = {
        part.tensor.path for part in chosen_parts(stage.training.root, selectors) if part.tensor
    }
    paths = [path for path in stage.trainable if path in chosen]
    if not paths:
        advice = "it needs a loss that depends on a chosen parameter that is not frozen"
        raise NncliError("there is no curvature to measure", help=advice)
    if isinstance(subject.rows, MadeUpRows):
        advice = "give its new place with `--set data.train=PATH`"
        raise NncliError("the curvature depends on the run's data", help=advice)
    random = np.random.default_rng(0)
    indices = named_rows(rows, count) if rows else np.sort(random.permutation(count)[:_MOST_ROWS])
    with thread_limit():
        hessian = _Hessian(subject, paths, indices)
        found = leading_eigenvalues(hessian.times, hessian.size, random)
    return {
        "stage": stage.name or None,
        "loss": hessian.loss,
        "parameters": hessian.size,
        "rows": indices.tolist(),
        **found._asdict(),
    }


class _Hessian:
    """Of the mean loss as evaluation computes it, where rows are independent of their chunks."""

    def __init__(self, subject: Subject, paths: Sequence[str], indices: Array) -> None:
        model = subject.stage.evaluation
        tensors, loss = [model.tensors[path].value for path in paths], model.objective.loss
        assert loss
        with using(FLOAT, model.dtype):
            vector = [Feed(FeedKind.RUN, "direction").input(tensor.type) for tensor in tensors]
            pairs = zip(gradients(loss.total, tensors), vector, strict=True)
            first, *others = (ops.reduce_sum(gradient * part) for gradient, part in pairs)
            outputs = [loss.total, loss.weight, *gradients(sum(others, first), tensors)]
        engine = Engine("reference" if subject.plan.recipe.engine == "reference" else "numpy")
        weights = subject.plan.initial_weights(subject.stage)
        runtime = Runtime(engine, weights, subject.plan.recipe.seed)
        feeds = Feeds(runtime, chunk_rows([loss.total], len(indices)))
        self._runner, self._rows = ShardedRunner(outputs, feeds), subject.rows
        self._shards = [(indices[at], first) for at, first in chunks(len(indices), feeds.capacity)]
        self._vector = [feeds[part].reshape(-1) for part in vector]
        self._ends = np.cumsum([len(part) for part in self._vector])
        self.size, self.loss = int(self._ends[-1]), 0.0

    def times(self, vector: Array) -> Array:
        for part, given in zip(self._vector, np.split(vector, self._ends[:-1]), strict=True):
            part[:] = given
        sums = np.zeros(2 + self.size)
        for _ in self._runner.each(self._rows, self._shards):
            sums += np.concatenate([result.reshape(-1) for result in self._runner.results])
        if not np.isfinite(sums).all():
            advice = "`--trace` shows where values and gradients stop being finite"
            raise NncliError("the loss or its second derivative is not finite", help=advice)
        sums /= sums[1] or 1
        self.loss = float(sums[0])
        return sums[2:]


class Spectrum(NamedTuple):
    eigenvalues: list[float]
    """By falling magnitude."""
    errors: list[float]
    """The matrix has an eigenvalue within this distance of each."""
    products: int


def leading_eigenvalues(
    times: Callable[[Array], Array], size: int, random: np.random.Generator
) -> Spectrum:
    """Of a symmetric matrix, by block Lanczos: one vector would find a repeated value just once."""
    basis, images, products = np.zeros((0, size)), np.zeros((0, size)), 0
    new = random.standard_normal((min(_COUNT, size), size))
    while len(new) and products < _MOST_PRODUCTS:
        for _ in range(2):  # once leaves rounding errors that grow
            new = np.linalg.qr((new - new @ basis.T @ basis).T)[0].T
        basis, images = np.vstack([basis, new]), np.vstack([images, *map(times, new)])
        products += len(new)
        values, mixes = np.linalg.eigh(basis @ images.T)
        order = np.argsort(-np.abs(values))
        values, mixes = values[order[:_COUNT]], mixes.T[order]
        residuals = mixes[:_COUNT] @ images - values[:, None] * (mixes[:_COUNT] @ basis)
        errors = np.linalg.norm(residuals, axis=1)
        new = residuals[errors > _TOLERANCE * abs(values[0])][: size - len(basis)]
        if len(basis) >= _MOST_VECTORS:
            basis, images = (mixes[: _MOST_VECTORS // 2] @ each for each in (basis, images))
    return Spectrum(values.tolist(), errors.tolist(), products)
