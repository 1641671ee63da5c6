"""Texts cut into words or characters."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from nncli.sources.chunks import Array

# A mark or a symbol, or an ideograph, as those are written without spaces. Accents stay attached.
_OWN_TOKEN = r"((?:[^\pL\pN\pM\pZ\p{Cf}\s]|\p{Han})\pM*)"


@dataclass(frozen=True)
class Tokens:
    """The tokens of many texts, one text after another."""

    distinct: list[str]
    places: Array
    """Each token's place in `distinct`."""
    lengths: Array
    """How many tokens each text has."""

    def count(self, uses: Array) -> Array:
        """How often each distinct token occurs, if each text occurs `uses` times."""
        return np.bincount(self.places, uses.repeat(self.lengths), len(self.distinct))

    def cut(self, length: int) -> Tokens:
        """The first `length` tokens of each text."""
        starts = self.lengths.cumsum() - self.lengths
        is_kept = np.arange(len(self.places)) - starts.repeat(self.lengths) < length
        return Tokens(self.distinct, self.places[is_kept], np.minimum(self.lengths, length))


def characters(texts: Sequence[str]) -> Tokens:
    points = np.frombuffer("".join(texts).encode("utf-32-le"), "<u4")
    is_used = np.bincount(points) > 0
    places = (is_used.cumsum(dtype=np.int32) - 1)[points]
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    return Tokens(list(map(chr, np.flatnonzero(is_used))), places, lengths)


def words(texts: Sequence[str], *, cuts_marks: bool = True, keeps_case: bool = False) -> Tokens:
    import pyarrow.compute as pc

    from nncli.sources.arrow import from_long_texts, to_numpy

    spaced = from_long_texts(texts)
    if cuts_marks:
        spaced = pc.replace_substring_regex(spaced, _OWN_TOKEN, r" \1 ")
    lists = pc.utf8_split_whitespace(spaced)
    parts = lists.flatten().dictionary_encode()
    # Python folds the distinct spellings, as Arrow's lower case ignores a letter's place.
    spellings = [
        unicodedata.normalize("NFC", each if keeps_case else each.lower())
        for each in parts.dictionary.tolist()
    ]
    distinct = {word: place for place, word in enumerate(dict.fromkeys(filter(None, spellings)))}
    table = np.array([distinct.get(each, -1) for each in spellings], np.int32)
    places = table[to_numpy(parts.indices)]
    is_word = places >= 0  # outer spaces leave empty parts
    owners = to_numpy(pc.list_parent_indices(lists))[is_word]
    return Tokens(list(distinct), places[is_word], np.bincount(owners, minlength=len(texts)))


UNITS: dict[str, Callable[[Sequence[str]], Tokens]] = {
    "word": words,
    "char": characters,
    "tag": partial(words, cuts_marks=False, keeps_case=True),
    "spaced_word": partial(words, cuts_marks=False),
}
"""The last two are the forms that `word` takes in a tagger's target and input."""
