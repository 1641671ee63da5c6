"""This module puts a model's routes together as an ASGI application."""

from __future__ import annotations

import ipaddress
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from nncli import __version__
from nncli.serving.endpoint import (
    Admission,
    Endpoint,
    Handler,
    as_json,
    error_response,
    json_response,
)
from nncli.serving.limits import Refusal, RequestLimits
from nncli.serving.mlflow_routes import Invocations
from nncli.serving.model_thread import ModelThread
from nncli.serving.openai_routes import CHAT, COMPLETIONS, EMBEDDINGS, OpenAiRoutes
from nncli.serving.openapi import openapi_document

_NEEDS = {
    EMBEDDINGS: "a model that reads one text, and has a vector as an output",
    COMPLETIONS: "a model that continues a text",
    CHAT: "a language model that answers",
}


def application(
    model: ModelThread, name: str, limits: RequestLimits
) -> tuple[Starlette, list[str]]:
    """Return the application, and the paths at which it runs the model."""
    invocations, openai = Invocations(model, limits), OpenAiRoutes(model, name, limits)
    handlers: dict[str, Handler] = {"/invocations": invocations, **openai.handlers}
    admission = Admission(limits)
    fixed = {
        "/ping": PlainTextResponse("\n"),
        "/health": PlainTextResponse("\n"),
        "/version": PlainTextResponse(__version__),
        "/openapi.json": json_response(
            as_json(openapi_document(name, invocations, openai, limits))
        ),
    }
    if openai.handlers:
        fixed["/v1/models"] = json_response(as_json({"object": "list", "data": [openai.card]}))
        fixed["/v1/models/{name:path}"] = json_response(as_json(openai.card))
    routes = [Route(path, Endpoint(x, admission), methods=["POST"]) for path, x in handlers.items()]
    routes += [Route(path, response, methods=["GET"]) for path, response in fixed.items()]

    async def no_route(request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        path = request.scope["path"]
        advice = f"it needs {_NEEDS[path]}" if path in _NEEDS and path not in handlers else None
        message = f"this server does not answer {request.method} at `{path[:100]}`"
        refusal = Refusal(error.status_code, message, advice or "`/openapi.json` lists its routes")
        return error_response(refusal, path, error.headers)

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        await invocations.warm_up()
        yield

    app = Starlette(routes=routes, exception_handlers={HTTPException: no_route}, lifespan=lifespan)
    return app, list(handlers)


class HostCheck:
    """A `HostCheck` refuses other names than `localhost` and `allowed` in the `Host` header.

    A web page can point its own name at the loopback address, and then counts as the same origin.
    """

    def __init__(self, app: ASGIApp, allowed: Collection[str]) -> None:
        self._app = app
        self._allowed = {"localhost", "127.0.0.1", *map(str.lower, allowed)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        host = Headers(scope=scope).get("host", "localhost") if scope["type"] == "http" else None
        if host is None or self._is_allowed(host.lower()):
            await self._app(scope, receive, send)
            return
        message = f"this server does not answer to the name `{host[:100]}`"
        refusal = Refusal(403, message, "use `localhost`, or start it with `--allow-host NAME`")
        await error_response(refusal, scope["path"])(scope, receive, send)

    def _is_allowed(self, host: str) -> bool:
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if name in self._allowed:
            return True
        with suppress(ValueError):
            return bool(ipaddress.ip_address(name))
        return False
