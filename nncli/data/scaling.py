"""Standard and min-max scaling: an offset and a scale for each element of a row."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from nncli.data.ranges import varies
from nncli.sources.chunks import Array, chunks


@dataclass(frozen=True)
class Scaling:
    """The model sees `(value - offset) / scale`. A single pair applies to every element."""

    offset: tuple[float, ...] = (0.0,)
    scale: tuple[float, ...] = (1.0,)

    @classmethod
    def fit(cls, values: Array, rows: Array, method: Literal["standard", "minmax"]) -> Scaling:
        """Fit `rows` in one pass, skipping NaN. A constant is shifted to 0 and not scaled."""
        width = math.prod(values.shape[1:])
        count, mean, squares = np.zeros((3, width))
        low, high = np.full((2, width), np.nan)
        with np.errstate(all="ignore"):  # an infinity is reported when the rows are encoded
            for chunk in chunks(values, rows):
                low = np.fmin(low, np.fmin.reduce(chunk))
                high = np.fmax(high, np.fmax.reduce(chunk))
                if method == "standard":
                    count, mean, squares = _add_moments(count, mean, squares, chunk)
            if method == "standard":
                offset, scale = mean, np.sqrt(squares / count)
            else:
                offset, scale = low, high - low
            is_scaled = varies(low, high) & (scale > 0)
        offset = np.where(is_scaled, offset, np.nan_to_num(low))
        scale = np.where(is_scaled, scale, 1.0)
        return cls(tuple(map(float, offset)), tuple(map(float, scale)))

    @classmethod
    def concatenate(cls, parts: Iterable[Scaling]) -> Scaling:
        pairs = [pair for part in parts for pair in zip(part.offset, part.scale, strict=True)]
        return cls(*zip(*pairs, strict=True))

    def sliced(self, start: int, stop: int) -> Scaling:
        """Return the scaling of the elements from `start` to `stop`."""
        if len(self.offset) == 1:
            return self
        return Scaling(self.offset[start:stop], self.scale[start:stop])

    def fits(self, width: int) -> bool:
        """Return whether it can scale a row of `width` elements."""
        return len(self.offset) == len(self.scale) and len(self.offset) in (1, width)

    def arrays(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """Return the offset and the scale as arrays that broadcast to a row of `shape`."""
        shape = shape if len(self.offset) > 1 else ()
        return np.array(self.offset).reshape(shape), np.array(self.scale).reshape(shape)


def _add_moments(
    count: Array, mean: Array, squares: Array, chunk: Array
) -> tuple[Array, Array, Array]:
    """Add `chunk` to a count, a mean and a sum of squared deviations, by Chan's formula."""
    values = chunk.astype(np.float64)
    blank = np.isnan(values)
    values[blank] = 0
    added = len(values) - blank.sum(axis=0)
    chunk_mean = values.sum(axis=0) / np.maximum(added, 1)
    values -= chunk_mean
    values[blank] = 0
    total = count + added
    shift, fraction = chunk_mean - mean, added / np.maximum(total, 1)
    chunk_squares = np.einsum("ij,ij->j", values, values)
    return total, mean + shift * fraction, squares + chunk_squares + shift**2 * count * fraction
