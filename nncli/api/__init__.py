"""What each command does. These return values, report through a listener, and never print.

One module holds a group of commands. It is imported on first use, so that a command starts soon.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from nncli.api.common import Overrides as Overrides
from nncli.diagnostics import NncliError as NncliError

_HOMES = {
    "api.drafts": "init",
    "api.exporting": "export_onnx",
    "api.generating": "forecast generate_text",
    "api.inspecting": "check_gradients curvature diagram generated_code inspect "
    "open_for_inspection trace",
    "api.recipes": "train validate",
    "api.results": "compare evaluate predict",
    "drafting.profile": "InitOptions",
}

if TYPE_CHECKING:
    from nncli.api.drafts import init as init
    from nncli.api.exporting import export_onnx as export_onnx
    from nncli.api.generating import forecast as forecast
    from nncli.api.generating import generate_text as generate_text
    from nncli.api.inspecting import check_gradients as check_gradients
    from nncli.api.inspecting import curvature as curvature
    from nncli.api.inspecting import diagram as diagram
    from nncli.api.inspecting import generated_code as generated_code
    from nncli.api.inspecting import inspect as inspect
    from nncli.api.inspecting import open_for_inspection as open_for_inspection
    from nncli.api.inspecting import trace as trace
    from nncli.api.recipes import train as train
    from nncli.api.recipes import validate as validate
    from nncli.api.results import compare as compare
    from nncli.api.results import evaluate as evaluate
    from nncli.api.results import predict as predict
    from nncli.drafting.profile import InitOptions as InitOptions
else:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names.split():
                return getattr(import_module(f"nncli.{home}"), name)
        raise AttributeError(f"module 'nncli.api' has no attribute '{name}'")
