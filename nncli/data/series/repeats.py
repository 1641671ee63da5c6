"""This module refuses a series whose times repeat, as they do where a file holds several series.

A sliding window would mix the rows of those series. A few ties among events are accepted.
"""

from contextlib import suppress

import numpy as np

from nncli.data.series.ordering import group_codes
from nncli.diagnostics import NncliError
from nncli.recipe.data_options import DataOptions
from nncli.sources.chunks import Array
from nncli.sources.source import Source

_SPARSEST_SERIES = 100
"""The widest spacing of ties that suggests a second series. Clock changes make ties once a year."""


def check_repeats(
    source: Source, options: DataOptions, rows: Array, groups: Array, times: Array
) -> None:
    """Raise an error if half the rows share their time, or if shared times recur evenly.

    `rows` are sorted by group and then by time. `groups` and `times` have an element for each.
    """
    repeats = np.append(False, (times[1:] == times[:-1]) & (np.diff(groups) == 0))
    if np.count_nonzero(repeats) < 2:
        return
    firsts = np.flatnonzero(~repeats)
    sizes = np.diff(firsts, append=len(rows))
    is_shared = sizes > 1
    is_suspect = _recurring(is_shared, groups[firsts])
    shared = sizes[is_shared].sum()
    if shared == len(rows) or (2 * shared >= len(rows) and is_shared.sum() > 2):
        is_suspect = is_shared
    if not is_suspect.any():
        return
    assert options.order is not None
    first = int(firsts[is_suspect.argmax()])
    row = int(rows[first + 1])
    help = "name the column that marks each series in `data.group`"
    if likely := _likely_group(source, rows, repeats):
        help = f"if each `{likely}` is a series of its own, set `group: {likely}` in `data`"
        if options.group is not None:
            help = f"set `data.group` to a column that joins `{options.group}` and `{likely}`"
    raise NncliError(
        f"{shared:,} of the {len(rows):,} rows of {source.name} share their `{options.order}` "
        f"with another row of the series, as {source.origin.describe(row)} does "
        f"(`{source.column(options.order).cell(row, 0)}`), so they have no order in time",
        help=f"{help}; otherwise keep one row for each time, or order by a finer column",
    )


def _recurring(is_shared: Array, groups: Array) -> Array:
    """Flag the shared times that end a long, evenly spaced streak of them, which is not chance.

    Both arguments have an element for each distinct time. A second daily series shares every
    date, and a weekly one every seventh.
    """
    shared = np.flatnonzero(is_shared)
    steps = np.diff(shared, prepend=shared[0])
    is_even = (np.abs(np.diff(steps, prepend=0)) <= steps / 4) & (steps <= _SPARSEST_SERIES)
    is_even &= np.diff(groups[shared], prepend=-1) == 0
    numbers = np.arange(len(shared))
    streaks = 1 + numbers - np.maximum.accumulate(np.where(is_even, 0, numbers))
    found = np.zeros(len(groups), bool)
    found[shared] = (streaks >= 10) & (streaks * steps >= np.bincount(groups)[groups[shared]] / 20)
    return found


def _likely_group(source: Source, rows: Array, repeats: Array) -> str | None:
    """Return the column with the fewest values among those that tell tied rows apart."""
    start = max(int(repeats.argmax()) - 1, 0)
    rows, time_numbers = rows[start : start + 10_000], (~repeats[start : start + 10_000]).cumsum()
    counts = {}
    for name in source.data_names()[:30]:
        with suppress(NncliError):
            codes = group_codes(source, name, rows)
            pairs = np.unique(time_numbers * (codes.max() + 1) + codes)
            if len(pairs) == len(rows) and 2 * (count := len(np.unique(codes))) <= len(rows):
                counts[name] = count
    return min(counts, key=counts.__getitem__, default=None)
