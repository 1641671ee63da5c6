"""Which rows of a source are used, in what order, and in which split."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from nncli.data.chunks import Array
from nncli.data.column import Column
from nncli.data.encoders import Encoder
from nncli.data.encoders.labels import merged_places
from nncli.data.ordering import group_codes, label_codes
from nncli.data.sources.source import Source
from nncli.data.splits import Shares, carve_at_random, carve_in_order
from nncli.diagnostics import NncliError, Report
from nncli.recipe.data_options import SPLITS, DataOptions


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
            if (blank := encoder.blank_rows(column)) is not None and blank.any():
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


def carve(
    source: Source,
    rows: Array,
    targets: Sequence[Column],
    options: DataOptions,
    seed: int,
    report: Report,
) -> dict[str, Array]:
    """The training rows, and those of each split that `data.split` asks for and has no source."""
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
    if in_order:
        places = carve_in_order(groups, shares)
    else:
        classes = [merged_places(each.labels.texts)[label_codes(each, rows)] for each in targets]
        if options.is_padded and classes:  # a group's class is that of its last row
            classes.insert(0, classes[0][_group_ends(groups)[groups]])
        places = carve_at_random(groups, classes, shares, seed, count_groups=options.is_padded)

    is_wanted = (True, shares.valid or shares.folds, shares.test)
    carved = {name: rows[places == at] for at, name in enumerate(SPLITS) if is_wanted[at]}
    for name, found in carved.items():
        if not len(found):
            whole = "" if options.group is None else f" in {len(np.unique(groups)):,} groups"
            reason = "; each class keeps a training row" if targets and not in_order else ""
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


def _group_ends(groups: Array) -> Array:
    """The last place of each number in `groups`, or -1."""
    ends = np.full(groups.max() + 1, -1)
    np.maximum.at(ends, groups, np.arange(len(groups)))
    return ends
