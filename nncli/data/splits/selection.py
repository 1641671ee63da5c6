"""This module drops a source's rows with blanks, and divides the rest into splits."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from nncli.data.encoders import Encoder, NumberEncoder
from nncli.data.encoders.labels import merged_indices
from nncli.data.series.groups import group_codes, label_codes
from nncli.data.splits.assignment import Shares, split_at_random, split_in_order
from nncli.data.splits.duplicates import HashedTable, first_occurrences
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
    """Return the rows that `data.blanks` keeps."""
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
    names = [*causes] if len(causes) <= 5 else [*[*causes][:5], "others"]
    where = f"a blank in {' or '.join(names)}"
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
    """Divide `rows` among `train` and the splits of `data.split` that have no source of their own.

    A random split is stratified by `targets`, which are the columns of the category targets.
    """
    source, options = table.source, table.options
    split = options.split
    shares = Shares(
        split.valid if options.valid is None else 0.0,
        split.test if options.test is None else 0.0,
        split.folds or 0,
        (split.fold or 0) % (split.folds or 1),
    )
    in_order, merges_spellings = options.splits_in_order, options.rules > 1
    groups = np.zeros_like(rows) if in_order else np.arange(len(rows))
    if options.group is not None:
        with report.catching(options.span("group")):
            groups = group_codes(source, options.group, rows, merges_spellings)
    if shares == Shares():
        return {"train": rows}

    reasons = []
    if in_order:
        assigned = split_in_order(groups, shares)
    else:
        classes = [
            merged_indices(column.labels.texts, merges_spellings)[label_codes(column, rows)]
            for column in targets
        ]
        if classes:
            reasons.append("each class keeps a training row")
        if classes and options.is_padded:  # a group's class is that of its last row
            classes.insert(0, classes[0][_group_ends(groups)[groups]])
        units, times = groups, None
        if options.checks_leaks and not report.errors:
            units = _merge_groups(groups, table.duplicate_keys()[rows])
        if (units != groups).any():
            reasons.append("copies of a row stay together")
        if options.order and options.holds_out_latest and not report.errors:
            labels = label_codes(source.column(options.order), rows)
            times = np.cumsum(np.diff(labels, prepend=-1) != 0)  # `rows` are in time order
        assigned = split_at_random(units, classes, shares, seed, options.is_padded, times)

    is_wanted = (True, shares.valid or shares.folds, shares.test)
    splits = {name: rows[assigned == code] for code, name in enumerate(SPLITS) if is_wanted[code]}
    for name, found in splits.items():
        if not len(found):
            grouped = "" if options.group is None else f" in {len(np.unique(groups)):,} groups"
            report.error(
                f"the {name} split gets none of the {len(rows):,} rows{grouped} of {source.name}",
                options.span("split", name),
                help="; ".join(["change `data.split`, or use more data", *reasons]),
            )
    return splits


def last_rows(source: Source, group: str, rows: Array) -> Array:
    """Return the last of `rows` in each group."""
    ends = _group_ends(group_codes(source, group, rows))
    found: Array = rows[ends[ends >= 0]]
    return found


def _merge_groups(groups: Array, keys: Array) -> Array:
    """Merge the groups whose rows share a key, each into the one with the lowest number."""
    if (np.diff(keys) > 0).all():  # the usual table has no copies
        return groups
    firsts = first_occurrences(keys)
    while (groups != groups[firsts]).any():
        merged = np.arange(groups.max() + 1)
        lower = np.minimum(groups, groups[firsts])
        np.minimum.at(merged, groups, lower)
        np.minimum.at(merged, groups[firsts], lower)
        groups = merged[merged][groups]
    return groups


def _group_ends(groups: Array) -> Array:
    """Return the last index of each number in `groups`, or -1 for one that is absent."""
    ends = np.full(groups.max() + 1, -1)
    np.maximum.at(ends, groups, np.arange(len(groups)))
    return ends
