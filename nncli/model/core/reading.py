"""This module reads parts of a recipe during a build. Its functions raise their errors."""

from __future__ import annotations

from typing import Any

from nncli.diagnostics import NncliError, Report
from nncli.recipe.options import check
from nncli.recipe.substitution import Names
from nncli.recipe.tree import Item


def checked(annotation: Any, item: Item, names: Names) -> Any:
    """Validate `item` as the type `annotation`, with `names` for its `$` references."""
    report = Report()
    value = check(annotation, item, names, report)
    if value is None:
        raise NncliError.of(report.diagnostics)
    return value


def entries_of(item: Item | None, names: Names, what: str) -> dict[str, Item]:
    """Return the entries of a mapping that are not `null`. An error calls the mapping `what`."""
    if item is None or (item := names.resolve(item)).value is None:
        return {}
    if not isinstance(item.value, dict):
        message = f"`{what}` must be a mapping, not {item.describe()}"
        raise NncliError(message, item.span, help="write `name: ...`, one to a line")
    return {key: each for key, each in item.value.items() if each.value is not None}


def section_entries(item: Item | None, names: Names, what: str, report: Report) -> dict[str, Item]:
    """Return `entries_of` a top-level section. If that fails, report it and return no entries."""
    with report.catching():
        return entries_of(item, names, what)
    return {}
