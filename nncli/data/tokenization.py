"""The tokenizers of a `tokens` field, which split many texts at once into words or characters."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from nncli.sources.chunks import Array

# A mark or a symbol, or an ideograph, as those are written without spaces. Accents stay attached.
_SINGLE_TOKEN = r"((?:[^\pL\pN\pM\pZ\p{Cf}\s]|\p{Han})\pM*)"


@dataclass(frozen=True)
class Tokens:
    """`Tokens` holds the tokens of many texts, one text after another."""

    distinct: list[str]
    indices: Array
    """Each token's index in `distinct`."""
    lengths: Array
    """The number of tokens in each text."""

    def count(self, text_counts: Array) -> Array:
        """Count each distinct token, given how often each text occurs."""
        return np.bincount(self.indices, text_counts.repeat(self.lengths), len(self.distinct))

    def truncated(self, length: int) -> Tokens:
        """Keep the first `length` tokens of each text."""
        starts = self.lengths.cumsum() - self.lengths
        is_kept = np.arange(len(self.indices)) - starts.repeat(self.lengths) < length
        return Tokens(self.distinct, self.indices[is_kept], np.minimum(self.lengths, length))


def characters(texts: Sequence[str]) -> Tokens:
    """Split texts into code points."""
    points = np.frombuffer("".join(texts).encode("utf-32-le"), "<u4")
    is_used = np.bincount(points) > 0
    indices = (is_used.cumsum(dtype=np.int32) - 1)[points]
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    return Tokens(list(map(chr, np.flatnonzero(is_used))), indices, lengths)


def words(texts: Sequence[str], *, splits_marks: bool = True, keeps_case: bool = False) -> Tokens:
    """Split texts at spaces, and with `splits_marks` also around punctuation and ideographs."""
    import pyarrow.compute as pc

    from nncli.sources.arrow import from_long_texts, to_numpy

    spaced = from_long_texts(texts)
    if splits_marks:
        spaced = pc.replace_substring_regex(spaced, _SINGLE_TOKEN, r" \1 ")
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
    "word": words,
    "char": characters,
    "tag": partial(words, splits_marks=False, keeps_case=True),
    "spaced_word": partial(words, splits_marks=False),
}
"""The tokenizer of each `unit`. A tagger's target and input may get the last two for `word`."""
