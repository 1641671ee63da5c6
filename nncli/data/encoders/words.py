"""This module reads a `tokens` field word by word, so that another field can tag each word.

`FIELD.starts` is 1 at the first token of each word. No word may lie beyond the field's length.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nncli.data.encoders.base import FieldData
from nncli.data.transforms import EncodedField, MultiHot
from nncli.diagnostics import NncliError
from nncli.recipe.field_spec import FieldSpec
from nncli.sources import large
from nncli.sources.chunks import Array
from nncli.sources.columns.list_column import ListColumn
from nncli.sources.columns.splitting import as_lists
from nncli.sources.formats.folder import text_column

_BLANK_WORD = "\ufffd"  # a blank in a list has a tag too, so it needs a token


@dataclass(frozen=True)
class Words:
    """`Words` holds a field's cells as lists of words. A single text is split at spaces."""

    data: FieldData

    @cached_property
    def lists(self) -> ListColumn:
        lists = as_lists(self.data.column, " ")
        if lists.elements.row_shape:
            message = f"column `{lists.name}` holds lists of lists, but `tokens` reads words"
            raise NncliError(message, help="give each sentence a row of its own")
        return lists

    @cached_property
    def distinct(self) -> list[str]:
        return [word or _BLANK_WORD for word in self.lists.elements.labels.texts]

    @cached_property
    def _codes(self) -> Array:
        return self.lists.elements.labels.codes()

    def codes_of(self, row: int) -> list[int]:
        """Return the index in `distinct` of each word of a row."""
        start = int(self.lists.starts[row])
        return [*large.loaded(self._codes, slice(start, start + int(self.lists.lengths[row])))]

    def as_texts(self) -> FieldData:
        """Return the data with each row's words joined by spaces."""
        rows, words = range(self.lists.origin.count), self.distinct
        texts = [" ".join(words[code] for code in self.codes_of(row)) for row in rows]
        return replace(self.data, columns=[text_column(self.lists.name, self.lists.origin, texts)])

    def starts(
        self, sizes: Array, length: int, margins: tuple[int, int], limit: int | None = None
    ) -> EncodedField:
        """Return `FIELD.starts`, or refuse a row of over `length` tokens.

        `sizes` counts the tokens of each distinct word, and `margins` those before and after all.
        `limit` is the most that the model can read.
        """
        lists, data, sizes = self.lists, self.data, large.take(sizes, self._codes)
        totals = large.take(lists.sums(sizes), data.rows) + sum(margins)
        if len(over := np.flatnonzero(totals > length)):
            advice = f"add `--set data.fields.{data.name}.length={totals.max()}`, or split the row"
            if limit and totals.max() > limit:
                advice = f"split it into rows of up to {limit:,} tokens, which is the model's limit"
            raise NncliError(
                f"{lists.origin.describe(int(data.rows[over[0]]))}: column `{lists.name}` has "
                f"{totals[over[0]]:,} tokens, but `{data.name}` has a `length` of {length:,}, "
                "so its last words would get no tag"
                + (f" ({len(over):,} such rows)" if len(over) > 1 else ""),
                help=advice,
            )
        before = sizes.cumsum() - sizes
        positions = before - large.take(before, large.take(lists.starts, lists.owners))
        runs = large.arange(len(lists.starts)), lists.starts, lists.lengths
        transform = MultiHot(*runs, positions + margins[0], expansion=length)
        return EncodedField([transform], (length,), "int64", False)


def most_tokens(data: FieldData, count: Callable[[Sequence[str]], Array]) -> int:
    """Return the tokens of the longest row of any split. `count` gives those of some words."""

    def longest(words: Words) -> int:
        totals = words.lists.sums(large.take(count(words.distinct), words._codes))
        return int(large.take(totals, words.data.rows).max())

    return max(longest(Words(each)) for each in data.all_splits or [data])


def roomy_length(longest: int) -> int:
    """Return a power of two with room for later texts that are longer than any so far."""
    return 1 << (longest * 5 // 4).bit_length()


def starts_spec(name: str, length: int) -> FieldSpec:
    return FieldSpec(f"{name}.starts", "category", (length,), 2)
