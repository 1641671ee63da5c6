"""The rules by which an include, an override or a stage is merged over a recipe."""

from __future__ import annotations

from dataclasses import replace

from nncli.recipe.tree import Item

_CHOSEN_BY_NAME = ("optimizer", "schedule")


def merge(base: Item, over: Item, at: tuple[str, ...] = ()) -> Item:
    """Merge `over` into `base`. `at` is their path of keys, if they are not whole recipes."""
    if not isinstance(over.value, dict):
        return over
    if isinstance(base.value, str) and _is_training(at[:-1]) and at[-1] in _CHOSEN_BY_NAME:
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
