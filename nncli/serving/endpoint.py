"""This module has what all routes that run the model share: the queue, bodies and errors."""

from __future__ import annotations

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json, to_json
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from nncli.diagnostics import NncliError
from nncli.serving.limits import UPLOAD_SECONDS, Refusal, RequestLimits

M = TypeVar("M", bound=BaseModel)

_ERROR_CODES = {  # MLflow's
    403: "PERMISSION_DENIED",
    404: "ENDPOINT_NOT_FOUND",
    429: "REQUEST_LIMIT_EXCEEDED",
    500: "INTERNAL_ERROR",
}


class HttpCall:
    """An `HttpCall` is a request whose body has arrived."""

    def __init__(self, body: Any, receive: Receive) -> None:
        self.body, self._receive = body, receive
        self._listener: asyncio.Task[None] | None = None
        self._is_abandoned = threading.Event()

    def abandonment(self) -> threading.Event:
        """Return an event that is set once the client has gone, or has been answered."""

        async def listen() -> None:
            await self._receive()  # after the body, the only message is the disconnection
            self._is_abandoned.set()

        self._listener = asyncio.create_task(listen())
        return self._is_abandoned

    def end(self) -> None:
        if self._listener:
            self._listener.cancel()
            self._is_abandoned.set()


Handler = Callable[[HttpCall], Awaitable[Response]]


class Admission:
    """An `Admission` counts the requests in flight, on all the routes that run the model."""

    def __init__(self, limits: RequestLimits) -> None:
        self.limits, self.count = limits, 0


class Endpoint:
    """An `Endpoint` is the ASGI application that takes a JSON body to a handler."""

    def __init__(self, handler: Handler, admission: Admission) -> None:
        self._handler, self._admission, self._limits = handler, admission, admission.limits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        call = None
        self._admission.count += 1
        try:
            try:
                call = HttpCall(await self._body(Request(scope, receive)), receive)
                response = await self._handler(call)
            except ClientDisconnect:
                return
            except Exception as error:
                response = error_response(error, scope["path"])
            await response(scope, receive, send)
        finally:
            self._admission.count -= 1
            if call:
                call.end()

    async def _body(self, request: Request) -> Any:
        limits, headers = self._limits, request.headers
        # A web page may send this type to another origin only if that agrees, and we never do.
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise Refusal(415, "the body must be JSON", "send `Content-Type: application/json`")
        if self._admission.count > limits.queue:
            raise Refusal(429, f"the queue is full, at {limits.queue:,} requests", "try again soon")

        def check_size(size: int) -> None:
            if size > limits.megabytes * 1_000_000:
                message = f"the body is over the limit of {limits.megabytes:,} MB"
                raise Refusal(413, message, "send the rows in several requests")

        check_size(int(headers.get("content-length", 0)))
        body = bytearray()
        try:
            async with asyncio.timeout(UPLOAD_SECONDS):
                async for chunk in request.stream():
                    check_size(len(body) + len(chunk))
                    body += chunk
        except TimeoutError:
            raise Refusal(408, f"the body did not arrive in {UPLOAD_SECONDS} seconds") from None
        try:
            return from_json(body.removeprefix(b"\xef\xbb\xbf"), cache_strings=False)
        except ValueError as error:
            raise NncliError(f"the body is not JSON: {error}") from None


class BadOption(NncliError):
    """A `BadOption` is an error in one key of a body."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def validated(model: type[M], given: Any, what: str) -> M:
    """Check an object of options. One that is null counts as absent."""
    if not isinstance(given, dict):
        raise NncliError(f"{what} must be an object")
    try:
        return model.model_validate(without_nulls(given))
    except ValidationError as error:
        first = max(error.errors(), key=lambda each: len(each["loc"]))  # a union's likeliest part
        key = ".".join(str(x)[:60] for x in first["loc"] if not str(x).endswith(("]", "str")))
        problem = first["msg"].removeprefix("Value error, ")
        problem = "it is not supported" if first["type"] == "extra_forbidden" else problem
        raise BadOption(key, f"`{key}` in {what}: {problem[0].lower()}{problem[1:]}") from None


def without_nulls(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    return {key: value for key, value in given.items() if value is not None}


def as_json(data: Any) -> bytes:
    return to_json(data, inf_nan_mode="null")


def json_response(
    body: bytes, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(body, status, headers, "application/json")


def error_body(error: Exception, path: str) -> tuple[int, dict[str, Any]]:
    """Return the status, and the error as OpenAI or else MLflow lays it out.

    It has no spans and no text of an unforeseen exception, as those may name the server's files.
    """
    if isinstance(error, NncliError):
        status = error.status if isinstance(error, Refusal) else 400
        found = (x for x in error.diagnostics if x.severity == "error")
        lines = (f"{x.message} ({x.help})" if x.help else x.message for x in found)
        message = "\n".join(dict.fromkeys(lines))
    else:
        logging.getLogger("uvicorn.error").error("A request has failed", exc_info=error)
        status, message = 500, "the server has failed, and its log says why"
    if not path.startswith("/v1/"):
        return status, {"error_code": _ERROR_CODES.get(status, "BAD_REQUEST"), "message": message}
    kind = {429: "rate_limit_error", 500: "server_error"}.get(status, "invalid_request_error")
    key = error.key if isinstance(error, BadOption) else None
    return status, {"error": {"message": message, "type": kind, "param": key, "code": None}}


def error_response(
    error: Exception, path: str, headers: Mapping[str, str] | None = None
) -> Response:
    status, body = error_body(error, path)
    return json_response(as_json(body), status, {"Retry-After": "1"} if status == 429 else headers)
