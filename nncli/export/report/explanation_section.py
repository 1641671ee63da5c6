"""This module reports which columns a model relies on, and how they move its prediction."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from nncli.diagnostics import NncliError
from nncli.export.report.axes import Axes, AxisScale, ChoiceScale
from nncli.export.report.markup import clipped, label, note, shortened, svg, tag, text
from nncli.export.report.trained_run import TrainedRun
from nncli.inference.explaining import Effort, Explainer
from nncli.inference.predictor import Predictor

_MIN_ROWS, _BARS, _EFFECTS = 48, 15, 6
_SECONDS_A_FOLD = 0.12  # each fold's model has to be compiled
_SHARE_FOR_PREDICTIONS = 0.25
_STYLES = ("train", "valid", "rate")
_BAR_WIDTH, _BAR_HEIGHT, _LONGEST_NAME = 420, 22, 32


def explanation_section(run: TrainedRun, seconds: float) -> list[Element]:
    """Return the section, made in about `seconds`. It needs held-out rows of a table."""
    if run.split == "train" or not run.summaries:
        return []
    parts = run.parts[: max(1, int(seconds / _SECONDS_A_FOLD))]
    parts = [(Predictor(predictor.saved.uncompiled()), rows) for predictor, rows in parts]
    effort = Effort(seconds * _SHARE_FOR_PREDICTIONS, _MIN_ROWS, _BARS, _EFFECTS)
    try:
        explainer = Explainer(parts, True, effort)
        found = explainer.explain(run.summaries) if explainer.fits_its_time else None
    except NncliError:  # `nncli explain` tells why
        return []
    if not found:
        advice = "Measuring their importance would take too long here, so run nncli explain."
        return [tag("h2", "Columns"), note(advice)]
    scope = (
        f"Importance is the rise in loss when a column is shuffled, on {found['rows']:,} rows of "
        f"the {run.split} split. nncli explain takes more rows where there are more."
    )
    bars = _bars([*found["importance"].items()][:_BARS])
    return [tag("h2", "Columns"), bars, note(scope), *_effects(found["effects"])]


def _bars(importance: Sequence[tuple[str, float]]) -> Element:
    left = 7 * min(_LONGEST_NAME, max(len(label(name)) for name, _ in importance)) + 16
    largest, parts = max(importance[0][1], 1e-300), []
    for index, (name, rise) in enumerate(importance):
        top, width = index * _BAR_HEIGHT, _BAR_WIDTH * max(rise, 0) / largest
        parts += [
            clipped(left - 8, top + 15, label(name), _LONGEST_NAME, "end"),
            tag("rect", x=left, y=top + 3, width=width, height=_BAR_HEIGHT - 6, class_="right"),
            text(left + width + 6, top + 15, f"{rise:z.4f}"),
        ]
    return svg(left + _BAR_WIDTH + 80, len(importance) * _BAR_HEIGHT, "importance", *parts)


def _effects(effects: Mapping[str, Any]) -> Iterator[Element]:
    """Yield a plot for each column, on one scale: of a number, or of the classes that move most."""
    if not effects:
        return
    first = next(iter(effects.values()))["predictions"]
    names = [x for x in first if all(x in effect["predictions"] for effect in effects.values())]
    classes = [x for x in names if "_probability_" in x]
    if classes[:1] != names[:1]:
        names = names[:1]
    elif len(classes) == 2:
        names = classes[1:]
    else:
        names = sorted(classes, key=lambda x: -np.ptp(first[x]))[: len(_STYLES)]
    figures = [y for effect in effects.values() for x in names for y in effect["predictions"][x]]
    if not figures or not np.isfinite(figures).all():
        return
    yield tag("h3", "Effects")
    keys = zip(names, _STYLES, strict=False)
    yield tag("p", *(tag("span", label(name), class_=f"key {style}") for name, style in keys))
    scale = AxisScale.around(figures)
    plots = (_plot(label(column), effect, names, scale) for column, effect in effects.items())
    yield tag("div", *plots, class_="charts")
    yield note("Each point is the mean prediction, with the column set to that value in every row.")


@dataclass(frozen=True)
class _LabelScale(ChoiceScale):
    """A `_LabelScale` is for the vertical axis, where each name has the margin's width."""

    def ticks(self) -> Iterator[tuple[float, str]]:
        return ((index, shortened(name, 8)) for index, name in enumerate(self.names))


def _plot(
    column: str, effect: Mapping[str, Any], names: Sequence[str], scale: AxisScale
) -> Element:
    """Draw numbers and dates along the horizontal axis, and labels down the vertical one."""
    values, kind = effect["values"], effect["kind"]
    if kind == "text" or values == [None]:
        texts = tuple(label(value or "(blank)") for value in values)
        height = max(220, 62 + 14 * len(texts))
        axes = Axes(scale, _LabelScale(len(texts) - 0.5, -0.5, names=texts), 330, height)
        curves = [[(y, at) for at, y in enumerate(effect["predictions"][x])] for x in names]
    else:
        xs = [_year(x) if kind == "date" else x for x in values if x is not None]  # a blank is last
        axes = Axes(AxisScale.around(xs), scale, 330, 220)
        curves = [[*zip(xs, effect["predictions"][name], strict=False)] for name in names]
    marks = []
    for style, curve in zip(_STYLES, curves, strict=False):
        points = axes.points(curve)
        if kind != "text":
            marks.append(tag("path", d="M" + "L".join(points), class_=f"curve {style}"))
        marks.append(tag("path", d="".join(f"M{x}h0" for x in points), class_=f"dots {style}"))
    return axes.draw(column, "year" if kind == "date" else "", *marks)


def _year(date: str) -> float:
    return 1970 + float(np.datetime64(date, "s").astype(np.int64)) / (365.2425 * 86400)
