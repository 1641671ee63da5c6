"""A recipe as a tree of values that know where they were written, and how two trees merge."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nncli.diagnostics import Span

if TYPE_CHECKING:
    from nncli.recipe.substitution import Names

NOWHERE = Span("<options>", 1, 1, 0, "")
Key = str | int
"""A key of a mapping, or an index into a list."""


class Spelt:
    """A number in plain data that is written back as it was read, since it may be a label."""

    spelling: str

    @staticmethod
    def keep(value: Any, spelling: str) -> Any:
        if type(value) not in (int, float) or spelling == str(value):
            return value
        raw_text = _SpeltInt(value) if isinstance(value, int) else _SpeltFloat(value)
        raw_text.spelling = spelling
        return raw_text


class _SpeltInt(Spelt, int):
    pass


class _SpeltFloat(Spelt, float):
    pass


@dataclass(frozen=True)
class Item:
    """A scalar, a `list[Item]` or a `dict[str, Item]`. Items with equal values are equal."""

    value: Any
    span: Span = field(default=NOWHERE, compare=False, repr=False)
    key_span: Span | None = field(default=None, compare=False, repr=False)
    folder: Path = field(default=Path(), compare=False, repr=False)
    """Where its paths resolve from."""
    source: str | None = field(default=None, compare=False, repr=False)
    """A scalar as it was spelt: `010` for 10."""
    stretches: tuple[Span, ...] = field(default=(), compare=False, repr=False)
    """Where a scalar's characters lie, one stretch a line, without the quotes."""
    scope: Names | None = field(default=None, compare=False, repr=False)
    """What its `$` names mean, once it has been carried away from where it was written."""
    label: str = field(default="this", compare=False, repr=False)
    """How messages refer to it while it is validated, such as "an entry of `skip`"."""

    @classmethod
    def of(cls, data: Any, span: Span = NOWHERE, folder: Path = Path()) -> Item:
        """Plain data as a tree, all of it at one place."""
        if isinstance(data, Item):
            return data
        if isinstance(data, Mapping):
            data = {str(key): cls.of(each, span, folder) for key, each in data.items()}
        elif isinstance(data, list | tuple):
            data = [cls.of(each, span, folder) for each in data]
        elif isinstance(data, os.PathLike):
            data = os.fspath(data)
        return cls(data, span, None, folder, data.spelling if isinstance(data, Spelt) else None)

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: each.plain() for key, each in self.value.items()}
        if isinstance(self.value, list):
            return [each.plain() for each in self.value]
        return self.value

    def get(self, key: Key) -> Item | None:
        """A mapping's entry, or a list's by position."""
        if isinstance(self.value, dict):
            return self.value.get(str(key))
        if isinstance(self.value, list) and isinstance(key, int) and key < len(self.value):
            entry: Item = self.value[key]
            return entry
        return None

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
        """This mapping less some keys."""
        return replace(self, value={k: v for k, v in self.value.items() if k not in keys})

    def walk(self) -> Iterator[Item]:
        """This item and all that are inside it."""
        yield self
        if not self.is_scalar:
            for each in self.value.values() if isinstance(self.value, dict) else self.value:
                yield from each.walk()

    @property
    def is_scalar(self) -> bool:
        return not isinstance(self.value, dict | list)

    @property
    def spelling(self) -> str:
        """A scalar as text."""
        if self.source is not None:
            return self.source
        if self.value is None:
            return "null"
        return str(self.value).lower() if isinstance(self.value, bool) else str(self.value)

    def describe(self) -> str:
        """The value, in a few words for a message."""
        if not self.is_scalar:
            return "a mapping" if isinstance(self.value, dict) else "a list"
        if self.value is None or self.value == "":
            return "empty"
        text = " ".join(self.spelling.split())
        return f"`{text if len(text) <= 60 else text[:57] + '...'}`"

    def locate(self, start: int, end: int) -> Span:
        """Where `value[start:end]` was written, cut off at the end of its first line."""
        if not 0 <= start < end <= len(self._positions):
            return self.span
        stretch, first = self._positions[start]
        last_stretch, last = self._positions[end - 1]
        stop = last + 1 if last_stretch is stretch else stretch.column + stretch.length
        return replace(stretch, column=first, length=stop - first)

    @cached_property
    def _positions(self) -> list[tuple[Span, int]]:
        """The stretch and column of each character. YAML folds spaces, so match up the others."""
        written = (
            (stretch, column)
            for stretch in self.stretches
            for column in range(stretch.column, stretch.column + stretch.length)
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


def merge(base: Item, over: Item, at: tuple[str, ...] = ()) -> Item:
    """Lay `over` on `base` as `include` does. `at` is their path, if not whole recipes."""
    if not isinstance(over.value, dict):
        return over
    if isinstance(base.value, str) and _is_training(at[:-1]) and at[-1] in _CHOSEN_BY_NAME:
        base = replace(base, value={"type": base})  # or a new `lr` would undo `optimizer: sgd`
    if not isinstance(base.value, dict) or _changes_type(base, over):
        return over

    entries: dict[str, Item] = dict(base.value)
    if _is_training(at):
        for key, other in (("epochs", "steps"), ("steps", "epochs")):
            if key in over.value and over.value[key].value is not None:
                entries.pop(other, None)
    in_stage = _is_stage(at[:3])
    for key, item in over.value.items():
        if key not in entries:
            if item.value is not None or in_stage:  # a stage's null has yet to meet `train`
                entries[key] = item
        elif item.value is None:
            del entries[key]
        else:
            entries[key] = merge(entries[key], item, (*at, key))
    return replace(base, value=entries)


def merge_stage(train: Item, stage: Item) -> Item:
    """The settings of one stage: its own, laid on `train`."""
    shared = train.without("stages")
    merged = shared if stage.value is None else merge(shared, stage, ("train",))
    return replace(merged, span=stage.span, key_span=stage.key_span)


_CHOSEN_BY_NAME = ("optimizer", "schedule")


def _is_stage(at: tuple[str, ...]) -> bool:
    return len(at) == 3 and at[:2] == ("train", "stages")


def _is_training(at: tuple[str, ...]) -> bool:
    return at == ("train",) or _is_stage(at)


def _changes_type(base: Item, over: Item) -> bool:
    def kind(mapping: Item) -> tuple[str, ...] | None:
        if (named := mapping.get("type")) and isinstance(named.value, str):
            return ("type", named.value)
        return ("use",) if (used := mapping.get("use")) and used.value is not None else None

    old, new = kind(base), kind(over)
    return old is not None and new is not None and old != new
