"""This module finds the series that a model cannot continue, so that they stop no others."""

from collections.abc import Iterator

import numpy as np

from nncli.data.series.examples import known_enough
from nncli.diagnostics import NncliError, Report
from nncli.inference.generation.generated_series import GeneratedSeries
from nncli.recipe.data_options import DataOptions
from nncli.sources.chunks import Array
from nncli.wording import counted, quoted

_MOST_NAMES = 10

Problem = tuple[Array, NncliError]
"""A flag for each series that has the problem, and the error about the first of them."""


def usable_series(generated: GeneratedSeries, options: DataOptions, report: Report) -> Array:
    """Flag the series that can be continued, and warn of the others. Some must be left."""
    is_usable, warnings = np.ones(len(generated), bool), []
    for flags, error in _problems(generated, options):
        rows = generated.rows[flags & is_usable, 0].tolist()
        is_usable &= ~flags
        if not is_usable.any() or options.group is None:
            raise error
        names = [generated.source.column(options.group).cell(row, 0) for row in rows[:_MOST_NAMES]]
        more = f" and {len(rows) - len(names):,} more" if len(rows) > len(names) else ""
        if names:
            warnings.append((f"no forecast for the series {quoted(names)}{more}", error))
    for message, error in warnings:
        (cause,) = error.diagnostics
        report.warn(f"{message}: {cause.message}", help=cause.help)
    return is_usable


def _problems(generated: GeneratedSeries, options: DataOptions) -> Iterator[Problem]:
    needed, series = generated.feedback.context_rows, generated.series
    if (is_short := generated.past < needed).any():
        first = int(is_short.argmax())
        message = (
            f"{generated.describe(first, options.group)} has "
            f"{counted(generated.past[first], 'row')} to continue, but the model needs {needed:,}"
        )
        yield is_short, NncliError(message, help="give it more rows")
    gaps = series.next_gap(generated.positions[:, 0])
    if (crosses := (gaps <= generated.positions[:, -1]) & ~is_short).any():
        gap = series.describe_gap(gaps[crosses][0])
        advice = (
            f"end the series with {counted(needed, 'row')} that have no gap, "
            "and let any rows ahead follow them directly"
        )
        yield crosses, NncliError(f"the rows to continue cross a gap in time: {gap}", help=advice)
    yield from _blanks(generated, options, ~is_short & ~crosses)


def _blanks(generated: GeneratedSeries, options: DataOptions, among: Array) -> Iterator[Problem]:
    """Yield the series whose last window has blanks that its field cannot take."""
    feedback, source = generated.feedback, generated.source
    start = feedback.first_offset - feedback.context_rows
    for field in feedback.inputs:
        end = min(field.options.end, feedback.first_offset)
        rows = generated.rows[:, field.options.offset - start : end - start]
        for name in field.column_names.values():
            blank_rows = field.encoder.blank_rows(source.column(name))
            if blank_rows is None or not rows.size:
                continue
            is_blank, is_masked = blank_rows[rows], options.masks(field.name, is_target=False)
            flags = among & is_blank.any(1)
            if is_masked:
                flags &= ~known_enough((~is_blank).sum(1), rows.shape[1])
            if not flags.any():
                continue
            first = int(flags.argmax())
            if is_masked:
                message = (
                    f"`{name}` is blank in over half of the last {counted(rows.shape[1], 'row')} "
                    f"of {generated.describe(first, options.group)}"
                )
                yield flags, NncliError(message, help="fill them in, or train on a shorter window")
            else:
                place = source.origin.describe(int(rows[first, is_blank[first].argmax()]))
                advice = "fill it in, or train a model that takes blanks: `data.blanks: mask_all`"
                yield flags, NncliError(f"{place}: column `{name}` is blank", help=advice)
