"""This module defines what a model file keeps for intervals and explanations.

The attribute names are stored keys, so they must never change. None of them holds a row of data.
"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ScaleTerm:
    """A `ScaleTerm` is a piecewise-linear function that adds to the log of an error's scale."""

    tensor: str | None
    """The encoded input that it reads, or None for the prediction."""
    element: int
    knots: tuple[float, ...]
    values: tuple[float, ...]


@dataclass(frozen=True)
class Calibration:
    """A `Calibration` describes the errors of one number target on held-out rows."""

    scales: tuple[tuple[ScaleTerm, ...], ...]
    """The terms for each element of a source row, or one set that all elements share."""
    quantiles: tuple[tuple[float, ...], ...]
    """For each element of the target, the quantiles of its errors, each divided by its scale."""
    counts: tuple[int, ...]
    """For each element, the number of errors behind those quantiles."""
    is_nonnegative: tuple[bool, ...]
    """For each of `scales`, whether no held-out value was below zero."""


@dataclass(frozen=True)
class ColumnSummary:
    """A `ColumnSummary` has typical values of one input column, and the share of rows of each."""

    kind: Literal["number", "date", "text"]
    numbers: tuple[float | None, ...]
    """The values as numbers or as days since 1970, with None for a blank."""
    labels: tuple[str, ...]
    """The same values as text, if a field reads the column as labels."""
    shares: tuple[float, ...]
