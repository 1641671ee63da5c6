"""This module merges includes, stages, `--with` files and `--set a.b=VALUE` over a recipe."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nncli.diagnostics import NncliError, Report, Span
from nncli.recipe.tree import Item
from nncli.recipe.yaml_io.reading import MAX_DEPTH, parse_yaml

_CHOSEN_BY_NAME = ("optimizer", "schedule")


@dataclass(frozen=True)
class Overrides:
    """`Overrides` holds the arguments of `--set` and `--with`, which change a recipe."""

    sets: Sequence[str] = ()
    withs: Sequence[Path] = ()
    trees: Sequence[Item] = ()
    """Mappings from a Python caller, which are merged last."""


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


def merge(base: Item, over: Item, at: tuple[str, ...] = ()) -> Item:
    """Merge `over` into `base`. `at` is their path of keys, if they are not whole recipes."""
    if not isinstance(over.value, dict):
        return over
    has_optimizer = _is_training(at[:-1]) or _is_update(at[:-1])
    if isinstance(base.value, str) and has_optimizer and at[-1] in _CHOSEN_BY_NAME:
        base = replace(base, value={"type": base})  # or a new `lr` would undo `optimizer: sgd`
    if not isinstance(base.value, dict) or _changes_type(base, over):
        return over

    entries: dict[str, Item] = dict(base.value)
    if _is_training(at):
        for key, other in (("epochs", "steps"), ("steps", "epochs")):
            if over.given(key):
                entries.pop(other, None)
    in_stage = _is_stage(at[:3])
    for key, item in over.value.items():
        if key not in entries:
            if item.value is not None or in_stage:  # a stage's null is applied to `train` later
                entries[key] = item
        elif item.value is None:
            del entries[key]
        else:
            entries[key] = merge(entries[key], item, (*at, key))
    return replace(base, value=entries)


def merge_stage(train: Item, stage: Item) -> Item:
    """Return the settings of one stage: its own, merged over those of `train`."""
    shared = train.without("stages")
    merged = shared if stage.value is None else merge(shared, stage, ("train",))
    return replace(merged, span=stage.span, key_span=stage.key_span)


def merge_update(stage: Item, update: Item) -> Item:
    """Return the settings of one update: its own, merged over the stage's `optimizer`."""
    shared = {"optimizer": given} if (given := stage.given("optimizer")) else {}
    return merge(replace(update, value=shared), update, ("train", "updates", ""))


def _is_update(at: tuple[str, ...]) -> bool:
    return _is_training(at[:-2]) and at[-2] == "updates"


def _is_stage(at: tuple[str, ...]) -> bool:
    return len(at) == 3 and at[:2] == ("train", "stages")


def _is_training(at: tuple[str, ...]) -> bool:
    return at == ("train",) or _is_stage(at)


def _changes_type(base: Item, over: Item) -> bool:
    """Return whether two mappings name different types, so that none of their options merge."""

    def kind(mapping: Item) -> tuple[str, ...] | None:
        if (named := mapping.get("type")) and isinstance(named.value, str):
            return ("type", named.value)
        return ("use",) if mapping.given("use") else None

    old, new = kind(base), kind(over)
    return old is not None and new is not None and old != new
