"""An offset and a scale for each entry of a row, learned from the training rows."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from nncli.data.ranges import varies
from nncli.sources.chunks import Array, chunks


@dataclass(frozen=True)
class Scaling:
    """The model sees `(value - offset) / scale`. A lone pair serves every entry."""

    offset: tuple[float, ...] = (0.0,)
    scale: tuple[float, ...] = (1.0,)

    @classmethod
    def fit(cls, values: Array, rows: Array, method: Literal["standard", "minmax"]) -> Scaling:
        """In one pass, skipping NaN. A constant entry is shifted to 0 and not scaled."""
        width = math.prod(values.shape[1:])
        count, mean, squares = np.zeros((3, width))
        low, high = np.full((2, width), np.nan)
        with np.errstate(all="ignore"):  # an infinity is reported when the rows are encoded
            for chunk in chunks(values, rows):
                low = np.fmin(low, np.fmin.reduce(chunk))
                high = np.fmax(high, np.fmax.reduce(chunk))
                if method == "standard":
                    count, mean, squares = _pooled(count, mean, squares, chunk)
            if method == "standard":
                offset, scale = mean, np.sqrt(squares / count)
            else:
                offset, scale = low, high - low
            is_scaled = varies(low, high) & (scale > 0)
        offset = np.where(is_scaled, offset, np.nan_to_num(low))
        scale = np.where(is_scaled, scale, 1.0)
        return cls(tuple(map(float, offset)), tuple(map(float, scale)))

    @classmethod
    def joined(cls, parts: Iterable[Scaling]) -> Scaling:
        pairs = [pair for part in parts for pair in zip(part.offset, part.scale, strict=True)]
        return cls(*zip(*pairs, strict=True))

    def of_entries(self, start: int, stop: int) -> Scaling:
        if len(self.offset) == 1:
            return self
        return Scaling(self.offset[start:stop], self.scale[start:stop])

    def state(self) -> dict[str, Any]:
        return {"offset": list(self.offset), "scale": list(self.scale)}

    @classmethod
    def from_state(cls, state: dict[str, Any], width: int) -> Scaling:
        offset, scale = (tuple(map(float, state[key])) for key in ("offset", "scale"))
        if len(offset) != len(scale) or len(offset) not in (1, width):
            raise ValueError(f"the scaling does not fit {width} entries")
        return cls(offset, scale)


def _pooled(count: Array, mean: Array, squares: Array, chunk: Array) -> tuple[Array, Array, Array]:
    """Chan's update of the count, the mean and the summed squared deviations."""
    values = chunk.astype(np.float64)
    blank = np.isnan(values)
    values[blank] = 0
    added = len(values) - blank.sum(axis=0)
    own_mean = values.sum(axis=0) / np.maximum(added, 1)
    values -= own_mean
    values[blank] = 0
    total = count + added
    shift, share = own_mean - mean, added / np.maximum(total, 1)
    own_squares = np.einsum("ij,ij->j", values, values)
    return total, mean + shift * share, squares + own_squares + shift**2 * count * share
