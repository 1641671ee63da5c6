"""This module assigns each row to `TRAIN`, `VALID` or `TEST`, in order or at random."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nncli.sources.chunks import Array

TRAIN, VALID, TEST = range(3)

_OWN_STREAM = int.from_bytes(b"split")
"""This is mixed into the seed, or data drawn by `default_rng(seed)` would be split by value."""


@dataclass(frozen=True)
class Shares:
    """These are the shares of the rows to hold out, or else which of how many folds."""

    valid: float = 0.0
    test: float = 0.0
    folds: int = 0
    fold: int = 0


def split_in_order(groups: Array, shares: Shares) -> Array:
    """Return each row's split: train, valid and test in turn, within each group."""
    rank, size = _ranks(groups)
    rest = size - _rounded(size * shares.test)
    if shares.folds:
        is_valid = rank * float(shares.folds) // np.maximum(rest, 1) == shares.fold
    else:
        is_valid = rank >= rest - _rounded(size * shares.valid)
    return np.where(rank >= rest, TEST, np.where(is_valid, VALID, TRAIN))


def split_at_random(
    groups: Array,
    targets: Sequence[Array],
    shares: Shares,
    seed: int,
    count_groups: bool = False,
    times: Array | None = None,
) -> Array:
    """Return each row's split, keeping groups whole. Without a group column, each row is a group.

    `groups` and each of `targets` give each row a number from 0. The splits are stratified on
    the first target, and every class of every target keeps a training row. The shares are of
    the rows, or with `count_groups` of the groups. With the rows' `times`, the groups that start
    last are held out, and chance only settles ties.
    """
    groups = np.unique(groups, return_inverse=True)[1]
    sizes = np.ones(groups.max() + 1, np.int64) if count_groups else np.bincount(groups)
    strata = _strata(groups, targets[0]) if targets else np.zeros(len(sizes), np.int64)
    # Unlike a Generator's methods, the raw bits stay the same in every NumPy release.
    noise, offsets = (
        np.random.PCG64([seed % 2**64, _OWN_STREAM]).random_raw((2, len(sizes))) / 2.0**64
    )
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
        if wanted := _rounded(sizes.sum() * share):
            middles = sizes[queue].cumsum() - sizes[queue] / 2
            taken = max(1, int(middles.searchsorted(wanted)))
            splits[queue[:taken]] = split
            queue = queue[taken:]
    if shares.folds:
        rest = shuffled[splits[shuffled] == TRAIN]
        fold = rest[strata[rest].argsort(kind="stable")][shares.fold :: shares.folds]
        splits[fold] = VALID
        others = rest[splits[rest] == TRAIN]
        splits[_last_of_each_class(np.concatenate([fold, others]), groups, targets)] = TRAIN
    return splits[groups]


def _rounded(rows: Array | float) -> Array:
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
    found = [np.arange(0)]
    for classes in targets:
        last = np.full(classes.max() + 1, -1)
        np.maximum.at(last, classes, position[groups])
        found.append(queue[last[last >= 0]])
    return np.concatenate(found)
