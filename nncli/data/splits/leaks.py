"""This module keeps the rows that weights were trained on out of the validation and test splits.

Within a run it compares the sources of the splits. Across runs and stages it compares a split with
the `RowSketch` of earlier training rows, which a model file stores.
"""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nncli.data.splits.duplicates import HashedTable
from nncli.diagnostics import NncliError, Report
from nncli.recipe.data_options import DataOptions, SourceOption
from nncli.sources import large
from nncli.sources.chunks import Array, chunks
from nncli.sources.files import expand
from nncli.sources.opening import file_name
from nncli.sources.progress import activity
from nncli.sources.source import normalized_name
from nncli.wording import counted

_SKETCH_SIZE = 4096
_TOLERATED_SHARE = 0.01
"""Two unrelated tables may have this share of their rows in common."""
_TOLERATED_SHARE_OF_TEXT = 0.25
"""A series of labels or whole numbers, such as a text, may repeat whole passages."""


@dataclass(frozen=True)
class SplitRows:
    """These are the rows of a source that make up one split."""

    table: HashedTable
    rows: Array

    @cached_property
    def sketch(self) -> RowSketch:
        rows = self.table.without_context(self.rows)
        with activity("hashing the rows"):
            lowest = _lowest_hashes(self.table.hashes, rows)
        return RowSketch(tuple(self.table.columns), len(rows), lowest.tobytes())

    def digest(self) -> str:
        """Hash every cell of the rows, in their order."""
        with activity("hashing the rows"):
            return _digest(self.table.hashes, self.rows)


@large.cached
def _lowest_hashes(hashes: Array, rows: Array) -> Array:
    lowest = np.zeros(0, "<u4")
    for own in map(_high_bits, chunks(hashes, rows)):
        lowest = np.sort(
            np.append(lowest, own[own < lowest[-1]] if len(lowest) == _SKETCH_SIZE else own)
        )
        lowest = np.append(lowest[:1], lowest[1:][lowest[1:] != lowest[:-1]])[:_SKETCH_SIZE]
    return lowest


@large.cached
def _digest(hashes: Array, rows: Array) -> str:
    sha = hashlib.sha256()
    for chunk in chunks(hashes, rows):
        sha.update(chunk.tobytes())
    return sha.hexdigest()[:16]


@dataclass(frozen=True)
class RowSketch:
    """A `RowSketch` holds the smallest 32-bit hashes of some training rows: a bottom-k sketch.

    The hashes are a sample of the rows that any table can be checked against. They hold no cell.
    """

    columns: tuple[str, ...]
    count: int
    """The number of training rows."""
    hashes: bytes

    def state(self) -> dict[str, Any]:
        hashes = base64.b64encode(self.hashes).decode()
        return {"columns": list(self.columns), "count": self.count, "hashes": hashes}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> RowSketch:
        return cls(tuple(state["columns"]), state["count"], base64.b64decode(state["hashes"]))

    def find_leak(self, split: SplitRows) -> str | None:
        """Describe the rows of `split` that are among those sketched, if there are too many."""
        table = split.table
        if (names := self._names_in(table)) is None:
            return None
        sketched = np.frombuffer(self.hashes, "<u4")
        rows, hashes = split.rows, _high_bits(large.take(table.hashes_as(names), split.rows))
        if len(sketched) == _SKETCH_SIZE:  # a full sketch says nothing of larger hashes
            rows, hashes = rows[hashes <= sketched[-1]], hashes[hashes <= sketched[-1]]
        seen = rows[table.copies_among(rows, np.isin(hashes, sketched), self.count, 2.0**-32)]
        is_text = table.options.is_series and not table.has_measurements
        if len(seen) <= len(rows) * (_TOLERATED_SHARE_OF_TEXT if is_text else _TOLERATED_SHARE):
            return None
        first = table.source.origin.describe(int(seen.min()))
        return f"{len(seen) / len(rows):.0%} of its rows, such as {first}"

    def _names_in(self, table: HashedTable) -> dict[str, str] | None:
        """Map the sketched columns to the table's, or return None if the rows cannot be compared.

        Columns that are missing are taken to have been renamed, if as many are new.
        """
        present = set(map(normalized_name, table.source.names))
        own = set(map(normalized_name, self.columns))
        missing = [name for name in self.columns if normalized_name(name) not in present]
        new = [name for name in table.columns if normalized_name(name) not in own]
        if missing and len(missing) != len(new):
            return None
        names = {name: name for name in self.columns} | dict(zip(missing, new, strict=False))
        # Weights that never read the targets, as after pretraining, have not seen the answers.
        targets = set(map(normalized_name, table.targets))
        has_seen_targets = not targets.isdisjoint(map(normalized_name, names.values()))
        return names if has_seen_targets or not targets else None


def check_held_out(
    splits: Mapping[str, SplitRows],
    sketches: Iterable[RowSketch],
    trainer: str,
    advice: str,
    report: Report,
) -> None:
    """Report each held-out split that has rows of `sketches`. `trainer` names who saw them."""
    for sketch in sketches:
        if sketch == splits["train"].sketch:  # the splits were kept apart when they were made
            continue
        for name, split in splits.items():
            with report.catching():
                if name != "train" and (found := sketch.find_leak(split)):
                    options = split.table.options
                    span = options.span(name if name in options.sources() else "split")
                    message = f"the {name} split is not held out: {trainer} trained on {found}"
                    raise NncliError(message, span, help=advice)


def without_copies(train: SplitRows, held_out: Mapping[str, SplitRows], report: Report) -> Array:
    """Return the training rows of which no held-out split holds a copy."""
    table, rows = train.table, train.rows
    for name, split in held_out.items():
        is_own_source = split.table is not table
        span = table.options.span(name if is_own_source else "split")
        try:
            hashes = large.take(split.table.hashes, split.rows)
        except NncliError:  # reading the split reports the error, with its position
            continue
        if table.options.is_series:  # leaving rows out would tear the series
            if is_own_source and (leak := train.sketch.find_leak(split)):
                message = f"the {name} split is not held out: `train` has {leak}"
                raise NncliError(message, span, help=f"start `{name}` where `train` ends")
            continue
        is_copy = table.copies_among(
            rows, _is_among(large.take(table.hashes, rows), hashes), len(hashes)
        )
        if not (count := int(is_copy.sum())):
            continue
        holder = split.table.source.name if is_own_source else f"the {name} split"
        found = f"{holder} holds copies of {count:,} of the {counted(len(rows), 'training row')}"
        first = f"the first is {table.source.origin.describe(int(rows[is_copy].min()))}"
        if 2 * count > len(rows):
            advice = f"{first}; remove the copies, or let a random `data.split` keep them together"
            raise NncliError(found, span, help=advice)
        report.warn(f"{found}, so training leaves those out", span, help=first)
        rows = rows[~is_copy]
    return rows


@large.cached
def _is_among(values: Array, others: Array) -> Array:
    return np.isin(values, others)


def check_separate_files(options: DataOptions, split: str) -> None:
    """Refuse a held-out source that has a file of `train`, even if its rows could be chance."""
    source, train = options.sources()[split], set(_files(options.train))
    shared = [file for file in _files(source) if train & {file, *getattr(file, "parents", ())}]
    # The files of a mapping are columns, of which some may serve both splits.
    if shared and not (isinstance(source, dict) and len(shared) < len(source)):
        raise NncliError(
            f"`train` takes in {file_name(shared[0])}, which is also the {split} data",
            help=f"keep it out of `train`, or remove `{split}` and set `data.split.{split}`",
        )


def _files(source: SourceOption) -> Iterator[Any]:
    for file in source.values() if isinstance(source, dict) else [source]:
        if isinstance(file, Path):
            yield from (path.resolve() for path in expand(file))
        else:
            yield file


def _high_bits(hashes: Array) -> Array:
    return (hashes >> np.uint64(32)).astype("<u4")
