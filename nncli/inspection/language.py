"""This module describes the recipe language as data, for `nncli layers` and the JSON Schema."""

import inspect
import json
from collections.abc import Iterator
from itertools import count
from typing import Annotated, Any

from pydantic import create_model

from nncli.diagnostics import NncliError, suggest
from nncli.model.containers.block import BlockDefinition
from nncli.model.containers.loop import Use
from nncli.model.layer_types.base import Layer, layer_types
from nncli.model.layer_types.plugins import load_installed
from nncli.model.lora import LoraOptions
from nncli.model.objective.objective import LossOptions
from nncli.model.pretrained.family import Family
from nncli.recipe.data_options import DataOptions
from nncli.recipe.options import Expr, FilePath, OneOrMany, Options, Raw, Tagged, Text
from nncli.recipe.recipe import Header
from nncli.recipe.search_options import SearchOptions
from nncli.runtime.launcher import ParallelOptions
from nncli.training.loading import Load
from nncli.training.options import StageOptions, TrainOptions

_LONG_SCHEMA = 200  # characters


def layers(name: str | None = None) -> list[dict[str, Any]]:
    """Describe the layer type `name`, or all of them, with their options."""
    load_installed()
    if name is not None and name not in layer_types():
        raise NncliError(f"unknown layer type `{name}`", help=suggest(name, layer_types()))
    return [_layer(each) for each in ([name] if name else sorted(layer_types()))]


def _layer(name: str) -> dict[str, Any]:
    cls = layer_types()[name]
    cls.model_rebuild()
    descriptions = cls.descriptions()
    own_first = sorted(cls.model_fields.items(), key=lambda pair: pair[0] in Layer.model_fields)
    options = [
        {
            "name": field.alias or key,
            "required": field.is_required(),
            "default": None
            if field.is_required()
            else _as_written(field.get_default(call_default_factory=True)),
            "description": descriptions[field.alias or key],
        }
        for key, field in sorted(own_first, key=lambda pair: not pair[1].is_required())
    ]
    return {"type": name, "description": inspect.cleandoc(cls.__doc__ or ""), "options": options}


def _as_written(default: Any) -> Any:
    """Return an option's default as a recipe would write it."""
    if isinstance(default, Options):
        return default.dump()
    return default[0] if isinstance(default, tuple) and len(default) == 1 else default


def schema() -> dict[str, Any]:
    """Return the schema of recipes. Sections are optional, as an included file may add them."""
    load_installed()
    stages: Any = (dict[Text, StageOptions] | None, None)
    sections: dict[str, Any] = {
        "include": OneOrMany[FilePath],
        "vars": dict[Text, Raw],
        "data": DataOptions,
        "families": dict[Text, Family],
        "blocks": dict[Text, BlockDefinition],
        "model": dict[Text, Raw],
        "lora": LoraOptions,
        "outputs": dict[Text, Expr],
        "samples": dict[Text, Expr],
        "loss": LossOptions,
        "penalty": Expr,
        "metrics": dict[Text, Expr],
        "load": OneOrMany[Load],
        "train": create_model("Train", __base__=TrainOptions, stages=stages),
        "parallel": ParallelOptions,
        "search": SearchOptions,
        "node": Annotated[Layer, Tagged(dict(sorted(layer_types().items())))] | Use | Expr,
    }
    optional: dict[str, Any] = {key: (kind | None, None) for key, kind in sections.items()}
    recipe: type[Options] = create_model("Recipe", __base__=Header, **optional)
    found = json.loads(json.dumps(recipe.model_json_schema()))  # a copy that shares no object
    found["$defs"]["DataOptions"].pop("required", None)

    # Bodies stay raw until their block has arguments, so their type is written in here.
    named_block = {
        "type": "object",
        "properties": {"type": {"not": {"enum": sorted(layer_types())}}, "use": {"not": {}}},
    }
    found["$defs"]["Node"] = {
        "anyOf": [found["properties"].pop("node"), named_block],
        # Editors complete from the choices that fit best, which are not those with a required key.
        "properties": {"type": {"examples": sorted(layer_types())}},
    }
    body = {"type": ["object", "string", "null"], "additionalProperties": {"$ref": "#/$defs/Node"}}
    found["properties"]["model"] = body
    for key, option in _options(found):
        if key == "body":
            option |= body
    _share_repeats(found)
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **found,
        "title": "nncli recipe",
        "description": "A neural network, its data and its training.",
    }


def _options(schema: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each key that a recipe may have, with its schema, innermost first."""
    if isinstance(schema, dict | list):
        for each in schema.values() if isinstance(schema, dict) else schema:
            yield from _options(each)
    if isinstance(schema, dict):
        yield from schema.get("properties", {}).items()


def _share_repeats(schema: dict[str, Any]) -> None:
    """Move each long choice that occurs several times, such as `init`, into one definition."""
    uses: dict[str, list[tuple[str, dict[str, Any]]]] = {}
    for key, option in _options(schema):
        uses.setdefault(json.dumps(option.get("anyOf")), []).append((key, option))
    for text, found in uses.items():
        if len(found) > 1 and len(text) > _LONG_SCHEMA:
            key = found[0][0]
            name = next(n for i in count(1) if (n := f"{key}{i}") not in schema["$defs"])
            schema["$defs"][name] = {"anyOf": found[0][1]["anyOf"]}
            for _, option in found:
                del option["anyOf"]
                option["$ref"] = f"#/$defs/{name}"
