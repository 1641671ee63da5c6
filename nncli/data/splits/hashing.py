"""This module computes 64-bit hashes of a table's cells and rows.

Saved models hold some of these hashes, so the functions must never change their results.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from nncli.diagnostics import NncliError
from nncli.recipe.field_options import FieldOptions, ImageOptions, TokensOptions
from nncli.sources.chunks import Array, chunks
from nncli.sources.columns.column import Column
from nncli.sources.columns.image_column import ImageColumn
from nncli.sources.source import normalized_name

_ODD = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)
_RUN_LENGTH = 32


def comparable_cells(column: Column, field: FieldOptions | None) -> Array:
    """Return a column's rows as numbers that are equal where `field` reads the cells alike."""
    rows = np.arange(sum(file.count for file in column.origin.files))
    if isinstance(field, ImageOptions) and (files := ImageColumn.of(column)):
        return _hash_bytes(_image_bytes(files, row) for row in rows.tolist())
    with suppress(NncliError):  # a column with an unreadable cell is compared as text
        if (kind := column.kind(rows)) != "text":
            values = column.values(kind, rows)
            return _canonical(values, rounds=kind == "number") if column.width == 1 else values
    labels = column.labels
    texts = labels.texts
    if isinstance(field, TokensOptions):
        texts = [" ".join(text.lower().split()) for text in texts]
    hashes = _hash_bytes(text.encode(errors="replace") for text in texts)
    hashes[labels.is_blank] = np.float64(np.nan).view(np.uint64)
    return hashes.take(labels.indices(labels.values))


def hash_rows(name: str, cells: Array) -> Array:
    """Hash each row of a column. The hashes of several columns add up, in any order."""
    (seed,) = _hash_bytes([normalized_name(name).encode(errors="replace")])
    parts = [np.zeros(0, np.uint64)]
    for chunk in chunks(cells, np.arange(len(cells))):
        raw = np.ascontiguousarray(chunk).view(np.uint8)
        words = (np.pad(raw, ((0, 0), (0, pad))) if (pad := -raw.shape[1] % 8) else raw).view("<u8")
        offsets = _mix(np.arange(words.shape[1], dtype=np.uint64) + seed)
        parts.append(_mix(words + offsets).sum(axis=1, dtype=np.uint64))
    return np.concatenate(parts)


def hash_runs(hashes: Array, groups: Array) -> Array:
    """Hash each row together with the rows before it in its group, `_RUN_LENGTH` in all."""
    hashes, shift = hashes.copy(), 1
    while shift < _RUN_LENGTH:
        earlier = _mix(hashes[:-shift] + np.uint64(shift))
        hashes[shift:] += np.where(groups[shift:] == groups[:-shift], earlier, np.uint64(0))
        shift *= 2
    return hashes


def _mix(words: Array) -> Array:
    """Spread each bit of a word over all 64, in place."""
    for _ in range(2):
        words ^= words >> _HALF
        words *= _ODD
    words ^= words >> _HALF
    return words


def _canonical(values: Array, rounds: bool) -> Array:
    """Give a number the same bits, whether its file held it as text, float32 or float64."""
    exact = values.astype(np.float64).ravel() + 0.0  # -0.0 becomes 0.0
    if rounds:
        with np.errstate(over="ignore"):
            exact = np.where(exact == np.floor(exact), exact, exact.astype(np.float32))
    return np.where(np.isnan(exact), np.nan, exact)


def _hash_bytes(contents: Iterable[bytes]) -> Array:
    digests = b"".join(hashlib.sha256(content).digest()[:8] for content in contents)
    return np.frombuffer(digests, "<u8").copy()


def _image_bytes(column: ImageColumn, row: int) -> bytes:
    file = column.file(row)
    if isinstance(file, bytes):
        return file
    with suppress(OSError, ValueError):  # decoding reports a file that cannot be read
        return file.read_bytes()
    return str(file).encode(errors="replace")
