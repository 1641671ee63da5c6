"""Ordering labels, and matching them to classes."""

import re
from collections.abc import Sequence

import numpy as np

from nncli.data.chunks import Array

_WHOLE = re.compile(r"([+-]?[0-9]{1,100})(?:\.0+)?")
_FLAGS = {"false": "0", "true": "1"}


def in_order(labels: Sequence[str]) -> tuple[str, ...]:
    """Sorted, by value if all are integers."""
    ordered = sorted(labels)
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


def _plain(label: str) -> str:
    whole = _WHOLE.fullmatch(label)
    return whole[1] if whole else _FLAGS.get(label.lower(), label)
