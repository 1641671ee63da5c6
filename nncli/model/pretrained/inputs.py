"""This module traces the token ids of a `pretrained` node back to their field."""

from __future__ import annotations

import numpy as np

from nncli.diagnostics import NncliError
from nncli.ir.graph import Value, inputs_of
from nncli.ir.primitives.elementwise import Alias, StopTrainingGradient
from nncli.model.core.scope import Scope
from nncli.model.dataflow import flat_indices, view_base
from nncli.model.feeds import Feed, FeedKind
from nncli.model.modules import ModuleNode


def may_come_from(ids: Value, field: ModuleNode) -> bool:
    """Tell whether `ids` depend on a field. In a loop or clone, its class count must tell."""
    if field.value is None:
        return False
    feeds = {Feed.of(value) for value in inputs_of([ids])}
    if Feed(FeedKind.FIELD, field.path) in feeds:
        return True
    is_enclosed = any(feed.kind is FeedKind.INTERNAL for feed in feeds)
    return is_enclosed and field.value.type.classes == ids.type.classes


def part_of_field(scope: Scope, ids: Value, part: str, option: str) -> Value | None:
    """Return `FIELD.part` for ids that are a field or its start, or None if their field has none.

    For ids that are computed from the field in another way, only the layer's `option` can give it.
    """
    while isinstance(ids.op, Alias | StopTrainingGradient):
        ids = ids.node.inputs[0]
    for name, field in scope.state.fields.items():
        if not (field.value and part in field.members and may_come_from(ids, field)):
            continue
        is_view = view_base(ids) is field.value and len(field.value.shape) == 1
        if is_view and (flat_indices(ids) == np.arange(ids.shape[0])).all():
            return scope.value_of(field.members[part])
        raise NncliError(
            f"`{scope.path}` cannot tell its `{option}`, as its ids are not simply `{name}`",
            help=f"give it `{option}`, such as `{name}.{part}`",
        )
    return None
