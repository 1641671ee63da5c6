"""This module profiles a table: its target, the role of each other column, and its subjects."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from nncli.data.encoders.base import map_checked
from nncli.diagnostics import NncliError, Report
from nncli.drafting.inputs import InputColumn, Profiler, Role
from nncli.drafting.subjects import SubjectColumn, subject_columns
from nncli.drafting.target import TargetColumn, Task, profile_target
from nncli.sources.source import Source, find_column

FEWEST_ROWS = 10


@dataclass(frozen=True)
class InitOptions:
    """The choices that the user made on the command line of `init`."""

    target: str
    task: Task | None = None
    exclude: Sequence[str] = ()
    categories: Sequence[str] = ()


@dataclass(frozen=True)
class Profile:
    """Everything that a drafted recipe says about a table. `group` names its subject column."""

    target: TargetColumn
    inputs: list[InputColumn]
    group: str | None

    def having(self, *roles: Role) -> list[InputColumn]:
        """Return the columns that have one of these roles."""
        return [column for column in self.inputs if column.role in roles]


def profile_table(source: Source, init_options: InitOptions, report: Report) -> Profile:
    """Choose the task, the role of each column, and the column to group by."""

    def as_in_table(name: str) -> str:
        return source.names[find_column(name, source.names, source.name)]

    column = source.column(init_options.target)
    target = profile_target(column, np.arange(len(source)), init_options.task)
    if len(target.rows) < FEWEST_ROWS:
        raise NncliError(
            f"{source.name} has {len(target.rows)} rows with a `{target.name}`, "
            "too few to train on and to test",
            help=f"give at least {FEWEST_ROWS}",
        )
    excluded = set(map(as_in_table, init_options.exclude))
    as_text = set(map(as_in_table, init_options.categories))
    profiler = Profiler(target, report)

    def profile(name: str) -> InputColumn:
        if name in excluded:
            return InputColumn(name, "unused", "as asked")
        try:
            return profiler.profile(source.column(name), as_text=name in as_text)
        except NncliError as error:
            flags = "with `init`, pass `--category COLUMN` or `--exclude COLUMN`"
            raise NncliError.of(
                replace(one, help=f"{one.help}; {flags}") for one in error.diagnostics
            ) from None

    inputs = map_checked(profile, [name for name in source.data_names() if name != target.name])
    others = []
    for each in inputs:
        with suppress(NncliError):  # an excluded column may be unreadable
            if each.name not in as_text:
                others.append(source.column(each.name))
    if subjects := subject_columns(others, target, profiler.sample):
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
    return Profile(target, inputs, subjects[0].name if subjects else None)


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
