"""This module finds the entities that tags such as `B-PER I-PER O` mark, by conlleval's rules.

An entity starts at `B`, and also at an `I` that continues none. `E` or `L` ends one, and `S` or `U`
is one by itself.
"""

import re
from collections.abc import Sequence

import numpy as np

from nncli.sources.chunks import Array

_IN_ENTITY = re.compile(r"[BIESLU]([-_].+)?")
_OUTSIDE = ("O", "<pad>", "<unknown>", "<blank>")


def marks_spans(labels: Sequence[str]) -> bool:
    """Tell whether labels are tags of entities."""
    inner = [label for label in labels if label not in _OUTSIDE]
    has_scheme = "O" in labels or any(len(label) > 1 for label in inner)
    return bool(inner) and has_scheme and all(map(_IN_ENTITY.fullmatch, inner))


class EntityFinder:
    """An `EntityFinder` reads the entities in sequences of indices into `labels`."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._is_inside = np.array([label not in _OUTSIDE for label in labels])
        self._opens, self._closes = (
            np.array([label[0] in letters for label in labels]) for letters in ("BSU", "ESLU")
        )
        self._types = np.unique([label[2:] for label in labels], return_inverse=True)[1]

    def keys(self, tags: Array, rows: Array) -> Array:
        """Return a number for its type and length where an entity starts, and 0 elsewhere.

        `tags` has the sequences one after another, and `rows` tells which each tag belongs to.
        """
        is_inside, types = self._is_inside[tags], self._types[tags]
        is_open = is_inside[:-1] & ~self._closes[tags[:-1]] & (rows[:-1] == rows[1:])
        joins = is_open & is_inside[1:] & ~self._opens[tags[1:]] & (types[:-1] == types[1:])
        starts = np.flatnonzero(is_inside & ~np.append(False, joins))
        ends = np.flatnonzero(is_inside & ~np.append(joins, False))
        keys = np.zeros(len(tags), np.int64)
        keys[starts] = (ends - starts + 1) * len(self._types) + types[starts]
        return keys
