"""This module defines the column whose rows are image files, as paths or as encoded bytes.

`data.images` decodes them.
"""

from __future__ import annotations

import base64
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import NoReturn

import numpy as np

from nncli.diagnostics import NncliError
from nncli.sources.chunks import Array
from nncli.sources.columns.column import Column, text_array
from nncli.sources.columns.opaque_column import OpaqueColumn

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".jp2", ".tga", ".avif", ".heic", ".heif"),
)

ImageFile = Path | bytes


def from_base64(text: str) -> bytes:
    """Return the bytes that a text or a `data:` URI has in base64. Any other text gives none."""
    text = text.partition(";base64,")[2] if text.startswith("data:") else text
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        return b""


@dataclass(eq=False)
class ImageColumn(OpaqueColumn):
    """An `ImageColumn` has an image file in each row. Only an `image` field can read it."""

    row_shape: tuple[int, ...] = field(default=(), init=False)
    paths: Sequence[str]
    contents: Sequence[bytes | None] = ()
    """Each row's bytes, which come before its path. A row with neither is blank."""

    @classmethod
    def of(cls, column: Column) -> ImageColumn | None:
        """View a column as image files, taking texts for paths. Arrays of pixels give None."""
        if isinstance(column, ImageColumn):
            return column
        if column.row_shape:
            return None
        texts, indices = column.labels.texts, column.labels.codes()
        return cls(column.name, column.origin, [texts[index] for index in indices.tolist()])

    def file(self, row: int) -> ImageFile:
        """Return a row's bytes, or its path. This is the only place where a cell becomes one."""
        if self.contents and (content := self.contents[row]):
            return content
        folder, name = self.origin.locate(row)[0].folder, self.paths[row]
        if folder is None:
            if content := from_base64(name):
                return content
            message = f"{self.origin.describe(row)}: column `{self.name}` holds no picture"
            raise NncliError(message, help="give the file's bytes or their base64, not its name")
        if "\\" in name and not os.path.exists(folder / name):  # noqa: PTH110 (it never raises)
            name = name.replace("\\", "/")  # the table was written on Windows
        return folder / name

    def missing(self) -> Array:
        pairs = zip_longest(self.paths, self.contents)
        return np.array([not (path or content) for path, content in pairs], bool)

    def raw_text(self) -> Array:
        return text_array(self.paths)

    def cell(self, row: int, element: int) -> str:
        return self.paths[row]

    def _refuse(self) -> NoReturn:
        raise NncliError(
            f"cannot read column `{self.name}` of {self.origin.files[0].name} as numbers or text: "
            "it holds images or other binary data",
            help="read it with an `image` field, or leave it out",
        )
