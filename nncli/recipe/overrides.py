"""This module holds `--set` and `--with`, and turns `--set a.b=VALUE` into a tree to merge."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nncli.diagnostics import NncliError, Report, Span
from nncli.recipe.merging import merge
from nncli.recipe.tree import Item
from nncli.recipe.yaml_io import MAX_DEPTH, parse_yaml


@dataclass(frozen=True)
class Overrides:
    """`Overrides` holds the arguments of `--set` and `--with`, which change a recipe."""

    sets: Sequence[str] = ()
    withs: Sequence[Path] = ()


NO_OVERRIDES = Overrides()


def read_override(argument: str, tree: Item, report: Report) -> Item | None:
    """Return what to merge over `tree` for this argument, or None with an error in `report`."""
    path, equals, text = argument.partition("=")
    whole = Span("--set", 1, 1, len(argument), argument)
    names = path.split(".")
    if not equals or not all(name.strip() for name in names) or len(names) > MAX_DEPTH:
        report.error(
            f"`--set` takes KEY=VALUE, not `{argument}`",
            whole,
            help="write, for example, `--set train.epochs=10`",
        )
        return None

    keys = []
    column = 1
    for name in names:
        keys.append(Item(name.strip(), replace(whole, column=column, length=len(name))))
        column += len(name) + 1
    if value := parse_yaml(text, "--set", Path.cwd(), report, prefix=path + equals):
        with report.catching():
            return _nest(tree, keys, value, None)
    return None


def _nest(base: Item | None, keys: list[Item], value: Item, at: Span | None) -> Item:
    """Nest `value` under `keys`. A merge replaces lists, so an indexed list is copied whole."""
    if not keys:
        return replace(value, key_span=at)
    key, span, rest = keys[0].value, keys[0].span, keys[1:]
    if base is None or not isinstance(base.value, list):
        inner = _nest(base.get(key) if base else None, rest, value, span)
        return Item({key: inner}, at or span, at, value.folder)

    entries = list(base.value)
    if key not in map(str, range(len(entries))):
        raise NncliError(
            f"a list of {len(entries)} has no entry `{key}`",
            span,
            help="number its entries from 0, or set the whole list",
        )
    index = int(key)
    inner = _nest(entries[index], rest, value, span)
    entries[index : index + 1] = [] if inner.value is None else [merge(entries[index], inner)]
    return replace(base, value=entries)
