"""All that declaring options takes: the base class, the kinds of value, and `check`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pydantic import (
    field_validator,
    model_validator,
)

from nncli.recipe.options.declaring import Declared, OneOrMany, OptionError, tagged
from nncli.recipe.options.reading import Checked, Reader, as_mapping, check, check_keys, restore
from nncli.recipe.options.scalars import (
    Bool,
    Count,
    Expr,
    FilePath,
    Float,
    Int,
    Natural,
    NonNegative,
    Number,
    Positive,
    Raw,
    Share,
    Text,
)
from nncli.recipe.substitution import VERBATIM
from nncli.recipe.tree import Item

__all__ = [
    "Bool",
    "Count",
    "Expr",
    "FilePath",
    "Float",
    "Int",
    "Natural",
    "NonNegative",
    "Number",
    "OneOrMany",
    "OptionError",
    "Options",
    "Positive",
    "Raw",
    "Share",
    "Text",
    "check",
    "check_keys",
    "restore",
    "tagged",
]


class Options(Declared):
    """A mapping of a recipe. Built from Python, its values are checked but `$` is not special."""

    @model_validator(mode="before")
    @classmethod
    def _read_python_values(cls, data: Any) -> Any:
        if isinstance(data, Checked | cls):
            return data
        if isinstance(data, Mapping):
            aliases = {name: field.alias for name, field in cls.model_fields.items()}
            data = {aliases.get(key) or key: value for key, value in data.items()}
        item = as_mapping(cls, Item.of(data))
        if not isinstance(item.value, dict):
            raise ValueError("expected a mapping")
        return Reader(VERBATIM).fields(cls, item, f"`{cls.__name__}`")

    @field_validator("*", mode="wrap")
    @classmethod
    def _keep_checked_value(cls, value: Any, handler: Any) -> Any:
        return value
