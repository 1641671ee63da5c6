"""This module defines scalar option types, such as `Count`, with their readers and JSON Schemas."""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic_core import core_schema

from nncli.recipe.arithmetic import evaluate
from nncli.recipe.options.validators import Handler, Mismatch, item_validator
from nncli.recipe.parser import ExpressionError, parse_expression
from nncli.recipe.substitution import Names
from nncli.recipe.syntax import Expression
from nncli.recipe.tree import Item
from nncli.unknown import Unknown


class ValueReader:
    """A `ValueReader` is an annotation that converts an Item to one value, such as a number."""

    json_type: ClassVar[str | list[str] | None] = None
    """The JSON Schema type, or types, that it accepts. The default is any."""

    def read(self, item: Item, names: Names) -> Any:
        """Return the value, or raise `Mismatch`. By default the Item is kept, to check later."""
        return item

    def __call__(self, item: Item, names: Names, validate: Handler) -> Any:
        value = self.read(item, names)
        return value if isinstance(value, Unknown) else validate(value)

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        # A plain type's schema holds the constraints of a default like `Field(1, le=5)`.
        inner = handler(source) if source in (int, float, str) else {}
        is_plain = inner.get("type") in FOR_CORE_TYPE
        return item_validator(self, inner if is_plain else core_schema.any_schema())

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        return {"type": self.json_type} if self.json_type else {}


@dataclass(frozen=True)
class Choice(ValueReader):
    """One of a few literal values."""

    choices: tuple[Any, ...]

    def read(self, item: Item, names: Names) -> Any:
        item = names.resolve(item)
        value = names.splice(item) if isinstance(item.value, str) else item.value
        for choice in self.choices:
            if type(choice) is type(value) and choice == value:
                return choice
        raise Mismatch(choices=[Item(choice).spelling for choice in self.choices])


class _Plain(ValueReader):
    """Plain data of any type, with its `$names` filled in."""

    def read(self, item: Item, names: Names) -> Any:
        item = names.resolve(item)
        if isinstance(item.value, str):
            return names.splice(item)
        return item.map(lambda each: self.read(each, names))


@dataclass(frozen=True)
class Number(ValueReader):
    """A finite number within bounds, or arithmetic that comes to one."""

    whole: bool = False
    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    below: float | None = None

    def read(self, item: Item, names: Names) -> int | float:
        """Evaluate any arithmetic, and check the result's type and bounds."""
        item = names.resolve(item)
        value, got = item.value, None
        if isinstance(value, str):
            try:
                value = evaluate(parse_expression(item, names))
            except ExpressionError as error:
                raise Mismatch([self._wanted()], help=_number_advice(item, names, error)) from None
            got = item.describe()
            if got != f"`{value}`":
                got += f", which is {value}"
        if isinstance(value, Unknown):
            return value
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise Mismatch([self._wanted()])
        largest = 2**63 - 1 if self.whole else 1e308
        if not abs(value) <= largest:
            raise Mismatch([self._wanted()], got=got, help=f"give a number below {largest:.1e}")
        # A product such as `0.1 * 30` misses its whole number by rounding alone.
        if self.whole and not math.isclose(value, round(value), rel_tol=1e-15):
            raise Mismatch([self._wanted()], got=got, help="round it; in arithmetic, `//` does")
        number = round(value) if self.whole else float(value)
        if not all(holds(number, bound) for bound, holds, _, _ in self._bounds()):
            raise Mismatch([self._wanted()], got=got)
        return number

    def _bounds(self) -> list[tuple[float, Callable[[float, float], bool], str, str]]:
        """Return the value, the test, the JSON Schema keyword and the wording of each bound."""
        every = [
            (self.at_least, operator.ge, "minimum", "of at least"),
            (self.above, operator.gt, "exclusiveMinimum", "above"),
            (self.at_most, operator.le, "maximum", "up to"),
            (self.below, operator.lt, "exclusiveMaximum", "below"),
        ]
        return [(x, holds, keyword, words) for x, holds, keyword, words in every if x is not None]

    def _wanted(self) -> str:
        bounds = " and ".join(f"{words} {bound}" for bound, _, _, words in self._bounds())
        return f"a {'whole ' if self.whole else ''}number {bounds}".strip()

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        bounds = {keyword: bound for bound, _, keyword, _ in self._bounds()}
        return {"type": ["integer" if self.whole else "number", "string"], **bounds}


def _number_advice(item: Item, names: Names, error: ExpressionError) -> str | None:
    if item.value in names:
        return f"did you mean `${item.value}`?"
    cause = error.diagnostics[0]
    is_arithmetic = any(each.isdigit() or each == "$" for each in item.value)
    return f"{cause.message}: {cause.help}" if is_arithmetic else None


class _Boolean(ValueReader):
    """`true` or `false`, and no number."""

    json_type = "boolean"

    def read(self, item: Item, names: Names) -> bool:
        value = names.resolve(item).value
        if not isinstance(value, bool):
            raise Mismatch(choices=("true", "false"), help="write `true` or `false`, unquoted")
        return value


class _Text(ValueReader):
    """Any scalar, as it was written: `010` stays `010`."""

    json_type: ClassVar = ["string", "number", "boolean"]

    def read(self, item: Item, names: Names) -> str:
        item = names.resolve(item)
        if not isinstance(item.value, str | int | float):
            raise Mismatch(["text"], help="if it is meant as text, put it in quotes")
        return names.splice(item)


class _HubName(ValueReader):
    """Text that starts with `hf://`."""

    json_type = "string"

    def read(self, item: Item, names: Names) -> str:
        item = names.resolve(item)
        if not (isinstance(item.value, str) and (text := names.splice(item)).startswith("hf://")):
            raise Mismatch(["`hf://owner/name`"])
        return text


class _FilePath(ValueReader):
    """A path, made absolute from the folder of the file that names it."""

    json_type = "string"

    def read(self, item: Item, names: Names) -> Path:
        item = names.resolve(item)
        text = names.splice(item) if isinstance(item.value, str | int | float) else ""
        if not text or "\0" in text:
            raise Mismatch(["a path"])
        if text.startswith(("http://", "https://")):
            advice = "a recipe's data may be a download, written `{url: ..., sha256: ...}`"
            raise Mismatch(["a path"], help=advice)
        # `~nobody` makes pathlib raise, and resolving links would lose the name that was given.
        path = self._folder(item, names) / os.path.expanduser(text)  # noqa: PTH111
        return Path(os.path.abspath(path))  # noqa: PTH100

    def _folder(self, item: Item, names: Names) -> Path:
        """Return where a path starts. For `$dir/train.csv`, that is where `dir` was set."""
        first = next((x for x in names.references(item) if x.start == 0 and x.name != "$"), None)
        if first and item.value[first.end :][:1] in ("/", ""):
            return self._folder(names.look_up(item, first), names)
        return item.folder


class _Expr(ValueReader):
    """An expression, as a syntax tree."""

    json_type: ClassVar = ["string", "number", "boolean", "array"]

    def read(self, item: Item, names: Names) -> Expression:
        value = names.resolve(item).value
        if value is None or isinstance(value, dict):
            raise Mismatch(["an expression"])
        return parse_expression(item, names)


TEXT, PATH, RAW, PLAIN = _Text(), _FilePath(), ValueReader(), _Plain()

Int = Annotated[int, Number(whole=True)]
Count = Annotated[int, Number(whole=True, at_least=1)]
Natural = Annotated[int, Number(whole=True, at_least=0)]
Float = Annotated[float, Number()]
Positive = Annotated[float, Number(above=0)]
NonNegative = Annotated[float, Number(at_least=0)]
Share = Annotated[float, Number(at_least=0, below=1)]
Bool = Annotated[bool, _Boolean()]
Text = Annotated[str, TEXT]
FilePath = Annotated[Path, PATH]
ModelSource = Annotated[str, _HubName()] | FilePath
Expr = Annotated[Expression, _Expr()]
Raw = Annotated[Item, RAW]

FOR_CORE_TYPE = {"int": Number(whole=True), "float": Number(), "bool": _Boolean(), "str": TEXT}
"""The reader for each plain Python type, by the name of its core schema."""
