"""nncli's own safetensors files: the tensors, and one metadata entry of JSON.

The JSON has a format number and a hash of everything, so that any damage is noticed.
"""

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
"""The key of a file's entry. There is only one, as safetensors writes several in any order."""

_LONG_JSON = "nncli/entry"
"""The tensor that holds the JSON as bytes, where it is too long for the header."""
_MAX_IN_HEADER = 1 << 24  # safetensors refuses a header of 100 MB, and escapes make it grow
_JSON_START = re.compile(r'\{"format": \d+, "nncli": "')


def write_versioned(
    path: Path, key: Key, tensors: Mapping[str, Array], metadata: Mapping[str, Any]
) -> None:
    """Write `tensors`, with `metadata` and the format number as the entry `key`."""
    metadata = {"format": FORMAT, "nncli": __version__, **metadata}
    if len(text := json.dumps(metadata)) > _MAX_IN_HEADER:
        tensors = {**tensors, _LONG_JSON: np.frombuffer(text.encode(), np.uint8)}
        metadata = {"format": FORMAT, "nncli": __version__}
    write_tensors(path, tensors, {key: _with_hash(tensors, metadata)})


def read_versioned(path: Path) -> tuple[dict[str, Array], dict[str, dict[str, Any]]]:
    """Return a file's tensors, and its verified entry by key. Another program's file has none."""
    tensors, header = read_tensors(path)
    entries = {
        name: _verified(path, name, text, tensors)
        for name, text in header.items()
        if name in get_args(Key) or _JSON_START.match(text)  # the damage may be in the key
    }
    if entries and _LONG_JSON in tensors:
        entries = dict.fromkeys(entries, json.loads(tensors.pop(_LONG_JSON).tobytes()))
    return tensors, {name: _migrated(metadata) for name, metadata in entries.items()}


def _migrated(metadata: dict[str, Any]) -> dict[str, Any]:
    """Add the keys of the current format to the metadata of an earlier one."""
    if metadata["format"] == 1:
        metadata |= {"data_rules": 1, "trained_on": None}
    return metadata


def digest(tensors: Mapping[str, Array], metadata: Any) -> str:
    """Return the SHA-256 of the tensors and the JSON data `metadata`."""
    sha = hashlib.sha256(json.dumps(metadata, sort_keys=True).encode())
    for name, array in sorted(tensors.items()):
        sha.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        sha.update(array.tobytes())
    return sha.hexdigest()


def _with_hash(tensors: Mapping[str, Array], metadata: Mapping[str, Any]) -> str:
    return json.dumps({**metadata, "sha256": digest(tensors, metadata)})


def _verified(path: Path, key: str, text: str, tensors: Mapping[str, Array]) -> dict[str, Any]:
    """Parse an entry, and refuse it if its format is too new or its hash does not match."""
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        metadata: dict[str, Any] = json.loads(text)
        if metadata["format"] > FORMAT:
            message = f"{path} has format {metadata['format']}; this nncli reads up to {FORMAT}"
            raise NncliError(message, help="upgrade nncli")
        del metadata["sha256"]
        if key in get_args(Key) and text == _with_hash(tensors, metadata):
            return metadata
    raise NncliError(f"{path} is damaged: its hash does not match", help="copy it again")
