"""This module draws the report's learning curves from the records of `metrics.jsonl`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any
from xml.etree.ElementTree import Element

from nncli.export.report.axes import Axes, AxisScale
from nncli.export.report.markup import note, tag

Record = Mapping[str, Any]
Curve = list[tuple[float, float]]

_SPLITS = ("train", "valid")
_FEW_POINTS, _MAX_POINTS = 4, 300
_MAX_CHARTS = 12  # of a stage
_MAX_DOTS = 20


def learning_curves(log: Sequence[Record], kept_step: int) -> Iterator[Element]:
    """Yield the section, with separate charts for each stage, as its loss may differ."""
    if not (log := [record for record in log if "train" in record and "step" in record]):
        return
    yield tag("h2", "Learning curves")
    splits = [split for split in _SPLITS if any(split in record for record in log)]
    keys = [tag("span", split, class_=f"key {split}") for split in splits]
    if kept_step != log[-1]["step"]:
        keys.append(tag("span", f"the kept weights, of step {kept_step:,}", class_="key kept"))
    yield tag("p", *keys)
    for stage, group in groupby(log, key=lambda record: record.get("stage")):
        records = list(group)
        if stage:
            yield tag("h3", f"Stage {stage}")
        marked = kept_step if records[0]["step"] <= kept_step < records[-1]["step"] else None
        stride = -(-len(records) // _MAX_POINTS)
        yield tag("div", *_charts([*records[:-1:stride], records[-1]], marked), class_="charts")
    advice = " For more points, set train.evaluate_every." if len(log) < _FEW_POINTS else ""
    yield note(f"Training scores are running means of the epoch, with any dropout active.{advice}")


def _charts(records: Sequence[Record], marked: int | None) -> Iterator[Element]:
    """Yield a chart for each metric and the learning rate. `marked` is a step to draw a line at."""

    def curve(scores: Sequence[float | None]) -> Curve:
        pairs = zip(records, scores, strict=True)
        return [(each["step"], y) for each, y in pairs if y is not None and abs(y) < 1e300]

    names = dict.fromkeys(name for split in _SPLITS for name in records[0].get(split, ()))
    for name in list(names)[:_MAX_CHARTS]:
        curves = {s: curve([each.get(s, {}).get(name) for each in records]) for s in _SPLITS}
        if any(curves.values()):
            yield _chart(name, curves, marked)
    rates = curve([each.get("lr", math.nan) for each in records])
    if len({rate for _, rate in rates}) > 1:
        yield _chart("learning rate", {"rate": rates}, marked)


def _chart(title: str, curves: Mapping[str, Curve], marked: int | None) -> Element:
    """Draw one chart. Each key of `curves` is the CSS class of its line."""
    steps, scores = zip(*(point for curve in curves.values() for point in curve), strict=True)
    y_scale = AxisScale.around(scores, may_be_log="rate" not in curves)
    axes = Axes(AxisScale.around(steps, min_step=1), y_scale, 330, 220)
    marks = [] if marked is None else [axes.vertical_line(marked, "kept")]
    for style, curve in curves.items():
        if points := axes.points(curve):
            marks.append(tag("path", d="M" + "L".join(points), class_=f"curve {style}"))
        if 0 < len(points) <= _MAX_DOTS:
            dots = "".join(f"M{point}h0" for point in points)
            marks.append(tag("path", d=dots, class_=f"dots {style}"))
    return axes.draw(title, "step", *marks)
