"""Which rows of a source are used, in what order, and in which split."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from nncli.data.encoders import Encoder, NumberEncoder
from nncli.data.encoders.labels import merged_places
from nncli.data.series.ordering import group_codes, label_codes
from nncli.data.splits.assignment import Shares, split_at_random, split_in_order
from nncli.data.splits.duplicates import HashedTable
from nncli.diagnostics import NncliError, Report
from nncli.recipe.data_options import SPLITS, DataOptions
from nncli.sources.chunks import Array, rows_where
from nncli.sources.columns.column import Column
from nncli.sources.columns.notation import Notation
from nncli.sources.source import Source


def filled_rows(
    source: Source,
    fields: Iterable[tuple[type[Encoder], Iterable[Column]]],
    options: DataOptions,
    report: Report,
) -> Array:
    """The rows that `data.blanks` keeps."""
    if options.blanks != "drop":
        return np.arange(len(source))
    dropped = np.zeros(len(source), bool)
    causes: dict[str, None] = {}
    for encoder, columns in fields:
        for column in columns:
            blank = encoder.blank_rows(column)
            if options.rules == 1 and encoder is NumberEncoder:  # an accounting `-` was a blank
                values = column.values("number", np.arange(0), Notation(is_recorded=False))
                blank = rows_where(values, np.arange(len(source)), np.isnan)
            if blank is not None and blank.any():
                dropped |= blank
                causes[f"`{column.name}`"] = None
    where = f"a blank in {' or '.join(list(causes)[:5])}{' or others' * (len(causes) > 5)}"
    if dropped.all():
        message = f"every row of {source.name} has {where}"
        raise NncliError(message, options.span("blanks"), help="fill the column, or leave it out")
    if dropped.any():
        report.warn(
            f"dropped {dropped.sum():,} of the {len(source):,} rows of {source.name} for {where}",
            options.span("blanks"),
            help=f"the first is {source.origin.describe(int(dropped.argmax()))}",
        )
    return np.flatnonzero(~dropped)


def split_rows(
    table: HashedTable, rows: Array, targets: Sequence[Column], seed: int, report: Report
) -> dict[str, Array]:
    """The training rows, and those of each split that `data.split` asks for and has no source."""
    source, options = table.source, table.options
    split = options.split
    shares = Shares(
        split.valid if options.valid is None else 0.0,
        split.test if options.test is None else 0.0,
        split.folds or 0,
        (split.fold or 0) % (split.folds or 1),
    )
    in_order = options.splits_in_order
    groups = np.zeros_like(rows) if in_order else np.arange(len(rows))
    if options.group is not None:
        with report.catching(options.span("group")):
            groups = group_codes(source, options.group, rows)
    if shares == Shares():
        return {"train": rows}
    copies = None
    if options.groups_copies and not report.errors:
        copies = _first_places(table.originals[rows])
    if in_order:
        places = split_in_order(groups, shares)
        places = places if copies is None else places[copies]
    else:
        groups = groups if copies is None else _joined(groups, copies)
        times = None
        if options.order and options.holds_out_latest and not report.errors:
            times = np.diff(label_codes(source.column(options.order), rows), prepend=-1) != 0
            times = times.cumsum()
        classes = [merged_places(each.labels.texts)[label_codes(each, rows)] for each in targets]
        if options.is_padded and classes:  # a group's class is that of its last row
            classes.insert(0, classes[0][_group_ends(groups)[groups]])
        places = split_at_random(groups, classes, shares, seed, options.is_padded, times)

    is_wanted = (True, shares.valid or shares.folds, shares.test)
    carved = {name: rows[places == at] for at, name in enumerate(SPLITS) if is_wanted[at]}
    for name, found in carved.items():
        if not len(found):
            whole = "" if options.group is None else f" in {len(np.unique(groups)):,} groups"
            reason = "; each class keeps a training row" if targets and not in_order else ""
            if copies is not None and (copies != np.arange(len(rows))).any():
                reason += "; copies of a row stay together"
            report.error(
                f"the {name} split gets none of the {len(rows):,} rows{whole} of {source.name}",
                options.span("split", name),
                help=f"change `data.split`, or use more data{reason}",
            )
    return carved


def last_rows(source: Source, group: str, rows: Array) -> Array:
    """The last of `rows` in each group."""
    ends = _group_ends(group_codes(source, group, rows))
    found: Array = rows[ends[ends >= 0]]
    return found


def _first_places(keys: Array) -> Array:
    """For each key, the index of the first that equals it."""
    firsts = np.full(keys.max() + 1, len(keys))
    np.minimum.at(firsts, keys, np.arange(len(keys)))
    found: Array = firsts[keys]
    return found


def _joined(groups: Array, copies: Array) -> Array:
    """Merge the groups that share a set of copies, each into the one of the lowest number."""
    while (groups != groups[copies]).any():
        merged = np.arange(groups.max() + 1)
        lower = np.minimum(groups, groups[copies])
        np.minimum.at(merged, groups, lower)
        np.minimum.at(merged, groups[copies], lower)
        groups = merged[merged][groups]
    return groups


def _group_ends(groups: Array) -> Array:
    """The last place of each number in `groups`, or -1."""
    ends = np.full(groups.max() + 1, -1)
    np.maximum.at(ends, groups, np.arange(len(groups)))
    return ends
