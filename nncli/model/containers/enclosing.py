"""When a loop, case or clone is finished, its modules get the values that outer nodes read.

For example, a node in a loop's body becomes the stack of its values at all steps.
"""

from __future__ import annotations

from collections.abc import Iterable

from nncli.diagnostics import AlreadyReported
from nncli.ir.graph import Value
from nncli.model.modules import ModuleNode


def inner_modules(containers: Iterable[ModuleNode]) -> list[ModuleNode]:
    """Return these modules and their descendants, except tensors, which are the same outside."""
    modules = [inner for module in containers for inner in module.walk()]
    if any(module.value is None for module in modules):
        raise AlreadyReported()
    return [module for module in modules if module.tensor is None]


def values_of(modules: Iterable[ModuleNode]) -> list[Value]:
    return [module.value for module in modules if module.value]


def enclose(modules: Iterable[ModuleNode], values: Iterable[Value]) -> None:
    """Give each module its outer value, and mark it as enclosed."""
    for module, value in zip(modules, values, strict=True):
        module.inner_values += values_of([module])
        module.value, module.is_enclosed = value, True
