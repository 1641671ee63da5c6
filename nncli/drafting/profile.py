"""This module profiles a table: its target, the role of each other column, and its subjects."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from nncli.data.encoders.base import map_checked
from nncli.data.encoders.text_feature import MOST_EMBEDDED_LABELS
from nncli.data.statistics import extremes
from nncli.diagnostics import NncliError, Report
from nncli.drafting.subjects import SubjectColumn, subject_columns
from nncli.drafting.target import DETERMINES, TargetColumn, Task, profile_target
from nncli.sources import large
from nncli.sources.chunks import Array, any_row
from nncli.sources.columns.column import Column
from nncli.sources.columns.list_column import ListColumn
from nncli.sources.progress import activity
from nncli.sources.source import Source

Role = Literal["number", "date", "text", "codes", "prose", "group", "unused"]
"""`text` and `codes` are labels; codes look like numbers. `prose` becomes tokens."""

_FEWEST_ROWS = 20  # below this, values that all differ prove nothing
_FEWEST_TO_TRAIN = 10
_PROSE_WORDS, _PHRASE_WORDS = 5, 2
_MOST_NAMES = 8
_ROLES = {"number": "numbers", "date": "dates", "text": "text", "codes": "codes", "prose": "prose"}
_IDENTIFIER = re.compile(
    r"(?i:(?:^|[\W_])(?:id|uu?id|guid|key|idx|index|no|nr|number|row|serial)\.?$|^id[\W_]|^#$)"
    r"|[a-z](?:Id|ID|No|Key|Number)$"
)
_CODE = re.compile(r"(?i:(?:^|[\W_])(?:id|code|zip|zipcode|postcode)$)|[a-z](?:Id|ID|Code)$")


@dataclass(frozen=True)
class InputColumn:
    """An `InputColumn` holds one column, and the role that it gets in the recipe."""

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

    def __init__(
        self, target: TargetColumn, report: Report, finds_identifiers: bool = True
    ) -> None:
        """Without `finds_identifiers`, numbers stay numbers, and no text is too varied to use."""
        self._target, self._rows, self._report = target, target.rows, report
        self._finds_identifiers = finds_identifiers

    def profile(self, column: Column, *, as_text: bool) -> InputColumn:
        """Choose a column's role. With `as_text`, its numbers and dates are read as labels."""
        if isinstance(column, ListColumn):
            return _unused(column, "its lists differ in length, so it needs a field of its own")
        kind = "text" if as_text else column.feature_kind(self._rows)
        if column.row_shape:
            return InputColumn(column.name, kind)
        if kind == "text":
            return self._text(column, "as asked" if as_text else "")
        if kind == "number" and column.has_leading_zeros(self._target.sample):
            return self._text(column, "its numbers have leading zeros")
        values = column.values(kind, self._rows)
        (low,), (high,), has_blanks = extremes(values, self._rows)
        if np.isnan(low):
            return _unused(column, "it is empty")
        if low == high and has_blanks:  # the mean would fill its blanks with that value
            return self._text(column, "it has one value, and blanks")
        if low == high:
            return _unused(column, "it is constant")
        strength = self._target.association(values, keys_are_ordered=True)
        is_whole = kind == "number" and not any_row(values, self._rows, lambda x: x > np.floor(x))
        if is_whole and self._finds_identifiers and not column.notation(kind).unit:
            filled = large.take(values, self._rows)
            filled = filled[~np.isnan(filled)]
            if _is_identifier(column.name, filled, strength):
                return _unused(column, "an identifier: its numbers hardly repeat")
            if _CODE.search(column.name):
                return self._text(column, "it is named as a code")
        return self._used(column, kind, strength)

    def _text(self, column: Column, why_codes: str) -> InputColumn:
        """Choose the role of a column of labels. `why_codes` is set if they look like numbers."""
        if column.is_varied:
            return self._varied_text(column, why_codes, "it has too many different values")
        labels = column.labels
        counts = labels.count(self._rows)[~labels.is_blank]
        distinct, filled = np.count_nonzero(counts), counts.sum()
        if distinct == 0 or (distinct == 1 and filled == len(self._rows)):
            return _unused(column, "it is constant" if filled else "it is empty")
        codes = labels.indices(labels.values)
        is_varied = filled >= _FEWEST_ROWS and distinct > filled / 2
        is_named = distinct == len(self._rows) and _IDENTIFIER.search(column.name)
        if not (is_varied or is_named or distinct > MOST_EMBEDDED_LABELS):
            strength = self._target.association(codes, keys_are_ordered=False)
            return self._used(column, "codes" if why_codes else "text", strength, why_codes)
        variety = f"{distinct:,} different values in {filled:,} rows"
        reason = f"an identifier: {variety}" if is_varied or is_named else f"{variety} are too many"
        return self._varied_text(column, why_codes, reason)

    def _varied_text(self, column: Column, why_codes: str, why_unused: str) -> InputColumn:
        """Choose the role of a column whose texts are too varied to be labels."""
        counts = (len(text.split()) for text in column.texts(self._target.sample))
        words = list(filter(None, counts)) or [0]
        if np.mean(words) >= (_PROSE_WORDS if self._finds_identifiers else _PHRASE_WORDS):
            length = int(min(1.3 * np.quantile(words, 0.98), 256))  # punctuation makes tokens too
            return InputColumn(column.name, "prose", words=length)
        if not self._finds_identifiers:
            return InputColumn(column.name, "codes" if why_codes else "text", why_codes)
        if not why_codes and (share := column.numeric_share(self._rows)) > 0.5:
            self._report.warn(
                f"column `{column.name}` is left out, though {share:.0%} of it looks like numbers",
                help="make every cell a plain number, or list markers of blanks in `data.missing`",
            )
            return _unused(column, "it mixes numbers and text")
        return _unused(column, why_unused)

    def _used(self, column: Column, role: Role, strength: float, reason: str = "") -> InputColumn:
        return InputColumn(column.name, role, reason, strength > DETERMINES[self._target.task])


def _unused(column: Column, reason: str) -> InputColumn:
    return InputColumn(column.name, "unused", reason)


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


@dataclass(frozen=True)
class InitOptions:
    """`InitOptions` holds the choices that the user made on the command line of `init`."""

    target: str = ""
    """It may be empty for a `model` that learns running text, chats or a folder's classes."""
    task: Task | None = None
    exclude: Sequence[str] = ()
    categories: Sequence[str] = ()
    test: Path | None = None
    """A table of test rows."""
    time: str | None = None
    """For a forecaster, the column of times."""
    group: str | None = None
    """For a forecaster, the column that marks each series."""
    horizon: int | None = None
    """For a forecaster, how many steps ahead it predicts."""
    model: str | None = None
    """The pretrained model to start from: `hf://owner/name[@revision]`, or a folder."""

    @property
    def is_forecast(self) -> bool:
        return (self.time, self.group, self.horizon) != (None, None, None)


@dataclass(frozen=True)
class Profile:
    """A `Profile` holds all that a draft says about a table. `group` names its subject column."""

    target: TargetColumn
    inputs: list[InputColumn]
    group: str | None
    units: int
    """The number of groups, or else of rows."""

    def having(self, *roles: Role) -> list[InputColumn]:
        """Return the columns that have one of these roles."""
        return [column for column in self.inputs if column.role in roles]

    @property
    def features(self) -> list[InputColumn]:
        """The columns of the `features` field."""
        return self.having("number", "date", "text", "codes")

    def summary(self) -> Iterator[str]:
        """Yield lines for the user: the task, and the columns grouped by how they are used."""
        target = self.target
        classes = f" into {target.classes}" if target.has_classes else ""
        other = "regression" if target.has_classes else "classification"
        advice = f" For {other}, add `--task {other}`." if target.is_guess else ""
        rows = f"{len(target.rows):,} rows"
        yield f"{target.task.capitalize()} of `{target.name}`{classes}, from {rows}.{advice}"
        groups: dict[tuple[str, str], list[str]] = {}
        for column in sorted(self.inputs, key=lambda column: column.role == "unused"):
            role = _ROLES.get(column.role, "left out")
            groups.setdefault((role, column.reason), []).append(column.name)
        for (role, reason), names in groups.items():
            more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
            why = f" ({reason})" if reason else ""
            yield f"  {role:9} {', '.join(names[:_MOST_NAMES])}{more}{why}"


def check_enough_rows(source: Source, target: str, rows: int) -> None:
    if rows < _FEWEST_TO_TRAIN:
        raise NncliError(
            f"{source.name} has {rows} rows with a `{target}`, too few to train on and to test",
            help=f"give at least {_FEWEST_TO_TRAIN}",
        )


def profile_table(source: Source, init_options: InitOptions, report: Report) -> Profile:
    """Choose the task, the role of each column, and the column to group by."""
    column = source.column(init_options.target)
    target = profile_target(column, large.arange(len(source)), init_options.task)
    check_enough_rows(source, target.name, len(target.rows))
    excluded = set(map(source.spelling, init_options.exclude))
    as_text = set(map(source.spelling, init_options.categories))
    profiler = Profiler(target, report)

    def profile(name: str) -> InputColumn:
        if name in excluded:
            return InputColumn(name, "unused", "as asked")
        try:
            with activity(f"examining column `{name}`"):
                return profiler.profile(source.column(name), as_text=name in as_text)
        except NncliError as error:
            flags = "with `init`, pass `--category COLUMN` or `--exclude COLUMN`"
            advised = (replace(one, help=f"{one.help}; {flags}") for one in error.diagnostics)
            raise NncliError.of(advised) from None

    inputs = map_checked(profile, [name for name in source.data_names() if name != target.name])
    others = []
    for each in inputs:
        with suppress(NncliError):  # an excluded column may be unreadable
            if each.name not in as_text:
                others.append(source.column(each.name))
    if subjects := subject_columns(others, target):
        inputs = _grouped(inputs, subjects, source, target)
    for each in inputs:
        if each.gives_away:
            report.warn(
                f"column `{each.name}` gives the target away: alone, it predicts "
                f"`{target.name}` almost perfectly",
                help="if it won't be known when you predict, add it to `exclude`",
            )
    if all(column.role in ("group", "unused") for column in inputs):
        causes = "; ".join(f"`{column.name}`: {column.reason}" for column in inputs[:5])
        raise NncliError(
            f"{source.name} has no column to predict `{target.name}` from",
            help=causes or "check `data.separator`: the table has one column",
        )
    if not subjects:
        return Profile(target, inputs, None, len(target.rows))
    groups = source.column(subjects[0].name).labels.seen(target.rows)
    return Profile(target, inputs, subjects[0].name, len(groups))


def _grouped(
    inputs: list[InputColumn], subjects: list[SubjectColumn], source: Source, target: TargetColumn
) -> list[InputColumn]:
    """Make the first subject column the group, and drop the other identifiers from the inputs."""
    group, column = subjects[0], source.column(subjects[0].name)
    if cell := column.find(column.labels.values, target.rows, column.labels.blank()):
        raise cell.error(
            "is blank, but it marks subjects whose rows must stay in one split",
            f"fill it in; if it marks no subjects, pass `--category {group.name}`",
        )

    names = {each.name for each in subjects}

    def revised(old: InputColumn) -> InputColumn:
        if old.name == group.name:
            reason = "it marks subjects, so `group` keeps each in one split"
            return InputColumn(old.name, old.role if group.is_measured else "group", reason)
        if old.name not in names:
            return old
        if old.role in ("text", "codes"):
            return InputColumn(old.name, "unused", f"an identifier, as `{group.name}` is")
        return replace(old, gives_away=False)  # it predicts only by identifying the subject

    return list(map(revised, inputs))
