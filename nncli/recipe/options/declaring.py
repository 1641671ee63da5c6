"""What a set of options is: its keys, their places in the recipe, and its plain form."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    PrivateAttr,
)
from pydantic_core import CoreSchema, core_schema

from nncli.diagnostics import Span
from nncli.recipe.options.docstrings import attribute_docstrings
from nncli.recipe.options.schema import published
from nncli.recipe.syntax import Expression
from nncli.recipe.tree import Item

T = TypeVar("T")
Key = str | int


class OptionError(ValueError):
    """Raised by a validator. `key` is the option at fault, or a path of keys to it."""

    def __init__(
        self, message: str, key: Key | tuple[Key, ...] = (), help: str | None = None
    ) -> None:
        super().__init__(message)
        self.keys = key if isinstance(key, tuple) else (key,)
        self.help = help


class Declared(BaseModel):
    """What `Options` offers apart from reading, which depends on this."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        defer_build=True,
        populate_by_name=True,
    )

    shorthand: ClassVar[str | None] = None
    """The key that a value stands for when it is given in place of the mapping."""

    _item: Item = PrivateAttr(default_factory=lambda: Item({}))
    _type_name: str | None = PrivateAttr(None)

    @classmethod
    def descriptions(cls) -> dict[str, str]:
        """What each option means, by its key: the docstring under its attribute."""
        written = attribute_docstrings(cls)
        return {
            field.alias or name: field.description or written.get(name, "")
            for name, field in cls.model_fields.items()
        }

    def span(self, *keys: Key) -> Span:
        """Where the value at this path of keys was written, or else the nearest one around it."""
        return nearest_item(self._item, keys).span

    def key_span(self, *keys: Key) -> Span:
        """Like `span`, but the key rather than its value."""
        item = nearest_item(self._item, keys)
        return item.key_span or item.span

    def dump(self, *, defaults: bool = True) -> dict[str, Any]:
        """Plain data that reads back as an equal model, from any folder and without vars."""
        data: dict[str, Any] = {"type": self._type_name} if self._type_name else {}
        for name, field in type(self).model_fields.items():
            value = getattr(self, name)
            is_absent = value is None and field.default is None
            if not is_absent and (defaults or name in self.model_fields_set):
                data[field.alias or name] = _dump(value, field.rebuild_annotation(), defaults)
        return data | {key: _dump(v, Any, defaults) for key, v in (self.model_extra or {}).items()}

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and dict(self) == dict(other)

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: CoreSchema, handler: Any) -> dict[str, Any]:
        for field in cls.model_fields.values():
            if isinstance(field.default, Declared):  # older pydantic cannot write it out unbuilt
                type(field.default).model_rebuild()
        found: dict[str, Any] = handler(schema)
        own = handler.resolve_ref_schema(found)
        own["properties"] = published(cls.descriptions(), own["properties"])
        if cls.shorthand:  # the other keywords bind only objects
            own["type"] = ["object", "string", "number", "array"]
        return found


@dataclass(frozen=True, eq=False)
class Tagged:
    classes: Mapping[str, type[Declared]]
    default: str | None

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> CoreSchema:
        members = [handler.generate_schema(each) for each in self.classes.values()]
        return core_schema.union_schema(members, auto_collapse=False)

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        while "choices" not in schema:  # under the validators of its field
            schema = schema["schema"]
        forms: list[dict[str, Any]] = []
        bare = []
        for name, member in zip(self.classes, schema["choices"], strict=False):
            form: dict[str, Any] = dict(handler.resolve_ref_schema(handler(member)), type="object")
            properties = {"type": {"const": name}, **form["properties"]}
            form["properties"] = published(self.classes[name].descriptions(), properties)
            if not form.get("required"):
                bare.append(name)
            if name != self.default:
                form["required"] = ["type", *form.get("required", ())]
            forms.append(form)
        return {"anyOf": [*forms, {"enum": bare}] if bare else forms}


def tagged(classes: Mapping[str, type[Declared]], default: str | None = None) -> Any:
    """An `Annotated` marker: one of `classes`, chosen by the `type` key or by its name alone."""
    return Tagged(classes, default)


class AloneOrListed:
    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        many = handler(schema)
        return {"anyOf": [many.get("items", {}), many]}


OneOrMany = Annotated[tuple[T, ...], AloneOrListed()]


def nearest_item(item: Item, keys: tuple[Key, ...]) -> Item:
    for key in keys:
        if (entry := item.get(key)) is None:
            break
        item = entry
    return item


def _tags(annotation: Any) -> Iterator[tuple[str, type[Declared]]]:
    if isinstance(annotation, Tagged):
        yield from annotation.classes.items()
    for argument in get_args(annotation):
        yield from _tags(argument)


def _dump(value: Any, annotation: Any, defaults: bool) -> Any:
    match value:
        case Declared():  # a default was never read, so it doesn't know its own `type`
            names = [name for name, cls in _tags(annotation) if cls is type(value)]
            return ({"type": names[0]} if names else {}) | value.dump(defaults=defaults)
        case Item():
            return value.plain()
        case Expression():
            return str(value)
        case str() | Path():
            return str(value).replace("$", "$$")
        case Mapping():
            return {key: _dump(each, annotation, defaults) for key, each in value.items()}
        case tuple() | list():
            return [_dump(each, annotation, defaults) for each in value]
    return value
