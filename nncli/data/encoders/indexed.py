"""What the `category` and `tokens` encoders share: both turn text into indices of labels."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from nncli.data.encoders.base import Encoder
from nncli.sources.chunks import Array

UNKNOWN_LABEL = "<unknown>"


@dataclass(frozen=True, kw_only=True)
class IndexEncoder(Encoder):
    """An `IndexEncoder` records which of its indices no training row has.

    Training cannot set the weights of such an index, so `embedding` and `one_hot` give it the
    average of the others.
    """

    unseen: tuple[int, ...] = field(default=(), compare=False)
    """The indices that get the average."""
    counts: tuple[tuple[int, ...], ...] | None = field(default=None, compare=False)
    """Each label's weight in that average: its count in the training rows, by list of labels."""

    def __post_init__(self) -> None:
        if self.counts and not self.unseen:  # a file that has only `counts` means the last index
            object.__setattr__(self, "unseen", (len(self.labels) - 1,))

    @property
    @abstractmethod
    def labels(self) -> tuple[str, ...]:
        """The label of each index."""

    def with_counts(self, counts: Array, lists: Sequence[int], first: int) -> Self:
        """Record the indices from `first` on whose count is 0. `lists` are the lists' lengths."""
        unseen = tuple((np.flatnonzero(counts[first:] == 0) + first).tolist())
        by_list = tuple(tuple(x.tolist()) for x in np.split(counts, np.cumsum(lists))[:-1])
        return replace(self, unseen=unseen, counts=by_list if unseen else None)

    def with_unseen_among(self, indices: Collection[int]) -> Self:
        """Give all other indices their own weights, because something else trains those."""
        unseen = tuple(sorted(set(self.unseen).intersection(indices)))
        return replace(self, unseen=unseen, counts=self.counts if unseen else None)
