"""This module draws the frame of an SVG plot: axis scales, round ticks and the grid."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from nncli.export.report.markup import Child, clipped, shortened, svg, tag, text

_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 18, 26, 36  # margins, in pixels
_TICKS = 5
_CHARACTERS = 36  # that fit along a small plot
_LOG_FROM = 100  # the ratio of the largest value to the smallest


@dataclass(frozen=True)
class AxisScale:
    """An `AxisScale` maps values to positions along one axis.

    On a log scale, `low` and `high` are exponents of 10.
    """

    low: float
    high: float
    is_log: bool = False
    min_step: float = 0

    @classmethod
    def around(
        cls,
        values: Sequence[float],
        *,
        may_be_log: bool = False,
        min_step: float = 0,
        log_from: float = _LOG_FROM,
    ) -> AxisScale:
        """Return a scale that holds `values`, with a margin at both ends."""
        low, high = min(values), max(values)
        if is_log := may_be_log and low > 0 and high > log_from * low:
            low, high = math.log10(low), math.log10(high)
        is_flat = high - low <= 1e-9 * max(abs(low), abs(high))
        margin = max(abs(low) / 10 or 1, min_step) if is_flat else (high - low) / 25
        return cls(low - margin, high + margin, is_log, 1 if is_log else min_step)

    def fraction(self, value: float) -> float:
        """Return how far along the axis `value` lies, from 0 to 1."""
        return ((math.log10(value) if self.is_log else value) - self.low) / (self.high - self.low)

    def ticks(self) -> Iterator[tuple[float, str]]:
        """Yield about five round values, each with its label."""
        rough = max((self.high - self.low) / (_TICKS + 1), self.min_step)
        power = math.floor(math.log10(rough))
        step = next(m * 10.0**power for m in (1, 2, 5, 10) if m * 10.0**power >= rough)
        for index in range(math.ceil(self.low / step), math.floor(self.high / step) + 1):
            value = 10 ** (index * step) if self.is_log else index * step
            yield value, _tick(value)


@dataclass(frozen=True)
class ChoiceScale(AxisScale):
    """A `ChoiceScale` puts `names` at the values 0, 1 and so on."""

    names: tuple[str, ...] = ()

    def ticks(self) -> Iterator[tuple[float, str]]:
        for index, name in enumerate(self.names):
            yield index, shortened(name, max(3, _CHARACTERS // len(self.names)))


def _tick(value: float) -> str:
    """Format a tick's label, as `20k` for 20,000."""
    for size, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if max(size, 1e4) <= abs(value) < 1e3 * size:
            return f"{value / size:.7g}{letter}"
    return f"{value:.7g}"


@dataclass(frozen=True)
class Axes:
    """`Axes` converts data to the pixels of one plot, and draws the plot's frame."""

    x_scale: AxisScale
    y_scale: AxisScale
    width: int
    height: int

    def x(self, value: float) -> float:
        return _LEFT + self.x_scale.fraction(value) * (self.width - _LEFT - _RIGHT)

    def y(self, value: float) -> float:
        return _TOP + (1 - self.y_scale.fraction(value)) * (self.height - _TOP - _BOTTOM)

    def points(self, pairs: Sequence[tuple[float, float]]) -> list[str]:
        """Convert pairs of values to the coordinates of an SVG path."""
        return [f"{self.x(x):.1f} {self.y(y):.1f}" for x, y in pairs]

    def vertical_line(self, value: float, style: str) -> Element:
        return tag("path", d=f"M{self.x(value):.1f} {_TOP}V{self.height - _BOTTOM}", class_=style)

    def draw(self, title: str, x_label: str, *marks: Child) -> Element:
        """Return the whole plot, with `marks` over the grid."""
        parts, bottom, right = [], self.height - _BOTTOM, self.width - _RIGHT
        for value, name in self.x_scale.ticks():
            line = self.vertical_line(value, "grid")
            parts += [line, text(self.x(value), bottom + 14, name, "middle")]
        for value, name in self.y_scale.ticks():
            line = tag("path", d=f"M{_LEFT} {self.y(value):.1f}H{right}", class_="grid")
            parts += [line, text(_LEFT - 6, self.y(value) + 4, name, "end")]
        if self.y_scale.is_log:
            title += " (log scale)"
        parts.append(clipped(_LEFT, _TOP - 9, title, self.width // 9, "start", class_="heading"))
        parts.append(text((_LEFT + right) / 2, self.height - 6, x_label, "middle"))
        return svg(self.width, self.height, title, *parts, *marks)
