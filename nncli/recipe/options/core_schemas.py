"""This module makes pydantic validate a recipe's `Item`s in place of plain values.

Options need Items, which know a scalar's spelling, folder and span. pydantic builds a core schema
from the annotations as usual, and `accept_items` puts a validator in front of each of its nodes.
That validator resolves `$names`, from the validation context, and unpacks one level of the Item.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import ValidationError
from pydantic_core.core_schema import union_schema

from nncli.recipe.options import scalars
from nncli.recipe.options.validators import (
    Handler,
    Mismatch,
    Reader,
    Schema,
    causes,
    item_validator,
)
from nncli.recipe.substitution import VERBATIM, Names
from nncli.recipe.tree import Item
from nncli.unknown import Unknown

T = TypeVar("T")


def accept_items(schema: Schema) -> Schema:
    """Return a copy of a field's core schema that takes Items."""
    match schema:
        case {"metadata": {"reader": _}} | {"type": "definition-ref"}:  # the latter is a model
            return schema
        case {"type": "default"}:
            return schema | {"schema": accept_items(schema["schema"])}
        case {"type": "function-after" | "function-before", "function": function}:
            # A constraint or a plug-in's field validator gets the value, and never the Item.
            check = function | {"function": partial(_if_known, function["function"])}
            inner = accept_items(schema["schema"])
            return {"type": "function-after", "function": check, "schema": inner}
        case {"type": "chain", "steps": [first, *checks]}:
            return item_validator(_pass_on, schema | {"steps": [accept_items(first), *checks]})
        case {"type": "nullable", "schema": inner}:
            read = partial(_read_optional, _reader_of(inner) is scalars.RAW)
            return item_validator(read, schema | {"schema": accept_items(inner)})
        case {"type": "union", "choices": choices}:
            members = [each[0] if isinstance(each, tuple) else each for each in choices]
            members = sorted(map(accept_items, members), key=_union_order)
            return item_validator(_read_union, union_schema(members, mode="left_to_right"))
        case {"type": "literal", "expected": choices}:
            return item_validator(scalars.Choice(tuple(choices)), schema)
        case {"type": "list", "items_schema": inner}:
            read = partial(_read_list, None)
            return item_validator(read, schema | {"items_schema": accept_items(inner)})
        case {"type": "tuple", "items_schema": inner}:
            read = partial(_read_list, None if "variadic_item_index" in schema else len(inner))
            return item_validator(read, schema | {"items_schema": list(map(accept_items, inner))})
        case {"type": "dict"}:
            parts = {key: accept_items(schema[key]) for key in ("keys_schema", "values_schema")}
            return item_validator(_read_dict, schema | parts)
        case {"strict_schema": {"python_schema": {"cls": cls}}} if cls is Path:
            return item_validator(scalars.PATH, schema)
    return item_validator(scalars.FOR_CORE_TYPE.get(schema["type"], scalars.PLAIN), schema)


def _reader_of(schema: Schema) -> object:
    return schema.get("metadata", {}).get("reader")


def _if_known(check: Callable[..., Any], value: Any, *info: Any) -> Any:
    """Skip a constraint or field validator on a size that only the data could give."""
    return value if isinstance(value, Unknown) else check(value, *info)


def _pass_on(item: Item, names: Names, validate: Handler) -> Any:
    return validate(item)


def _read_optional(is_raw: bool, item: Item, names: Names, validate: Handler) -> Any:
    """Read a `T | None`. A `Raw` option keeps its `$names` for later, so it resolves none."""
    value = item.value if is_raw else names.resolve(item).value
    return None if value is None else validate(item)


def _union_order(member: Schema) -> tuple[bool, bool]:
    """A union tries its literals first. Text takes any scalar, so it comes last."""
    reader = _reader_of(member)
    return not isinstance(reader, scalars.Choice), reader is scalars.TEXT


def _read_union(item: Item, names: Names, validate: Handler) -> Any:
    """Report the member that came nearest, or else one mismatch that lists every member."""
    try:
        return validate(item)
    except ValidationError as error:
        errors = [each for _, each in causes(error, item, names)]
    if near_misses := [each for each in errors if not each.mismatch]:
        raise min(near_misses, key=lambda each: len(each.diagnostics))
    mismatches = [each.mismatch for each in errors if each.mismatch]
    raise Mismatch(
        [words for each in mismatches for words in each.wanted],
        [choice for each in mismatches for choice in each.choices],
        next((each.got for each in mismatches if each.got), None),
        next((each.help for each in mismatches if each.wanted and each.help), None),
    )


def _read_list(length: int | None, item: Item, names: Names, validate: Handler) -> Any:
    """Unpack a list, which must have `length` entries unless that is None."""
    item = names.resolve(item)
    wanted = ["a list" if length is None else f"a list of {length}"]
    if not isinstance(item.value, list):
        could_wrap = item.is_scalar and length is None
        raise Mismatch(wanted, help=f"write `[{item.spelling}]`" if could_wrap else None)
    if length not in (None, len(item.value)):
        raise Mismatch(wanted, got=f"a list of {len(item.value)}")
    return validate([each.labelled(f"an entry of {item.label}") for each in item.value])


def _read_dict(item: Item, names: Names, validate: Handler) -> Any:
    """Unpack a mapping. Its keys are never substituted."""
    entries = names.resolve(item).value
    if not isinstance(entries, dict):
        raise Mismatch(["a mapping"], help="write `{name: value, ...}`")
    key_of = partial(Item, scope=VERBATIM, label=f"a key of {item.label}")
    return validate({key_of(k, v.name_span): v.labelled(f"`{k}`") for k, v in entries.items()})


@dataclass(frozen=True)
class ReadWith:
    """This annotation passes an Item to `reader` before the annotated type validates it."""

    reader: Reader = _pass_on

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return item_validator(self.reader, accept_items(handler(source)))


def _read_one_or_many(item: Item, names: Names, validate: Handler) -> Any:
    is_list = isinstance(names.resolve(item).value, list)
    return _read_list(None, item, names, validate) if is_list else validate([item])


class _OneOrMany:
    """This annotation lets a lone value stand for a tuple of one."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return item_validator(_read_one_or_many, accept_items(handler(source))["schema"])

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        many = handler(schema)
        return {"anyOf": [many.get("items", {}), many]}


OneOrMany = Annotated[tuple[T, ...], _OneOrMany()]
"""A tuple whose brackets may be left out if it has one entry."""
