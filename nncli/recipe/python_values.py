"""This module turns a Python caller's dict into a recipe's tree. Paths of keys stand for lines."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from nncli.diagnostics import NncliError, Span
from nncli.recipe.tree import Item
from nncli.recipe.yaml_io.reading import MAX_DEPTH


def tree_of(data: Mapping[str, Any], name: str = "recipe") -> Item:
    """Convert a recipe that is called `name`. Its relative paths start in the working folder."""
    folder = Path.cwd()

    def convert(value: Any, keys: tuple[str, ...], has_key: bool) -> Item:
        text, length = ".".join(keys) or name, len(keys[-1] if keys else name)
        span = Span(name, 0, len(text) - length + 1, length, text)
        if len(keys) > MAX_DEPTH:
            message = f"the recipe nests more than {MAX_DEPTH} deep"
            advice = "move inner parts to `blocks`; no part may hold itself"
            raise NncliError(message, replace(span, text=keys[0]), help=advice)
        value = _plain(value, span)
        if isinstance(value, Mapping):
            named = ((Item(key).spelling, each) for key, each in value.items())
            value = {key: convert(each, (*keys, key), True) for key, each in named}
        elif isinstance(value, list | tuple | range):
            value = [convert(each, (*keys, str(at)), False) for at, each in enumerate(value)]
        return Item(value, span, span if has_key else None, folder)

    return convert(data, (), False)


def _plain(value: Any, span: Span) -> Any:
    """Return a value in one of YAML's types. NumPy's scalars and arrays have `tolist`."""
    if isinstance(value, os.PathLike):
        return os.fsdecode(value).replace("$", "$$")
    value = value.tolist() if hasattr(value, "tolist") else value
    if value is None or isinstance(value, Mapping | list | tuple | range | str | int | float):
        return value
    advice = "use dicts, lists, text, numbers and paths"
    advice = "give a table as the argument `data`" if hasattr(value, "columns") else advice
    raise NncliError(f"a recipe can't hold a `{type(value).__name__}`", span, help=advice)
