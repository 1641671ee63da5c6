"""This module finds the rows of a table that are copies of each other, or of another table's.

It compares rows by their hashes, and leaves out the matches that chance explains. Two rows of three
yes/no columns are often equal, and a model may fairly be scored on one after it has trained on the
other. Two rows of twenty real numbers are equal only if one is a copy. The estimates of chance
treat a table's columns as independent.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from nncli.data.series.ordering import first_occurrences, group_codes, sorted_rows
from nncli.data.splits.hashing import comparable_cells, hash_rows, hash_runs, lists_of
from nncli.recipe.data_options import DataOptions
from nncli.recipe.field_options import FieldOptions, ImageOptions, MaskOptions, TokensOptions
from nncli.sources import large
from nncli.sources.chunks import Array, chunks
from nncli.sources.progress import activity
from nncli.sources.source import Source, normalized_name

_TEXT_COLLISION = 1e-6
"""Free text collides this much less often than its frequency in the table says."""
_IMPOSSIBLE = 1e-12
"""Rows with a collision probability below this are copies however often they repeat."""
_LOOKUP_REPEATS = 8
"""A table whose typical row repeats this often describes a few things, such as products."""
_AGREEING_SHARE = 0.8
"""Rows with equal inputs are repeated trials unless this share of them have equal targets too."""

_MAX_CHANCE_WIDTH = 256
"""Rows of an array with more elements than this are never equal by chance."""
_RARE_MATCHES = 0.05
"""A row that expects fewer chance matches than this is suspect when it has one."""
_NEGLIGIBLE_MATCHES = 1e-4
"""A row that expects fewer chance matches than this is a copy when it has one."""


class _InputHashes(NamedTuple):
    """An `_InputHashes` holds two hashes of each row's inputs."""

    of_all: Array
    of_real: Array
    """The hash by `real_columns` alone."""
    real_columns: list[str]
    """The input columns that hold real numbers, that is, measurements."""


class HashedTable:
    """A `HashedTable` holds the hashes of a source's rows, by the columns that the fields read.

    In a series, a row's hash also covers the rows just before it.
    """

    def __init__(
        self,
        source: Source,
        options: DataOptions,
        columns: Mapping[str, Iterable[str]],
        targets: Collection[str],
    ) -> None:
        """Take each field's column names from `columns`. `targets` names fields."""
        self.source, self.options = source, options
        self.targets = _distinct(x for field in columns if field in targets for x in columns[field])
        inputs = _distinct(x for field in columns if field not in targets for x in columns[field])
        self._inputs = inputs or self.targets
        # A periodic signal repeats its values, so its rows are copies only at the same times.
        has_sliding_windows = options.is_series and not options.is_padded
        keys = [name for name in (options.group, options.order) if name and has_sliding_windows]
        self.columns = _distinct([*inputs, *self.targets, *keys])
        self._fields: dict[str, FieldOptions] = {
            normalized_name(x): options.fields[field] for field in columns for x in columns[field]
        }

    @property
    def all_rows(self) -> Array:
        self.source.column(self.columns[0])  # a file of arrays knows its length only after this
        return large.arange(len(self.source))

    @cached_property
    def hashes(self) -> Array:
        """The hash of each row, by all of `columns`."""
        others = {name: name for name in self.columns if name not in self._inputs}
        hashes = _total([self._input_hashes.of_all, *self._hashes_of(others)])
        return self._with_preceding_rows(hashes)

    def hashes_as(self, names: Mapping[str, str]) -> Array:
        """Hash each row as another table did. `names` maps that table's columns to this one's."""
        if names == {name: name for name in self.columns}:
            return self.hashes
        return self._with_preceding_rows(self._sum_of_hashes(names))

    @property
    def has_measurements(self) -> bool:
        """Whether an input holds real numbers."""
        return bool(self._input_hashes.real_columns)

    def without_context(self, rows: Array) -> Array:
        """Leave out the last rows of each series, which a later file may repeat as its context."""
        if not self.options.is_series or self.options.is_padded:
            return rows
        span = max(0, *(field.end for field in self.options.fields.values()))
        if self.options.group is None and self.options.order is None:
            return np.sort(rows)[: max(0, len(rows) - span)]
        ordered, groups = self._series
        is_chosen = np.isin(ordered, rows)
        ordered, groups = ordered[is_chosen], groups[is_chosen]
        kept: Array = ordered[
            groups.searchsorted(groups, "right") - large.arange(len(groups)) > span
        ]
        return kept

    def duplicate_keys(self) -> Array:
        """Return a number for each row, which it shares only with its copies.

        Rows are copies if their inputs are. They are also copies if they differ only in labels
        and whole numbers, such as a running number, beside many equal measurements and the target.
        """
        if self.options.is_series:
            return self._sequence_keys() if self.options.is_padded else self.all_rows
        hashes, real_hashes, real_columns = self._input_hashes
        if not _has_repeats(real_hashes if real_columns else hashes):
            return self.all_rows
        if 0 < len(real_columns) < len(self._inputs) and self._targets_agree(real_hashes):
            probability = self._probability(real_columns)
            if np.median(probability) < _IMPOSSIBLE:
                return _keys_of_copies(real_hashes, probability)
        return _keys_of_copies(hashes, self._input_probability)

    def copies_among(self, rows: Array, is_matched: Array, count: int, error: float = 0) -> Array:
        """Flag the copies among `rows`, of which `is_matched` were found in `count` other rows.

        `error` is the probability that the hashes of two different rows are equal.
        """
        if not is_matched.any():
            return is_matched
        return _unexplained_matches(
            is_matched, count * (large.take(self._match_probability, rows) + error)
        )

    @cached_property
    def _match_probability(self) -> Array:
        """For each row, the probability that a row of an unrelated table equals it."""
        if self.options.is_series:
            estimate, by_chance = large.full(len(self.hashes), 0.0), _repeats(self.hashes) - 1
        else:
            hashes, estimate = self._input_hashes.of_all, self._input_probability
            by_chance = _repeats(hashes) - 1
            if self._targets_agree(hashes):
                by_chance -= _repeats(_keys_of_copies(hashes, estimate)) - 1
        # The table's own chance repeats correct the estimate where its columns are correlated.
        observed = np.maximum(by_chance, by_chance.mean()) / len(by_chance)
        probability: Array = np.maximum(estimate, observed)
        return probability

    @cached_property
    def _input_hashes(self) -> _InputHashes:
        real: list[Array] = []
        others: list[Array] = []
        real_columns, first_rows = [], np.arange(min(len(self.all_rows), 1000))
        for name in self._inputs:
            is_real = any(map(_has_fractions, chunks(cells := self._cells(name), first_rows)))
            _add(real if is_real else others, hash_rows(name, cells))
            real_columns += [name] if is_real else []
        if not real:
            return _InputHashes(_total(others), large.full(len(self.source), 0, np.uint64), [])
        real_hashes = _total(real)
        return _InputHashes(_total([real_hashes, *others]), real_hashes, real_columns)

    @cached_property
    def _input_probability(self) -> Array:
        return self._probability(self._inputs)

    def _probability(self, names: Sequence[str]) -> Array:
        """Return, for each row, the probability that an independent row has these cells."""
        probability = large.full(len(self.source), 1.0)
        for name in names:
            field = self._fields[normalized_name(name)]
            if isinstance(field, ImageOptions | MaskOptions):
                return np.zeros_like(probability)
            if lists := lists_of(self.source.column(name), field):
                each = _collision_probability(comparable_cells(lists.elements, None))
                probability *= np.exp(lists.sums(np.log(np.maximum(each, _IMPOSSIBLE))))
            else:
                probability *= _collision_probability(self._cells(name))
            if isinstance(field, TokensOptions):
                probability *= _TEXT_COLLISION
        return probability

    def _targets_agree(self, hashes: Array) -> bool:
        """Tell whether the rows that repeat an earlier one's hash mostly repeat its targets too."""
        if not _has_repeats(hashes):
            return True
        return _agree(hashes, self._sum_of_hashes({name: name for name in self.targets}))

    def _sequence_keys(self) -> Array:
        """Return `duplicate_keys` for padded sequences, each of which is one example."""
        rows, groups = self._series
        starts = np.flatnonzero(np.diff(groups, prepend=-1))
        hashes = np.add.reduceat(self._with_preceding_rows(self._input_hashes.of_all)[rows], starts)
        keys = self.all_rows
        if _has_repeats(hashes):
            probability = np.multiply.reduceat(self._input_probability[rows], starts)
            lengths = np.diff(starts, append=len(rows))
            keys[rows] = _keys_of_copies(hashes, probability).repeat(lengths)
        return keys

    def _sum_of_hashes(self, names: Mapping[str, str]) -> Array:
        return _total(self._hashes_of(names) or [large.full(len(self.all_rows), 0, np.uint64)])

    def _hashes_of(self, names: Mapping[str, str]) -> list[Array]:
        terms: list[Array] = []
        for hashed_name, name in names.items():
            _add(terms, hash_rows(hashed_name, self._cells(name)))
        return terms

    def _cells(self, name: str) -> Array:
        return comparable_cells(self.source.column(name), self._fields.get(normalized_name(name)))

    def _with_preceding_rows(self, hashes: Array) -> Array:
        """In a series, mix into each row's hash those of the rows just before it."""
        if not self.options.is_series:
            return hashes
        rows, groups = self._series
        mixed = large.full(len(hashes), 0, np.uint64)
        mixed[rows] = hash_runs(large.take(hashes, rows), groups)
        return mixed

    @cached_property
    def _series(self) -> tuple[Array, Array]:
        """All rows, group by group and each in time order, and the group of each."""
        source, options, rows = self.source, self.options, self.all_rows
        if options.order is not None:
            rows = sorted_rows(source, options, rows)
        groups = group_codes(source, options.group, rows) if options.group else np.zeros_like(rows)
        order = groups.argsort(kind="stable")
        return rows[order], groups[order]


def _add(terms: list[Array], hashes: Array) -> None:
    """Add hashes to the terms of a sum. Large ones, which are yet to be computed, stay apart."""
    if terms and not large.is_large(hashes) and not large.is_large(terms[-1]):
        hashes = hashes + terms.pop()
    terms.append(hashes)


def _total(terms: list[Array]) -> Array:
    is_cheap = len(terms) == 1 and getattr(terms[0], "row_elements", 1) == 1
    with activity("hashing the rows"):
        return terms[0] if is_cheap else _sum(terms)


@large.cached
def _sum(terms: list[Array]) -> Array:
    parts = large.block_slices(max(terms, key=lambda each: getattr(each, "row_elements", 0)))
    return large.collected(reduce(np.add, (large.loaded(x, at) for x in terms)) for at in parts)


@large.cached
def _agree(hashes: Array, targets: Array) -> bool:
    firsts = first_occurrences(hashes)
    agrees = targets == large.take(targets, firsts)
    return bool(agrees[firsts < large.arange(len(hashes))].mean() >= _AGREEING_SHARE)


@large.cached
def _keys_of_copies(hashes: Array, probability: Array) -> Array:
    """Give each row the index of the first row that it is a copy of, or else its own."""
    repeats = _repeats(hashes)
    is_default = repeats > max(4, np.count_nonzero(repeats > 1) / 4)  # such as a row of zeros
    is_lookup = np.median(repeats) >= _LOOKUP_REPEATS and np.median(probability) > _IMPOSSIBLE
    expected = len(hashes) * np.where(is_default | is_lookup, 1.0, probability)
    is_copy = _unexplained_matches(repeats > 1, expected)
    return np.where(is_copy, first_occurrences(hashes), large.arange(len(hashes)))


def _repeats(hashes: Array) -> Array:
    """Return how often each hash occurs."""
    _, indices, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    return large.take(counts, indices)


@large.cached
def _has_repeats(hashes: Array) -> bool:
    ordered = np.sort(hashes)
    return bool((ordered[1:] == ordered[:-1]).any())


def _distinct(names: Iterable[str]) -> list[str]:
    return sorted({normalized_name(name): name for name in names}.values())


@large.cached
def _collision_probability(cells: Array) -> Array:
    """Return, for each row of a column, the probability that an independent row equals it."""
    if math.prod(cells.shape[1:]) > _MAX_CHANCE_WIDTH:
        return large.full(len(cells), 0.0)
    probability = large.full(len(cells), 1.0)
    matrix = cells.reshape(len(cells), -1)
    for element in (matrix[:, index] for index in range(matrix.shape[1])):
        values, indices, counts = np.unique(element, return_inverse=True, return_counts=True)
        probability *= large.take(counts, indices) / len(cells)
        gaps = np.diff(values[np.isfinite(values)].astype(float))
        if _has_fractions(values) and len(gaps):
            # Measurements leave most of their possible values unused, and rounded readings few.
            probability *= np.where(np.isnan(element), 1.0, gaps.min() / np.median(gaps))
    return probability


def _has_fractions(cells: Array) -> bool:
    """Tell whether a column holds real numbers, and not only whole ones or labels."""
    return cells.dtype.kind == "f" and bool((cells > np.floor(cells)).any())


def _unexplained_matches(is_matched: Array, expected: Array) -> Array:
    """Flag the matched rows that chance does not explain.

    `expected` is the number of matches that each row would have by chance. Rows that rarely match
    by chance are copies if far more of them match than a Poisson count would give.
    """
    is_rare = expected < _RARE_MATCHES
    by_chance = expected[is_rare].sum()
    # The threshold is a multiple of the expected count, plus a margin for its spread.
    is_excess = is_matched[is_rare].sum() > 4 * by_chance + 3 * math.sqrt(2 * by_chance) + 2
    is_copy: Array = is_matched & (is_rare if is_excess else expected < _NEGLIGIBLE_MATCHES)
    return is_copy
