"""This module measures permutation importance: the rise in loss when a column is shuffled.

The loss is the log loss of a category, and the squared error of a number over its variance. Rows
without targets are scored against their own unshuffled predictions.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from nncli.diagnostics import NncliError
from nncli.inference.perturbation import ColumnInputs, Replacement
from nncli.ir.types import Array
from nncli.recipe.field_spec import MultiLabelSpec

_MIN_LOG_PROBABILITY = -30.0
_MAX_COLUMNS = 32

Truth = tuple[Array | None, Array | None]
"""A target's encoded values in each row, if it has any, and the mask of those that count."""
_Loss = Callable[[Array], float]


def permutation_importance(
    inputs: ColumnInputs,
    arrays: Mapping[str, Array],
    columns: Sequence[int],
    truths: Sequence[Truth] | None = None,
    repeats: int = 1,
) -> Array:
    """Return the mean rise in loss for each of `columns`, summed over the targets."""
    count = len(next(iter(arrays.values())))
    generator, repeats = np.random.default_rng(0), min(repeats, count - 1)
    order, shuffles = generator.permutation(count), []
    for shift in generator.choice(count - 1, repeats, replace=False):
        shuffles.append(np.roll(order, shift + 1)[order.argsort()])  # no row keeps its own cell
    replacements = [Replacement([x], arrays, rows) for x in columns for rows in shuffles]
    predictions = inputs.predictions(arrays, replacements)
    unshuffled = next(predictions)

    losses = []
    for number, target in enumerate(inputs.targets.values()):
        (actual, known), own = truths[number] if truths else (None, None), unshuffled[number]
        if isinstance(target.spec, MultiLabelSpec):
            losses.append(_loss_of_labels(own, actual, known))
        elif target.spec.kind == "category":
            losses.append(_log_loss(own, actual, known))
        else:
            axes = len(target.spec.window_shape)
            losses.append(_squared_error(own if actual is None else actual, known, axes))

    def total(predicted: Sequence[Array]) -> float:
        return sum(loss(array) for loss, array in zip(losses, predicted, strict=True))

    rises = np.reshape([*map(total, predictions)], (-1, repeats)).mean(axis=1) - total(unshuffled)
    if not np.isfinite(rises).all():
        name = inputs.names[columns[int(np.isfinite(rises).argmin())]]
        raise NncliError(
            f"the model computes a NaN or an infinity on rows in which `{name}` is shuffled",
            help="`nncli predict` tells whether it does so on the rows as they are",
        )
    return np.asarray(rises)


def log_softmax(logits: Array) -> Array:
    # NumPy reduces a short last axis slowly.
    shifted = np.moveaxis(logits, -1, 0).astype(float, order="C")
    shifted -= shifted.max(axis=0)
    return np.asarray(np.moveaxis(shifted - np.log(np.exp(shifted).sum(axis=0)), 0, -1))


def _counted(known: Array | None, shape: tuple[int, ...]) -> Array:
    """Return a flag for each element of `shape`, from those of its first axes."""
    return np.broadcast_to(True if known is None else known.T, shape[::-1]).T


def _log_loss(unshuffled: Array, actual: Array | None, known: Array | None) -> _Loss:
    if actual is None:
        shares = np.exp(log_softmax(unshuffled))
    else:
        shares = actual[..., None] == np.arange(unshuffled.shape[-1])
    counted = _counted(known, unshuffled.shape[:-1])
    weights = np.where(counted[..., None], shares, 0) / max(counted.sum(), 1)
    return lambda x: -float((weights * np.maximum(log_softmax(x), _MIN_LOG_PROBABILITY)).sum())


def two_classes(logits: Array) -> Array:
    """Turn the logit of each label into those of its absence and its presence."""
    return np.stack([np.zeros_like(logits), logits], -1)


def _loss_of_labels(unshuffled: Array, actual: Array | None, known: Array | None) -> _Loss:
    loss = _log_loss(two_classes(unshuffled), actual, known)
    return lambda x: loss(two_classes(x))


def _squared_error(actual: Array, known: Array | None, window_axes: int) -> _Loss:
    """Return the loss in which the error of each of a target's columns is over its variance."""
    known = _counted(known, actual.shape)
    actual, axes = actual.astype(float), tuple(range(1 + window_axes))
    counts = np.maximum(known.sum(axes), 1)
    mean = (actual * known).sum(axes) / counts
    variance = ((actual - mean) ** 2 * known).sum(axes) / counts
    if variance.size > _MAX_COLUMNS:  # such as pixels, some of which hardly vary
        variance = variance.mean()
    weights = known / np.where(variance > 0, variance, 1) / max(known.sum(), 1)
    return lambda x: float((weights * (x - actual) ** 2).sum())
