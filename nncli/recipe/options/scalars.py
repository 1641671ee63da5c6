"""The kinds of single value that an option can hold: how each is read, and its JSON Schema."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic_core import CoreSchema, core_schema

from nncli.recipe.arithmetic import evaluate
from nncli.recipe.parser import ExpressionError, parse_expression
from nncli.recipe.substitution import Names
from nncli.recipe.syntax import Expression
from nncli.recipe.tree import Item
from nncli.unknown import Unknown


class Mismatch(Exception):
    """A value of the wrong kind. Only whoever knows the option's other forms can word the error."""

    def __init__(
        self,
        *wanted: str,
        choices: Sequence[str] = (),
        got: str | None = None,
        help: str | None = None,
    ) -> None:
        self.wanted, self.choices, self.got, self.help = wanted, choices, got, help


class ValueReader:
    """An `Annotated` marker that reads an Item itself."""

    def read(self, item: Item, names: Names) -> Any:
        raise NotImplementedError

    def json_schema(self) -> dict[str, Any]:
        raise NotImplementedError

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> CoreSchema:
        return core_schema.any_schema()

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        return self.json_schema()


@dataclass(frozen=True)
class Number(ValueReader):
    """A finite number within bounds, or arithmetic that comes to one."""

    whole: bool = False
    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    below: float | None = None

    def read(self, item: Item, names: Names) -> int | float:
        item = names.resolve(item)
        value, got = item.value, None
        if isinstance(value, str):
            try:
                value = evaluate(parse_expression(item, names))
            except ExpressionError as error:
                raise Mismatch(self._wanted(), help=_number_advice(item, names, error)) from None
            got = item.describe()
            if got != f"`{value}`":
                got += f", which is {value}"
        if isinstance(value, Unknown):
            return value
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise Mismatch(self._wanted())
        largest = 2**63 - 1 if self.whole else 1e308
        if not abs(value) <= largest:
            raise Mismatch(self._wanted(), got=got, help=f"give a number below {largest:.1e}")
        # A product such as `0.1 * 30` misses its whole number by rounding alone.
        if self.whole and not math.isclose(value, round(value), rel_tol=1e-15):
            raise Mismatch(self._wanted(), got=got, help="round it; in arithmetic, `//` does")
        number = round(value) if self.whole else float(value)
        if not self._in_bounds(number):
            raise Mismatch(self._wanted(), got=got)
        return number

    def _in_bounds(self, number: float) -> bool:
        return (
            (self.at_least is None or number >= self.at_least)
            and (self.above is None or number > self.above)
            and (self.at_most is None or number <= self.at_most)
            and (self.below is None or number < self.below)
        )

    def _bounds(self) -> list[tuple[str, str, float]]:
        every = [
            ("minimum", "of at least", self.at_least),
            ("exclusiveMinimum", "above", self.above),
            ("maximum", "up to", self.at_most),
            ("exclusiveMaximum", "below", self.below),
        ]
        return [(keyword, words, bound) for keyword, words, bound in every if bound is not None]

    def _wanted(self) -> str:
        bounds = " and ".join(f"{words} {bound}" for _, words, bound in self._bounds())
        return f"a {'whole ' if self.whole else ''}number {bounds}".strip()

    def json_schema(self) -> dict[str, Any]:
        bounds = {keyword: bound for keyword, _, bound in self._bounds()}
        return {"type": ["integer" if self.whole else "number", "string"], **bounds}


def _number_advice(item: Item, names: Names, error: ExpressionError) -> str | None:
    if item.value in names:
        return f"did you mean `${item.value}`?"
    fault = error.diagnostics[0]
    is_arithmetic = any(each.isdigit() or each == "$" for each in item.value)
    return f"{fault.message}: {fault.help}" if is_arithmetic else None


class _Boolean(ValueReader):
    def read(self, item: Item, names: Names) -> bool:
        value = names.resolve(item).value
        if not isinstance(value, bool):
            raise Mismatch(choices=("true", "false"), help="write `true` or `false`, unquoted")
        return value

    def json_schema(self) -> dict[str, Any]:
        return {"type": "boolean"}


class _Text(ValueReader):
    def read(self, item: Item, names: Names) -> str:
        item = names.resolve(item)
        if not isinstance(item.value, str | int | float):
            raise Mismatch("text", help="if it is meant as text, put it in quotes")
        return names.splice(item)

    def json_schema(self) -> dict[str, Any]:
        return {"type": ["string", "number", "boolean"]}


class _FilePath(ValueReader):
    def read(self, item: Item, names: Names) -> Path:
        item = names.resolve(item)
        text = names.splice(item) if isinstance(item.value, str | int | float) else ""
        if not text or "\0" in text:
            raise Mismatch("a path")
        if text.startswith(("http://", "https://")):
            advice = "a recipe's data may be a download, written `{url: ..., sha256: ...}`"
            raise Mismatch("a path", help=advice)
        # `~nobody` makes pathlib raise, and resolving links would lose the name that was given.
        path = self._folder(item, names) / os.path.expanduser(text)  # noqa: PTH111
        return Path(os.path.abspath(path))  # noqa: PTH100

    def _folder(self, item: Item, names: Names) -> Path:
        """In `$dir/train.csv`, it is `dir` that says where the path starts."""
        for first in names.references(item)[:1]:
            if first.start == 0 and first.name != "$" and item.value[first.end :][:1] in ("/", ""):
                return self._folder(names.look_up(item, first), names)
        return item.folder

    def json_schema(self) -> dict[str, Any]:
        return {"type": "string"}


class _Expr(ValueReader):
    def read(self, item: Item, names: Names) -> Expression:
        value = names.resolve(item).value
        if value is None or isinstance(value, dict):
            raise Mismatch("an expression")
        return parse_expression(item, names)

    def json_schema(self) -> dict[str, Any]:
        return {"type": ["string", "number", "boolean", "array"]}


class _Raw(ValueReader):
    def read(self, item: Item, names: Names) -> Item:
        return item

    def json_schema(self) -> dict[str, Any]:
        return {}


Int = Annotated[int, Number(whole=True)]
Count = Annotated[int, Number(whole=True, at_least=1)]
Natural = Annotated[int, Number(whole=True, at_least=0)]
Float = Annotated[float, Number()]
Positive = Annotated[float, Number(above=0)]
NonNegative = Annotated[float, Number(at_least=0)]
Share = Annotated[float, Number(at_least=0, below=1)]
Bool = Annotated[bool, _Boolean()]
Text = Annotated[str, _Text()]
FilePath = Annotated[Path, _FilePath()]
Expr = Annotated[Expression, _Expr()]
Raw = Annotated[Item, _Raw()]

FOR_PLAIN_TYPE: dict[Any, Any] = {
    int: Int,
    float: Float,
    bool: Bool,
    str: Text,
    Path: FilePath,
    Expression: Expr,
    Item: Raw,
}
