"""This module describes a server's routes in OpenAPI 3.1, from the model's fields and outputs."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel

from nncli import __version__
from nncli.serving.inputs import PICTURE, Schema
from nncli.serving.limits import MOST_PROMPTS, RequestLimits
from nncli.serving.mlflow_routes import Invocations
from nncli.serving.openai_bodies import ChatBody, CompletionBody, EmbeddingsBody
from nncli.serving.openai_routes import CHAT, COMPLETIONS, EMBEDDINGS, OpenAiRoutes
from nncli.sources.chunks import Array
from nncli.storage.picture_files import holds_pictures

_STRING: Schema = {"type": "string"}
_INTEGER: Schema = {"type": "integer"}
_TYPES = {"f": "number", "i": "integer", "u": "integer", "b": "boolean"}
_REFUSALS = {
    "400": "The request cannot be answered, and the message says where and why",
    "408": "The body came too slowly",
    "413": "The request is beyond a limit",
    "415": "The body is not `application/json`",
    "429": "The queue is full",
}
_REF = "#/components/schemas/{model}"


def openapi_document(
    name: str, invocations: Invocations, openai: OpenAiRoutes, limits: RequestLimits
) -> Schema:
    schemas: Schema = {"Row": _object({x.name: x.schema for x in invocations.columns})}
    mlflow_error = _object({"error_code": _STRING, "message": _STRING})
    body, answer = _invocation(invocations), _predictions(invocations)
    paths = {
        "/invocations": _post("Predict rows", body, answer, mlflow_error),
        "/ping": _get("Tell that the model is ready", "text/plain", _STRING),
        "/health": _get("Tell that the model is ready", "text/plain", _STRING),
        "/version": _get("Give the version of nncli", "text/plain", _STRING),
    }
    example = {"dataframe_records": [{x.name: x.example for x in invocations.columns}]}
    if all(x.is_scalar and x.example is not None for x in invocations.columns):
        (media,) = paths["/invocations"]["post"]["requestBody"]["content"].values()
        media["example"] = example

    def declared(model: type[BaseModel]) -> Schema:
        schema = model.model_json_schema(ref_template=_REF)
        schemas.update(schema.pop("$defs", {}))
        return schema

    error = _object({"error": _object({"message": _STRING, "type": _STRING})})
    usage = _object({"prompt_tokens": _INTEGER, "total_tokens": _INTEGER})
    if EMBEDDINGS in openai.handlers:
        body = declared(EmbeddingsBody)
        body["properties"]["dimensions"] = {"enum": [openai.dimensions, None]}
        body["properties"]["input"]["anyOf"][1]["maxItems"] = limits.rows
        vector = {"anyOf": [_list({"type": "number"}), _STRING]}
        data = _list(_object({"index": _INTEGER, "embedding": vector}))
        answer = _object({"data": data, "model": _STRING, "usage": usage})
        paths[EMBEDDINGS] = _post("Embed texts", body, answer, error)
    message = _object({"role": _STRING, "content": _STRING})
    for path, model, summary, text in (
        (COMPLETIONS, CompletionBody, "Continue texts", {"text": _STRING}),
        (CHAT, ChatBody, "Answer a conversation", {"message": message}),
    ):
        if path not in openai.handlers:
            continue
        body = declared(model)
        for key, option in body["properties"].items():
            if key in ("max_tokens", "max_completion_tokens"):
                option["anyOf"][0]["maximum"] = limits.tokens
            elif key == "prompt":
                option["anyOf"][1]["maxItems"] = MOST_PROMPTS
            elif key == "messages" and openai.reads_one_message:
                text_only = {
                    "role": {"const": "user"},
                    "content": {"type": "string", "minLength": 1},
                }
                option |= {"maxItems": 1, "items": option["items"] | {"properties": text_only}}
        choice = _object({"index": _INTEGER, "finish_reason": {"enum": ["stop", "length"]}, **text})
        answer = _object(
            {"id": _STRING, "model": _STRING, "choices": _list(choice), "usage": usage}
        )
        paths[path] = _post(summary, body, answer, error)
        paths[path]["post"]["responses"]["200"]["content"]["text/event-stream"] = {}
    if openai.handlers:
        models = _object({"data": _list(_object({"id": _STRING}))})
        paths["/v1/models"] = _get("List the model", "application/json", models)
    info = {"title": name, "version": __version__}
    return {"openapi": "3.1.0", "info": info, "paths": paths, "components": {"schemas": schemas}}


def _invocation(route: Invocations) -> Schema:
    columns, most = route.columns, route.most_rows
    records = _list({"$ref": _REF.format(model="Row")}) | {"minItems": 1, "maxItems": most}
    cells = {"type": "array", "minItems": len(columns), "maxItems": len(columns)}
    cells |= {"prefixItems": [x.schema for x in columns]} if columns else {}
    split = {
        "columns": {"const": [x.name for x in columns], "description": "Or in any other order"},
        "data": records | {"items": cells},
        "index": {},
    }
    alone = [columns[0].schema] if len(columns) == 1 else [cells]
    instances = records | {"items": {"anyOf": [records["items"], *alone]}}
    forms = {
        "dataframe_records": records,
        "dataframe_split": _object(split, ["data"]) | {"additionalProperties": False},
        "instances": instances,
        "inputs": instances,
    }
    params = {"params": {"anyOf": [route.params.model_json_schema(), {"type": "null"}]}}
    closed = {"additionalProperties": False}
    return {"anyOf": [_object({key: x} | params, [key]) | closed for key, x in forms.items()]}


def _predictions(route: Invocations) -> Schema:
    results = {name: _result(x) for row in route.results for name, x in row.items()}
    always = [name for name in results if all(name in row for row in route.results)]
    properties = {"predictions": _list(_object(results, always)), "warnings": _list(_STRING)}
    return _object(properties, ["predictions"])


def _result(column: Array) -> Schema:
    if holds_pictures(column):
        return {"anyOf": [PICTURE, {"type": "array"}]}
    is_list = isinstance(column.flat[0], list)
    schema: Schema = {"type": "array" if is_list else _TYPES.get(column.dtype.kind, "string")}
    for size in reversed(column.shape[1:]):
        schema = _list(schema) | {"minItems": size, "maxItems": size}
    return schema


def _object(properties: Schema, required: list[str] | None = None) -> Schema:
    names = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": names}


def _list(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _content(description: str, schema: Schema, media: str = "application/json") -> Schema:
    return {"description": description, "content": {media: {"schema": schema}}}


def _get(summary: str, media: str, schema: Schema) -> dict[str, Any]:
    return {"get": {"summary": summary, "responses": {"200": _content("Success", schema, media)}}}


def _post(summary: str, body: Schema, answer: Schema, error: Schema) -> dict[str, Any]:
    responses = {status: _content(text, error) for status, text in _REFUSALS.items()}
    operation = {
        "summary": summary,
        "requestBody": _content(summary, body) | {"required": True},
        "responses": {"200": _content("Success", answer)} | responses,
    }
    return {"post": operation}
