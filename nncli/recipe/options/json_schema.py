"""This module describes options for editors: their docstrings, and their widened JSON Schema.

Docstrings are read from the source when first needed. pydantic can read them as each class is made,
but that slows the start of every command.
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Mapping
from functools import cache
from itertools import pairwise
from textwrap import dedent
from typing import Any

_ANY_VALUE = {"type": ["string", "null"], "pattern": r"\$"}


def recipe_properties(
    descriptions: Mapping[str, str], properties: dict[str, Any]
) -> dict[str, Any]:
    """Return a model's JSON Schema properties, each described and widened."""
    about = {key: {"description": text} for key, text in descriptions.items() if text}
    return {key: _loosen(each | about.get(key, {})) for key, each in properties.items()}


def _loosen(schema: Any) -> Any:
    """Return a schema that also takes a `$name`, or the `null` that deletes, at every depth."""
    if not isinstance(schema, dict):
        return schema
    about = {key: schema[key] for key in ("description", "default") if key in schema}
    rules = {key: value for key, value in schema.items() if key not in (*about, "title")}
    forms = [dict(form) for form in rules.get("anyOf", [rules]) if form != _ANY_VALUE]
    for form in forms:
        for key in form.keys() & {"items", "additionalProperties"}:
            form[key] = _loosen(form[key])
    return about | ({"anyOf": [*forms, _ANY_VALUE]} if rules else {})


@cache
def attribute_docstrings(cls: type) -> dict[str, str]:
    """Return the docstring of each annotated attribute that `cls` itself defines."""
    if cls.__module__.partition(".")[0] == "pydantic":
        return {}
    try:
        [definition] = ast.parse(dedent(inspect.getsource(cls))).body
    except (OSError, TypeError, SyntaxError):  # it is built in, or was made at run time
        return {}
    found = {}
    for pair in pairwise(getattr(definition, "body", ())):
        match pair:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = inspect.cleandoc(text)
    return found
