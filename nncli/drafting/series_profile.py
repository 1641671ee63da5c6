"""This module profiles a table of time series, and chooses a forecaster's window and splits."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from nncli.data.series.examples import Series, as_series
from nncli.data.series.time_step import TimeStep, find_step
from nncli.diagnostics import NncliError, Report
from nncli.drafting.profile import InitOptions
from nncli.drafting.seasons import choose_season
from nncli.recipe.data_options import DataOptions
from nncli.recipe.field_options import NumberOptions
from nncli.sources import large
from nncli.sources.chunks import Array
from nncli.sources.source import Source
from nncli.wording import counted

_HELD_OUT_SHARE = 0.15
_FEWEST_EXAMPLES = 4  # in a typical series' training rows
_SHORTEST_WINDOW, _USUAL_WINDOW, _LONGEST_WINDOW = 4, 48, 720
_LONGEST_SEASON = 1440  # a day of minutes
_MOST_NAMES = 8


@dataclass(frozen=True)
class SeriesProfile:
    """A `SeriesProfile` holds all that the draft of a forecaster says about a table."""

    target: str
    time: str
    group: str | None
    horizon: int
    sizes: Array
    """The rows of each series."""
    step: TimeStep | None
    season: int
    window: int
    held_out: int
    """The rows of each series that validate. As many test."""
    min_scale: float
    """A spread that is small for any of the series, which a constant window is divided by."""
    needs_float64: bool
    """Whether float32 would round away the changes of a series."""
    unused: list[str]

    @property
    def examples(self) -> int:
        """The number of training examples, if no blank or gap removes any."""
        needed = 2 * self.held_out + self.window + self.horizon
        return int(np.maximum(self.sizes - needed + 1, 0).sum())

    def summary(self) -> Iterator[str]:
        """Yield lines for the user."""
        series = f" in {len(self.sizes):,} series" if self.group else ""
        ahead, rows = counted(self.horizon, "step"), counted(self.sizes.sum(), "row")
        yield f"Forecast of `{self.target}`, {ahead} ahead, from {rows}{series}."
        yield f"  step      {self.step.name if self.step else 'irregular'}"
        yield f"  season    {counted(self.season, 'step') if self.season > 1 else 'none'}"
        yield f"  window    {counted(self.window, 'step')}"
        if names := self.unused:
            more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
            yield f"  left out  {', '.join(names[:_MOST_NAMES])}{more} (their future is unknown)"


def profile_series(
    source: Source, init_options: InitOptions, reading: DataOptions, report: Report
) -> SeriesProfile:
    """Find the series, their time step and their season. `reading` says how to read the table."""
    time, horizon = _time_and_horizon(init_options)
    column, time = source.column(init_options.target), source.column(time).name
    group = init_options.group and source.column(init_options.group).name
    named = list(filter(None, [column.name, time, group]))
    if len(set(named)) < len(named):
        raise NncliError("`--target`, `--time` and `--group` must name different columns")
    rows = large.arange(len(source))
    if column.row_shape or column.kind(rows) == "date":
        message = f"column `{column.name}` does not hold one number in each row"
        raise NncliError(message, help="name another `--target`, or write a recipe by hand")
    series = _sorted_series(source, reading, time, group)
    values = column.values("number", rows).astype(np.float64)
    if cell := column.find(values, rows, np.isinf):
        raise cell.error("is infinite", "correct it or leave it blank")
    step = _checked_step(series, report)

    size = int(np.quantile(series.sizes, 0.5, method="higher"))
    needed = 3 * horizon + _SHORTEST_WINDOW + _FEWEST_EXAMPLES - 1
    if size < needed:
        holder = f"a typical series of {source.name}" if group else source.name
        most = (size - needed) // 3 + horizon
        raise NncliError(
            f"{holder} has {counted(size, 'row')}, but a horizon of {horizon:,} needs "
            f"{needed:,} to train, validate and test",
            help=f"give `--horizon {most}` or less" if most > 0 else "give more rows",
        )
    held_out = max(horizon, min(round(_HELD_OUT_SHARE * size), horizon + (size - needed) // 4))
    values, varying, moments = large.take(values, series.rows), [], []
    for start, count in zip(series.starts, series.sizes, strict=True):
        training = values[span := slice(start, start + max(count - 2 * held_out, 0))]
        if len(filled := training[~np.isnan(training)]) and filled.max() > filled.min():
            varying.append(span)
            moments.append((filled.std(), filled.mean()))
    if not varying:
        raise NncliError(
            f"column `{column.name}` never varies in the training rows of a series, "
            "so there is nothing to learn",
            help="name another `--target`",
        )
    spreads, levels = np.transpose(moments)
    room = size - 2 * held_out - horizon - _FEWEST_EXAMPLES + 1  # the longest window that fits
    is_calendar = step and series.times and (step.seasons or series.times.day)
    calendar = step.seasons if step and is_calendar else None
    season = _season((values[span] for span in varying), calendar, room, report)
    return SeriesProfile(
        *(column.name, time, group, horizon, series.sizes, step, season),
        window=_window(season, horizon, room),
        held_out=held_out,
        min_scale=float(f"{0.01 * np.quantile(spreads, 0.05):.0e}"),
        needs_float64=bool(np.any(spreads < 1e-4 * np.abs(levels)) or spreads.max() > 1e15),
        unused=[name for name in source.data_names() if name not in named],
    )


def _season(series: Iterable[Array], calendar: list[int] | None, room: int, report: Report) -> int:
    """Choose a season that fits `room` twice, or else the calendar's shortest if it fits once."""
    season = choose_season(series, calendar, min(room // 2, _LONGEST_SEASON))
    if season > 1 or not calendar or calendar[0] > _LONGEST_SEASON:
        return season
    if calendar[0] <= room:
        return calendar[0]
    report.warn(
        f"the series is too short for its season of {calendar[0]:,} steps, so the model has none",
        help="give more rows, or a shorter `--horizon`",
    )
    return 1


def _time_and_horizon(options: InitOptions) -> tuple[str, int]:
    """Check that the options are those of a forecaster."""
    if options.time is None or options.horizon is None:
        advice = "give `--time COLUMN --horizon N`, and `--group COLUMN` for several series"
        raise NncliError("a forecaster needs both `--time` and `--horizon`", help=advice)
    if options.horizon < 1:
        raise NncliError(f"cannot forecast {options.horizon} steps", help="give 1 or more")
    if options.test:
        advice = "add its rows to the table, whose latest rows are the test"
        raise NncliError("a forecaster takes no `--test` file", help=advice)
    if options.task == "classification" or options.categories:
        advice = "remove `--task` and `--category`, or write a recipe by hand"
        raise NncliError("a drafted forecaster reads and predicts only numbers", help=advice)
    return options.time, options.horizon


def _sorted_series(source: Source, reading: DataOptions, time: str, group: str | None) -> Series:
    """Sort the rows, and check their times as for any window."""
    fields = {"past": NumberOptions.model_construct(window=2)}
    options = reading.model_copy(update={"order": time, "group": group, "fields": fields})
    (series,) = as_series(source, {"train": large.arange(len(source))}, options, found := Report())
    for error in found.errors:
        flags = "with `init`, `--time` sets `order` and `--group` sets `group`"
        raise NncliError(error.message, help=f"{error.help}; {flags}")
    return series


def _checked_step(series: Series, report: Report) -> TimeStep | None:
    """Return the time step, and warn of rows that are not one step apart."""
    assert series.times and series.order
    step, uneven = find_step(series.times, series.starts)
    if step is None:
        report.warn(
            f"the times in `{series.order.name}` have no regular step, so forecasts get none",
            help="the model counts rows, so give it one for each hour, day or the like",
        )
    elif len(uneven):
        report.warn(
            f"the step is {step.name}, except at {counted(len(uneven), 'row')}: "
            f"{series.describe_gap(uneven[0])}",
            help="the model counts rows, so a missing or repeated one shifts the season; "
            "give each time one row, with a blank where the value is unknown",
        )
    return step


def _window(season: int, horizon: int, room: int) -> int:
    """Return whole seasons, two if they fit, which leave about half of `room` to slide over."""
    wanted = min(max(4 * season, 3 * horizon, _USUAL_WINDOW), _LONGEST_WINDOW, room // 2)
    return max(min(2, room // season), max(wanted, _SHORTEST_WINDOW) // season) * season
