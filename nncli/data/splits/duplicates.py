"""Telling copies of a row from rows that are equal by chance.

Two rows of three yes/no columns are often equal, and a model may fairly be scored on one after it
has trained on the other. Two rows of twenty real numbers are equal only if one is a copy.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from nncli.data.series.ordering import group_codes, sorted_rows
from nncli.data.splits.hashing import comparable_cells, hash_rows, hash_runs
from nncli.recipe.data_options import DataOptions
from nncli.recipe.field_options import ImageOptions, TokensOptions
from nncli.sources.chunks import Array
from nncli.sources.source import Source, normalized_name

_MANY_VALUES = 50
"""A column with this many different fractions or texts of `tokens` never repeats by chance."""
_WIDE = 256
"""Nor does an array with more elements than this in a row."""
_COMMON_SHARE = 0.1
"""A row that makes up more of its table than this is a common case, such as all zeros."""
_AGREEING_SHARE = 0.8
"""Rows with equal inputs are copies only if at least this share of them have equal targets too."""


class HashedTable:
    """The hashes of a source's rows. In a series, a row stands for the run that ends with it."""

    def __init__(
        self,
        source: Source,
        options: DataOptions,
        columns: Mapping[str, Iterable[str]],
        targets: Iterable[str],
    ) -> None:
        """`columns` holds the columns of each field, and `targets` names fields."""
        self.source, self.options = source, options

        def columns_of(fields: Iterable[str]) -> list[str]:
            return sorted(
                {normalized_name(name): name for f in fields for name in columns[f]}.values()
            )

        def typed(kind: type) -> set[str]:
            fields = [name for name in columns if isinstance(options.fields[name], kind)]
            return set(map(normalized_name, columns_of(fields)))

        targets = [name for name in targets if name in columns]
        self.targets = columns_of(targets)
        self._inputs = columns_of(name for name in columns if name not in targets) or self.targets
        keys = filter(None, [options.group, options.order]) if options.is_series else ()
        self.columns = sorted(
            {normalized_name(x): x for x in (*columns_of(columns), *keys)}.values()
        )
        self._pictures, self._texts = typed(ImageOptions), typed(TokensOptions)
        self._hashes: dict[frozenset[str], Array] = {}

    @property
    def all_rows(self) -> Array:
        self.source.column(self.columns[0])  # which settles the length of a file of arrays
        return np.arange(len(self.source))

    def hashes(self, names: Sequence[str] | None = None) -> Array:
        """Hash every row of the source, by these columns or else by all that the fields read."""
        hashes = self._row_hashes(names or self.columns)
        if not self.options.is_series:
            return hashes
        rows, groups = self._series
        runs = np.empty_like(hashes)
        runs[rows] = hash_runs(hashes[rows], groups)
        return runs

    def without_ends(self, rows: Array) -> Array:
        """Leave out the last rows of each series, which a later file may repeat as its context."""
        if not self.options.is_series or self.options.is_padded:
            return rows
        ordered, groups = self._series
        is_chosen = np.isin(ordered, rows)
        ordered, groups = ordered[is_chosen], groups[is_chosen]
        span = max(field.end for field in self.options.fields.values())
        kept: Array = ordered[groups.searchsorted(groups, "right") - np.arange(len(groups)) > span]
        return kept

    @property
    def originals(self) -> Array:
        """For each row, the first row that it is a copy of, or else itself."""
        return self._analysis[0]

    def copies(self, rows: Array, is_matched: Array, others: int, error: float = 0.0) -> Array:
        """Tell which of `rows` are copies, where `is_matched` flags those found among other rows.

        `others` counts those other rows, and `error` is the chance that two hashes collide.
        """
        if not is_matched.any():
            return is_matched
        chance = self._analysis[1]
        chance = self._independent_chance if chance is None else chance
        return _beyond_chance(is_matched, others * (chance[rows] + error))

    def _row_hashes(self, names: Sequence[str]) -> Array:
        """The inputs' hashes are kept, so that a column is read once."""
        if (key := frozenset(map(normalized_name, names))) not in self._hashes:
            known = max((each for each in self._hashes if each < key), key=len, default=frozenset())
            parts = (hash_rows(x, self._cells(x)) for x in names if normalized_name(x) not in known)
            self._hashes[key] = np.asarray(sum(parts, self._hashes.get(known, np.uint64(0))))
        return self._hashes[key]

    def _cells(self, name: str) -> Array:
        return comparable_cells(self.source.column(name), normalized_name(name) in self._pictures)

    @cached_property
    def _series(self) -> tuple[Array, Array]:
        """All rows, group by group and each in time order, and their groups."""
        source, options = self.source, self.options
        rows = np.arange(len(source))
        if options.order is not None:
            rows = sorted_rows(source, options, rows)
        groups = group_codes(source, options.group, rows) if options.group else np.zeros_like(rows)
        order = groups.argsort(kind="stable")
        return rows[order], groups[order]

    @cached_property
    def _analysis(self) -> tuple[Array, Array | None]:
        """`originals`, and the chance of each row where the table's own repeats tell it."""
        is_series = self.options.is_series
        hashes = self.hashes() if is_series else self._row_hashes(self._inputs)
        rows, ordered = np.arange(len(hashes)), np.sort(hashes)
        if (ordered[1:] != ordered[:-1]).all():
            return rows, np.zeros(len(rows)) if is_series else None
        _, firsts, sets, sizes = np.unique(hashes, True, True, True)
        firsts, twins = firsts[sets], sizes[sets] - 1
        observed = np.maximum(twins, twins.mean()) / len(rows)
        if is_series:
            return rows, observed
        is_common = twins > max(2, _COMMON_SHARE * len(rows))
        chance = np.where(is_common, 1.0, self._independent_chance)
        is_copy = _beyond_chance(twins > 0, len(rows) * chance)
        whole, is_later = self.hashes(), is_copy & (firsts < rows)
        if is_later.any() and (whole == whole[firsts])[is_later].mean() >= _AGREEING_SHARE:
            return np.where(is_copy, firsts, rows), chance
        return rows, np.maximum(chance, observed)

    @cached_property
    def _independent_chance(self) -> Array:
        """For each row, the chance that another has its inputs, were the columns independent."""
        chance = np.ones(len(self.source))
        for name in self._inputs:
            cells = self._cells(name)
            if normalized_name(name) in self._pictures or math.prod(cells.shape[1:]) > _WIDE:
                return np.zeros_like(chance)
            for element in cells.reshape(len(cells), -1).T:
                values, places, counts = np.unique(element, False, True, True)
                is_free = normalized_name(name) in self._texts or (
                    values.dtype.kind == "f" and (values > np.floor(values)).any()
                )
                if is_free and len(values) >= _MANY_VALUES:
                    return np.zeros_like(chance)
                chance *= counts[places] / len(chance)
        return chance


def _beyond_chance(is_matched: Array, expected: Array) -> Array:
    """Flag the matches that chance does not explain. `expected` is each row's mean of matches."""
    is_rare = expected < 1
    by_chance = -np.expm1(-expected[is_rare]).sum()
    is_excess = is_matched[is_rare].sum() > 1.5 * by_chance + 3 * math.sqrt(2 * by_chance) + 2
    found: Array = is_matched & (is_rare if is_excess else expected < 1e-4)
    return found
