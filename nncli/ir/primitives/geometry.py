"""The shapes of a convolution.

An image is `[H, W, C]`, filters are `[F, height, width, C / groups]`, and their features are
`[rows of windows, columns of windows, F]`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from nncli.ir.types import Shape


class Taps(NamedTuple):
    """Those that some pixels meet along one axis."""

    places: range
    """In a filter."""
    start: int
    """The feature that the last of them brings to the first pixel. It may lie outside."""
    spacing: int
    """Of the features that they bring to one pixel."""


@dataclass(frozen=True)
class Geometry:
    image: Shape
    filters: Shape
    features: Shape
    stride: Shape
    dilation: Shape
    before: Shape
    """Zeros above and to the left. There are as many below and to the right as the windows need."""

    @property
    def groups(self) -> int:
        return self.image[2] // self.filters[3]

    def phases(self) -> Iterator[tuple[Shape, list[Taps]]]:
        """Pixels whose places agree modulo the stride meet the same taps, so spreading features
        over them is a plain convolution. Each phase has its taps down and across, or none.
        """
        for phase in itertools.product(*map(range, map(min, self.stride, self.image))):
            down, across = self._taps(0, phase[0]), self._taps(1, phase[1])
            yield phase, [down, across] if down and across else []

    def _taps(self, axis: int, phase: int) -> Taps | None:
        stride, dilation, place = self.stride[axis], self.dilation[axis], phase + self.before[axis]
        met = [n for n in range(self.filters[1 + axis]) if (place - n * dilation) % stride == 0]
        if not met:
            return None
        shared = math.gcd(stride, dilation)
        places = range(met[0], met[-1] + 1, stride // shared)
        return Taps(places, (place - met[-1] * dilation) // stride, dilation // shared)
