"""A `DataCache` lets the folds and trials of one command read and encode their data only once."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeVar

from nncli.data.splits.duplicates import HashedTable
from nncli.recipe.data_options import READING_KEYS, DataOptions
from nncli.sources.source import Source

T = TypeVar("T")

_MAX_BYTES = 1 << 29


class DataCache:
    """A `DataCache` keeps opened sources, their rows' hashes, and up to `limit` bytes of datasets.

    A pickle holds no datasets, so a worker gets the parsed columns and encodes what it needs.
    """

    def __init__(self, limit: int = _MAX_BYTES) -> None:
        self._limit = limit
        self._sources: dict[str, Source] = {}
        self._tables: list[tuple[object, HashedTable]] = []
        self._datasets: dict[str, tuple[Any, int]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_datasets": {}}

    def source(self, options: DataOptions, split: str, open: Callable[[], Source]) -> Source:
        """Return the split's source, from `open` unless it has been read in the same way."""
        key = repr([getattr(options, name) for name in (split, *READING_KEYS)])
        if key not in self._sources:
            self._sources[key] = open()
        return self._sources[key]

    def hashed(
        self,
        source: Source,
        options: DataOptions,
        columns: Mapping[str, Iterable[str]],
        targets: Collection[str],
    ) -> HashedTable:
        """Return a `HashedTable`. Those that differ only in their split share their hashes."""
        names = {field: [*own] for field, own in columns.items()}
        key = source, names, [*targets], dict(options) | {"split": None}
        table = next((each for other, each in self._tables if other == key), None)
        if table is None:
            self._tables.append((key, table := HashedTable(source, options, names, targets)))
            return table
        table = copy.copy(table)
        table.options = options
        return table

    def dataset(self, key: str, load: Callable[[], T], size: Callable[[T], int]) -> T:
        """Return the dataset of `key`. Beyond the limit, the least recently used ones go."""
        entry = self._datasets.pop(key, None)
        if entry is None:
            entry = (loaded := load()), size(loaded)
        self._datasets[key] = entry
        while sum(each for _, each in self._datasets.values()) > self._limit:
            del self._datasets[next(iter(self._datasets))]
        return entry[0]
