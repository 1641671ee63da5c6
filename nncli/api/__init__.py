"""This package has each command as a function that returns values and never prints.

A function's module is imported on first use, so that a command loads only what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from nncli.diagnostics import NncliError as NncliError
from nncli.recipe.overrides import Overrides as Overrides

_EXPORTS = {
    "drafts": ["init", "InitOptions"],
    "explaining": ["explain"],
    "generating": ["forecast", "generate_text"],
    "inspecting": [
        *("open_for_inspection", "inspect", "diagram", "generated_code"),
        *("trace", "check_gradients", "curvature"),
    ],
    "recipes": ["search", "train", "validate"],
    "results": ["compare", "evaluate", "export_hf", "export_onnx", "predict"],
}

if TYPE_CHECKING:
    from nncli.api.drafts import *  # noqa: F403
    from nncli.api.explaining import *  # noqa: F403
    from nncli.api.generating import *  # noqa: F403
    from nncli.api.inspecting import *  # noqa: F403
    from nncli.api.recipes import *  # noqa: F403
    from nncli.api.results import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        for module, names in _EXPORTS.items():
            if name in names:
                return getattr(import_module(f"nncli.api.{module}"), name)
        raise AttributeError(f"module 'nncli.api' has no attribute '{name}'")
