"""Keeping the rows that weights were trained on out of the validation and test splits."""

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
from nncli.recipe.data_options import DataOptions, Download, SourceOption
from nncli.sources.chunks import Array
from nncli.sources.files import expand
from nncli.sources.source import normalized_name
from nncli.wording import counted

_SKETCH_SIZE = 4096
_TOLERATED_SHARE = 0.01
"""Two unrelated tables may share a few rows."""
_TOLERATED_SHARE_OF_SERIES = 0.25
"""Text and signals repeat whole passages."""


@dataclass(frozen=True)
class SplitRows:
    """The rows of a source that make up a split."""

    table: HashedTable
    rows: Array

    @cached_property
    def sketch(self) -> RowSketch:
        rows = self.table.without_ends(self.rows)
        hashes = np.sort(_shortened(self.table.hashes()[rows]))
        distinct = np.concatenate([hashes[:1], hashes[1:][hashes[1:] != hashes[:-1]]])
        return RowSketch(tuple(self.table.columns), len(rows), distinct[:_SKETCH_SIZE].tobytes())

    def digest(self) -> str:
        """Hash every cell of the rows, in their order."""
        return hashlib.sha256(self.table.hashes()[self.rows].tobytes()).hexdigest()[:16]


@dataclass(frozen=True)
class RowSketch:
    """The smallest 32-bit hashes of some training rows, which is a bottom-k sketch.

    They are a sample of the rows that any table can be checked against, and hold no cell.
    """

    columns: tuple[str, ...]
    count: int
    hashes: bytes

    def state(self) -> dict[str, Any]:
        hashes = base64.b64encode(self.hashes).decode()
        return {"columns": list(self.columns), "count": self.count, "hashes": hashes}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> RowSketch:
        return cls(tuple(state["columns"]), state["count"], base64.b64decode(state["hashes"]))

    def find_leak(self, split: SplitRows) -> str | None:
        """Describe the rows of `split` that are among those sketched, if there are too many."""
        table, columns = split.table, set(map(normalized_name, self.columns))
        # Weights that never read the targets, as after pretraining, have not seen the answers.
        is_related = not table.targets or columns & set(map(normalized_name, table.targets))
        if not (is_related and columns <= set(map(normalized_name, table.source.names))):
            return None
        own, hashes = np.frombuffer(self.hashes, "<u4"), table.hashes(self.columns)
        rows, hashes = split.rows, _shortened(hashes[split.rows])
        if len(own) == _SKETCH_SIZE:  # it says nothing of larger hashes
            rows, hashes = rows[hashes <= own[-1]], hashes[hashes <= own[-1]]
        seen = rows[table.copies(rows, np.isin(hashes, own), self.count, 2.0**-32)]
        tolerated = _TOLERATED_SHARE_OF_SERIES if table.options.is_series else _TOLERATED_SHARE
        if len(seen) <= tolerated * len(rows):
            return None
        first = table.source.origin.describe(int(seen.min()))
        return f"{len(seen) / len(rows):.0%} of its rows, such as {first}"


def check_held_out(
    splits: Mapping[str, SplitRows],
    sketches: Iterable[RowSketch],
    trainer: str,
    advice: str,
    report: Report,
) -> None:
    """Report each held-out split with rows that `trainer`, as a message names it, trained on."""
    for sketch in sketches:
        if sketch == splits["train"].sketch:  # then the splits are apart as they were made
            continue
        for name, split in splits.items():
            with report.catching():
                if name != "train" and (found := sketch.find_leak(split)):
                    options = split.table.options
                    span = options.span(name if name in options.sources() else "split")
                    message = f"the {name} split is not held out: {trainer} trained on {found}"
                    raise NncliError(message, span, help=advice)


def without_copies(train: SplitRows, others: Mapping[str, HashedTable], report: Report) -> Array:
    """Give the training rows that the sources of the other splits hold no copy of."""
    table, rows = train.table, train.rows
    for split, other in others.items():
        span = table.options.span(split)
        try:
            held_out = other.hashes()
        except NncliError:  # reading the split reports it, with its place
            continue
        if table.options.is_series:  # leaving rows out would tear the series
            if found := train.sketch.find_leak(SplitRows(other, other.all_rows)):
                message = f"the {split} split is not held out: `train` has {found}"
                raise NncliError(message, span, help=f"start `{split}` where `train` ends")
            continue
        is_copy = table.copies(rows, np.isin(table.hashes()[rows], held_out), len(held_out))
        if not is_copy.any():
            continue
        count, name = int(is_copy.sum()), other.source.name
        found = f"{name} holds copies of {count:,} of the {counted(len(rows), 'training row')}"
        first = f"the first is {table.source.origin.describe(int(rows[is_copy].min()))}"
        if 2 * count > len(rows):
            advice = f"{first}; give `{split}` rows of its own, or carve it with `data.split`"
            raise NncliError(found, span, help=advice)
        report.warn(f"{found}, so training leaves those out", span, help=first)
        rows = rows[~is_copy]
    return rows


def check_separate_files(options: DataOptions, split: str) -> None:
    """Refuse a held-out source that has a file of `train`, even if its rows could be chance."""
    own, train = options.sources()[split], set(_files(options.train))
    shared = [file for file in _files(own) if train & {file, *getattr(file, "parents", ())}]
    # The files of a mapping are columns, of which some may serve both.
    if shared and not (isinstance(own, dict) and len(shared) < len(own)):
        name = shared[0].file_name if isinstance(shared[0], Download) else shared[0].name
        raise NncliError(
            f"`train` takes in {name}, which is also the {split} data",
            help=f"keep it out of `train`, or remove `{split}` and carve it with `data.split`",
        )


def _files(source: SourceOption) -> Iterator[Any]:
    for file in source.values() if isinstance(source, dict) else [source]:
        if isinstance(file, Path):
            yield from (path.resolve() for path in expand(file))
        else:
            yield file


def _shortened(hashes: Array) -> Array:
    return (hashes >> np.uint64(32)).astype("<u4")
