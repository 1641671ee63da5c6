"""This module encodes a `tokens` input that has a `tokenizer`: a text, or a pair of texts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nncli.data.encoders.base import Encoder, FieldData
from nncli.data.encoders.tokens import check_one_text
from nncli.data.encoders.words import Words, most_tokens, roomy_length, starts_spec
from nncli.data.text.tokenizer import Input, Tokenizer
from nncli.data.text.tokenizer_files import read_tokenizer
from nncli.data.transforms import ElementMap, EncodedField, PaddedTokens
from nncli.diagnostics import NncliError
from nncli.recipe.field_options import TokensOptions
from nncli.recipe.field_spec import FieldSpec, TokenizerSpec
from nncli.sources import large
from nncli.sources.chunks import Array
from nncli.sources.columns.column import Column
from nncli.sources.formats.passages import PassageColumn
from nncli.unknown import UNKNOWN

MAX_DEFAULT_LENGTH = 512
_MIN_DEFAULT_LENGTH = 128


@dataclass(frozen=True)
class TokenizerEncoder(Encoder):
    """A `TokenizerEncoder` gives `length` ids of a pretrained tokenizer, padded on the right.

    It is no `IndexEncoder`, as an id that training never saw keeps its pretrained meaning.
    """

    columns: tuple[str, ...]
    length: int
    tokenizer: Tokenizer

    @property
    def labels(self) -> tuple[str, ...]:
        return self.tokenizer.tokens

    def with_options(self, options: object) -> Self:
        return replace(self, length=getattr(options, "length", None) or self.length)

    def _padded(self, values: Array, starts: Array, lengths: Array, fill: int) -> EncodedField:
        """Return a tensor whose rows are these runs of `values`."""
        runs = large.arange(len(starts)), np.asarray, values, starts, lengths, fill
        transform = PaddedTokens(*runs, expansion=self.length, column=" + ".join(self.columns))
        dtype = "bool" if values.dtype == bool else "int64"
        return EncodedField([transform], (self.length,), dtype, False)

    def _lengths(self, lengths: Array) -> EncodedField:
        transform = ElementMap(lengths, np.asarray, column=" + ".join(self.columns))
        return EncodedField([transform], (), "int64", False)


@dataclass(frozen=True)
class PretrainedTokensEncoder(TokenizerEncoder):
    """A `PretrainedTokensEncoder` adds the special tokens to a text or a pair, and truncates it."""

    type_name = "pretrained_tokens"

    was_filled: bool = False
    """Whether every training row had a text."""
    marks_words: bool = False
    """Whether a cell is read as words, with which another field is aligned."""

    @classmethod
    def declare(cls, name: str, options: TokensOptions, scalar_cells: bool) -> FieldSpec:
        is_pair = len(options.columns or ()) == 2
        segments = UNKNOWN if is_pair else None
        return _spec(name, options.length or UNKNOWN, UNKNOWN, segments, options.has_aligned)

    @classmethod
    def fit(cls, options: TokensOptions, data: FieldData) -> Self:
        assert options.tokenizer
        tokenizer = read_tokenizer(options.tokenizer)
        length = options.length or _default_length(tokenizer, data, options.has_aligned)
        return cls(data.names, length, tokenizer, True).share_with(options, data)

    def share_with(self, options: TokensOptions, data: FieldData) -> Self:
        columns = () if options.has_aligned else data.columns
        is_filled = not any(x.find_label(x.labels.is_blank, data.rows) for x in columns)
        own = replace(self.with_options(options), marks_words=options.has_aligned)
        return replace(own, columns=data.names, was_filled=self.was_filled and is_filled)

    def _encoding_key(self) -> object:
        return self.type_name, self.columns, self.length, self.tokenizer, self.marks_words

    def transform(self, data: FieldData) -> dict[str, EncodedField]:
        if self.marks_words:
            return self._of_words(Words(data))
        inputs, tokenizer = _inputs(data, data.rows), self.tokenizer
        if self.was_filled and len(data.rows) > 1:
            for column in data.columns:
                data.refuse_all_blank(column, column.labels.values, column.labels.blank())
        (empty,) = tokenizer.encodings([("", "") if len(self.columns) == 2 else ""])
        if self.length < (least := len(empty.ids) + len(self.columns)):
            message = f"`length` leaves `{data.name}` no room beside its special tokens"
            raise NncliError(message, help=f"raise it to at least {least}")
        # A text of no tokens gets one, as attention and a mean need something to read.
        found = [
            np.array([x.ids, x.type_ids] if x.ids else [[tokenizer.pad_id], [0]], np.int32)
            for x in tokenizer.encodings(inputs)
        ]
        if cut := [at for at, each in enumerate(found) if each.shape[1] > self.length]:
            self._warn_of_cuts(data, data.rows[cut], max(found[at].shape[1] for at in cut))
            shorter = tokenizer.encodings([inputs[at] for at in cut], length=self.length)
            for at, each in zip(cut, shorter, strict=True):
                found[at] = np.array([each.ids, each.type_ids], np.int32)
        return self._tensors(data, found)

    def _of_words(self, words: Words) -> dict[str, EncodedField]:
        """Encode each word by itself, as `transformers` does with `is_split_into_words`."""
        tokenizer, data = self.tokenizer, words.data
        pieces, before, after = tokenizer.word_ids(words.distinct), *tokenizer.margin_ids
        sizes, margins = np.array(list(map(len, pieces))), (len(before), len(after))
        starts = words.starts(sizes, self.length, margins, tokenizer.limit)
        found = []
        for row in data.rows.tolist():
            own = (each for code in words.codes_of(row) for each in pieces[code])
            found.append(np.array([[*before, *own, *after] or [tokenizer.pad_id]], np.int32))
        return self._tensors(data, found) | {f"{data.name}.starts": starts}

    def _tensors(self, data: FieldData, found: Sequence[Array]) -> dict[str, EncodedField]:
        """Pad each row's ids. For a pair, `found` has its segments under those."""
        starts, lengths = np.zeros((2, data.column.origin.count), np.int64)
        lengths[data.rows] = counts = np.array([each.shape[1] for each in found])
        starts[data.rows] = counts.cumsum() - counts
        ids, *segments = np.concatenate(found, axis=1)
        tensors = {
            data.name: self._padded(ids, starts, lengths, self.tokenizer.pad_id),
            f"{data.name}.length": self._lengths(lengths),
        }
        if len(self.columns) == 2:
            tensors[f"{data.name}.segments"] = self._padded(segments[0], starts, lengths, 0)
        return tensors

    def _warn_of_cuts(self, data: FieldData, rows: Array, longest: int) -> None:
        limit = self.tokenizer.limit or longest
        advice = f"the model is meant for {limit:,} at most, so split what must be read whole"
        if self.length < limit:
            setting = f"data.fields.{data.name}.length={min(longest, limit)}"
            advice = f"to read more, add `--set {setting}`"
        data.warn(
            f"`{data.name}` cuts {len(rows):,} of {len(data.rows):,} texts to {self.length:,} "
            f"tokens, such as {data.column.origin.describe(int(rows.min()))}; "
            f"the longest has {longest:,}",
            advice,
        )

    def spec(self, name: str) -> FieldSpec:
        segments = None
        if len(self.columns) == 2:
            (pair,) = self.tokenizer.encodings([("a", "b")])
            segments = max(pair.type_ids, default=0) + 1
        spec = _spec(name, self.length, self.tokenizer.size, segments, self.marks_words)
        return replace(spec, pad_id=self.tokenizer.pad_id)


def _spec(
    name: str, length: int, size: int, segments: int | None, marks_words: bool
) -> TokenizerSpec:
    part = FieldSpec(f"{name}.segments", "category", (length,), segments)
    parts = (starts_spec(name, length),) if marks_words else () if segments is None else (part,)
    return TokenizerSpec(name, "category", (length,), size, padded=True, parts=parts)


def texts_of(column: Column, rows: Array) -> list[str]:
    """Return the cells of `rows` with their outer spaces, which some tokenizers read."""
    check_one_text(column)
    return column.texts(rows)


def _inputs(data: FieldData, rows: Array) -> Sequence[Input]:
    if isinstance(data.column, PassageColumn):
        raise NncliError(
            f"a .txt file is one running text, but `{data.name}` reads a text in each row",
            help="give a table; or for a language model, name an output after the field",
        )
    first, *second = (texts_of(column, rows) for column in data.columns)
    return list(zip(first, second[0], strict=True)) if second else first


def _default_length(tokenizer: Tokenizer, data: FieldData, marks_words: bool) -> int:
    """Return a length with room for later texts, within the model's limit."""
    if marks_words:  # no row may be cut, so only that limit applies
        longest = most_tokens(data, lambda x: np.array(list(map(len, tokenizer.word_ids(x)))))
        longest += sum(map(len, tokenizer.margin_ids))
        roomy = max(_MIN_DEFAULT_LENGTH, roomy_length(longest))
        return min(roomy, tokenizer.limit or roomy)
    inputs = [text for each in data.all_splits or [data] for text in _inputs(each, each.rows)]
    longest = max(len(each.ids) for each in tokenizer.encodings(inputs))
    roomy = max(_MIN_DEFAULT_LENGTH, roomy_length(longest))
    return min(roomy, tokenizer.limit or roomy, MAX_DEFAULT_LENGTH)
