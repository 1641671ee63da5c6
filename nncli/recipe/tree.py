"""This module defines `Item`, a tree of a recipe's values with where each was written."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from nncli.diagnostics import Span

NOWHERE = Span("<options>", 1, 1, 0, "")
Key = str | int
"""A key of a mapping, or an index into a list."""


class VerbatimNumber:
    """A number in plain data that is written back as it was read, since it may be a label."""

    spelling: str

    @staticmethod
    def keep(value: Any, spelling: str) -> Any:
        """Return `value`, with its spelling attached if `str(value)` would lose it."""
        if type(value) not in (int, float) or spelling == str(value):
            return value
        number = _VerbatimInt(value) if isinstance(value, int) else _VerbatimFloat(value)
        number.spelling = spelling
        return number


class _VerbatimInt(VerbatimNumber, int):
    """An integer with its spelling, such as `010`."""


class _VerbatimFloat(VerbatimNumber, float):
    """A float with its spelling, such as `1.50`."""


class NameScope(Protocol):
    """A `NameScope` defines `$names`. `substitution.Names` implements it."""

    @property
    def verbatim(self) -> bool: ...
    def __contains__(self, name: object) -> bool: ...
    def find(self, name: str, span: Span, user: Item) -> Item: ...


@dataclass(frozen=True)
class Item:
    """An `Item` holds a scalar, a `list[Item]` or a `dict[str, Item]`.

    Equality compares only the values.
    """

    value: Any
    span: Span = field(default=NOWHERE, compare=False, repr=False)
    key_span: Span | None = field(default=None, compare=False, repr=False)
    folder: Path = field(default=Path(), compare=False, repr=False)
    """The folder from which its relative paths start."""
    source: str | None = field(default=None, compare=False, repr=False)
    """A scalar's text as it was written: `010` for 10."""
    line_spans: tuple[Span, ...] = field(default=(), compare=False, repr=False)
    """The spans of a scalar's characters, one for each line, without the quotes."""
    scope: NameScope | None = field(default=None, compare=False, repr=False)
    """The scope of its `$names`, if it is used somewhere other than where it was written."""
    label: str = field(default="this", compare=False, repr=False)
    """Its name in validation messages, such as "an entry of `skip`"."""
    type_name: str | None = field(default=None, compare=False, repr=False)
    """The `type` that has chosen the class of a mapping's options."""

    @classmethod
    def of(cls, data: Any, span: Span = NOWHERE, folder: Path = Path()) -> Item:
        """Convert plain data to a tree in which every item has the same span."""
        if isinstance(data, Item):
            return data
        if isinstance(data, Mapping):
            data = {str(key): cls.of(each, span, folder) for key, each in data.items()}
        elif isinstance(data, list | tuple):
            data = [cls.of(each, span, folder) for each in data]
        elif isinstance(data, os.PathLike):
            data = os.fspath(data)
        source = data.spelling if isinstance(data, VerbatimNumber) else None
        return cls(data, span, None, folder, source)

    def map(self, function: Callable[[Item], Any]) -> Any:
        """Return the value with `function` applied to each entry. A scalar is returned as it is."""
        if isinstance(self.value, dict):
            return {key: function(each) for key, each in self.value.items()}
        return list(map(function, self.value)) if isinstance(self.value, list) else self.value

    def plain(self) -> Any:
        """Return the value as plain data, with `$names` left as they are."""
        return self.map(Item.plain)

    def get(self, key: Key) -> Item | None:
        """Return a mapping's entry by key or a list's by index, or None."""
        if isinstance(self.value, dict):
            return self.value.get(str(key))
        if isinstance(self.value, list) and isinstance(key, int) and key < len(self.value):
            entry: Item = self.value[key]
            return entry
        return None

    def given(self, key: str) -> Item | None:
        """Return a mapping's entry, or None if it is absent or `null`."""
        entry = self.get(key)
        return None if entry is None or entry.value is None else entry

    def nearest(self, keys: Iterable[Key]) -> Item:
        """Return the item at this path of keys, or else the deepest one on the way to it."""
        item = self
        for key in keys:
            if (entry := item.get(key)) is None:
                break
            item = entry
        return item

    @property
    def name_span(self) -> Span:
        """The span of the item's key, or of the item itself if it has no key."""
        return self.key_span or self.span

    def labelled(self, label: str) -> Item:
        return replace(self, label=label)

    def without(self, *keys: str) -> Item:
        """Return this mapping without some keys."""
        return replace(self, value={k: v for k, v in self.value.items() if k not in keys})

    def walk(self) -> Iterator[Item]:
        """Yield this item and every item inside it."""
        yield self
        if not self.is_scalar:
            for each in self.value.values() if isinstance(self.value, dict) else self.value:
                yield from each.walk()

    @property
    def is_scalar(self) -> bool:
        return not isinstance(self.value, dict | list)

    @property
    def spelling(self) -> str:
        """The text of a scalar, as it was written."""
        if self.source is not None:
            return self.source
        if self.value is None:
            return "null"
        return str(self.value).lower() if isinstance(self.value, bool) else str(self.value)

    def describe(self) -> str:
        """Describe the value in a few words, for a message."""
        if not self.is_scalar:
            return "a mapping" if isinstance(self.value, dict) else "a list"
        if self.value is None or self.value == "":
            return "empty"
        text = " ".join(self.spelling.split())
        return f"`{text if len(text) <= 60 else text[:57] + '...'}`"

    def locate(self, start: int, end: int) -> Span:
        """Return the span of `value[start:end]`, cut off at the end of its first line."""
        if not 0 <= start < end <= len(self._positions):
            return self.span
        line, first = self._positions[start]
        last_line, last = self._positions[end - 1]
        stop = last + 1 if last_line is line else line.column + line.length
        return replace(line, column=first, length=stop - first)

    @cached_property
    def _positions(self) -> list[tuple[Span, int]]:
        """The line and column of each character. YAML folds spaces, so only the others match."""
        written = (
            (line, column)
            for line in self.line_spans
            for column in range(line.column, line.column + line.length)
        )
        positions: list[tuple[Span, int]] = []
        position = (self.span, self.span.column)
        for character in self.spelling:
            if not character.isspace():
                found = next((at for at in written if at[0].text[at[1] - 1] == character), None)
                if found is None:  # an escape, or a value that was never in a file
                    return []
                position = found
            positions.append(position)
        return positions
