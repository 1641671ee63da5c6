"""Ordering labels, and matching them to classes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from nncli.data.encoders.base import FieldContext
from nncli.sources.chunks import Array
from nncli.sources.columns.column import Column

_WHOLE = re.compile(r"([+-]?[0-9]{1,100})(?:\.0+)?")
_EXPONENT = re.compile(r"-?[0-9]\.[0-9]{6,}e\+[01][0-9]")  # as `numpy.savetxt` writes
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}\.000")
_FLAGS = {"false": "0", "true": "1"}
_ANSWERS = {"no": "0", "n": "0", "f": "0", "yes": "1", "y": "1", "t": "1"}


def learn_labels(column: Column, rows: Array, context: FieldContext) -> tuple[str, ...]:
    """The labels of `rows`, in order. Of the spellings of one label, the commonest stands."""
    counts = dict(zip(column.labels.texts, column.labels.count(rows).tolist(), strict=True))
    by_meaning: dict[str, str] = {}
    by_letters: dict[str, str] = {}
    slip = None
    for text in sorted(column.labels.seen(rows), key=lambda text: (-counts[text], text)):
        if by_meaning.setdefault(_meaning(text), text) == text and len(text) > 2:
            usual = by_letters.setdefault(_letters(text), text)
            slip = slip or (usual != text and (text, usual))
    if slip:
        context.warn(
            f"column `{column.name}` has both `{slip[0]}` and `{slip[1]}`, as two labels",
            "if they mean the same, spell them alike",
        )
    return in_order(list(by_meaning.values()))


def merged_places(texts: Sequence[str], by_value: bool = True) -> Array:
    """Return the index of each text's first spelling. `by_value` makes `1.0` a spelling of `1`."""
    first: dict[str, int] = {}
    key = _meaning if by_value else _look
    return np.array([first.setdefault(key(x), at) for at, x in enumerate(texts)], np.int64)


def in_order(labels: Sequence[str]) -> tuple[str, ...]:
    """Sorted, by value if all are integers."""
    ordered = sorted(labels, key=_look)
    if all(map(_WHOLE.fullmatch, ordered)):
        ordered.sort(key=lambda label: int(label.partition(".")[0]))
    return tuple(ordered)


def class_indices(texts: Sequence[str], classes: Sequence[str]) -> Array:
    """Each text's place among `classes`, or -1.

    Programs spell one value as `1` or `1.0`, and as `true`, `True` or `1`. Those match each other
    where no class has the exact spelling.
    """
    places = {_plain(label): place for place, label in enumerate(classes)}
    exact = {label: place for place, label in enumerate(classes)}
    found = [exact[text] if text in exact else places.get(_plain(text), -1) for text in texts]
    return np.array(found, np.int64)


def nearest_indices(texts: Sequence[str], classes: Sequence[str]) -> Array:
    """This is `class_indices`, but `RED` may also be `red`, and `Y` `true`, if only one fits."""
    found = class_indices(texts, classes)
    if (found < 0).any():
        keys = list(map(_gist, classes))
        counts = Counter(keys)
        places = {key: place for place, key in enumerate(keys) if counts[key] == 1}
        is_flag = set(keys) <= set(_ANSWERS.values())
        for place in np.flatnonzero(found < 0).tolist():
            if is_flag or len(texts[place]) > 2:
                found[place] = places.get(_gist(texts[place]), -1)
    return found


def _gist(label: str) -> str:
    return _ANSWERS.get(label.lower()) or _letters(_plain(label))


def _meaning(label: str) -> str:
    """This is `_plain`, but `1.000` may be a thousand, so training keeps it apart from `1`."""
    return label if _THOUSANDS.fullmatch(label) else _plain(label)


def _plain(label: str) -> str:
    if whole := _WHOLE.fullmatch(label):
        return whole[1]
    if _EXPONENT.fullmatch(label) and float(label).is_integer():
        return str(int(float(label)))
    return _FLAGS.get(label.lower(), _look(label))


def _look(label: str) -> str:
    """The same however accents and spaces are stored. A lone character is itself, as in a .txt."""
    return label if len(label) == 1 else unicodedata.normalize("NFC", label).replace("\xa0", " ")


def _letters(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().removesuffix(".")
