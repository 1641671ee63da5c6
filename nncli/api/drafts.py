"""This module implements the `init` command, which drafts a recipe for the user's data."""

from collections.abc import Sequence
from pathlib import Path

from nncli.diagnostics import Report
from nncli.drafting.draft import Draft, draft_recipe, reading_options, recipe_path
from nncli.drafting.profile import InitOptions as InitOptions
from nncli.storage.atomic_files import open_output
from nncli.training.events import Callback, ignore


def init(
    table: Path,
    init_options: InitOptions,
    *,
    out: Path | None = None,
    sets: Sequence[str] = (),
    callback: Callback = ignore,
) -> Draft:
    """Write a recipe for the data. `out` is its file or folder. No file is ever replaced."""
    report, options = Report(), reading_options(sets)
    draft = draft_recipe(table, init_options, recipe_path(table, out), options, report)
    report.flush(callback)
    with open_output(draft.path) as file:  # drafting has checked that the name is free
        file.write(draft.text.encode())
    return draft
