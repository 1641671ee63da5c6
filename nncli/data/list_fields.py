"""This module finds the fields whose cells are lists, though the recipe does not say so.

They get the `length` or `aligned_with` that the recipe could have stated, and the run saves it.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress

import numpy as np

from nncli.data.encoders import Encoder
from nncli.diagnostics import NncliError
from nncli.recipe.data_options import DataOptions
from nncli.recipe.field_options import ElementOptions, FieldOptions, TokensOptions
from nncli.sources.columns.column import Column
from nncli.sources.columns.list_column import ListColumn
from nncli.sources.columns.splitting import as_lists
from nncli.sources.source import Source

_NEARLY_ALL = 0.9  # of the rows; the others are then more likely damaged than meant


def list_options(
    options: DataOptions, source: Source, targets: Collection[str], preset: Mapping[str, Encoder]
) -> dict[str, dict[str, str]]:
    """Return the option to add to each such field. A `preset` encoder says what its field reads."""
    columns: dict[str, Column] = {}
    for name, field in options.fields.items():
        own = field.named_columns(name) or ()
        if isinstance(field, ElementOptions | TokensOptions) and len(own) == 1:
            with suppress(NncliError):  # reading the field reports it
                columns |= {} if field.reads_series else {name: source.column(own[0])}
    found = [
        name
        for name, column in columns.items()
        if _may_be_lists(options.fields[name])
        if (getattr(preset[name], "lists", None) if name in preset else _is_ragged(column))
    ]
    inputs = {name: options.fields[name] for name in columns if name not in targets}
    texts = {name: " " for name, x in inputs.items() if isinstance(x, TokensOptions)}
    added: dict[str, dict[str, str]] = {}
    lists = {
        name: x.list_separator or ";" for name, x in inputs.items() if getattr(x, "length", None)
    }
    for name in sorted(found, key=lambda name: name in targets):
        others = lists | texts if name in targets else texts
        other = next((k for k, x in others.items() if _follows(columns[name], columns[k], x)), None)
        added[name] = {"length": "auto"} if other is None else {"aligned_with": other}
        if other is None and name in inputs:
            lists[name] = ";"
    return added


def _may_be_lists(field: FieldOptions) -> bool:
    is_settled = field.list_separator or field.columns or getattr(field, "shape", None)
    return isinstance(field, ElementOptions) and not is_settled


def _is_ragged(column: Column) -> bool:
    if not isinstance(column, ListColumn):
        return False
    counts = np.bincount(column.lengths[~column.is_blank], minlength=1)
    return bool(counts.max() < _NEARLY_ALL * counts.sum())


def _follows(column: Column, other: Column, separator: str) -> bool:
    """Tell whether lists have an element for each word or element of another field's column."""
    own, wanted = as_lists(column, separator), as_lists(other, separator).lengths
    return bool((own.lengths == wanted)[~own.is_blank].sum() > _NEARLY_ALL * (~own.is_blank).sum())
