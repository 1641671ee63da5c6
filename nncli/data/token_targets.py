"""Deciding how a `tokens` target is cut and where it ends: as a text, or as an input's tags."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from nncli.data.encoders import Encoder, TokensEncoder
from nncli.data.encoders.tokens import check_alignment, count_tokens
from nncli.data.reader import DatasetReader, FieldColumns
from nncli.data.tokenization import UNITS
from nncli.recipe.field_options import TokensOptions
from nncli.sources.chunks import Array
from nncli.sources.columns.column import Column

_SPAN_TAG = re.compile(r"[BIOESLU]([-_][^,;|]+)?", re.IGNORECASE)
_JOINED = re.compile(r".[,;|].")
_FEW_ROWS = 0.1  # as a share; two free texts differ in length far more often


def with_token_targets(
    encoders: Mapping[str, Encoder],
    reader: DatasetReader,
    columns: FieldColumns,
    rows: Array,
    preset: Mapping[str, Encoder],
) -> dict[str, Encoder]:
    """Give each `tokens` target its unit and its end. A field in `preset` keeps its tokens."""
    own = {name: x for name, x in encoders.items() if isinstance(x, TokensEncoder)}
    fields = _Fields(own, reader, columns, rows, preset)
    failed = set()
    for name, encoder in own.items():
        is_complete = reader.options.rules == 1 or encoder.learns_end or encoder.aligned_with in own
        if name in reader.targets and not is_complete:
            failed.add(name)
            with reader.report.catching(reader.context(name).span):
                fields.complete(name)
                failed.remove(name)
    return {name: own.get(name, x) for name, x in encoders.items() if name not in failed}


class _Cut(NamedTuple):
    name: str
    unit: str


@dataclass
class _Fields:
    encoders: dict[str, TokensEncoder]
    reader: DatasetReader
    columns: FieldColumns
    rows: Array
    preset: Mapping[str, Encoder]
    _counts: dict[_Cut, Array] = field(default_factory=dict)

    def complete(self, name: str) -> None:
        is_by_word, labels = self.encoders[name].unit != "char", self._column(name).labels
        pieces = UNITS["tag"](labels.seen(self.rows)).distinct if is_by_word else []
        marks_spans = all(map(_SPAN_TAG.fullmatch, pieces)) and any(len(x) > 1 for x in pieces)
        is_upper = "".join(pieces).isupper() and not any(map(_JOINED.search, pieces))
        has_tags = marks_spans or is_upper
        cuts = self._cuts(name, "tag")
        cuts = cuts[-1:] if has_tags else cuts

        # The units that the fields have already come first, and so win a tie.
        others = [cut for other in self._inputs(name) for cut in self._cuts(other, "spaced_word")]
        own, tagged = cuts[0], None
        if others:
            tags, tokens = min(
                itertools.product(cuts, others), key=lambda pair: len(self._misaligned(*pair))
            )
            wrong, lengths = self._misaligned(tags, tokens), self._count(tags)
            lengths = lengths[lengths > 0]
            is_close = len(wrong) <= _FEW_ROWS * len(lengths)
            if len(wrong) and ((is_close and has_tags) or (marks_spans and tokens.unit != "char")):
                counts = self._count(tags), self._count(tokens)
                check_alignment(name, counts[0], tokens.name, counts[1], self._column(name), wrong)
            if is_close and (has_tags or lengths.min() < lengths.max()):
                own, tagged = tags, None if len(wrong) else tokens.name
                self._relearn(tokens)
        self._relearn(own)
        self.encoders[name] = replace(
            self.encoders[name],
            learns_end=tagged is None,
            skips_blanks=self.reader.options.blanks in ("drop", "mask"),
            aligned_with=tagged,
        )

    def _options(self, name: str) -> TokensOptions:
        options = self.reader.options.fields[name]
        assert isinstance(options, TokensOptions)
        return options

    def _column(self, name: str) -> Column:
        (column,) = self.columns[name].values()
        return column

    def _inputs(self, target: str) -> list[str]:
        """List the fields whose tokens the target could tag."""
        own = self._options(target)
        return [
            name
            for name in self.encoders
            if name not in self.reader.targets and not own.pad
            if (other := self._options(name)).window == own.window and other.offset == own.offset
            if self.encoders[name].columns != self.encoders[target].columns
        ]

    def _cuts(self, name: str, by_spaces: str) -> list[_Cut]:
        """List the ways to cut a field: its own, and perhaps the one that cuts only at spaces."""
        unit = self.encoders[name].unit
        is_free = unit == "word" and name not in self.preset and not self._options(name).like
        return [_Cut(name, each) for each in ([unit, by_spaces] if is_free else [unit])]

    def _count(self, cut: _Cut) -> Array:
        """Count the tokens of each row of the source, so that held-out rows are checked too."""
        if cut not in self._counts:
            self._counts[cut] = count_tokens(self._column(cut.name), cut.unit)
        return self._counts[cut]

    def _misaligned(self, tags: _Cut, tokens: _Cut) -> Array:
        counts = self._count(tags)
        return np.flatnonzero((counts > 0) & (counts != self._count(tokens)))

    def _relearn(self, cut: _Cut) -> None:
        """Learn a field again with another unit, and the fields that are `like` it too."""
        name, unit = cut
        if unit == self.encoders[name].unit:
            return
        options = self._options(name).model_copy(update={"unit": unit})
        context = self.reader.context(name)
        learned = TokensEncoder.fit(options, self.columns[name], self.rows, context)
        self.encoders[name] = learned
        for other, before in self.encoders.items():
            if (its := self._options(other)).like == name and other not in self.preset:
                lent = learned.share_with(
                    its, self.columns[other], self.rows, self.reader.context(other)
                )
                self.encoders[other] = replace(
                    before,
                    unit=unit,
                    vocabulary=lent.vocabulary,
                    length=lent.length,
                    unseen=lent.unseen,
                    counts=lent.counts,
                )
