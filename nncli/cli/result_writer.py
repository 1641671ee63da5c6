"""Where the columns of `predict` and `generate` go."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from nncli.storage.output_checks import check_output
from nncli.storage.result_files import Columns, write_csv, writer_for


def result_writer(
    out: Path | None, run: Path, data: Path, sets: Sequence[str], withs: Sequence[Path]
) -> Callable[[Columns], None]:
    if out is None:
        return lambda columns: write_csv(columns, sys.stdout)
    check_output(out, run, data, sets, withs)
    return writer_for(out)
