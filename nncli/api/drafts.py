"""`init`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from nncli.api.common import ignore, settle
from nncli.diagnostics import Report
from nncli.drafting.draft import Draft, draft_recipe
from nncli.drafting.profile import Wishes
from nncli.storage.atomic_files import open_output
from nncli.training.events import Listener


def init(
    table: Path,
    wishes: Wishes,
    *,
    out: Path | None = None,
    sets: Sequence[str] = (),
    listener: Listener = ignore,
) -> Draft:
    """Write a recipe for a table. `out` is its file or folder. No file is ever replaced."""
    report = Report()
    draft = draft_recipe(table, wishes, out, sets, report)
    settle(report, listener)
    with open_output(draft.path) as file:  # drafting has checked that the name is free
        file.write(draft.text.encode())
    return draft
