"""Everything that declaring and reading options takes: `Options`, the value types and `check`."""

from nncli.recipe.options.base import Options, Tagged, check
from nncli.recipe.options.core_schemas import OneOrMany
from nncli.recipe.options.errors import OptionError, check_keys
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
    "Tagged",
    "Text",
    "check",
    "check_keys",
]
