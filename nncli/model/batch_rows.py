"""This module lets an expression read the other rows of its batch, with `all_rows`."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

from nncli.diagnostics import NncliError, Report
from nncli.ir.graph import Value, inputs_of, rewrite
from nncli.ir.types import Type
from nncli.ir.whole_batch import row_index, whole_batch
from nncli.model.core.scope import Scope
from nncli.model.feeds import Feed, FeedKind
from nncli.model.modules import ModuleNode
from nncli.recipe.options import Count, Options, check
from nncli.recipe.substitution import Names
from nncli.recipe.tree import Item
from nncli.wording import counted

DEFAULT_BATCH = 32


class _BatchOption(Options):
    batch: Count | Literal["all"] = DEFAULT_BATCH


def batch_size(train: Item | None, names: Names) -> int | None:
    """Return the `batch` of a stage's section, or None for all rows. Training reports errors."""
    if not (train and isinstance(train.value, dict) and (item := train.get("batch"))):
        return DEFAULT_BATCH
    options = check(_BatchOption, replace(train, value={"batch": item}), names, Report())
    return options.batch if options and options.batch != "all" else None


def seeing_rows(scope: Scope, index: Value | None = None) -> Scope:
    """Return the scope in which expressions may read other rows, by default of a full batch."""
    index = index or row_index(scope.state.batch)
    if (taken := scope.visible.get("row_index")) is None or taken.type == "built-in":
        module = ModuleNode("row_index", "built-in", None, index, "result")
        scope = scope.seeing({module.path: module})
    return replace(scope, row_index=index)


def reads_rows(scope: Scope, values: Sequence[Value]) -> bool:
    """Tell whether `values` use `all_rows` or `row_index`, so that they need `in_any_batch`."""
    return scope.row_index in inputs_of(values)


def in_any_batch(scope: Scope, build: Callable[[Scope], Sequence[Value]]) -> Sequence[Value]:
    """Return the values that `build` makes, for however many rows a batch turns out to have."""
    draws, batch = scope.state.draws.copy(), scope.state.batch
    changes, earlier = scope.state.changes, len(scope.state.changes)

    def built(index: Value) -> Sequence[Value]:
        state = copy.copy(scope.state)
        state.draws = draws.copy()  # so that each size draws the same numbers
        as_then: dict[Value, Value] = {}  # layers further down may have changed fields since
        for *_, old, new in changes[earlier:]:
            as_then[new] = as_then.get(old, old)
        try:
            values = build(seeing_rows(replace(scope, state=state), index))
            return rewrite(values, as_then) if as_then else values
        except NncliError as error:
            rows = counted(index.type.classes or 0, "row")
            notes = (
                replace(x, message=f"{x.message}, in a batch of {rows}") for x in error.diagnostics
            )
            raise NncliError.of(list(notes)) from None

    numbers = Feed(FeedKind.RUN, "row").input(Type((), "int64", batched=True))
    return whole_batch(built, numbers, batch)
