"""The `tokens` field."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from nncli.data.encoders import base
from nncli.data.encoders.base import Encoder, FieldContext, State
from nncli.data.encoders.column_stats import check_filled
from nncli.data.encoders.indexed import UNKNOWN_LABEL, IndexEncoder
from nncli.data.rows import EncodedField
from nncli.data.tokenization import UNITS, Tokens
from nncli.data.transforms import Indices, Padded
from nncli.diagnostics import NncliError
from nncli.recipe.field_options import TokensOptions
from nncli.recipe.field_spec import FieldSpec
from nncli.recipe.tokens_spec import TokensSpec
from nncli.sources.chunks import Array
from nncli.sources.columns.column import BadCell, Column
from nncli.unknown import UNKNOWN
from nncli.wording import counted

RESERVED = ("<pad>", UNKNOWN_LABEL)
UNSEEN = RESERVED.index(UNKNOWN_LABEL)
LONGEST_DEFAULT = 512
_OPTIONAL_KEYS = ("was_filled", "learns_end", "skips_blanks", "aligned_with")


@dataclass(frozen=True)
class TokensEncoder(IndexEncoder):
    type_name = "tokens"

    columns: tuple[str, ...]
    length: int
    unit: str
    vocabulary: tuple[str, ...]
    """The most frequent first, without the reserved indices."""
    was_filled: bool = False
    """Whether every training row had a text."""
    learns_end: bool = False
    """This and the next two describe a target, as in `TokensSpec`."""
    skips_blanks: bool = False
    aligned_with: str | None = None

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """One for each index."""
        return (*RESERVED, *self.vocabulary)

    @classmethod
    def declare(
        cls, name: str, options: TokensOptions, scalar_cells: bool, masked: bool
    ) -> FieldSpec:
        return FieldSpec(name, "category", (options.length or UNKNOWN,), UNKNOWN, padded=True)

    @classmethod
    def blank_rows(cls, column: Column) -> None:
        return None

    @classmethod
    def fit(
        cls, options: TokensOptions, columns: dict[str, Column], rows: Array, context: FieldContext
    ) -> Self:
        (column,), unit = columns.values(), options.unit or "word"
        tokens = _tokens(column, unit)
        counts = zip(tokens.count(column.labels.count(rows)).tolist(), tokens.distinct, strict=True)
        ranked = [token for _, token in sorted((-count, token) for count, token in counts if count)]
        if not ranked:
            raise base.nothing_to_learn(context)
        if options.vocabulary:
            del ranked[options.vocabulary - len(RESERVED) :]
        length = options.length or _default_length(tokens, column, rows, context)
        encoder = cls(tuple(columns), length, unit, tuple(ranked), _is_filled(column, rows))
        return encoder._counted(tokens, column, rows, context)

    def _indices(self, tokens: Tokens) -> Array:
        known = {token: index for index, token in enumerate(self.vocabulary, len(RESERVED))}
        table = np.array([known.get(token, UNSEEN) for token in tokens.distinct], np.int32)
        return np.asarray(table[tokens.places])

    def _counted(self, tokens: Tokens, column: Column, rows: Array, context: FieldContext) -> Self:
        """Record the indices that no training text of an input has. Padding keeps its own."""
        if context.is_target:
            return self.with_unseen_among(())
        tokens = tokens.cut(self.length)
        uses = column.labels.count(rows).repeat(tokens.lengths)
        counts = np.bincount(self._indices(tokens), uses, len(self.labels)).astype(np.int64)
        return self.with_counts(counts, [len(counts)], UNSEEN)

    def share_with(
        self, options: TokensOptions, columns: dict[str, Column], rows: Array, context: FieldContext
    ) -> Self:
        if options.unit and (options.unit == "char") != (self.unit == "char"):
            raise NncliError(
                f"`{context.name}` shares a vocabulary whose unit is `{self.unit}`",
                options.span("unit"),
                help="remove `unit`, or give the field a vocabulary of its own",
            )
        (column,), length = columns.values(), options.length
        if length is None and tuple(columns) != self.columns:
            length = _default_length(_tokens(column, self.unit), column, rows, context)
        was_filled = self.was_filled and _is_filled(column, rows)
        length = length or self.length
        other = replace(self, columns=tuple(columns), length=length, was_filled=was_filled)
        counted = other._counted(_tokens(column, self.unit), column, rows, context)
        if options.like and other.columns != self.columns:
            return counted
        return other.with_unseen_among(counted.unseen)

    def encodes_as(self, other: Encoder) -> bool:
        keys = ("columns", "length", "unit", "vocabulary")
        return type(other) is type(self) and all(
            getattr(self, x) == getattr(other, x) for x in keys
        )

    def transform(
        self, columns: Sequence[Column], rows: Array, context: FieldContext
    ) -> dict[str, EncodedField]:
        (column,) = columns
        tokens = _tokens(column, self.unit).cut(self.length)
        if self.was_filled and not context.is_target and len(rows) > 1:
            check_filled(column, column.labels.values, rows, column.labels.blank(), context)
        indices = self._indices(tokens)
        _warn_of_unseen(column, rows, tokens, indices == UNSEEN, context)
        padded = Padded(column.labels, indices, tokens.lengths, self.length)
        lengths = EncodedField(
            [Indices(column.labels, tokens.lengths)], (), "int64", per_batch=False
        )
        found = base.tensors(columns, self.spec(context.name, False), context, [padded])
        is_real = EncodedField(
            [padded], (self.length,), "bool", per_batch=True
        )  # only padding is 0
        return found | {f"{context.name}.length": lengths, f"{context.name}.known": is_real}

    def spec(self, name: str, masked: bool) -> FieldSpec:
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
        )

    def state(self) -> State:
        return {
            "type": self.type_name,
            "columns": list(self.columns),
            "length": self.length,
            "unit": self.unit,
            "vocabulary": list(self.vocabulary),
            **self._count_state(),
        } | {key: x for key in _OPTIONAL_KEYS if (x := getattr(self, key))}

    @classmethod
    def from_state(cls, state: State) -> Self:
        (column,), unit = state["columns"], state["unit"]
        if unit not in UNITS:
            raise ValueError(f"unknown unit {unit}")
        vocabulary = tuple(map(str, state["vocabulary"]))
        optional = {key: state[key] for key in _OPTIONAL_KEYS if key in state}
        return cls((column,), int(state["length"]), unit, vocabulary, **optional)._with_count_state(
            state
        )


def count_tokens(column: Column, unit: str) -> Array:
    """Count the tokens in each row of a column, before any truncation."""
    labels = column.labels
    return _tokens(column, unit).lengths[labels.indices(labels.values).ravel()]


def check_alignment(
    tags: str, tag_counts: Array, text: str, token_counts: Array, column: Column, rows: Array
) -> None:
    """Refuse a row whose field `tags` is not blank and lacks one tag for each token of `text`."""
    is_misaligned = (tag_counts > 0) & (tag_counts != token_counts)
    if len(misaligned := rows[is_misaligned[rows]]):
        row = int(misaligned.min())
        raise NncliError(
            f"{column.origin.describe(row)}: `{tags}` has {counted(tag_counts[row], 'tag')} "
            f"for the {counted(token_counts[row], 'token')} of `{text}`",
            help="give one tag for each token, and separate both by spaces",
        )


def _tokens(column: Column, unit: str) -> Tokens:
    """Those of the column's distinct texts."""
    if column.width != 1:
        raise NncliError(
            f"column `{column.name}` has {column.width} entries a row, but `tokens` reads one text",
            help="read text that is already cut into tokens as a `category`",
        )
    return UNITS[unit](column.labels.texts)


def _is_filled(column: Column, rows: Array) -> bool:
    return not column.labels.count(rows)[column.labels.is_blank].any()


def _default_length(tokens: Tokens, column: Column, rows: Array, context: FieldContext) -> int:
    longest = int(tokens.lengths[column.labels.count(rows) > 0].max())
    if longest > LONGEST_DEFAULT:
        context.warn(
            f"`{context.name}` keeps the first {LONGEST_DEFAULT} tokens of each text, "
            f"and the longest has {longest:,}",
            "set `length` to choose how many",
        )
    return min(max(longest, 1), LONGEST_DEFAULT)


def _warn_of_unseen(
    column: Column, rows: Array, tokens: Tokens, is_unseen: Array, context: FieldContext
) -> None:
    """Held-out rows always bring a few new words, so when scoring only a flood of them is news."""
    labels = column.labels
    uses = labels.count(rows).repeat(tokens.lengths)
    unseen, total = int(uses[is_unseen].sum()), int(uses.sum())
    if unseen <= (0 if context.predicting else total / 2):
        return
    owners = np.arange(len(labels.texts)).repeat(tokens.lengths)[is_unseen]
    texts = labels.indices(labels.values[rows]).ravel()
    has_unseen = np.isin(texts, owners)
    first = has_unseen.argmax()
    token = tokens.distinct[tokens.places[is_unseen][owners.searchsorted(texts[first])]]
    fault = BadCell(column.origin.describe(rows[first]), column.name, token, int(has_unseen.sum()))
    context.warn(
        fault.message(f"is unseen text, outside the vocabulary of `{context.name}`"),
        f"{unseen:,} of {total:,} tokens are read as `{UNKNOWN_LABEL}`: "
        "if that is many, train on more such text, or raise `vocabulary`",
    )
