"""Checking a recipe's tree against declared options.

pydantic sees only plain values, so it can't keep spellings, folders or places. `check` therefore
walks the annotations beside the tree itself. pydantic holds the declarations and defaults, runs
the validators of mode "after", and writes the JSON Schema.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import (
    TypeAdapter,
    ValidationError,
)
from pydantic.fields import FieldInfo

from nncli.diagnostics import Diagnostic, NncliError, Note, Report, suggest
from nncli.recipe.options.declaring import (
    AloneOrListed,
    Declared,
    OptionError,
    Tagged,
    nearest_item,
)
from nncli.recipe.options.scalars import (
    FOR_PLAIN_TYPE,
    Mismatch,
    Raw,
    Text,
    ValueReader,
)
from nncli.recipe.substitution import VERBATIM, Names
from nncli.recipe.tree import Item
from nncli.unknown import Unknown
from nncli.wording import quoted

T = TypeVar("T")


class Checked(dict[str, Any]):
    """A model's values, once the walk has read them."""


def check(annotation: Any, item: Item, names: Names, report: Report) -> Any:
    """`item` as a value of `annotation`; or None, with every fault in `report`."""
    key = item.key_span
    label = f"`{key.text[key.column - 1 :][: key.length]}`" if key else "this"
    with report.catching(item.span):
        return Reader(names).value(annotation, item, label)
    return None


def restore(annotation: Any, data: Any) -> Any:
    """Read back what `Options.dump` gave. Raises NncliError."""
    return Reader(Names()).value(annotation, Item.of(data), "a saved option")


def check_keys(
    item: Item, known: list[str], required: Mapping[str, str], label: str, report: Report
) -> None:
    """Report a mapping's unknown keys and missing ones. `required` holds the help for each."""
    missing = {key: advice for key, advice in required.items() if key not in item.value}
    for key, entry in item.value.items():
        if key not in known:
            advice = suggest(key, missing)
            if not advice.endswith("?"):
                advice = suggest(key, known)
            report.error(
                f"unknown key `{key}` in {label}", entry.key_span or entry.span, help=advice
            )
            missing = {k: v for k, v in missing.items() if advice != f"did you mean `{k}`?"}
    for key, advice in missing.items():
        report.error(f"{label} needs `{key}`", item.key_span or item.span, help=advice)


@dataclass(frozen=True)
class Reader:
    """Reads Items by their annotations. `label` is how messages refer to the item."""

    names: Names

    def value(self, annotation: Any, item: Item, label: str) -> Any:
        try:
            return self.read(annotation, item, label)
        except Mismatch as mismatch:
            raise self.explain(mismatch, item, label) from None

    def explain(self, mismatch: Mismatch, item: Item, label: str) -> NncliError:
        found = self.names.resolve(item)
        forms = list(dict.fromkeys([*(f"`{c}`" for c in mismatch.choices), *mismatch.wanted]))
        wanted = " or ".join(filter(None, [", ".join(forms[:-1]), forms[-1]]))
        got = mismatch.got or found.describe()
        nearest = suggest(found.spelling, mismatch.choices) if found.is_scalar else ""
        advice = nearest if nearest.endswith("?") and not mismatch.help else mismatch.help
        notes = [Note(found.span, f"`{item.value}` is set here")] if found.span != item.span else []
        if len(forms) > 6 and not mismatch.wanted:
            message = f"{label} can't be {got}"
        else:
            message = f"{label} must be {wanted}, not {got}"
        return NncliError(message, item.span, help=advice or f"write {wanted}", notes=notes)

    def read(self, annotation: Any, item: Item, label: str) -> Any:
        origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
        if origin is Annotated:
            return self.annotated(arguments[0], arguments[1:], item, label)
        if origin in FOR_PLAIN_TYPE:
            return self.read(FOR_PLAIN_TYPE[origin], item, label)
        if origin in (Union, UnionType):
            return self.union(arguments, item, label)
        item = self.names.resolve(item)
        if origin is Literal:
            return self.literal(arguments, item)
        if origin in (tuple, list):
            return origin(self.sequence(arguments, origin is tuple, item, label))
        if origin in (dict, Mapping):
            return self.mapping(arguments or (str, Any), item, label)
        if origin is Any:
            if not item.is_scalar:
                return self.read(type(item.value), item, label)
            return self.names.splice(item) if isinstance(item.value, str) else item.value
        if _is_model(origin):
            return self.model(origin, item, label)
        raise TypeError(f"an option can't have the type {annotation!r}")

    def annotated(self, base: Any, markers: tuple[Any, ...], item: Item, label: str) -> Any:
        own = [each for each in markers if isinstance(each, ValueReader | Tagged | AloneOrListed)]
        match own[-1] if own else None:
            case ValueReader() as kind:
                value = kind.read(item, self.names)
            case Tagged() as choice:
                value = self.tagged(choice, self.names.resolve(item), label)
            case AloneOrListed() if not isinstance(self.names.resolve(item).value, list):
                value = (self.read(get_args(base)[0], item, label),)
            case _:
                value = self.read(base, item, label)

        constraints = [each for each in markers if each not in own]
        if not constraints or value is None or isinstance(value, Unknown):
            return value
        try:
            return TypeAdapter(Annotated[Any, *constraints]).validate_python(value)
        except ValidationError as error:
            raise _located(error, item, label) from None

    def union(self, members: tuple[Any, ...], item: Item, label: str) -> Any:
        if Raw in members and item.value is not None:
            return item
        found = self.names.resolve(item)
        if found.value is None and NoneType in members:
            return None
        members = tuple(each for each in members if each is not NoneType)
        if isinstance(found.value, dict):  # `{url: ...}` is a faulty download, not a column `url`
            keys = found.value.keys()
            members = tuple(m for m in members if _is_model(m) and keys & _fields(m)) or members

        mismatches: list[Mismatch] = []
        errors: list[NncliError] = []
        for member in sorted(members, key=_turn):
            try:
                return self.read(member, item, label)
            except Mismatch as mismatch:
                mismatches.append(mismatch)
            except NncliError as error:
                errors.append(error)
        if errors:
            raise min(errors, key=lambda error: len(error.diagnostics))
        raise Mismatch(
            *(words for each in mismatches for words in each.wanted),
            choices=[choice for each in mismatches for choice in each.choices],
            got=next((each.got for each in mismatches if each.got), None),
            help=next((each.help for each in mismatches if each.wanted and each.help), None)
            if len(mismatches) > 1
            else mismatches[0].help,
        )

    def literal(self, choices: tuple[Any, ...], item: Item) -> Any:
        value = self.names.splice(item) if isinstance(item.value, str) else item.value
        for choice in choices:
            if type(choice) is type(value) and choice == value:
                return choice
        raise Mismatch(choices=[Item(choice).spelling for choice in choices])

    def sequence(self, types: tuple[Any, ...], is_tuple: bool, item: Item, label: str) -> list[Any]:
        is_fixed = is_tuple and types and types[-1] is not ...
        wanted = f"a list of {len(types)}" if is_fixed else "a list"
        if not isinstance(item.value, list):
            example = f"write `[{item.spelling}]`" if item.is_scalar and not is_fixed else None
            raise Mismatch(wanted, help=example)
        if not is_fixed:
            types = (types[:1] or (Any,)) * len(item.value)
        if len(types) != len(item.value):
            raise Mismatch(wanted, got=f"a list of {len(item.value)}")
        entries = {
            index: (annotation, entry, f"an entry of {label}")
            for index, (annotation, entry) in enumerate(zip(types, item.value, strict=True))
        }
        return list(self.each(entries).values())

    def mapping(self, types: tuple[Any, ...], item: Item, label: str) -> dict[Any, Any]:
        if not isinstance(item.value, dict):
            raise Mismatch("a mapping", help="write `{name: value, ...}`")
        key_type, value_type = types
        keys = {
            key: (key_type, Item(key, entry.key_span or entry.span), f"a key of {label}")
            for key, entry in item.value.items()
        }
        read_keys = Reader(VERBATIM).each(keys)
        values = self.each({key: (value_type, v, f"`{key}`") for key, v in item.value.items()})
        return {read_keys[key]: value for key, value in values.items()}

    def each(
        self, entries: Mapping[T, tuple[Any, Item, str]], found: Report | None = None
    ) -> dict[T, Any]:
        """Read every entry, and raise all their faults together with those `found` already."""
        found = found or Report()
        values = {}
        for key, (annotation, item, label) in entries.items():
            with found.catching(item.span):
                values[key] = self.value(annotation, item, label)
        if found.errors or len(values) < len(entries):  # a FAILED name gives no diagnostic
            raise NncliError.of(found.diagnostics)
        return values

    def tagged(self, choice: Tagged, item: Item, label: str) -> Declared:
        if isinstance(item.value, Declared):
            return item.value
        names: Any = Literal[tuple(choice.classes)]
        name = choice.default
        if not isinstance(item.value, dict):
            name, item = self.read(names, item, label), replace(item, value={})
        elif (given := item.get("type")) and given.value is not None:
            name = self.value(names, given, f"the `type` of {label}")
        if name is None:
            report = Report()
            known = [key for key in item.value if suggest(key, ["type"]) != "did you mean `type`?"]
            advice = f"add `type`, and {suggest('', choice.classes)}"
            check_keys(item.without("type"), [*known, "type"], {"type": advice}, label, report)
            raise NncliError.of(report.diagnostics)
        options = self.model(choice.classes[name], item, label, is_tagged=True)
        options._type_name = name
        return options

    def model(
        self, cls: type[Declared], item: Item, label: str, is_tagged: bool = False
    ) -> Declared:
        if isinstance(item.value, cls):
            return item.value
        if cls.shorthand and not isinstance(item.value, dict):
            # A Mismatch goes up from here, so that a union can try its other members.
            self.read(_fields(cls)[cls.shorthand].rebuild_annotation(), item, label)
        item = as_mapping(cls, item)
        if not isinstance(item.value, dict):
            keys = quoted(_fields(cls))
            raise Mismatch("a mapping", help=f"write a mapping with keys from {keys}")
        try:
            options = cls.model_validate(self.fields(cls, item, label, is_tagged))
        except ValidationError as error:
            raise _located(error, item, label) from None
        options._item = item
        return options

    def fields(
        self, cls: type[Declared], item: Item, label: str, is_tagged: bool = False
    ) -> Checked:
        fields = _fields(cls)
        types = {key: field.rebuild_annotation() for key, field in fields.items()}
        if cls.model_config.get("extra") == "allow":
            types = dict.fromkeys(item.value, Raw) | types
        if is_tagged and "type" not in fields:
            types.pop("type", None)
        # As `null` deletes a key in a merge, so here it leaves an option at its default.
        item = item.without(
            *(
                key
                for key, entry in item.value.items()
                if entry.value is None and key in fields and NoneType not in get_args(types[key])
            )
        )
        required = {
            key: f"add `{key}`" + (f". {text}" if (text := cls.descriptions().get(key)) else "")
            for key, field in fields.items()
            if field.is_required() and key not in item.value
        }
        report = Report()
        check_keys(item, [*types, "type"] if is_tagged else [*types], required, label, report)
        given = {key: (types[key], v, f"`{key}`") for key, v in item.value.items() if key in types}
        return Checked(self.each(given, report))


def _turn(member: Any) -> tuple[bool, bool]:
    """Text takes any scalar, so it is a union's last try. A named choice is its first."""
    origin: object = get_origin(member)
    return origin is not Literal, member in (Text, str)


def _is_model(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Declared)


def _fields(cls: type[Declared]) -> dict[str, FieldInfo]:
    """The fields by the keys that recipes use."""
    cls.model_rebuild()  # settles forward references; at once if it is built
    return {field.alias or name: field for name, field in cls.model_fields.items()}


def as_mapping(cls: type[Declared], item: Item) -> Item:
    if cls.shorthand and not isinstance(item.value, dict):
        return replace(item, value={cls.shorthand: item})
    return item


def _located(error: ValidationError, item: Item, label: str) -> NncliError:
    """What validators raised, each at its place."""
    diagnostics = []
    for detail in error.errors():
        cause = detail.get("ctx", {}).get("error")
        keys, advice = (cause.keys, cause.help) if isinstance(cause, OptionError) else ((), None)
        at = nearest_item(item, (*detail["loc"], *keys))
        message = str(cause) if cause else f"{label} {detail['msg'].partition(' ')[2]}"
        span = (at.key_span or at.span) if keys or not at.is_scalar else at.span
        diagnostics.append(Diagnostic(message, span, advice or "change it, or remove it"))
    return NncliError.of(diagnostics)
