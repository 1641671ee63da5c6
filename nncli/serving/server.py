"""This module implements the `serve` command: it opens a port and a run, and starts uvicorn."""

from __future__ import annotations

import gc
import ipaddress
import socket
from collections.abc import Callable, Collection
from contextlib import closing
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from nncli.api.results import open_run
from nncli.diagnostics import Diagnostic, NncliError
from nncli.inference.untrained import pretrained_source
from nncli.recipe.overrides import Overrides
from nncli.serving.application import HostCheck, application
from nncli.serving.limits import RequestLimits
from nncli.serving.model_thread import ModelThread
from nncli.training.events import Callback, Notice


class _UvicornServer(uvicorn.Server):
    on_ready: Callable[[], object]

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        # The command line collects seldom, but a server must not keep its requests' garbage.
        gc.collect()
        gc.freeze()
        gc.set_threshold(2000)
        self.on_ready()


def serve(
    run: Path,
    overrides: Overrides,
    host: str,
    port: int,
    allowed_hosts: Collection[str],
    limits: RequestLimits,
    callback: Callback,
) -> None:
    """Answer requests until SIGTERM or Ctrl-C, and then finish those in flight."""
    with (
        _listening(host, port) as listener,
        closing(ModelThread(open_run(run, overrides, callback), limits)) as model,
    ):
        folder = run.resolve().parent if run.name == "model.safetensors" else run.resolve()
        app: ASGIApp
        app, paths = application(model, folder.name, limits)
        address, port, *_ = listener.getsockname()
        if ipaddress.ip_address(address).is_loopback:
            app = HostCheck(app, [host, *allowed_hosts])
        else:
            message = f"anyone who can reach {address} can use the model"
            advice = "put a proxy with authentication and TLS in front of it"
            callback(Diagnostic(message, help=advice, severity="warning"))
            app = HostCheck(app, allowed_hosts) if allowed_hosts else app
        config = uvicorn.Config(
            app, ws="none", log_level="warning", access_log=False, proxy_headers=False
        )
        server = _UvicornServer(config)
        url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        name = pretrained_source(run) or run
        ready = Notice(f"Serving {name} at {url}, with POST {', '.join(paths)}. Ctrl-C stops it.")
        server.on_ready = lambda: callback(ready)
        server.run([listener])


def _listening(host: str, port: int) -> socket.socket:
    """Open the port before the model, which may take long. Early clients wait for their answer."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        advice = (
            "give another `--port`, or 0 for any free one; `--host` is an address of this machine"
        )
        raise NncliError(f"cannot listen at {host} on port {port}: {cause}", help=advice) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # its connections inherit this
    return listener
