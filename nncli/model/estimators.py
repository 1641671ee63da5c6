"""This module is the NumPy side of fitted layers: their statistics, and how they are solved.

Arrays have a first axis for the copies of a layer, so that all copies gather in one operation.
Merging statistics loses no precision, however far they are from zero.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar, NamedTuple

import numpy as np

from nncli.diagnostics import NncliError, Span
from nncli.ir.graph import Value
from nncli.ir.types import Array
from nncli.recipe.options import Bool, Options

_PIVOT_SAMPLES = 32
_NEAR = 7  # a squared mean of this many variances costs three bits
_RUN, _PANEL, _NARROW = 192, 16, 128  # samples, features, features


@dataclass(frozen=True)
class Sample:
    """A `Sample` holds rows of a fitted layer's input: `[copies, samples, features]`, float64."""

    x: Array
    target: Array | None = None
    known: Array | None = None
    """The mask `[copies, samples]`, which is false where the target is blank."""
    earlier: Array | None = None
    """The previous row's `x`, for a layer that reads time."""
    follows: Array | None = None
    """The mask `[samples]`, which is true where there is a previous row."""


class Moments(NamedTuple):
    """`Moments` holds the count, mean and scatter of a set of samples."""

    count: Array  # type: ignore[assignment]  # in place of a tuple's method
    mean: Array
    scatter: Array
    """The summed products of deviations from `mean`: a matrix, or only its diagonal."""

    @classmethod
    def of(cls, x: Array, keep: Array | None = None, *, diagonal: bool = False) -> Moments:
        """Return the moments of `x`, or of the samples in which the mask `keep` is true."""
        if keep is not None and not (keep == keep[:1]).all():
            each = (cls.of(x[[at]], keep[[at]], diagonal=diagonal) for at in range(len(x)))
            return cls(*map(np.concatenate, zip(*each, strict=True)))
        if keep is not None and not keep.all():
            x = x[:, keep[0]]
        count = x.shape[1]
        if not count:
            return cls.about_zero(x, 0, diagonal=diagonal)
        # Deviations from a point near the mean lose no digits, and a constant's are exactly 0.
        few = x[:, :: max(1, count // _PIVOT_SAMPLES)]
        pivot = x[:, :1] + (few - x[:, :1]).mean(axis=1, keepdims=True)
        if (pivot[:, 0] ** 2 <= _NEAR * few.var(axis=1)).all():  # zero may serve, and saves a pass
            found = cls._centred(x, 0, diagonal)
            squares = found.scatter if diagonal else found.scatter.diagonal(axis1=1, axis2=2)
            if (count * found.mean**2 <= _NEAR * squares).all():
                return found
        return cls._centred(x - pivot, pivot[:, 0], diagonal)

    @classmethod
    def _centred(cls, deviations: Array, pivot: Array | float, diagonal: bool) -> Moments:
        copies, count, _ = deviations.shape
        shift = np.ones(count) @ deviations / count
        scatter = _products(deviations, diagonal)
        scatter -= _outer(shift * count, shift, diagonal)
        return cls(np.full(copies, float(count)), pivot + shift, scatter)

    @classmethod
    def about_zero(cls, x: Array, count: int, *, diagonal: bool = False) -> Moments:
        """Return uncentred moments. `count` may leave out samples that are all zeros."""
        mean = np.zeros((len(x), x.shape[2]))
        return cls(np.full(len(x), float(count)), mean, _products(x, diagonal))

    @classmethod
    def of_steps(cls, sample: Sample) -> Moments:
        """Return the uncentred moments of the differences between consecutive rows."""
        assert sample.earlier is not None and sample.follows is not None
        steps = sample.x - sample.earlier
        steps[:, ~sample.follows] = 0
        return cls.about_zero(steps, int(sample.follows.sum()))

    @classmethod
    def of_classes(cls, sample: Sample, classes: int, *, diagonal: bool = False) -> Moments:
        """Return the moments of each class, along a new axis after that of the copies."""
        assert sample.target is not None
        labels = sample.target[..., 0]
        if sample.known is not None:
            labels = np.where(sample.known, labels, -1)
        each = (cls.of(sample.x, labels == label, diagonal=diagonal) for label in range(classes))
        return cls(*(np.stack(arrays, axis=1) for arrays in zip(*each, strict=True)))

    def merged(self, other: Moments) -> Moments:
        """Return the moments of both sets, by the update of Chan, Golub and LeVeque."""
        count = self.count + other.count
        share = (other.count / np.maximum(count, 1))[..., None]
        gap = other.mean - self.mean
        scatter = self.scatter + other.scatter
        if gap.any():
            diagonal = scatter.ndim == gap.ndim
            scatter += _outer(gap * (self.count[..., None] * share), gap, diagonal)
        return Moments(count, self.mean + gap * share, scatter)

    def at(self, index: int) -> Moments:
        """Index the first axis, to get one copy or one class."""
        return Moments(*(array[index] for array in self))

    def pooled(self) -> Moments:
        """Merge the classes of one copy."""
        return reduce(Moments.merged, map(self.at, range(len(self.count))))

    @property
    def covariance(self) -> Array:
        return np.asarray(self.scatter / (self.count - 1))


Statistics = tuple[Any, ...]
"""What a layer gathers: a tuple of `Moments` and arrays."""


def of_copy(statistics: Statistics, copy: int) -> Statistics:
    """Return the statistics of one copy."""
    return tuple(x.at(copy) if isinstance(x, Moments) else x[copy] for x in statistics)


def as_arrays(statistics: Statistics) -> dict[str, Array]:
    """Flatten statistics into named arrays, for a checkpoint."""
    return {
        f"{index}/{name}": array
        for index, x in enumerate(statistics)
        for name, array in (x._asdict() if isinstance(x, Moments) else {"array": x}).items()
    }


def from_arrays(arrays: Mapping[str, Array]) -> Statistics:
    """Undo `as_arrays`."""
    grouped: dict[int, dict[str, Array]] = {}
    for key, array in arrays.items():
        index, name = key.split("/")
        grouped.setdefault(int(index), {})[name] = array
    return tuple(x["array"] if "array" in x else Moments(**x) for _, x in sorted(grouped.items()))


def _products(x: Array, diagonal: bool) -> Array:
    """Return each copy's `x.T @ x`, or only its diagonal."""
    if diagonal:
        return np.asarray(np.einsum("gnd,gnd->gd", x, x))
    copies, count, width = x.shape
    whole = count - count % _RUN if 2 * _PANEL <= width <= _NARROW else 0
    products: Array = x[:, whole:].swapaxes(1, 2) @ x[:, whole:]
    if not whole:
        return products
    # BLAS spends a third of a tall, narrow product on packing, which it skips for small ones.
    runs = x[:, :whole].reshape(copies, -1, _RUN, width)
    for start in range(0, width, _PANEL):
        panel, end = slice(start, start + _PANEL), max(start + _PANEL, _PANEL * 3 // 2)
        products[:, panel, :end] += (runs[..., panel].swapaxes(2, 3) @ runs[..., :end]).sum(axis=1)
    return np.where(np.tri(width, dtype=bool), products, products.swapaxes(1, 2))


def _outer(a: Array, b: Array, diagonal: bool) -> Array:
    return np.asarray(a * b if diagonal else a[..., :, None] * b[..., None, :])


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
