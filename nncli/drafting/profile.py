"""What a recipe needs to know of a table."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from nncli.data.encoders.base import map_checked
from nncli.diagnostics import NncliError, Report
from nncli.drafting.inputs import Input, Profiler, Role
from nncli.drafting.subjects import Marker, subject_columns
from nncli.drafting.target import Target, Task, profile_target
from nncli.sources.source import Source, find_column

FEWEST_ROWS = 10


@dataclass(frozen=True)
class InitOptions:
    """What the user has settled."""

    target: str
    task: Task | None = None
    exclude: Sequence[str] = ()
    categories: Sequence[str] = ()


@dataclass(frozen=True)
class Profile:
    target: Target
    inputs: list[Input]
    group: str | None

    def having(self, *roles: Role) -> list[Input]:
        return [column for column in self.inputs if column.role in roles]


def profile_table(source: Source, init_options: InitOptions, report: Report) -> Profile:
    def raw_text(name: str) -> str:
        return source.names[find_column(name, source.names, source.name)]

    column = source.column(init_options.target)
    target = profile_target(column, np.arange(len(source)), init_options.task)
    if len(target.rows) < FEWEST_ROWS:
        raise NncliError(
            f"{source.name} has {len(target.rows)} rows with a `{target.name}`, "
            "too few to train on and to test",
            help=f"give at least {FEWEST_ROWS}",
        )
    excluded, as_text = (
        set(map(raw_text, init_options.exclude)),
        set(map(raw_text, init_options.categories)),
    )
    profiler = Profiler(target, report)

    def profile(name: str) -> Input:
        if name in excluded:
            return Input(name, "unused", "as asked")
        try:
            return profiler.profile(source.column(name), as_text=name in as_text)
        except NncliError as error:
            flags = "with `init`, pass `--category COLUMN` or `--exclude COLUMN`"
            raise NncliError.of(
                replace(one, help=f"{one.help}; {flags}") for one in error.diagnostics
            ) from None

    inputs = map_checked(profile, [name for name in source.data_names() if name != target.name])
    others = []
    for column_input in inputs:
        with suppress(NncliError):  # an excluded column may be unreadable
            if column_input.name not in as_text:
                others.append(source.column(column_input.name))
    if subjects := subject_columns(others, target, profiler.sample):
        inputs = _grouped(inputs, subjects, source, target)
    for column_input in inputs:
        if column_input.gives_away:
            report.warn(
                f"column `{column_input.name}` gives the target away: alone, it predicts "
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
    inputs: list[Input], markers: list[Marker], source: Source, target: Target
) -> list[Input]:
    """The first marker becomes the group. It and the other identifiers are no longer inputs."""
    group, column = markers[0], source.column(markers[0].name)
    if fault := column.find(column.labels.values, target.rows, column.labels.blank()):
        raise fault.error(
            "is blank, but it marks subjects whose rows must stay in one split",
            f"fill it in; if it marks no subjects, pass `--category {group.name}`",
        )

    def revised(map_checked: Input) -> Input:
        if map_checked.name == group.name:
            role = map_checked.role if group.is_measured else "group"
            return Input(
                map_checked.name, role, "it marks subjects, so `group` keeps each in one split"
            )
        if all(map_checked.name != marker.name for marker in markers):
            return map_checked
        if map_checked.role in ("text", "codes"):
            return Input(map_checked.name, "unused", f"an identifier, as `{group.name}` is")
        return replace(map_checked, gives_away=False)  # it tells only which subject a row is of

    return list(map(revised, inputs))
