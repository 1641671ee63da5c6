"""This module reads and writes safetensors files, with nncli's error messages.

nncli's own files have one metadata entry of JSON. It holds a format number and a hash of
everything, so that any damage is noticed. A tensor that stays in a base is only named there.
"""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import safetensors
import safetensors.numpy

from nncli import __version__
from nncli.diagnostics import NncliError
from nncli.ir.types import Array
from nncli.sources.mapped_tensors import Tensor, only_arrays, only_mapped
from nncli.sources.stored_tensors import DTYPES, read_header
from nncli.storage.atomic_files import replace_atomically
from nncli.storage.base_record import mapped_from_record, record_of_mapped

FORMAT = 3
Key = Literal["nncli", "nncli.checkpoint", "nncli.search"]
"""The key of a file's entry. There is only one, as safetensors writes several in any order."""

_LONG_JSON = "nncli/entry"
"""The tensor that holds the JSON as bytes, where it is too long for the header."""
_SHARED = "nncli/text/"
"""The start of the name of a tensor that holds a packed tokenizer, for all that use it."""
_MAX_IN_HEADER = 1 << 24  # safetensors refuses a header of 100 MB, and escapes make it grow
_PACKED = re.compile(r'(?<=\{"packed": ")[A-Za-z0-9+/=]+(?=")')
_JSON_START = re.compile(r'\{"format": \d+, "nncli": "')
_OS_ERROR = re.compile(r"os error (\d+)|Os \{ code: (\d+)")  # the wording depends on the version


def write_versioned(
    path: Path, key: Key, given: Mapping[str, Tensor], metadata: Mapping[str, Any]
) -> None:
    """Write the `given` tensors, with `metadata` and the format number as the entry `key`."""
    tensors, metadata = only_arrays(given), {"format": FORMAT, "nncli": __version__, **metadata}
    if mapped := only_mapped(given):
        metadata["base"] = record_of_mapped(mapped, path.parent)
    names: dict[str, str] = {}
    text = _PACKED.sub(
        lambda x: names.setdefault(x[0], f"{_SHARED}{len(names)}"), json.dumps(metadata)
    )
    if names:
        metadata = json.loads(text)
        tensors = {
            **tensors,
            **{name: np.frombuffer(x.encode(), np.uint8) for x, name in names.items()},
        }
    if len(text) > _MAX_IN_HEADER:
        tensors = {**tensors, _LONG_JSON: np.frombuffer(text.encode(), np.uint8)}
        metadata = {"format": FORMAT, "nncli": __version__}
    write_tensors(path, tensors, {key: _with_hash(tensors, metadata)})


def read_versioned(path: Path) -> tuple[dict[str, Tensor], dict[str, dict[str, Any]]]:
    """Return a file's tensors, and its verified entry by key. Another program's file has none."""
    tensors, header = read_tensors(path)
    entries = {
        name: _verified(path, name, text, tensors)
        for name, text in header.items()
        if name in get_args(Key) or _JSON_START.match(text)  # the damage may be in the key
    }
    if entries and _LONG_JSON in tensors:
        entries = dict.fromkeys(entries, json.loads(tensors.pop(_LONG_JSON).tobytes()))
    if entries and (names := [name for name in tensors if name.startswith(_SHARED)]):
        texts = {name: tensors.pop(name).tobytes().decode() for name in names}
        entries = json.loads(_PACKED.sub(lambda x: texts[x[0]], json.dumps(entries)))
    whole: dict[str, Tensor] = dict(tensors)
    for record in (metadata["base"] for metadata in entries.values() if "base" in metadata):
        whole |= mapped_from_record(record, path.parent)
    return whole, {name: _migrated(metadata) for name, metadata in entries.items()}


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
        sha.update(np.ascontiguousarray(array).data)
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


def read_tensors(path: Path) -> tuple[dict[str, Array], dict[str, str]]:
    """Return a file's tensors by name, and its metadata. bfloat16 is widened to float32."""
    tensors, metadata = read_header(path)
    for name, tensor in tensors.items():
        if tensor.dtype not in DTYPES:
            message = f"`{name}` in {path} has the dtype {tensor.dtype}"
            raise NncliError(message, help="save it in float16 or wider")
    return {name: tensor.read() for name, tensor in tensors.items()}, metadata


def write_tensors(path: Path, tensors: Mapping[str, Array], metadata: dict[str, str]) -> None:
    """Write a file of a run folder atomically. A full disk or the like raises `OSError`."""
    # safetensors would save a transposed array scrambled.
    contiguous = {name: np.asarray(array, order="C") for name, array in tensors.items()}
    with replace_atomically(path) as draft:
        try:
            safetensors.numpy.save_file(contiguous, draft, metadata)
        except safetensors.SafetensorError as error:
            if not (found := _OS_ERROR.search(str(error))):
                raise
            code = int(found[1] or found[2])
            raise OSError(code, os.strerror(code)) from None
