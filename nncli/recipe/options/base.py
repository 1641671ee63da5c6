"""`Options` is the base class of every mapping in a recipe, and `check` reads one.

A subclass is a pydantic model that validates `Item`s, with the recipe's `Names` as the context.
An instance remembers where each value was written, and can be dumped as plain data again.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, ClassVar, Self, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    PrivateAttr,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic.fields import FieldInfo
from pydantic_core import core_schema

from nncli.diagnostics import NncliError, Report, Span, nearest_choice, suggest
from nncli.recipe.options.core_schemas import ReadWith, accept_items
from nncli.recipe.options.json_schema import attribute_docstrings, recipe_properties
from nncli.recipe.options.scalars import Choice
from nncli.recipe.options.validators import (
    Handler,
    Invalid,
    Mismatch,
    check_keys,
    combined,
    item_validator,
    run_reader,
)
from nncli.recipe.substitution import VERBATIM, Names
from nncli.recipe.syntax import Expression
from nncli.recipe.tree import Item, Key
from nncli.wording import quoted


def check(annotation: Any, item: Item, names: Names, report: Report) -> Any:
    """Return `item` as a value of the type `annotation`, or None with every error in `report`."""
    key = item.key_span
    label = f"`{key.text[key.column - 1 :][: key.length]}`" if key else "this"
    item = item.labelled(label)
    with report.catching(item.span):
        try:
            return _adapter(annotation).validate_python(item, context=names)
        except ValidationError as error:
            raise NncliError.of(combined(error, item, names).diagnostics) from None
    return None


@cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    if isinstance(annotation, type) and issubclass(annotation, Options):
        annotation.model_rebuild()  # the adapter then shares the model's validator
        return TypeAdapter(annotation)
    return TypeAdapter(Annotated[annotation, ReadWith()])


class Options(BaseModel):
    """A mapping of a recipe. Built from Python, its values are checked but `$` is not special."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    shorthand: ClassVar[str | None] = None
    """The key that a value stands for when it is given in place of the mapping."""

    _item: Item = PrivateAttr(default_factory=lambda: Item({}))

    @classmethod
    def descriptions(cls) -> dict[str, str]:
        """Return each option's description by its key: the docstring under its attribute."""
        written = ChainMap(*map(attribute_docstrings, cls.__mro__))
        return {
            field.alias or name: field.description or written.get(name, "")
            for name, field in cls.model_fields.items()
        }

    def span(self, *keys: Key) -> Span:
        """Return where the value at this path of keys was written, or else the nearest parent."""
        return self._item.nearest(keys).span

    def key_span(self, *keys: Key) -> Span:
        """Return where the key of the value that `span` finds was written."""
        return self._item.nearest(keys).name_span

    def dump(self) -> dict[str, Any]:
        """Return plain data that reads back as an equal model, from any folder and without vars."""
        data: dict[str, Any] = {"type": self._item.type_name} if self._item.type_name else {}
        for name, field in type(self).model_fields.items():
            value = getattr(self, name)
            if value is not None or field.default is not None:
                data[field.alias or name] = _dump(value, field.rebuild_annotation())
        return data | {key: _dump(value, Any) for key, value in (self.model_extra or {}).items()}

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and dict(self) == dict(other)

    @model_validator(mode="wrap")
    @classmethod
    def _validate(cls, data: Any, handler: Handler, info: ValidationInfo) -> Any:
        """Validate an Item from a recipe, or the keyword arguments of a call from Python."""
        if isinstance(data, Item):
            return run_reader(cls._read, data, info.context or VERBATIM, handler)
        if isinstance(data, Mapping):  # keyword arguments, which give `from` as `from_`
            aliases = {name: field.alias for name, field in cls.model_fields.items()}
            data = {aliases.get(key) or key: value for key, value in data.items()}
        item = Item.of(data).labelled(f"`{cls.__name__}`")
        try:
            return run_reader(cls._read, item, VERBATIM, handler)
        except Invalid as error:
            raise NncliError.of(error.diagnostics) from None

    @classmethod
    def _read(cls, given: Item, names: Names, validate: Handler) -> Self:
        """Unpack a mapping, or its shorthand, for pydantic to validate the fields."""
        item = names.resolve(given)
        fields = {field.alias or name: field for name, field in cls.model_fields.items()}
        if isinstance(item.value, cls):
            return item.value
        if isinstance(item.value, dict):
            entries = {
                key: entry.labelled(f"`{key}`")
                for key, entry in item.value.items()
                if not _keeps_default(fields.get(key), entry)
            }
        elif cls.shorthand:
            item, entries = replace(item, value={cls.shorthand: item}), {cls.shorthand: given}
        else:
            raise Mismatch(["a mapping"], help=f"write a mapping with keys from {quoted(fields)}")
        known = list(fields)
        if item.type_name and "type" not in fields:
            known.append("type")
            entries.pop("type", None)
        try:
            options: Self = validate(entries)
        except ValidationError as error:
            required = {
                key: f"add `{key}`" + (f". {text}" if text else "")
                for key, text in cls.descriptions().items()
                if fields[key].is_required()
            }
            if cls.model_config.get("extra") == "allow":
                known += entries
            report, invalid = Report(), combined(error, given, names)
            with report.catching():
                check_keys(replace(item, value=entries), known, required, item.label)
            raise Invalid(report.diagnostics + invalid.diagnostics, invalid.mismatch) from None
        options._item = item
        return options

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        schema = handler(source)
        inner = handler.resolve_ref_schema(schema)
        while "fields" not in inner:  # under the model's validators
            inner = inner["schema"]
        if not cls.__pydantic_complete__:  # or else this is the finished schema again
            for field in inner["fields"].values():
                field["schema"] = accept_items(field["schema"])
        return schema

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> dict[str, Any]:
        for field in cls.model_fields.values():
            if isinstance(field.default, Options):  # older pydantic cannot write it out unbuilt
                type(field.default).model_rebuild()
        found: dict[str, Any] = handler(schema)
        own = handler.resolve_ref_schema(found)
        own["properties"] = recipe_properties(cls.descriptions(), own["properties"])
        if cls.shorthand:  # the other keywords bind only objects
            own["type"] = ["object", "string", "number", "array"]
        return found


def _keeps_default(field: FieldInfo | None, entry: Item) -> bool:
    """A `null` leaves an option at its default, unless the option can be None."""
    return entry.value is None and field is not None and NoneType not in get_args(field.annotation)


@dataclass(frozen=True, eq=False)
class Tagged:
    """This annotation selects one of `classes`, by a mapping's `type` key or by a name alone."""

    classes: Mapping[str, type[Options]]
    default: str | None = None

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        # A class's schema is built only when a recipe chooses it, which keeps start-up short.
        return item_validator(self._read, core_schema.any_schema())

    def _read(self, item: Item, names: Names, validate: Handler) -> Options:
        """Choose the class, and validate the mapping as that class."""
        item, name, choice = names.resolve(item), self.default, Choice(tuple(self.classes))
        if isinstance(item.value, Options):
            return item.value
        if not isinstance(item.value, dict):
            name, item = choice.read(item, names), replace(item, value={})
        elif given := item.given("type"):
            given = given.labelled(f"the `type` of {item.label}")
            try:
                name = choice.read(given, names)
            except Mismatch as mismatch:
                raise Invalid([mismatch.explain(given, names)]) from None
        if name is None:
            known = [key for key in item.value if not nearest_choice(key, ["type"])]
            required = {"type": f"add `type`, and {suggest('', self.classes)}"}
            check_keys(item.without("type"), [*known, "type"], required, item.label)
        assert name is not None  # `check_keys` has refused a mapping without one
        chosen = Item(item.value, item.span, item.key_span, label=item.label, type_name=name)
        return self.classes[name].model_validate(chosen, context=names)

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        forms: list[dict[str, Any]] = []
        bare_names = []
        for name, cls in self.classes.items():
            cls.model_rebuild()
            member = handler.resolve_ref_schema(handler(cls.__pydantic_core_schema__))
            form: dict[str, Any] = dict(member, type="object")
            properties = {"type": {"const": name}, **form["properties"]}
            form["properties"] = recipe_properties(cls.descriptions(), properties)
            if not form.get("required"):
                bare_names.append(name)
            if name != self.default:
                form["required"] = ["type", *form.get("required", ())]
            forms.append(form)
        return {"anyOf": [*forms, {"enum": bare_names}] if bare_names else forms}


def _tags(annotation: Any) -> Iterator[tuple[str, type[Options]]]:
    """Yield the name and class of every `Tagged` choice inside `annotation`."""
    if isinstance(annotation, Tagged):
        yield from annotation.classes.items()
    for argument in get_args(annotation):
        yield from _tags(argument)


def _dump(value: Any, annotation: Any) -> Any:
    """Return an option's value as plain data, with `$` escaped."""
    match value:
        case Options():  # a default was never read, so it doesn't know its own `type`
            names = [name for name, cls in _tags(annotation) if cls is type(value)]
            return ({"type": names[0]} if names else {}) | value.dump()
        case Item():
            return value.plain()
        case Expression():
            return str(value)
        case str() | Path():
            return str(value).replace("$", "$$")
        case Mapping():
            return {key: _dump(each, annotation) for key, each in value.items()}
        case tuple() | list():
            return [_dump(each, annotation) for each in value]
    return value
