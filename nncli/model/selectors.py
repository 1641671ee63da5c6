"""Selectors choose modules by path, glob or `type=`, for options such as `freeze`."""

from __future__ import annotations

from collections.abc import Iterator
from fnmatch import fnmatchcase

from nncli.diagnostics import AlreadyReported, NncliError, Span, suggest
from nncli.model.modules import ModuleNode


def select(root: ModuleNode, selector: str, span: Span | None = None) -> list[ModuleNode]:
    """Return the modules that match. A path or glob does not list the descendants of a match."""
    modules = [module for module in root.walk() if module is not root and module.kind != "result"]
    if (wanted := selected_type(selector)) is not None:
        found = [module for module in modules if module.kind == "node" and module.type == wanted]
        known = [f"type={module.type}" for module in modules if module.kind == "node"]
    else:
        found = list(_outermost(root, selector))
        known = [module.path for module in modules]
    if found:
        return found
    failed = [module.path for module in modules if module.is_incomplete]
    is_path = not any(sign in selector for sign in "*?[=")
    if any(not is_path or selector.startswith(f"{path}.") for path in failed):
        raise AlreadyReported()  # it may be meant for what could not be built
    advice = suggest(selector, dict.fromkeys(known))
    raise NncliError(f"the selector `{selector}` matches nothing", span, help=advice)


def select_tensors(root: ModuleNode, selector: str, span: Span | None = None) -> list[str]:
    """Return the paths of all the tensors in the modules that match."""
    return [tensor.path for module in select(root, selector, span) for tensor in module.tensors()]


def selected_type(selector: str) -> str | None:
    """Return the type that a selector such as `type=dense` names, or None for a path or glob."""
    key, sign, name = selector.partition("=")
    return name.strip() if sign and key.replace(" ", "") == "type" else None


def _outermost(module: ModuleNode, pattern: str) -> Iterator[ModuleNode]:
    for member in module.members.values():
        if member.kind == "result":
            continue
        # A tensor's own name may have dots, as `out_proj.weight` has.
        if fnmatchcase(member.path, pattern) or member.path.startswith(f"{pattern}."):
            yield member
        else:
            yield from _outermost(member, pattern)
