"""This module describes the shapes, strides and padding of a 2-D convolution.

An image is `[H, W, C]`, filters are `[F, height, width, C / groups]`, and the features that they
give are `[H', W', F]`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from nncli.ir.types import Shape


class Taps(NamedTuple):
    """`Taps` lists the filter positions, along one axis, that touch the pixels of one phase."""

    positions: range
    """Their indices in the filter."""
    start: int
    """The index of the feature that the last tap brings to the first pixel, possibly out of range.
    """
    spacing: int
    """The distance between the features that the taps bring to one pixel."""


@dataclass(frozen=True)
class Geometry:
    """A `Geometry` has the shapes and options that a convolution and its adjoints share.

    Fingerprints hash its `repr`, so the class and its fields must keep their names.
    """

    image: Shape
    filters: Shape
    features: Shape
    stride: Shape
    dilation: Shape
    before: Shape
    """The zero padding above and to the left.

    The other two sides get as much as the windows need.
    """

    @property
    def groups(self) -> int:
        return self.image[2] // self.filters[3]

    def phases(self) -> Iterator[tuple[Shape, list[Taps]]]:
        """Yield each phase of the stride, with its taps down and across, or with none.

        A phase is the set of pixels whose coordinates agree modulo the stride. They touch the same
        taps, so within a phase a transposed convolution is a plain one.
        """
        for phase in itertools.product(*map(range, map(min, self.stride, self.image))):
            down, across = self._taps(0, phase[0]), self._taps(1, phase[1])
            yield phase, [down, across] if down and across else []

    def _taps(self, axis: int, phase: int) -> Taps | None:
        stride, dilation, pixel = self.stride[axis], self.dilation[axis], phase + self.before[axis]
        hits = [n for n in range(self.filters[1 + axis]) if (pixel - n * dilation) % stride == 0]
        if not hits:
            return None
        divisor = math.gcd(stride, dilation)
        positions = range(hits[0], hits[-1] + 1, stride // divisor)
        return Taps(positions, (pixel - hits[-1] * dilation) // stride, dilation // divisor)
