"""Deciding whether a `tokens` target is a free text, or one tag for each token of an input.

A free text learns where it ends. Tags take their length from the input, and the two may need
other tokenizers to line up. The decision is made once, after the encoders have been fitted.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from nncli.data.encoders import Encoder, TokensEncoder
from nncli.data.encoders.base import FieldData
from nncli.data.encoders.tokens import (
    TOKENIZERS,
    TokenCounts,
    check_alignment,
    count_tokens,
    misaligned_rows,
)
from nncli.data.reader import DatasetReader, FieldColumns
from nncli.recipe.data_options import DataOptions
from nncli.recipe.field_options import TokensOptions
from nncli.sources.chunks import Array

_SPAN_TAG = re.compile(r"[BIOESLU]([-_][^,;|]+)?", re.IGNORECASE)
_INNER_SEPARATOR = re.compile(r".[,;|].")
_MAX_MISALIGNED = 0.1  # a fraction of the rows; two free texts differ in length far more often


def with_token_targets(
    encoders: Mapping[str, Encoder],
    reader: DatasetReader,
    columns: FieldColumns,
    rows: Array,
    preset: Mapping[str, Encoder],
) -> dict[str, Encoder]:
    """Mark each `tokens` target as text or tags. One with an error is reported and left out."""
    tokens = {name: x for name, x in encoders.items() if isinstance(x, TokensEncoder)}
    data = {name: reader.field_data(name, columns[name], rows) for name in tokens}
    fields = _TokenFields(tokens, data, reader.options, preset)
    failed = set()
    for name, encoder in tokens.items():
        is_decided = encoder.learns_end or encoder.aligned_with in tokens
        if name in reader.targets and not is_decided and reader.options.rules != 1:
            failed.add(name)
            with reader.report.catching(data[name].span):
                fields.decide(name)
                failed.remove(name)
    return {name: tokens.get(name, x) for name, x in encoders.items() if name not in failed}


class _TagEvidence(NamedTuple):
    marks_spans: bool
    """Whether all tokens are like `B-LOC` or `O`."""
    looks_like_tags: bool
    """Whether they mark spans, or are in upper case like `PRP$`."""


@dataclass
class _TokenFields:
    """`_TokenFields` holds the `tokens` fields of a training source, and updates `encoders`."""

    encoders: dict[str, TokensEncoder]
    data: Mapping[str, FieldData]
    options: DataOptions
    preset: Mapping[str, Encoder]

    def decide(self, target: str) -> None:
        """Choose the unit of `target`, and the input that it tags, if there is one."""
        marks_spans, looks_like_tags = self._evidence(target)
        options = self._candidates(target, "tag")
        options = options[-1:] if looks_like_tags else options
        inputs = [x for name in self._inputs(target) for x in self._candidates(name, "spaced_word")]
        chosen, aligned_with = options[0], None
        if inputs:
            # The units that the fields have already come first, and so win a tie.
            pairs = itertools.product(options, inputs)
            tags, text = min(pairs, key=lambda pair: len(misaligned_rows(*pair)))
            misaligned, lengths = misaligned_rows(tags, text), tags.counts[tags.counts > 0]
            is_close = len(misaligned) <= _MAX_MISALIGNED * len(lengths)
            if (is_close and looks_like_tags) or (marks_spans and text.unit != "char"):
                check_alignment(tags, text, misaligned)
            if is_close and (looks_like_tags or lengths.min() < lengths.max()):
                chosen, aligned_with = tags, None if len(misaligned) else text.data.name
                self._refit(text.data.name, text.unit)
        self._refit(target, chosen.unit)
        self.encoders[target] = replace(
            self.encoders[target],
            learns_end=aligned_with is None,
            skips_blanks=self.options.blanks in ("drop", "mask"),
            aligned_with=aligned_with,
        )

    def _evidence(self, target: str) -> _TagEvidence:
        if self.encoders[target].unit == "char":
            return _TagEvidence(False, False)
        data = self.data[target]
        tags = TOKENIZERS["tag"](data.column.labels.seen(data.rows)).distinct
        marks_spans = all(map(_SPAN_TAG.fullmatch, tags)) and any(len(tag) > 1 for tag in tags)
        is_upper = "".join(tags).isupper() and not any(map(_INNER_SEPARATOR.search, tags))
        return _TagEvidence(marks_spans, marks_spans or is_upper)

    def _options(self, name: str) -> TokensOptions:
        options = self.options.fields[name]
        assert isinstance(options, TokensOptions)
        return options

    def _inputs(self, target: str) -> list[str]:
        """List the fields whose tokens the target could tag."""
        own = self._options(target)
        return [
            name
            for name in self.encoders
            if not self.data[name].is_target and not own.pad
            if (other := self._options(name)).window == own.window and other.offset == own.offset
            if self.encoders[name].columns != self.encoders[target].columns
        ]

    def _candidates(self, name: str, alternative: str) -> list[TokenCounts]:
        """Count a field's tokens by its own unit, and by `alternative` if the unit may change."""
        units = [self.encoders[name].unit]
        if units == ["word"] and name not in self.preset and not self._options(name).like:
            units.append(alternative)
        return [count_tokens(self.data[name], unit) for unit in units]

    def _refit(self, name: str, unit: str) -> None:
        """Fit a field again with another unit, and update the fields that are `like` it."""
        if unit == self.encoders[name].unit:
            return
        options = self._options(name).model_copy(update={"unit": unit})
        fitted = TokensEncoder.fit(options, self.data[name])
        self.encoders[name] = fitted
        for other, before in self.encoders.items():
            if (options := self._options(other)).like == name and other not in self.preset:
                self.encoders[other] = replace(
                    fitted.share_with(options, self.data[other]),
                    learns_end=before.learns_end,
                    skips_blanks=before.skips_blanks,
                    aligned_with=before.aligned_with,
                )
