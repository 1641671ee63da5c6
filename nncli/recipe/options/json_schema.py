"""This module widens the JSON Schema that pydantic writes to all that a recipe may contain."""

from __future__ import annotations

from collections.abc import Mapping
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
