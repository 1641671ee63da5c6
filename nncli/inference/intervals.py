"""This module turns a stored `Calibration` into prediction intervals, for any level.

A bound is the prediction plus its error's scale times a conformal quantile of the scaled errors.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

import numpy as np

from nncli.data.rows import Rows
from nncli.diagnostics import NncliError
from nncli.inference.saved_model import SavedModel
from nncli.ir.graph import Value
from nncli.ir.types import Array
from nncli.model.feeds import FeedKind, fed_inputs
from nncli.sources import large
from nncli.sources.chunks import slices
from nncli.storage.model_statistics import Calibration
from nncli.wording import counted

PROBABILITIES = (1 - np.cos(np.linspace(0, np.pi, 65))) / 2
"""Where a calibration has its quantiles, most densely in the tails. Stored files rely on these."""

Inputs = Mapping[tuple[str, int], Array]
"""The values of encoded inputs in each row, by tensor and element."""
_NO_INPUTS: Inputs = MappingProxyType({})


@dataclass(frozen=True, eq=False)
class Intervals:
    """`Intervals` gives the bounds that hold a share `level` of each number target's values."""

    level: float
    calibrations: Mapping[str, Calibration]

    def __post_init__(self) -> None:
        for name, calibration in self.calibrations.items():
            needed = math.ceil(2 / (1 - self.level) - 1 - 1e-9)
            if (count := min(calibration.counts)) < needed:
                raise NncliError(
                    f"an interval of {self.level:g} needs {needed:,} held-out values of `{name}`, "
                    f"but the run has {counted(count, 'value')}",
                    help="ask for a lower level, or train with `folds` or more validation rows",
                )

    def bounds(
        self, name: str, predictions: Array, inputs: Inputs = _NO_INPUTS
    ) -> tuple[Array, Array]:
        """Return the lower and upper bounds of a target's `predictions`, in their shape and units.

        `predictions` is `[rows, *shape]` in the column's units, where `shape` is the target's, with
        its whole window. A model of a series needs no `inputs`, so a forecast can call this with
        the result of `inverse_transform`. `intervals_of` in `calibrating.py` gives the `Intervals`.
        """
        calibration = self.calibrations[name]
        groups = len(calibration.scales)
        grouped = np.asarray(predictions, float).reshape(len(predictions), -1, groups)
        scale = np.zeros_like(grouped)
        for group, terms in enumerate(calibration.scales):
            for term in terms:
                x = (
                    inputs[term.tensor, term.element][:, None]
                    if term.tensor
                    else grouped[..., group]
                )
                scale[..., group] += np.interp(x, term.knots, term.values)
        low, high = np.exp(scale) * self._factors(calibration).reshape(2, 1, -1, groups)
        floor = np.where(calibration.is_nonnegative, 0, -np.inf)
        lower = np.minimum(np.maximum(grouped + low, floor), grouped)
        upper = np.maximum(np.maximum(grouped + high, floor), grouped)
        return lower.reshape(predictions.shape), upper.reshape(predictions.shape)

    def columns(self, saved: SavedModel, name: str, values: Array, rows: Rows) -> dict[str, Array]:
        """Return `NAME_lower` and `NAME_upper` for the predictions `values` of `rows`."""
        terms = [term for own in self.calibrations[name].scales for term in own]
        tensors = input_tensors(saved, name)
        lower, upper = large.Spool(), large.Spool()
        for part in large.block_slices(values):
            indices = np.arange(*part.indices(len(rows)))
            inputs: dict[tuple[str, int], Array] = {}
            for tensor in {term.tensor for term in terms if term.tensor}:
                elements = [term.element for term in terms if term.tensor == tensor]
                found = gathered(rows, tensor, tensors[tensor], indices, elements)
                inputs |= {(tensor, element): found[:, at] for at, element in enumerate(elements)}
            low, high = self.bounds(name, large.loaded(values, part), inputs)
            lower.append(low)
            upper.append(high)
        return {f"{name}_lower": lower.array(), f"{name}_upper": upper.array()}

    def _factors(self, calibration: Calibration) -> Array:
        """Return both quantiles of each element, with the correction for a finite sample."""
        counts = np.array(calibration.counts)
        rank = np.ceil((counts + 1) * (1 + self.level) / 2 - 1e-9)
        positions = (rank - 1) / np.maximum(counts - 1, 1)
        pairs = zip(positions, calibration.quantiles, strict=True)
        return np.array([np.interp([1 - at, at], PROBABILITIES, own) for at, own in pairs]).T


def input_tensors(saved: SavedModel, *targets: str) -> dict[str, Value]:
    """Return the graph inputs that the predictions of `targets` read from the data, by name."""
    predictions = [saved.model.objective.targets[name].prediction for name in targets]
    return fed_inputs(predictions, FeedKind.FIELD)


def gathered(
    rows: Rows, name: str, value: Value, indices: Array, elements: Sequence[int] | slice
) -> Array:
    """Return some `elements` of the flattened rows of a tensor, without holding the others."""
    parts = []
    for part in slices(len(indices), value.type.size):
        rows.gather(name, indices[part], batch := value.type.zeros(len(indices[part])))
        parts.append(batch.reshape(len(batch), -1)[:, elements])
    return np.concatenate(parts)
