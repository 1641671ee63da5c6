"""This module decides how a drafted recipe uses each column other than the target."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from nncli.data.encoders.features import MOST_LABELS
from nncli.diagnostics import Report
from nncli.drafting.association import DETERMINES, association
from nncli.drafting.target import TargetColumn
from nncli.sources.chunks import Array
from nncli.sources.columns.column import Column

Role = Literal["number", "date", "text", "codes", "prose", "group", "unused"]
"""`text` and `codes` are one-hot labels; codes look like numbers. `prose` becomes tokens."""

_SAMPLE_ROWS = 20_000
_FEWEST_ROWS = 20  # below this, values that all differ prove nothing
_PROSE_WORDS = 5
_IDENTIFIER = re.compile(
    r"(?i:(?:^|[\W_])(?:id|uu?id|guid|key|idx|index|no|nr|number|row|serial)\.?$|^id[\W_]|^#$)"
    r"|[a-z](?:Id|ID|No|Key|Number)$"
)
_CODE = re.compile(r"(?i:(?:^|[\W_])(?:id|code|zip|zipcode|postcode)$)|[a-z](?:Id|ID|Code)$")


@dataclass(frozen=True)
class InputColumn:
    """One column, and the role that it gets in the recipe."""

    name: str
    role: Role
    reason: str = ""
    """Why the column is unused, or is read as codes."""
    gives_away: bool = False
    """Whether the column alone predicts the target almost perfectly."""
    words: int = 0
    """For prose, a length in tokens that holds nearly every text."""


class Profiler:
    """A `Profiler` examines columns one at a time, on the rows that have a target."""

    def __init__(self, target: TargetColumn, report: Report) -> None:
        self._target, self._rows, self._report = target, target.rows, report
        shuffled = np.random.default_rng(list(b"profile")).permutation(target.rows)
        self.sample = shuffled[:_SAMPLE_ROWS]

    def profile(self, column: Column, *, as_text: bool) -> InputColumn:
        """Choose a column's role. With `as_text`, its numbers and dates are read as labels."""
        kind = "text" if as_text else column.feature_kind(self._rows)
        if column.row_shape:
            return InputColumn(column.name, kind)
        if kind == "text":
            return self._text(column, "as asked" if as_text else "")
        if kind == "number" and column.has_leading_zeros(self.sample):
            return self._text(column, "its numbers have leading zeros")
        values = column.values(kind, self._rows)
        filled = values[self._rows]
        filled = filled[~np.isnan(filled)]
        if not len(filled) or filled.min() == filled.max():
            if 0 < len(filled) < len(self._rows):  # the mean would fill its blanks with that value
                return self._text(column, "it has one value, and blanks")
            return self._constant(column, len(filled))
        strength = self._association(values, keys_are_ordered=True)
        is_whole = kind == "number" and np.array_equal(filled, filled.round())
        if is_whole and not column.notation(kind).unit:
            if _is_identifier(column.name, filled, strength):
                return InputColumn(
                    column.name, "unused", "an identifier: its numbers hardly repeat"
                )
            if _CODE.search(column.name):
                return self._text(column, "it is named as a code")
        return self._used(column, kind, strength)

    def _constant(self, column: Column, filled: int) -> InputColumn:
        return InputColumn(column.name, "unused", "it is constant" if filled else "it is empty")

    def _text(self, column: Column, why_codes: str) -> InputColumn:
        """Choose the role of a column of labels. `why_codes` is set if they look like numbers."""
        labels = column.labels
        counts = labels.count(self._rows)[~labels.is_blank]
        distinct, filled = np.count_nonzero(counts), counts.sum()
        if distinct == 0 or (distinct == 1 and filled == len(self._rows)):
            return self._constant(column, filled)
        codes = labels.indices(labels.values)
        is_varied = filled >= _FEWEST_ROWS and distinct > filled / 2
        is_named = distinct == len(self._rows) and _IDENTIFIER.search(column.name)
        if not (is_varied or is_named or distinct > MOST_LABELS):
            strength = self._association(codes, keys_are_ordered=False)
            return self._used(column, "codes" if why_codes else "text", strength, why_codes)

        texts = filter(None, (labels.texts[code] for code in codes[self.sample].tolist()))
        words = [len(text.split()) for text in texts] or [0]
        if np.mean(words) >= _PROSE_WORDS:  # punctuation makes tokens too
            return InputColumn(
                column.name, "prose", words=int(min(1.3 * np.quantile(words, 0.98), 256))
            )
        if not why_codes and (share := column.numeric_share(self._rows)) > 0.5:
            self._report.warn(
                f"column `{column.name}` is left out, though {share:.0%} of it looks like numbers",
                help="make every cell a plain number or a blank",
            )
            return InputColumn(column.name, "unused", "it mixes numbers and text")
        variety = f"{distinct:,} different values in {filled:,} rows"
        if is_varied or is_named:
            return InputColumn(column.name, "unused", f"an identifier: {variety}")
        return InputColumn(column.name, "unused", f"{variety} are too many, but for an `embedding`")

    def _association(self, keys: Array, *, keys_are_ordered: bool) -> float:
        return association(
            keys[self.sample],
            self._target.values[self.sample],
            keys_are_ordered=keys_are_ordered,
            classes=self._target.task == "classification",
        )

    def _used(self, column: Column, role: Role, strength: float, reason: str = "") -> InputColumn:
        return InputColumn(column.name, role, reason, strength > DETERMINES[self._target.task])


def _is_identifier(name: str, whole_numbers: Array, strength: float) -> bool:
    """Return whether whole numbers only identify their rows. `strength` is their association."""
    count = len(whole_numbers)
    ordered = np.sort(whole_numbers)
    distinct = 1 + np.count_nonzero(np.diff(ordered))
    if _IDENTIFIER.search(name) and distinct > 0.95 * count:
        return True
    if distinct < count or count < _FEWEST_ROWS:
        return False
    # A quantity would repeat within so narrow a range. A long number may be either.
    is_counter = ordered[-1] - ordered[0] < 1.5 * count
    return bool(is_counter or (ordered[0] >= 1e7 and strength < 0.1))
