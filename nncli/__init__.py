"""nncli trains neural networks from YAML, fast, on a CPU."""

from importlib import import_module
from typing import TYPE_CHECKING

from nncli.diagnostics import Diagnostic, NncliError

__version__ = "0.1.0"
__all__ = [
    "Diagnostic",
    "DraftedRecipe",
    "NncliError",
    "NncliWarning",
    "Run",
    "init",
    "load",
    "search",
    "train",
    "validate",
]

if TYPE_CHECKING:
    from nncli.api.library import (
        DraftedRecipe,
        NncliWarning,
        Run,
        init,
        load,
        search,
        train,
        validate,
    )
else:  # on first use, as `nncli --help` must not wait for NumPy

    def __getattr__(name: str) -> object:
        if name == "sklearn":
            return import_module("nncli.sklearn")
        if name not in __all__:
            raise AttributeError(f"module 'nncli' has no attribute '{name}'")
        from nncli.api import library

        return getattr(library, name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
