"""Our own safetensors files: tensors, and one JSON entry with a format number and a hash of all."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from nncli import __version__
from nncli.diagnostics import NncliError
from nncli.ir.types import Array
from nncli.storage.tensor_files import read_tensors, write_tensors

FORMAT = 2
Key = Literal["nncli", "nncli.checkpoint"]
"""A file has one entry, as several come in an order that varies from save to save."""

_LONG_ENTRY = "nncli/entry"
"""The tensor that holds the JSON as bytes, where it is too long for the header."""
_LONGEST_IN_HEADER = 1 << 24  # safetensors refuses a header of 100 MB, and escapes make it grow
_OPENING = re.compile(r'\{"format": \d+, "nncli": "')


def write_versioned(
    path: Path, key: Key, tensors: Mapping[str, Array], about: Mapping[str, Any]
) -> None:
    about = {"format": FORMAT, "nncli": __version__, **about}
    if len(text := json.dumps(about)) > _LONGEST_IN_HEADER:
        tensors = {**tensors, _LONG_ENTRY: np.frombuffer(text.encode(), np.uint8)}
        about = {"format": FORMAT, "nncli": __version__}
    write_tensors(path, tensors, {key: _sealed(tensors, about)})


def read_versioned(path: Path) -> tuple[dict[str, Array], dict[str, dict[str, Any]]]:
    """Read the tensors, and check and give the entry by its key. Another's file has none."""
    tensors, metadata = read_tensors(path)
    entries = {
        name: _unsealed(path, name, text, tensors)
        for name, text in metadata.items()
        if name in get_args(Key) or _OPENING.match(text)  # the damage may be in the key
    }
    if entries and _LONG_ENTRY in tensors:
        entries = dict.fromkeys(entries, json.loads(tensors.pop(_LONG_ENTRY).tobytes()))
    return tensors, {name: _migrated(about) for name, about in entries.items()}


def _migrated(about: dict[str, Any]) -> dict[str, Any]:
    """Give an entry of any format the keys of today's."""
    if about["format"] == 1:
        about |= {"data_rules": 1, "trained_on": None}
    return about


def digest(tensors: Mapping[str, Array], about: Any) -> str:
    found = hashlib.sha256(json.dumps(about, sort_keys=True).encode())
    for name, array in sorted(tensors.items()):
        found.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        found.update(array.tobytes())
    return found.hexdigest()


def _sealed(tensors: Mapping[str, Array], about: Mapping[str, Any]) -> str:
    return json.dumps({**about, "sha256": digest(tensors, about)})


def _unsealed(path: Path, key: str, text: str, tensors: Mapping[str, Array]) -> dict[str, Any]:
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        about: dict[str, Any] = json.loads(text)
        if about["format"] > FORMAT:
            message = f"{path} has format {about['format']}; this nncli reads up to {FORMAT}"
            raise NncliError(message, help="upgrade nncli")
        del about["sha256"]
        if key in get_args(Key) and text == _sealed(tensors, about):
            return about
    raise NncliError(f"{path} is damaged: its hash does not match", help="copy it again")
