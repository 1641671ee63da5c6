"""This module makes pydantic validators of functions that read `Item`s, and words their errors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from pydantic_core import core_schema

from nncli.diagnostics import (
    Diagnostic,
    NncliError,
    Note,
    Report,
    did_you_mean,
    nearest_choice,
    suggest,
)
from nncli.recipe.substitution import VERBATIM, Names
from nncli.recipe.tree import Item, Key

Schema = dict[str, Any]
"""A pydantic core schema."""
Handler = Callable[[Any], Any]
"""pydantic's function that validates a value against the wrapped schema."""
Reader = Callable[[Item, Names, Handler], Any]


class OptionError(ValueError):
    """A model validator raises this. `key` is the wrong option, or a path of keys to it."""

    def __init__(
        self, message: str, key: Key | tuple[Key, ...] = (), help: str | None = None
    ) -> None:
        super().__init__(message)
        self.keys = key if isinstance(key, tuple) else (key,)
        self.help = help


@dataclass
class Mismatch(Exception):
    """A value is not of the type that an option takes. A union merges its members' mismatches."""

    wanted: Sequence[str] = ()
    """The allowed forms in words, such as "a list"."""
    choices: Sequence[str] = ()
    """The allowed literal values."""
    got: str | None = None
    """What the value is, if `Item.describe` says too little."""
    help: str | None = None

    def explain(self, item: Item, names: Names) -> Diagnostic:
        """Return the diagnostic, which also shows where `item` is set if it is a `$name`."""
        found = names.resolve(item)
        forms = list(dict.fromkeys([*(f"`{each}`" for each in self.choices), *self.wanted]))
        wanted = " or ".join(filter(None, [", ".join(forms[:-1]), *forms[-1:]]))
        got, advice = self.got or found.describe(), self.help
        if not advice and found.is_scalar:
            advice = did_you_mean(found.spelling, self.choices)
        is_long = len(forms) > 6 and not self.wanted
        message = f"can't be {got}" if is_long else f"must be {wanted}, not {got}"
        note = Note(found.span, f"`{item.value}` is set here")
        notes = (note,) if found.span != item.span else ()
        return Diagnostic(f"{item.label} {message}", item.span, advice or f"write {wanted}", notes)


@dataclass
class Invalid(ValueError):
    """This error carries the diagnostics of one Item through pydantic, which collects them."""

    diagnostics: list[Diagnostic]
    mismatch: Mismatch | None = None
    """The cause, if the Item as a whole is of another type."""


def causes(error: ValidationError, item: Item, names: Names) -> Iterator[tuple[Item, Invalid]]:
    """Yield each error that pydantic found in `item`, after the Item that has it."""
    for detail in error.errors(include_url=False):
        cause = detail.get("ctx", {}).get("error")
        at = detail["input"] if isinstance(detail["input"], Item) else item
        if isinstance(cause, Invalid):
            yield at, cause
        elif detail["type"] not in ("missing", "extra_forbidden"):  # `check_keys` words these
            keys = cause.keys if isinstance(cause, OptionError) else ()
            advice = cause.help if isinstance(cause, OptionError) else None
            wrong = names.resolve(at).nearest(keys) if keys else at
            span = wrong.name_span if keys or not wrong.is_scalar else wrong.span
            # pydantic's own messages, as for `Field(le=16)`, start with a word like "Input".
            message = str(cause) if cause else f"{at.label} {detail['msg'].partition(' ')[2]}"
            yield at, Invalid([Diagnostic(message, span, advice or "change it, or remove it")])


def combined(error: ValidationError, item: Item, names: Names) -> Invalid:
    """Return all the errors that pydantic found in `item` as one."""
    found = list(causes(error, item, names))
    mismatch = next((each.mismatch for at, each in found if at is item), None)
    return Invalid([diagnostic for _, each in found for diagnostic in each.diagnostics], mismatch)


def check_keys(item: Item, known: list[str], required: Mapping[str, str], label: str) -> None:
    """Raise an error for a mapping's unknown and missing keys. `required` has the help for each."""
    report = Report()
    missing = {key: advice for key, advice in required.items() if key not in item.value}
    for key, entry in item.value.items():
        if key not in known:
            meant = nearest_choice(key, missing)
            advice = suggest(key, [meant] if meant else known)
            report.error(f"unknown key `{key}` in {label}", entry.name_span, help=advice)
            if meant:  # one misspelling is one error
                del missing[meant]
    for key, advice in missing.items():
        report.error(f"{label} needs `{key}`", item.name_span, help=advice)
    report.raise_errors()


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
