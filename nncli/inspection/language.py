"""The language as data: the layers with their options, and the JSON Schema for editors."""

from __future__ import annotations

import inspect
from typing import Annotated, Any

from pydantic import create_model

from nncli.diagnostics import NncliError, suggest
from nncli.model.builder import Use
from nncli.model.layers.containers import BlockDefinition
from nncli.model.objective import Loss
from nncli.model.registry import LAYERS, Layer
from nncli.recipe.data_options import DataOptions
from nncli.recipe.options import Expr, FilePath, OneOrMany, Options, Raw, Text, tagged
from nncli.recipe.recipe import Header
from nncli.runs.loading import Load
from nncli.training.options import ParallelOptions, StageOptions, TrainOptions


def layers(name: str | None = None) -> list[dict[str, Any]]:
    if name is not None and name not in LAYERS:
        raise NncliError(f"unknown layer type `{name}`", help=suggest(name, LAYERS))
    return [_layer(each) for each in ([name] if name else sorted(LAYERS))]


def _layer(name: str) -> dict[str, Any]:
    cls = LAYERS[name]
    cls.model_rebuild()
    own_first = sorted(cls.model_fields.items(), key=lambda pair: pair[0] in Layer.model_fields)
    options = [
        {
            "name": field.alias or key,
            "required": field.is_required(),
            "default": None
            if field.is_required()
            else field.get_default(call_default_factory=True),
            "description": field.description or "",
        }
        for key, field in sorted(own_first, key=lambda pair: not pair[1].is_required())
    ]
    return {"type": name, "description": inspect.cleandoc(cls.__doc__ or ""), "options": options}


def schema() -> dict[str, Any]:
    """Every key is optional, as an included file may bring it."""
    stages: Any = (dict[Text, StageOptions] | None, None)
    sections: dict[str, Any] = {
        "include": OneOrMany[FilePath],
        "vars": dict[Text, Raw],
        "data": DataOptions,
        "blocks": dict[Text, BlockDefinition],
        "model": dict[Text, Raw],
        "outputs": dict[Text, Expr],
        "loss": Loss,
        "metrics": dict[Text, Expr],
        "load": OneOrMany[Load],
        "train": create_model("Train", __base__=TrainOptions, stages=stages),
        "parallel": ParallelOptions,
        "node": Annotated[Layer, tagged(LAYERS)] | Use | Expr,
    }
    optional: dict[str, Any] = {key: (kind | None, None) for key, kind in sections.items()}
    recipe: type[Options] = create_model("Recipe", __base__=Header, **optional)
    found = recipe.model_json_schema()

    # Bodies stay raw until their block has arguments, so their type is written in here.
    named_block = {"type": "object", "properties": {"type": {"not": {"enum": list(LAYERS)}}}}
    found["$defs"]["Node"] = {"anyOf": [found["properties"].pop("node"), named_block]}
    body = {"type": ["object", "string"], "additionalProperties": {"$ref": "#/$defs/Node"}}
    found["properties"]["model"] = body
    _replace_bodies(found, body)
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **found,
        "title": "nncli recipe",
        "description": "A neural network, its data and its training.",
    }


def _replace_bodies(schema: Any, body: dict[str, Any]) -> None:
    if isinstance(schema, dict):
        if "body" in schema.get("properties", ()):
            schema["properties"]["body"] |= body
        for each in schema.values():
            _replace_bodies(each, body)
    elif isinstance(schema, list):
        for each in schema:
            _replace_bodies(each, body)
