"""This module defines the command `serve`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from nncli.cli.options import Plugins, Sets, Withs, repeatable
from nncli.diagnostics import missing_extra


def _limit(help: str) -> Any:
    return Option(min=1, metavar="N", help=help, rich_help_panel="Limits")


def serve(
    run: Annotated[
        Path,
        Argument(metavar="RUN", help="A run, or a language model: hf://owner/name or its folder."),
    ],
    host: Annotated[
        str, Option(metavar="ADDRESS", help="0.0.0.0 opens it to other machines.")
    ] = "127.0.0.1",
    port: Annotated[
        int, Option(min=0, max=65535, metavar="N", help="0 takes any free one.")
    ] = 8000,
    allowed_hosts: Annotated[
        list[str] | None, repeatable("--allow-host", "NAME", "Accept this name beside localhost.")
    ] = None,
    max_body: Annotated[int, _limit("Megabytes in a request.")] = 16,
    max_rows: Annotated[int, _limit("Rows in a request.")] = 10_000,
    max_pixels: Annotated[int, _limit("Millions of pixels in a request.")] = 64,
    max_tokens: Annotated[int, _limit("Tokens in a prompt with its answer.")] = 8192,
    max_queue: Annotated[int, _limit("Requests in flight.")] = 256,
    sets: Sets = None,
    withs: Withs = None,
    plugins: Plugins = None,
) -> None:
    """Answer HTTP requests in MLflow's protocol, and for text in OpenAI's."""
    if not (find_spec("starlette") and find_spec("uvicorn")):
        raise missing_extra("`serve`", "serve")
    from nncli import api
    from nncli.cli.progress import Progress
    from nncli.serving import server
    from nncli.serving.limits import RequestLimits

    limits = RequestLimits(max_body, max_rows, max_pixels, max_tokens, max_queue)
    overrides = api.Overrides(sets or (), withs or ())
    server.serve(run, overrides, host, port, allowed_hosts or (), limits, Progress())
