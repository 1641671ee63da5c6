"""This module decides whether a `tokens` target is free text, or a tag for each input token.

A free text learns where it ends. Tags take their length from the input, and the two may need
other tokenizers to line up. The decision is made once, after the encoders have been fitted.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nncli.data.alignment import check_alignment
from nncli.data.encoders import Encoder, TokensEncoder
from nncli.data.encoders.base import FieldData
from nncli.data.encoders.tokens import TOKENIZERS, tokenize
from nncli.diagnostics import NncliError
from nncli.recipe.data_options import DataOptions
from nncli.recipe.field_options import TokensOptions
from nncli.sources.chunks import Array
from nncli.wording import counted

_SPAN_TAG = re.compile(r"[BIOESLU]([-_][^,;|]+)?", re.IGNORECASE)
_INNER_SEPARATOR = re.compile(r".[,;|].")
_MAX_MISALIGNED = 0.1  # a fraction of the rows; two free texts differ in length far more often

Encoders = Mapping[str, Encoder]


def with_token_targets(
    encoders: Encoders, data: Mapping[str, FieldData], options: DataOptions, preset: Encoders
) -> dict[str, Encoder]:
    """Mark each `tokens` target as text or tags. One with an error is reported and left out."""
    tokens = {name: x for name, x in encoders.items() if isinstance(x, TokensEncoder)}
    declared = {name: x for name, x in options.fields.items() if isinstance(x, TokensOptions)}
    fields, failed = _TokenFields(tokens, data, declared, preset), set()
    for name, encoder in tokens.items():
        is_decided = encoder.learns_end or encoder.marks_words or encoder.aligned_with in tokens
        if data[name].is_target and not is_decided and options.rules != 1:
            failed.add(name)
            with data[name].report.catching(data[name].span):
                fields.decide(name, skips_blanks=options.blanks != "error")
                failed.remove(name)
    return {name: tokens.get(name, x) for name, x in encoders.items() if name not in failed}


def check_tags(encoders: Encoders, data: Mapping[str, FieldData]) -> None:
    """Report each field that has a row without one tag or class for each position of another."""
    check_alignment(encoders, data)
    tokens = {name: x for name, x in encoders.items() if isinstance(x, TokensEncoder)}
    for name, tagger in tokens.items():
        if (other := tagger.aligned_with) is not None and other in tokens:
            tags, text = (_count_tokens(data[x], tokens[x].unit) for x in (name, other))
            with data[name].report.catching(data[name].span):
                _check_counts(tags, text, data[name].rows)


class _TokenCounts(NamedTuple):
    """This holds the number of tokens in each row of a field's source, before any truncation."""

    data: FieldData
    unit: str
    counts: Array


def _count_tokens(data: FieldData, unit: str) -> _TokenCounts:
    return _TokenCounts(data, unit, tokenize(data, unit).lengths[data.column.labels.codes()])


def _misaligned_rows(tags: _TokenCounts, text: _TokenCounts) -> Array:
    """Return the rows that have tags, but not exactly one for each token of the text."""
    return np.flatnonzero((tags.counts > 0) & (tags.counts != text.counts))


def _check_counts(tags: _TokenCounts, text: _TokenCounts, rows: Array) -> None:
    """Raise an error that names the first misaligned one of `rows`, if there is one."""
    if len(misaligned := np.intersect1d(_misaligned_rows(tags, text), rows)):
        row = int(misaligned[0])
        raise NncliError(
            f"{tags.data.column.origin.describe(row)}: `{tags.data.name}` has "
            f"{counted(tags.counts[row], 'tag')} for the "
            f"{counted(text.counts[row], 'token')} of `{text.data.name}`",
            help="give one tag for each token, and separate both by spaces",
        )


@dataclass
class _TokenFields:
    """`_TokenFields` holds the `tokens` fields of a training source, and updates `encoders`."""

    encoders: dict[str, TokensEncoder]
    data: Mapping[str, FieldData]
    options: Mapping[str, TokensOptions]
    preset: Encoders

    def decide(self, target: str, skips_blanks: bool) -> None:
        """Choose the unit of `target`, and the input that it tags, if there is one."""
        data, is_char = self.data[target], self.encoders[target].unit == "char"
        words = [] if is_char else TOKENIZERS["tag"](data.column.labels.seen(data.rows)).distinct
        # Tags mark spans, like `B-LOC` and `O`, or are in upper case, like `PRP$`.
        marks_spans = all(map(_SPAN_TAG.fullmatch, words)) and any(len(word) > 1 for word in words)
        is_upper = "".join(words).isupper() and not any(map(_INNER_SEPARATOR.search, words))
        looks_like_tags = marks_spans or is_upper
        options = self._candidates(target, "tag")
        options = options[-1:] if looks_like_tags else options
        inputs = [x for name in self._inputs(target) for x in self._candidates(name, "spaced_word")]
        chosen, aligned_with = options[0], None
        subwords = [name for name, each in self.options.items() if each.tokenizer]
        if marks_spans and subwords and not inputs:
            raise NncliError(
                f"`{target}` holds a tag for each word, but `{subwords[0]}` cuts words into pieces",
                help=f"write `{target}: {{type: category, aligned_with: {subwords[0]}}}`",
            )
        if inputs:
            # The units that the fields have already come first, and so win a tie.
            pairs = itertools.product(options, inputs)
            tags, text = min(pairs, key=lambda pair: len(_misaligned_rows(*pair)))
            misaligned, lengths = _misaligned_rows(tags, text), tags.counts[tags.counts > 0]
            is_close = len(misaligned) <= _MAX_MISALIGNED * len(lengths)
            if (is_close and looks_like_tags) or (marks_spans and text.unit != "char"):
                _check_counts(tags, text, misaligned)
            if is_close and (looks_like_tags or lengths.min() < lengths.max()):
                chosen, aligned_with = tags, None if len(misaligned) else text.data.name
                self._refit(text.data.name, text.unit)
        self._refit(target, chosen.unit)
        self.encoders[target] = replace(
            self.encoders[target],
            learns_end=aligned_with is None,
            skips_blanks=skips_blanks,
            aligned_with=aligned_with,
        )

    def _inputs(self, target: str) -> list[str]:
        """List the fields whose tokens the target could tag."""
        own = self.options[target]
        return [
            name
            for name in self.encoders
            if not self.data[name].is_target and not own.pad
            if not self.encoders[name].marks_words
            if (other := self.options[name]).window == own.window and other.offset == own.offset
            if self.encoders[name].columns != self.encoders[target].columns
        ]

    def _candidates(self, name: str, alternative: str) -> list[_TokenCounts]:
        """Count a field's tokens by its own unit, and by `alternative` if the unit may change."""
        units = [self.encoders[name].unit]
        if units == ["word"] and name not in self.preset and not self.options[name].like:
            units.append(alternative)
        return [_count_tokens(self.data[name], unit) for unit in units]

    def _refit(self, name: str, unit: str) -> None:
        """Fit a field again with another unit, and update the fields that are `like` it."""
        if unit == self.encoders[name].unit:
            return
        options = self.options[name].model_copy(update={"unit": unit})
        self.encoders[name] = fitted = TokensEncoder.fit(options, self.data[name])
        for other, before in self.encoders.items():
            if (options := self.options[other]).like == name and other not in self.preset:
                self.encoders[other] = replace(
                    fitted.share_with(options, self.data[other]),
                    learns_end=before.learns_end,
                    skips_blanks=before.skips_blanks,
                    aligned_with=before.aligned_with,
                )
