"""This module draws a calibration curve: how often a predicted probability comes true."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

import numpy as np

from nncli.export.report.axes import Axes, AxisScale
from nncli.export.report.markup import label, note, tag
from nncli.ir.types import Array

_MAX_BINS, _MIN_ROWS_A_BIN = 10, 15


def calibration_points(probabilities: Array, outcomes: Array) -> list[tuple[float, float]]:
    """Return the mean probability and the share of true `outcomes`, in bins of equal size."""
    count = min(_MAX_BINS, len(probabilities) // _MIN_ROWS_A_BIN)
    bins = np.array_split(probabilities.argsort(kind="stable"), count) if count > 1 else []
    return [(float(probabilities[rows].mean()), float(outcomes[rows].mean())) for rows in bins]


def calibration_curve(
    labels: Sequence[str], actual: Array, predicted: Array, confidence: Array
) -> Iterator[Element]:
    """Yield the curve of the second of two classes, or else that of the predicted class."""
    subject, outcomes = "the predicted class", actual == predicted
    if len(labels) == 2:
        subject, outcomes = label(labels[1]), actual == 1
        confidence = np.where(predicted == 1, confidence, 1 - confidence)
    if not (pairs := calibration_points(confidence, outcomes)):
        return
    scale = AxisScale.around([0, 1])
    axes = Axes(scale, scale, 360, 340)
    points = axes.points(pairs)
    marks = (
        tag("path", d="M" + "L".join(axes.points([(0, 0), (1, 1)])), class_="kept"),
        tag("path", d="M" + "L".join(points), class_="curve right"),
        tag("path", d="".join(f"M{point}h0" for point in points), class_="dots right"),
    )
    yield tag("h3", "Calibration")
    yield axes.draw("observed share", "predicted probability", *marks)
    yield note(
        f"The probability of {subject}, against how often it was the actual one. Each point has "
        f"about {len(actual) // len(pairs):,} predictions. Exact probabilities lie on the line."
    )
