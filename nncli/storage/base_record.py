"""This module defines the `base` key of a saved file, which names the tensors that it leaves out.

Its keys are stored, so they must never change.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from nncli.sources.mapped_tensors import BaseFile, MappedTensor


class StoredBaseFile(TypedDict):
    """These keys identify one weight file of a base."""

    source: str
    name: str
    sha256: str
    folder: str | None
    """The relative path from the saved file to a local base, so that the two can move together."""


class StoredBase(TypedDict):
    """These keys say where each tensor is that a file leaves out."""

    files: list[StoredBaseFile]
    tensors: dict[str, tuple[int, str, list[int], bool]]
    """By path: the index of the file, the name in it, the shape, and whether it is transposed."""


def record_of_mapped(mapped: Mapping[str, MappedTensor], folder: Path) -> StoredBase:
    """Describe the tensors for a file that is written into `folder`."""
    files = {(x.file.source, x.file): x.file for x in mapped.values()}
    numbers = {key: number for number, key in enumerate(files)}
    return {
        "files": [
            {"source": x.source, "name": x.name, "sha256": x.sha256, "folder": _relative(folder, x)}
            for x in files.values()
        ],
        "tensors": {
            path: (numbers[x.file.source, x.file], x.name, [*x.shape], x.transposed)
            for path, x in sorted(mapped.items())
        },
    }


def mapped_from_record(record: StoredBase, folder: Path) -> dict[str, MappedTensor]:
    """Return the tensors that a file in `folder` names. Their base is not opened yet."""
    files = [
        BaseFile(x["source"], x["name"], x["sha256"], _absolute(folder, x["folder"]))
        for x in record["files"]
    ]
    return {
        path: MappedTensor(files[number], name, tuple(shape), transposed)
        for path, (number, name, shape, transposed) in record["tensors"].items()
    }


def _relative(start: Path, file: BaseFile) -> str | None:
    if not file.is_on_hub and (end := file.likely_folder):
        with suppress(ValueError):  # on Windows, no relative path leads to another drive
            return Path(os.path.relpath(end, start)).as_posix()
    return None


def _absolute(start: Path, relative: str | None) -> Path | None:
    if relative is None:
        return None
    return Path(os.path.abspath(start / relative))  # noqa: PTH100 (as `relpath`)
