"""This module finds the leading eigenvalues of the loss's Hessian, for `inspect --curvature`.

They come from exact Hessian-vector products, by block Lanczos iteration.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nncli.diagnostics import NncliError
from nncli.engine.threads import thread_limit
from nncli.inspection.description import selected_modules
from nncli.inspection.inspected_model import InspectedModel, RandomRows, row_indices
from nncli.ir import ops
from nncli.ir.autodiff import gradients
from nncli.ir.types import FLOAT, Array, using
from nncli.model.feeds import Feed, FeedKind
from nncli.runtime.runner import Feeds, Runtime, chunk_rows, chunks
from nncli.runtime.sharded import ShardedRunner

_COUNT = 5
_MAX_ROWS = 1024
_MAX_PRODUCTS = 300
_MAX_VECTORS = 8 * _COUNT
_TOLERANCE = 1e-4  # of a residual, over the largest eigenvalue


def curvature(
    inspected: InspectedModel, *, selectors: Sequence[str] = (), rows: Sequence[range] = ()
) -> dict[str, Any]:
    """Measure the curvature on the `rows` of the training split, or on up to 1,024 of them."""
    stage, count = inspected.stage, len(inspected.rows)
    if stage.options.updates:
        advice = "add `--set train.updates=null`, and set `loss` to the one to measure"
        raise NncliError("the curvature is that of one loss, but there are `updates`", help=advice)
    selected = {
        module.tensor.path
        for module in selected_modules(stage.training.root, selectors)
        if module.tensor
    }
    paths = [path for path in stage.trainable if path in selected]
    if not paths:
        advice = "it needs a loss that depends on a chosen parameter that is not frozen"
        raise NncliError("there is no curvature to measure", help=advice)
    if isinstance(inspected.rows, RandomRows):
        advice = "give its new path with `--set data.train=PATH`"
        raise NncliError("the curvature depends on the run's data", help=advice)
    random = np.random.default_rng(0)
    indices = row_indices(rows, count) if rows else np.sort(random.permutation(count)[:_MAX_ROWS])
    with thread_limit():
        hessian = _Hessian(inspected, paths, indices)
        found = leading_eigenvalues(hessian.times, hessian.size, random)
    return {
        "stage": stage.name or None,
        "loss": hessian.loss,
        "parameters": hessian.size,
        "rows": indices.tolist(),
        **found._asdict(),
    }


class _Hessian:
    """A `_Hessian` multiplies vectors by the Hessian of the mean loss in evaluation mode."""

    def __init__(self, inspected: InspectedModel, paths: Sequence[str], indices: Array) -> None:
        model = inspected.stage.evaluation
        tensors, loss = [model.tensors[path].value for path in paths], model.objective.loss
        assert loss
        with using(FLOAT, model.dtype):
            vector = [Feed(FeedKind.RUN, "direction").input(tensor.type) for tensor in tensors]
            pairs = zip(gradients(loss.total, tensors), vector, strict=True)
            first, *others = (ops.reduce_sum(gradient * piece) for gradient, piece in pairs)
            outputs = [loss.total, loss.weight, *gradients(sum(others, first), tensors)]
        weights = inspected.plan.initial_weights(inspected.stage)
        runtime = Runtime(inspected.plain_engine, weights, inspected.plan.recipe.seed)
        feeds = Feeds(runtime, chunk_rows([loss.total], len(indices), runtime.engine.name))
        self._runner, self._rows = ShardedRunner(outputs, feeds), inspected.rows
        self._shards = [(indices[at], first) for at, first in chunks(len(indices), feeds.capacity)]
        self._vector = [feeds[piece].reshape(-1) for piece in vector]
        self._ends = np.cumsum([len(piece) for piece in self._vector])
        self.size, self.loss = int(self._ends[-1]), 0.0

    def times(self, vector: Array) -> Array:
        """Return the product with `vector`, and set `loss`."""
        for piece, given in zip(self._vector, np.split(vector, self._ends[:-1]), strict=True):
            piece[:] = given
        sums = np.zeros(2 + self.size)
        self._runner.add_up_rows(self._rows, self._shards)
        for shard in self._shards:
            self._runner.run(self._rows, *shard)
            sums += np.concatenate([result.reshape(-1) for result in self._runner.results])
        if not np.isfinite(sums).all():
            advice = "`--trace` shows where values and gradients stop being finite"
            raise NncliError("the loss or its second derivative is not finite", help=advice)
        sums /= sums[1] or 1
        self.loss = float(sums[0])
        return sums[2:]


class Spectrum(NamedTuple):
    """A `Spectrum` holds the leading eigenvalues of a matrix, with error bounds."""

    eigenvalues: list[float]
    """The eigenvalues, by falling magnitude."""
    errors: list[float]
    """The matrix has an eigenvalue within this distance of each."""
    products: int
    """The number of matrix-vector products that were taken."""


def leading_eigenvalues(
    times: Callable[[Array], Array], size: int, random: np.random.Generator
) -> Spectrum:
    """Find a symmetric matrix's largest eigenvalues, given its product with a vector.

    The iteration uses a block of vectors, as a single one would find a repeated value only once.
    """
    basis, images, products = np.zeros((0, size)), np.zeros((0, size)), 0
    new = random.standard_normal((min(_COUNT, size), size))
    while len(new) and products < _MAX_PRODUCTS:
        for _ in range(2):  # once leaves rounding errors that grow
            new = np.linalg.qr((new - new @ basis.T @ basis).T)[0].T
        basis, images = np.vstack([basis, new]), np.vstack([images, *map(times, new)])
        products += len(new)
        values, coefficients = np.linalg.eigh(basis @ images.T)
        order = np.argsort(-np.abs(values))
        values, coefficients = values[order[:_COUNT]], coefficients.T[order]
        residuals = coefficients[:_COUNT] @ images - values[:, None] * (
            coefficients[:_COUNT] @ basis
        )
        errors = np.linalg.norm(residuals, axis=1)
        new = residuals[errors > _TOLERANCE * abs(values[0])][: size - len(basis)]
        if len(basis) >= _MAX_VECTORS:
            basis, images = (coefficients[: _MAX_VECTORS // 2] @ each for each in (basis, images))
    return Spectrum(values.tolist(), errors.tolist(), products)
