"""This module draws the report's learning curves from the records of `metrics.jsonl`."""

from __future__ import annotations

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


def learning_curves(log: Sequence[Record], kept_step: int | list[int]) -> Iterator[Element]:
    """Yield the section, with separate charts for each stage, as its loss may differ.

    With folds, each has its own lines and its own `kept_step`, which is not marked.
    """
    if not (log := [record for record in log if "train" in record and "step" in record]):
        return
    yield tag("h2", "Learning curves")
    splits = [split for split in _SPLITS if any(split in record for record in log)]
    keys = [tag("span", split, class_=f"key {split}") for split in splits]
    kept = kept_step if isinstance(kept_step, int) and kept_step != log[-1]["step"] else None
    if kept is not None:
        keys.append(tag("span", f"the kept weights, of step {kept_step:,}", class_="key kept"))
    yield tag("p", *keys)
    for stage in dict.fromkeys(record.get("stage") for record in log):
        records = [record for record in log if record.get("stage") == stage]
        if stage:
            yield tag("h3", f"Stage {stage}")
        is_inside = kept is not None and records[0]["step"] <= kept < records[-1]["step"]
        stride = -(-len(records) // _MAX_POINTS)
        folds = [[*group] for _, group in groupby(records, key=lambda record: record.get("fold"))]
        thinned = [[*fold[:-1:stride], fold[-1]] for fold in folds]
        yield tag("div", *_charts(thinned, kept if is_inside else None), class_="charts")
    advice = " For more points, set train.evaluate_every." if len(log) < _FEW_POINTS else ""
    yield note(f"Training scores are running means of the epoch, with any dropout active.{advice}")


def _charts(folds: Sequence[Sequence[Record]], marked: int | None) -> Iterator[Element]:
    """Yield a chart for each metric and the learning rate. `marked` is a step to draw a line at."""

    def curve(records: Sequence[Record], split: str | None, name: str) -> Curve:
        pairs = ((x["step"], (x.get(split, {}) if split else x).get(name)) for x in records)
        return [(step, y) for step, y in pairs if y is not None and abs(y) < 1e300]

    names = dict.fromkeys(name for split in _SPLITS for name in folds[0][0].get(split, ()))
    for name in list(names)[:_MAX_CHARTS]:
        curves = [(split, curve(records, split, name)) for split in _SPLITS for records in folds]
        if any(points for _, points in curves):
            yield _chart(name, curves, marked)
    rates = [("rate", curve(records, None, "lr")) for records in folds]
    if len({rate for _, points in rates for _, rate in points}) > 1:
        yield _chart("learning rate", rates, marked)


def _chart(title: str, curves: Sequence[tuple[str, Curve]], marked: int | None) -> Element:
    """Draw one chart. Each of `curves` comes with the CSS class of its line."""
    steps, scores = zip(*(point for _, curve in curves for point in curve), strict=True)
    y_scale = AxisScale.around(scores, may_be_log=curves[0][0] != "rate")
    axes = Axes(AxisScale.around(steps, min_step=1), y_scale, 330, 220)
    marks = [] if marked is None else [axes.vertical_line(marked, "kept")]
    for style, curve in curves:
        if points := axes.points(curve):
            marks.append(tag("path", d="M" + "L".join(points), class_=f"curve {style}"))
        if 0 < len(points) <= _MAX_DOTS:
            dots = "".join(f"M{point}h0" for point in points)
            marks.append(tag("path", d=dots, class_=f"dots {style}"))
    return axes.draw(title, "step", *marks)
