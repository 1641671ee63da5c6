"""This module chooses where `predict` and `generate` write their columns."""

import sys
from collections.abc import Callable
from pathlib import Path

from nncli.recipe.overrides import Overrides
from nncli.storage.output_checks import check_output
from nncli.storage.result_files import Columns, write_csv, writer_for


def result_writer(
    out: Path | None, run: Path, data: Path, overrides: Overrides
) -> Callable[[Columns], None]:
    """Return a function that writes columns to `out`, or as CSV to stdout.

    The path is checked now, before any work, so that it can't replace one of the command's inputs.
    """
    if out is None:
        return lambda columns: write_csv(columns, sys.stdout)
    check_output(out, run, data, overrides)
    return writer_for(out)
