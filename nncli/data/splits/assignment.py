"""This module assigns each row of a source to `TRAIN`, `VALID` or `TEST`, in order or at random."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

import numpy as np

from nncli.data.encoders.label_index import merged_indices
from nncli.data.series.ordering import first_occurrences, group_codes
from nncli.data.splits.duplicates import HashedTable
from nncli.diagnostics import NncliError, Report
from nncli.recipe.data_options import SPLITS, DataOptions, SplitOptions
from nncli.sources import large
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
    groups = np.zeros_like(rows) if in_order else large.arange(len(rows))
    if options.group is not None:
        with report.catching(options.span("group")):
            groups = group_codes(source, options.group, rows, merges_spellings)
    if not (shares.valid or shares.test or shares.folds or shares.train):
        return {"train": rows}

    reasons = []
    is_wanted = (True, shares.valid or shares.folds, shares.test)
    if in_order and options.group is None and (options.rules > 1 or not shares.folds):
        parts = [rows[span] for span in _spans_in_order(len(rows), shares, options.rules)]
    elif in_order:
        parts = _by_split(rows, _split_in_order(*_ranks(groups), shares, options.rules))
    else:
        classes = [
            large.rowwise(
                merged_indices(column.labels.texts, merges_spellings).take,
                column.labels.codes(rows),
            )
            for column in targets
        ]
        if classes:
            reasons.append("each class keeps a training row")
        if classes and options.is_padded:  # a group's class is that of its last row
            lasts = large.take(_maxima(groups, large.arange(len(rows))), groups)
            classes.insert(0, large.take(classes[0], lasts))
        units, times = groups, None
        if options.checks_leaks and not report.errors:
            units = _merge_groups(groups, large.take(table.duplicate_keys(), rows))
        if units is not groups and (units != groups).any():
            reasons.append("copies of a row stay together")
        if options.order and options.holds_out_latest and not report.errors:
            labels = source.column(options.order).labels.codes(rows)
            times = np.cumsum(np.diff(labels, prepend=-1) != 0)  # `rows` are in time order
        seed = seed if shares.seed is None else shares.seed
        parts = _by_split(rows, _split_at_random(units, classes, options, seed, times))

    splits = {name: parts[code] for code, name in enumerate(SPLITS) if is_wanted[code]}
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
    ends = _maxima(group_codes(source, group, rows), large.arange(len(rows)))
    return rows.take(ends[ends >= 0])


def _shares(options: DataOptions) -> SplitOptions:
    """Return `data.split` with no share for a split that has its own source, and folds from 0."""
    split, given = options.split, dict.fromkeys(options.sources().keys() - {"train"}, 0.0)
    return split.model_copy(update=given | {"fold": (split.fold or 0) % (split.folds or 1)})


@large.cached
def _by_split(rows: Array, assigned: Array) -> list[Array]:
    return [rows[assigned == code] for code in (TRAIN, VALID, TEST)]


def _merge_groups(groups: Array, keys: Array) -> Array:
    """Merge the groups whose rows share a key, each into the one with the lowest number."""
    has_no_copies = large.as_range(keys) or (np.diff(keys) > 0).all()  # as is usual
    return groups if has_no_copies else _merged(groups, keys)


@large.cached
def _merged(groups: Array, keys: Array) -> Array:
    firsts = first_occurrences(keys)
    while (groups != (others := large.take(groups, firsts))).any():
        merged, lower = large.arange(int(groups.max()) + 1), np.minimum(groups, others)
        np.minimum.at(merged, groups, lower)
        np.minimum.at(merged, others, lower)
        groups = large.take(merged[merged], groups)
    return groups


def _maxima(keys: Array, values: Array) -> Array:
    """Return the greatest of `values` for each number in `keys`, or -1 for one that is absent."""
    found = large.full(int(keys.max()) + 1, -1)
    np.maximum.at(found, keys, values)
    return found


def _spans_in_order(count: int, shares: SplitOptions, rules: int) -> list[slice]:
    """Return the rows of each split of a single series, without a look at every row."""

    def split_of(rank: int) -> int:
        return int(_split_in_order(np.array([rank]), np.array([count]), shares, rules)[0])

    rest, test = (int(x[0]) for x in _rest_and_test(np.array([count]), shares))
    earlier = range(min(rest, count))
    start, stop = (find(earlier, VALID, key=split_of) for find in (bisect_left, bisect_right))
    return [slice(start), slice(start, stop), slice(max(rest, 0), rest + test)]


def _rest_and_test(size: Array, shares: SplitOptions) -> tuple[Array, Array]:
    """Return how many of a group's rows come before its test rows, and how many those are."""
    test = _row_count(shares.test, size)
    if shares.train:
        return _row_count(shares.valid, size) + shares.train, test
    return size - test, test


def _split_in_order(rank: Array, size: Array, shares: SplitOptions, rules: int) -> Array:
    """Return the split of each row, given its `rank` in a group of `size` rows."""
    valid, (rest, test) = _row_count(shares.valid, size), _rest_and_test(size, shares)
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
    held_out = shares.test, shares.valid, bool(shares.folds)
    splits, rest = _held_out(groups, [*targets], times, held_out, options.is_padded, seed)
    if shares.folds and times is not None:
        splits[rest] = _forward_fold(large.arange(len(rest)), np.array(len(rest)), shares)
    elif shares.folds:
        splits[fold := rest[shares.fold :: shares.folds]] = VALID
        if options.rules == 1:
            others = large.take(
                shuffled := _shuffled(len(splits), seed)[0],
                np.flatnonzero(large.take(splits, shuffled) == TRAIN),
            )
            splits[_last_of_each_class(np.concatenate([fold, others]), groups, targets)] = TRAIN
    return large.take(splits, groups)


@large.cached
def _held_out(
    groups: Array,
    targets: list[Array],
    times: Array | None,
    held_out: tuple[float, float, bool],
    counts_groups: bool,
    seed: int,
) -> tuple[Array, Array]:
    """Return each group's split without folds, and the order in which folds deal out the rest.

    `held_out` has the shares for test and validation, and whether there are folds.
    """
    test, valid, has_folds = held_out
    sizes = large.full(int(groups.max()) + 1, 1) if counts_groups else np.bincount(groups)
    strata = _strata(groups, targets[0]) if targets else large.full(len(sizes), 0)
    shuffled, bits = _shuffled(len(sizes), seed)
    strata, offsets = large.take(strata, shuffled), _noise(bits, int(strata.max()) + 1)

    # Each stratum is spread evenly along the queue, so any stretch of it is stratified.
    rank, size = _ranks(strata)
    queue = shuffled[((rank + large.take(offsets, strata)) / size).argsort(kind="stable")]
    if times is not None:
        starts = large.full(len(sizes), times.max())
        np.minimum.at(starts, groups, times)
        queue = queue[(-starts[queue]).argsort(kind="stable")]
    queue = queue[~np.isin(queue, _last_of_each_class(queue, groups, targets))]

    splits = large.full(len(sizes), TRAIN, np.int8)
    for split, share in ((TEST, test), (VALID, valid)):
        if wanted := _row_count(share, sizes.sum()):
            middles = (own := sizes[queue]).cumsum() - own / 2
            taken = max(1, int(middles.searchsorted(wanted)))
            splits[queue[:taken]] = split
            queue = queue[taken:]
    if not has_folds:
        return splits, np.arange(0)
    rest = shuffled[is_left := splits[shuffled] == TRAIN]
    return splits, rest[(strata[is_left] if times is None else starts[rest]).argsort(kind="stable")]


def _shuffled(count: int, seed: int) -> tuple[Array, np.random.PCG64]:
    """Return the numbers below `count` in random order, and the source of further random bits."""
    bits = np.random.PCG64([seed % 2**64, _OWN_STREAM])
    return _noise(bits, count).argsort(kind="stable"), bits


def _noise(bits: np.random.PCG64, count: int) -> Array:
    # Unlike a Generator's methods, the raw bits stay the same in every NumPy release.
    parts = (range(count)[at] for at in large.block_slices(large.arange(count)))
    return large.collected(bits.random_raw(len(part)) / 2.0**64 for part in parts)


def _row_count(wanted: float, total: Array) -> Array:
    """Return how many of `total` rows a split gets. `wanted` is a share, or from 1 on a number."""
    rows = np.minimum(wanted, total) if wanted >= 1 else total * wanted
    count: Array = np.floor(rows + 0.5).astype(np.int64)
    return count


def _ranks(keys: Array) -> tuple[Array, Array]:
    """Return for each key how many equal ones come before it, and how many there are in all."""
    sizes = np.bincount(keys)
    order = keys.argsort(kind="stable")
    ranks = large.full(len(keys), 0)
    ranks[order] = large.ranks_within(sizes)
    return ranks, large.take(sizes, keys)


def _strata(groups: Array, classes: Array) -> Array:
    """Return a number for each group, which stands for the rarest class in it."""
    rarity = np.bincount(classes).argsort(kind="stable").argsort()
    strata = large.full(int(groups.max()) + 1, len(rarity))
    np.minimum.at(strata, groups, large.take(rarity, classes))
    return np.unique(strata, return_inverse=True)[1]


def _last_of_each_class(queue: Array, groups: Array, targets: Sequence[Array]) -> Array:
    """Return, for each class, the last group in `queue` that holds it."""
    position = large.full(int(groups.max()) + 1, -1)
    position[queue] = large.arange(len(queue))
    last = np.concatenate(
        [np.arange(0), *(_maxima(each, large.take(position, groups)) for each in targets)]
    )
    return queue.take(last[last >= 0])
