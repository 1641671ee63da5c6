"""This module assigns each row of a source to `TRAIN`, `VALID` or `TEST`, in order or at random."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nncli.data.encoders.labels import merged_indices
from nncli.data.series.ordering import first_occurrences, group_codes
from nncli.data.splits.duplicates import HashedTable
from nncli.diagnostics import NncliError, Report
from nncli.recipe.data_options import SPLITS, DataOptions, SplitOptions
from nncli.sources.chunks import Array
from nncli.sources.columns.column import Column
from nncli.sources.source import Source

TRAIN, VALID, TEST, LATER = range(4)
"""The codes of the splits. Rows that are `LATER` than an ordered fold or the test are in none."""

_OWN_STREAM = int.from_bytes(b"split")
"""This is mixed into the seed, or data drawn by `default_rng(seed)` would be split by value."""


def split_rows(
    table: HashedTable, rows: Array, targets: Sequence[Column], seed: int, report: Report
) -> dict[str, Array]:
    """Divide `rows` among `train` and the splits of `data.split` that have no source of their own.

    A random split is stratified by `targets`, which are the columns of the category targets.
    """
    source, options, shares = table.source, table.options, _shares(table.options)
    in_order, merges_spellings = options.splits_in_order, options.rules > 1
    groups = np.zeros_like(rows) if in_order else np.arange(len(rows))
    if options.group is not None:
        with report.catching(options.span("group")):
            groups = group_codes(source, options.group, rows, merges_spellings)
    if not (shares.valid or shares.test or shares.folds or shares.train):
        return {"train": rows}

    reasons = []
    if in_order:
        assigned = _split_in_order(groups, shares, options.rules)
    else:
        classes = [
            merged_indices(column.labels.texts, merges_spellings)[column.labels.codes(rows)]
            for column in targets
        ]
        if classes:
            reasons.append("each class keeps a training row")
        if classes and options.is_padded:  # a group's class is that of its last row
            classes.insert(0, classes[0][_maxima(groups, np.arange(len(rows)))[groups]])
        units, times = groups, None
        if options.checks_leaks and not report.errors:
            units = _merge_groups(groups, table.duplicate_keys()[rows])
        if (units != groups).any():
            reasons.append("copies of a row stay together")
        if options.order and options.holds_out_latest and not report.errors:
            labels = source.column(options.order).labels.codes(rows)
            times = np.cumsum(np.diff(labels, prepend=-1) != 0)  # `rows` are in time order
        seed = seed if shares.seed is None else shares.seed
        assigned = _split_at_random(units, classes, options, seed, times)

    is_wanted = (True, shares.valid or shares.folds, shares.test)
    splits = {name: rows[assigned == code] for code, name in enumerate(SPLITS) if is_wanted[code]}
    needed = (shares.train or 0) + int(shares.valid) + int(shares.test)
    if shares.train and needed > (longest := np.bincount(groups).max()):
        holder = source.name if options.group is None else f"the longest series in {source.name}"
        message = f"the splits need {needed:,} rows, but {holder} has {longest:,}"
        raise NncliError(message, options.span("split", "train"), help="lower their numbers")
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
    ends = _maxima(group_codes(source, group, rows), np.arange(len(rows)))
    return rows.take(ends[ends >= 0])


def _shares(options: DataOptions) -> SplitOptions:
    """Return `data.split` with no share for a split that has its own source, and folds from 0."""
    split, given = options.split, dict.fromkeys(options.sources().keys() - {"train"}, 0.0)
    return split.model_copy(update=given | {"fold": (split.fold or 0) % (split.folds or 1)})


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


def _maxima(keys: Array, values: Array) -> Array:
    """Return the greatest of `values` for each number in `keys`, or -1 for one that is absent."""
    found = np.full(keys.max() + 1, -1)
    np.maximum.at(found, keys, values)
    return found


def _split_in_order(groups: Array, shares: SplitOptions, rules: int) -> Array:
    """Return each row's split: train, valid and test in turn, within each group."""
    rank, size = _ranks(groups)
    valid, test = _row_count(shares.valid, size), _row_count(shares.test, size)
    rest = np.full_like(size, shares.train) + valid if shares.train else size - test
    if shares.folds and rules > 1:
        earlier = _forward_fold(rank, np.maximum(rest, 1), shares)
    elif shares.folds:
        is_valid = rank * float(shares.folds) // np.maximum(rest, 1) == shares.fold
        earlier = np.where(is_valid, VALID, TRAIN)
    else:
        earlier = np.where(rank >= rest - valid, VALID, TRAIN)
    return np.select([rank >= rest + test, rank >= rest], [LATER, TEST], earlier)


def _forward_fold(earlier: Array, total: Array, shares: SplitOptions) -> Array:
    """Cut `total` rows into a block for each fold and one more, before them, that only trains.

    Return the split of each row that has `earlier` rows before it.
    """
    assert shares.folds and shares.fold is not None
    fold = earlier * (shares.folds + 1.0) // total - 1
    return np.select([fold < shares.fold, fold == shares.fold], [TRAIN, VALID], LATER)


def _split_at_random(
    groups: Array, targets: Sequence[Array], options: DataOptions, seed: int, times: Array | None
) -> Array:
    """Return each row's split, keeping groups whole. Without a group column, each row is a group.

    `groups` and each of `targets` give each row a number from 0. The splits are stratified on
    the first target, and every class of every target keeps a row for training or the folds. The
    shares are of the rows, or with `pad` of the groups. With the rows' `times`, the groups that
    start last are held out, and chance only settles ties.
    """
    shares, groups = _shares(options), np.unique(groups, return_inverse=True)[1]
    sizes = np.ones(groups.max() + 1, np.int64) if options.is_padded else np.bincount(groups)
    strata = _strata(groups, targets[0]) if targets else np.zeros(len(sizes), np.int64)
    # Unlike a Generator's methods, the raw bits stay the same in every NumPy release.
    bits = np.random.PCG64([seed % 2**64, _OWN_STREAM]).random_raw((2, len(sizes)))
    noise, offsets = bits / 2.0**64
    shuffled = noise.argsort(kind="stable")

    # Each stratum is spread evenly along the queue, so any stretch of it is stratified.
    rank, size = _ranks(strata[shuffled])
    queue = shuffled[((rank + offsets[strata[shuffled]]) / size).argsort(kind="stable")]
    if times is not None:
        starts = np.full(len(sizes), times.max())
        np.minimum.at(starts, groups, times)
        queue = queue[(-starts[queue]).argsort(kind="stable")]
    queue = queue[~np.isin(queue, _last_of_each_class(queue, groups, targets))]

    splits = np.full(len(sizes), TRAIN)
    for split, share in ((TEST, shares.test), (VALID, shares.valid)):
        if wanted := _row_count(share, sizes.sum()):
            middles = sizes[queue].cumsum() - sizes[queue] / 2
            taken = max(1, int(middles.searchsorted(wanted)))
            splits[queue[:taken]] = split
            queue = queue[taken:]
    rest = shuffled[splits[shuffled] == TRAIN]
    if shares.folds and times is not None:
        rest = rest[starts[rest].argsort(kind="stable")]
        splits[rest] = _forward_fold(np.arange(len(rest)), np.array(len(rest)), shares)
    elif shares.folds:
        fold = rest[strata[rest].argsort(kind="stable")][shares.fold :: shares.folds]
        splits[fold] = VALID
        if options.rules == 1:
            others = rest[splits[rest] == TRAIN]
            splits[_last_of_each_class(np.concatenate([fold, others]), groups, targets)] = TRAIN
    return splits[groups]


def _row_count(wanted: float, total: Array) -> Array:
    """Return how many of `total` rows a split gets. `wanted` is a share, or from 1 on a number."""
    rows = np.minimum(wanted, total) if wanted >= 1 else total * wanted
    return np.asarray(np.floor(rows + 0.5), np.int64)


def _ranks(keys: Array) -> tuple[Array, Array]:
    """Return for each key how many equal ones come before it, and how many there are in all."""
    sizes = np.bincount(keys)
    order = keys.argsort(kind="stable")
    ranks = np.empty(len(keys), np.int64)
    ranks[order] = np.arange(len(keys)) - (sizes.cumsum() - sizes)[keys[order]]
    return ranks, sizes[keys]


def _strata(groups: Array, classes: Array) -> Array:
    """Return a number for each group, which stands for the rarest class in it."""
    rarity = np.bincount(classes).argsort(kind="stable").argsort()
    strata = np.full(groups.max() + 1, len(rarity))
    np.minimum.at(strata, groups, rarity[classes])
    return np.unique(strata, return_inverse=True)[1]


def _last_of_each_class(queue: Array, groups: Array, targets: Sequence[Array]) -> Array:
    """Return, for each class, the last group in `queue` that holds it."""
    position = np.full(groups.max() + 1, -1)
    position[queue] = np.arange(len(queue))
    last = np.concatenate([np.arange(0), *(_maxima(each, position[groups]) for each in targets)])
    return queue.take(last[last >= 0])
