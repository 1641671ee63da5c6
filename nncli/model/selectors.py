"""Choosing parts of a model by path, glob or type."""

from __future__ import annotations

from collections.abc import Iterator
from fnmatch import fnmatchcase

from nncli.diagnostics import AlreadyReported, NncliError, Span, suggest
from nncli.model.modules import ModuleNode


def select(root: ModuleNode, selector: str, span: Span | None = None) -> list[ModuleNode]:
    """The parts that match. What is inside a part that a path or glob matches is not listed."""
    parts = [part for part in root.walk() if part is not root and part.kind != "result"]
    if selector.replace(" ", "").startswith("type="):
        wanted = selector.partition("=")[2].strip()
        found = [part for part in parts if part.kind == "node" and part.type == wanted]
        known = [f"type={part.type}" for part in parts if part.kind == "node"]
    else:
        found = list(_outermost(root, selector))
        known = [part.path for part in parts]
    if found:
        return found
    failed = [part.path for part in parts if part.is_incomplete]
    is_path = not any(sign in selector for sign in "*?[=")
    if any(not is_path or selector.startswith(f"{path}.") for path in failed):
        raise AlreadyReported()  # it may be meant for what could not be built
    advice = suggest(selector, dict.fromkeys(known))
    raise NncliError(f"the selector `{selector}` matches nothing", span, help=advice)


def select_tensors(root: ModuleNode, selector: str, span: Span | None = None) -> list[str]:
    return [tensor.path for part in select(root, selector, span) for tensor in part.tensors()]


def _outermost(part: ModuleNode, pattern: str) -> Iterator[ModuleNode]:
    for member in part.members.values():
        if member.kind == "result":
            continue
        # A tensor's own name may have dots, as `out_proj.weight` has.
        if fnmatchcase(member.path, pattern) or member.path.startswith(f"{pattern}."):
            yield member
        else:
            yield from _outermost(member, pattern)
