"""This module turns a function that reads an `Item` into a pydantic validator."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pydantic import ValidationError
from pydantic_core import core_schema

from nncli.diagnostics import NncliError
from nncli.recipe.options.errors import Invalid, Mismatch, combined
from nncli.recipe.substitution import VERBATIM, Names
from nncli.recipe.tree import Item

Schema = dict[str, Any]
"""A pydantic core schema."""
Handler = Callable[[Any], Any]
"""pydantic's function that validates a value against the wrapped schema."""
Reader = Callable[[Item, Names, Handler], Any]


def item_validator(reader: Reader, inner: Any) -> Schema:
    """Return a core schema that calls `reader`, which may pass values on to the schema `inner`."""

    def validate(value: Any, handler: Handler, info: Any) -> Any:
        # The value is not an Item only under a plug-in's own wrap validator.
        item = value if isinstance(value, Item) else VERBATIM.bind(Item.of(value))
        return run_reader(reader, item, info.context or VERBATIM, handler)

    metadata = {"reader": reader}
    return dict(core_schema.with_info_wrap_validator_function(validate, inner, metadata=metadata))


def run_reader(reader: Reader, item: Item, names: Names, handler: Handler) -> Any:
    """Call `reader`, and raise whatever goes wrong as `Invalid`."""
    try:
        return reader(item, names, handler)
    except Mismatch as mismatch:
        raise Invalid([mismatch.explain(item, names)], mismatch) from None
    except NncliError as error:
        raise Invalid(error.diagnostics) from None
    except ValidationError as error:
        raise combined(error, item, names) from None
