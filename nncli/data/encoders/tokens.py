"""This module encodes a `tokens` field, turning a text into padded vocabulary indices.

Its tokenizers split many of a column's distinct texts at once, into words or characters.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from nncli.data.encoders.base import FieldData
from nncli.data.encoders.label_index import UNKNOWN_LABEL, IndexEncoder
from nncli.data.encoders.words import Words, most_tokens, roomy_length, starts_spec
from nncli.data.text.entities import marks_spans
from nncli.data.transforms import ElementMap, EncodedField, PaddedTokens
from nncli.diagnostics import NncliError
from nncli.recipe.field_options import TokensOptions
from nncli.recipe.field_spec import FieldSpec, TokensSpec
from nncli.sources import large
from nncli.sources.chunks import Array
from nncli.sources.columns.column import BadCell, Column
from nncli.sources.columns.list_column import ListColumn
from nncli.unknown import UNKNOWN

RESERVED = ("<pad>", UNKNOWN_LABEL)
UNSEEN = RESERVED.index(UNKNOWN_LABEL)
"""The index of every token outside the vocabulary."""
_MAX_DEFAULT_LENGTH = 512
_BATCH_CHARACTERS = _MOST_TOKENS_IN_MEMORY = 1 << 22

# A mark or a symbol, or an ideograph, as those are written without spaces. Accents stay attached.
_SINGLE_TOKEN = r"((?:[^\pL\pN\pM\pZ\p{Cf}\s]|\p{Han})\pM*)"
# The same up to U+024F. Each call compiles its pattern, which for Unicode's classes takes 3 ms.
_SINGLE_LATIN_TOKEN = r"([^a-zA-Z0-9\s\xa0\xadªµº²³¹¼-¾À-ÖØ-öø-\x{24f}])"
_BEYOND_LATIN = re.compile(r"[^\0-\u024f]")


@dataclass(frozen=True)
class TokensEncoder(IndexEncoder):
    """A `TokensEncoder` splits a text by `unit`, and truncates or pads it to `length` indices."""

    type_name = "tokens"

    columns: tuple[str, ...]
    length: int
    unit: str
    vocabulary: tuple[str, ...]
    """The tokens after the reserved indices, the most frequent first."""
    was_filled: bool = False
    """Whether every training row had a text."""
    learns_end: bool = False
    """For a target, whether the first padding is scored, as the end of the text."""
    skips_blanks: bool = False
    """For a target, whether a blank cell is a missing text and not an empty one."""
    aligned_with: str | None = None
    """For a target of tags, the input that has one token for each tag."""
    marks_words: bool = False
    """Whether a cell is read as words, with which another field is aligned."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.unit not in TOKENIZERS or len(self.columns) != 1:
            raise ValueError(f"cannot read {list(self.columns)} by the unit `{self.unit}`")

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return (*RESERVED, *self.vocabulary)

    @cached_property
    def _vocabulary_index(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.vocabulary, len(RESERVED))}

    @classmethod
    def declare(cls, name: str, options: TokensOptions, scalar_cells: bool) -> FieldSpec:
        length = options.length or UNKNOWN
        parts = (starts_spec(name, length),) if options.has_aligned else ()
        spec = FieldSpec(name, "category", (length,), UNKNOWN, padded=True, parts=parts)
        return replace(spec, marks_spans=True)

    @classmethod
    def fit(cls, options: TokensOptions, data: FieldData) -> Self:
        unit, length = options.unit or "word", options.length
        if options.has_aligned:
            length = length or roomy_length(most_tokens(data, partial(_sizes, unit)))
            data = Words(data).as_texts()
        tokens, whole = tokenize(data, unit), replace(data, rows=data.layout_rows)
        counts = np.bincount(tokens.indices, _uses(tokens, whole), len(tokens.distinct)).tolist()
        pairs = zip(counts, tokens.distinct, strict=True)
        ranked = [token for _, token in sorted((-count, token) for count, token in pairs if count)]
        if not ranked:
            raise data.all_blank_error()
        if options.vocabulary:
            del ranked[options.vocabulary - len(RESERVED) :]
        length = length or _default_length(tokens, whole)
        encoder = cls(data.names, length, unit, tuple(ranked), _is_filled(data))
        return replace(encoder, marks_words=options.has_aligned)._with_unseen(tokens, data)

    def share_with(self, options: TokensOptions, data: FieldData) -> Self:
        if options.unit and (options.unit == "char") != (self.unit == "char"):
            raise NncliError(
                f"`{data.name}` shares a vocabulary whose unit is `{self.unit}`",
                options.span("unit"),
                help="remove `unit`, or give the field a vocabulary of its own",
            )
        is_new_column = data.names != self.columns
        length = options.length or (None if is_new_column else self.length)
        if options.has_aligned:
            length = length or roomy_length(most_tokens(data, partial(_sizes, self.unit)))
            data = Words(data).as_texts()
        tokens = tokenize(data, self.unit)
        length = length or _default_length(tokens, replace(data, rows=data.layout_rows))
        was_filled = self.was_filled and _is_filled(data)
        other = replace(self, columns=data.names, length=length, was_filled=was_filled)
        other = replace(other, marks_words=options.has_aligned)
        recounted = other._with_unseen(tokens, data)
        if options.like and is_new_column:
            return recounted
        return other.with_unseen_among(recounted.unseen)

    def _with_unseen(self, tokens: Tokens, data: FieldData) -> Self:
        """Record the indices, other than padding, that no training text of an input has."""
        if data.is_target:
            return self.with_unseen_among(())
        tokens = tokens.truncated(self.length)
        counts = np.bincount(self._indices(tokens), _uses(tokens, data), len(self.labels))
        return self.with_counts(counts.astype(np.int64), [len(counts)], UNSEEN)

    def _indices(self, tokens: Tokens) -> Array:
        """Return each token's index in the vocabulary."""
        table = [self._vocabulary_index.get(token, UNSEEN) for token in tokens.distinct]
        return large.take(np.array(table, np.int32), tokens.indices)

    def with_options(self, options: object) -> Self:
        length = getattr(options, "length", None) if self.marks_words else None
        return replace(self, length=length) if length else self

    def _encoding_key(self) -> object:
        return self.type_name, self.columns, self.length, self.unit, self.vocabulary

    def transform(self, data: FieldData) -> dict[str, EncodedField]:
        if self.marks_words:
            words, after = Words(data), -1 if self.unit == "char" else 0  # no space ends a text
            starts = words.starts(_sizes(self.unit, words.distinct), self.length, (0, after))
            tensors = replace(self, marks_words=False).transform(words.as_texts())
            return tensors | {f"{data.name}.starts": starts}
        column, name = data.column, data.name
        tokens, texts = tokenize(data, self.unit), column.labels
        if data.predicting and (cell := column.find_label(tokens.lengths > self.length, data.rows)):
            problem = f"is cut to the {self.length:,} tokens that `{name}` reads"
            data.warn(cell.message(problem), "split it, or train with a greater `length`")
        tokens = tokens.truncated(self.length)
        if self.was_filled and not data.is_target and len(data.rows) > 1:
            data.refuse_all_blank(column, texts.values, texts.blank())
        indices = self._indices(tokens)
        _warn_of_unseen(tokens, indices == UNSEEN, data)
        table = indices, tokens.starts, tokens.lengths
        padded = PaddedTokens(texts.values, texts.indices, *table, expansion=self.length)
        lengths = ElementMap(texts.values, texts.lookup(tokens.lengths))
        return self._encoded_fields(data, [padded]) | {
            f"{name}.length": EncodedField([lengths], (), "int64", False),
            f"{name}.known": EncodedField([padded], (self.length,), "bool", True),  # padding is 0
        }

    def spec(self, name: str) -> FieldSpec:
        return TokensSpec(
            name,
            "category",
            (self.length,),
            len(self.labels),
            padded=True,
            unseen=self.unseen,
            label_counts=self.counts,
            learns_end=self.learns_end,
            skips_blanks=self.skips_blanks,
            aligned_with=self.aligned_with,
            marks_spans=bool(self.aligned_with) and marks_spans(self.labels),
            parts=(starts_spec(name, self.length),) if self.marks_words else (),
        )


def tokenize(data: FieldData, unit: str) -> Tokens:
    """Split each of the column's distinct texts into tokens."""
    check_one_text(data.column)
    return _tokens_of(data.column.labels.texts, unit)


def check_one_text(column: Column) -> None:
    if column.width != 1 or isinstance(column, ListColumn):
        raise NncliError(
            f"column `{column.name}` has {column.width} elements a row, "
            "but `tokens` reads one text",
            help="read lists of words as a `category` with `length: auto`; "
            "to tag them, give the tags `{type: category, aligned_with: FIELD}`",
        )


def _sizes(unit: str, words: Sequence[str]) -> Array:
    """Count each word's tokens. Among characters, the space after it counts too."""
    sizes: Array = _tokens_of(words, unit).lengths + (unit == "char")
    return sizes


@large.cached
def _tokens_of(texts: Sequence[str], unit: str) -> Tokens:
    """Split the texts a batch at a time, as that takes many times their memory."""
    known: dict[str, int] = {}
    indices, lengths = large.Spool(_MOST_TOKENS_IN_MEMORY), large.Spool()
    for batch in _batches(texts):
        own = TOKENIZERS[unit](batch)
        table = np.array([known.setdefault(x, len(known)) for x in own.distinct], np.int32)
        indices.append(table[own.indices])
        lengths.append(own.lengths)
    return Tokens(list(known), indices.array(), lengths.array())


def _batches(texts: Sequence[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    size = 0
    for text in texts:
        if (size := size + len(text) + 8) > _BATCH_CHARACTERS and batch:
            yield batch
            batch, size = [], len(text)
        batch.append(text)
    yield batch


def _uses(tokens: Tokens, data: FieldData) -> Array:
    """Count, for each token of the distinct texts, how many of the rows have its text."""
    return large.repeat(data.column.labels.count(data.rows), tokens.lengths)


def _is_filled(data: FieldData) -> bool:
    return data.column.find_label(data.column.labels.is_blank, data.rows) is None


def _default_length(tokens: Tokens, data: FieldData) -> int:
    """Return the length of the longest training text, up to a limit."""
    longest = int(large.take(tokens.lengths, data.column.labels.codes(data.rows)).max())
    if longest > _MAX_DEFAULT_LENGTH:
        data.warn(
            f"`{data.name}` keeps the first {_MAX_DEFAULT_LENGTH} tokens of each text, "
            f"and the longest has {longest:,}",
            "set `length` to choose how many",
        )
    return min(max(longest, 1), _MAX_DEFAULT_LENGTH)


def _warn_of_unseen(tokens: Tokens, is_unseen: Array, data: FieldData) -> None:
    """Warn of any token outside the vocabulary when predicting, and otherwise of over half."""
    labels, uses = data.column.labels, _uses(tokens, data)
    unseen, total = int(uses[is_unseen].sum()), int(uses.sum())
    if unseen <= (0 if data.predicting else total / 2):
        return
    text_of_unseen = large.repeat(large.arange(len(labels.texts)), tokens.lengths)[is_unseen]
    texts = labels.codes(data.rows)
    has_unseen = np.isin(texts, text_of_unseen)
    first = has_unseen.argmax()
    token = tokens.distinct[tokens.indices[is_unseen][text_of_unseen.searchsorted(texts[first])]]
    row = data.column.origin.describe(data.rows[first])
    cell = BadCell(row, data.column.name, token, int(has_unseen.sum()))
    data.warn(
        cell.message(f"is unseen text, outside the vocabulary of `{data.name}`"),
        f"{unseen:,} of {total:,} tokens are read as `{UNKNOWN_LABEL}`: "
        "if that is many, train on more such text, or raise `vocabulary`",
    )


@dataclass(frozen=True)
class Tokens:
    """`Tokens` holds the tokens of many texts, one text after another."""

    distinct: list[str]
    indices: Array
    """Each token's index in `distinct`."""
    lengths: Array
    """The number of tokens in each text."""

    @property
    def starts(self) -> Array:
        """The position in `indices` of each text's first token."""
        starts: Array = self.lengths.cumsum() - self.lengths
        return starts

    def truncated(self, length: int) -> Tokens:
        """Keep the first `length` tokens of each text."""
        if self.lengths.max(initial=0) <= length:
            return self
        is_kept = large.arange(len(self.indices)) < large.repeat(self.starts + length, self.lengths)
        return Tokens(self.distinct, self.indices[is_kept], np.minimum(self.lengths, length))


def _characters(texts: Sequence[str]) -> Tokens:
    """Split texts into code points."""
    points = np.frombuffer("".join(texts).encode("utf-32-le"), "<u4")
    is_used = np.bincount(points) > 0
    indices = (is_used.cumsum(dtype=np.int32) - 1)[points]
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    return Tokens(list(map(chr, np.flatnonzero(is_used))), indices, lengths)


def _words(texts: Sequence[str], *, splits_marks: bool = True, keeps_case: bool = False) -> Tokens:
    """Split texts at spaces, and with `splits_marks` also around punctuation and ideographs."""
    import pyarrow.compute as pc

    from nncli.sources.arrow import from_texts, to_numpy

    spaced = from_texts(texts, large=True)
    if splits_marks:
        pattern = _SINGLE_TOKEN if any(map(_BEYOND_LATIN.search, texts)) else _SINGLE_LATIN_TOKEN
        spaced = pc.replace_substring_regex(spaced, pattern, r" \1 ")
    lists = pc.utf8_split_whitespace(spaced)
    parts = lists.flatten().dictionary_encode()
    # Python lowers the case, as Arrow ignores a letter's position (Greek's final sigma).
    spellings = [
        unicodedata.normalize("NFC", each if keeps_case else each.lower())
        for each in parts.dictionary.tolist()
    ]
    distinct = {word: index for index, word in enumerate(dict.fromkeys(filter(None, spellings)))}
    table = np.array([distinct.get(each, -1) for each in spellings], np.int32)
    indices = table[to_numpy(parts.indices)]
    is_word = indices >= 0  # outer spaces leave empty parts
    text_indices = to_numpy(pc.list_parent_indices(lists))[is_word]
    return Tokens(list(distinct), indices[is_word], np.bincount(text_indices, minlength=len(texts)))


TOKENIZERS: dict[str, Callable[[Sequence[str]], Tokens]] = {
    "word": _words,
    "char": _characters,
    "tag": partial(_words, splits_marks=False, keeps_case=True),
    "spaced_word": partial(_words, splits_marks=False),
}
"""The tokenizer of each `unit`. A tagger's target and input may get the last two for `word`."""
