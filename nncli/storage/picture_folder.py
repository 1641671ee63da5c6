"""This module writes pictures into a folder, with a table of what belongs to each."""

import re
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from nncli.diagnostics import NncliError
from nncli.ir.types import Array
from nncli.sources import large
from nncli.sources.progress import activity, advance
from nncli.storage.png import png_bytes
from nncli.storage.result_files import Columns, check_distinct, writer_for

TABLE_FILE = "samples.csv"
_PICTURES_A_REPORT = 1024  # of progress


def write_pictures(folder: Path, pictures: Mapping[str, Iterable[Array]], others: Columns) -> None:
    """Write a numbered PNG file for each row, and any `others` beside the files' names.

    With several kinds of picture, each has a folder of its name. No picture replaces a file.
    """
    safe = [re.sub(r"\W", "_", name) + "/" if len(pictures) > 1 else "" for name in pictures]
    check_distinct([*pictures, *others])
    files: Columns = {}
    try:
        for prefix, (name, own) in zip(safe, pictures.items(), strict=True):
            (folder / prefix).mkdir(parents=True, exist_ok=True)
            count = 0
            with activity(f"writing {folder.name}"):
                for count, pixels in enumerate(own, 1):
                    with (folder / _file_name(prefix, count - 1)).open("xb") as file:
                        file.write(png_bytes(pixels))
                    if count % _PICTURES_A_REPORT == 0:
                        advance()
            files[name] = large.rowwise(partial(_file_names, prefix), large.arange(count))
    except OSError as error:
        message = f"cannot write {error.filename or folder}: {error.strerror or error}"
        raise NncliError(message, help="fix that, or name another folder") from None
    if others:
        writer_for(folder / TABLE_FILE)(files | others)


def _file_name(prefix: str, row: int) -> str:
    return f"{prefix}{row:06}.png"


def _file_names(prefix: str, rows: Array) -> Array:
    return np.array([_file_name(prefix, row) for row in rows.tolist()], object)
