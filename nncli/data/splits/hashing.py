"""This module computes 64-bit hashes of a table's cells and rows.

Saved models hold some of these hashes, so the functions must never change their results.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

import numpy as np

from nncli.diagnostics import NncliError
from nncli.recipe.field_options import FieldOptions, ImageOptions, MaskOptions, TokensOptions
from nncli.sources import large
from nncli.sources.chunks import Array
from nncli.sources.columns.column import Column
from nncli.sources.columns.image_column import ImageColumn
from nncli.sources.columns.list_column import ListColumn
from nncli.sources.columns.splitting import as_lists
from nncli.sources.source import normalized_name

_ODD = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)
_RUN_LENGTH = 32
_CACHED_ELEMENTS = 1 << 15  # mixing makes many passes, so its blocks fit the processor's cache


def comparable_cells(column: Column, field: FieldOptions | None) -> Array:
    """Return a column's rows as numbers that are equal where `field` reads the cells alike."""
    if lists := lists_of(column, field):
        elements = hash_rows("", comparable_cells(lists.elements, None))
        ranks = large.arange(len(elements)) - large.take(lists.starts, lists.owners)
        return lists.sums(large.rowwise(_at_rank, elements, ranks))
    rows = large.arange(column.origin.count)
    if isinstance(field, ImageOptions | MaskOptions) and (files := ImageColumn.of(column)):
        return _hash_bytes(_image_bytes(files, row) for row in rows.tolist())
    with suppress(NncliError):  # a column with an unreadable cell is compared as text
        if (kind := column.kind(rows)) != "text":
            values = column.values(kind, rows)
            canonical = partial(_canonical, rounds=kind == "number")
            return large.rowwise(canonical, values) if column.width == 1 else values
    labels = column.labels
    hashes = _text_hashes(labels.texts, isinstance(field, TokensOptions))
    hashes[labels.is_blank] = np.float64(np.nan).view(np.uint64)
    return large.rowwise(labels.lookup(hashes), labels.values)


def lists_of(column: Column, field: FieldOptions | None) -> ListColumn | None:
    """Return the column as lists, if it holds those of several lengths or `field` reads it so."""
    separator = field.list_separator if field else None
    return (
        as_lists(column, separator or "") if separator or isinstance(column, ListColumn) else None
    )


def _at_rank(hashes: Array, ranks: Array) -> Array:
    return mix(hashes + ranks.astype(np.uint64))


@large.cached
def _text_hashes(texts: Sequence[str], is_prose: bool) -> Array:
    compared = (" ".join(text.lower().split()) for text in texts) if is_prose else texts
    return _hash_bytes(text.encode(errors="replace") for text in compared)


def hash_rows(name: str, cells: Array) -> Array:
    """Hash each row of a column. The hashes of several columns add up, in any order."""
    (seed,) = _hash_bytes([normalized_name(name).encode(errors="replace")])
    return large.rowwise(partial(_hash_rows, seed), cells)


def _hash_rows(seed: np.uint64, cells: Array) -> Array:
    parts, width = [np.zeros(0, np.uint64)], math.prod(cells.shape[1:])
    for block in large.blocks(cells, _CACHED_ELEMENTS):
        raw = np.ascontiguousarray(block).reshape(len(block), width).view(np.uint8)
        words = (np.pad(raw, ((0, 0), (0, pad))) if (pad := -raw.shape[1] % 8) else raw).view("<u8")
        offsets = mix(np.arange(words.shape[1], dtype=np.uint64) + seed)
        parts.append(mix(words + offsets).sum(axis=1, dtype=np.uint64))
    return np.concatenate(parts)


def hash_runs(hashes: Array, groups: Array) -> Array:
    """Hash each row together with the rows before it in its group. `groups` are sorted."""
    return large.rowwise(partial(_hash_runs, hashes, groups), large.arange(len(hashes)))


def _hash_runs(all_hashes: Array, all_groups: Array, rows: Array) -> Array:
    found = np.empty(len(rows), np.uint64)
    for at, own, span in large.windows(rows, _CACHED_ELEMENTS):
        span = slice(max(span.start - _RUN_LENGTH, 0), span.stop)
        hashes, groups = large.loaded(all_hashes, span).copy(), large.loaded(all_groups, span)
        for shift in (1 << power for power in range(_RUN_LENGTH.bit_length() - 1)):
            earlier = mix(hashes[:-shift] + np.uint64(shift))
            if groups[0] != groups[-1]:
                earlier *= groups[shift:] == groups[:-shift]
            hashes[shift:] += earlier
        found[at] = hashes[own - span.start]
    return found


def mix(words: Array) -> Array:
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
    digests, hashes = (hashlib.sha256(content).digest()[:8] for content in contents), large.Spool()
    while True:
        hashes.append(part := np.frombuffer(bytearray().join(islice(digests, 1 << 16)), "<u8"))
        if not len(part):
            return hashes.array()


def _image_bytes(column: ImageColumn, row: int) -> bytes:
    file = column.file(row)
    if isinstance(file, bytes):
        return file
    with suppress(OSError, ValueError):  # decoding reports a file that cannot be read
        return file.read_bytes()
    return str(file).encode(errors="replace")
