"""The registry of layer types, which the `@layer` decorator fills."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import TypeVar

from nncli.model.layer_types.base import Layer

LAYERS: dict[str, type[Layer]] = {}
L = TypeVar("L", bound=type[Layer])


def layer_types() -> dict[str, type[Layer]]:
    """Return the registry, after loading the built-in layers as if they were a plug-in."""
    import_module("nncli.layers")
    return LAYERS


def layer(name: str) -> Callable[[L], L]:
    """Return a decorator that registers a `Layer` subclass as the type `name`."""
    if not isinstance(name, str):
        raise TypeError('name the type, as in `@layer("scale")`')

    def register(cls: L) -> L:
        if not issubclass(cls, Layer):
            raise TypeError(f"`{cls.__name__}` must derive from `Layer`")
        # The built-in layers take their names before any plug-in.
        taken = LAYERS if cls.__module__.startswith("nncli.") else layer_types()
        if taken.get(name, cls).__module__ != cls.__module__:  # its own module may be run again
            raise ValueError(f"there is a layer `{name}` already")
        LAYERS[name] = cls
        return cls

    return register
