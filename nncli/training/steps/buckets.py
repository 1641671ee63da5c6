"""The trainable entries, cut into blocks and dealt out among the members of a team.

A kernel's bits depend on where its arrays begin and end. So the cuts depend on the shards alone,
and the team's size only decides who takes which block.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nncli.engine.arena import aligned_zeros
from nncli.ir.types import Array
from nncli.runtime.weights import Weights
from nncli.training.stage import Scales

_LARGEST_BLOCK = 1 << 15  # entries; NumPy's passes over one block stay in the cache
_LINE = 16  # entries; no two members write to one cache line


class Bucket(NamedTuple):
    scales: Scales
    weights: slice
    gradients: slice


class ParameterBuckets:
    """Gradients hold the `trainable` tensors one after another. Each member owns a slice."""

    def __init__(
        self, trainable: Mapping[str, Scales], weights: Weights, shards: int, by_tensor: bool
    ) -> None:
        """`by_tensor` makes a block of each large tensor, for kernels that threads share.

        A thread then updates the half of a matrix that it has just multiplied.
        """
        self.weights, group = weights, weights.group
        self.entries = sum(weights.tensors[path].size for path in trainable)
        count = shards * -(-self.entries // (shards * _LARGEST_BLOCK))  # as many for every shard
        size = max(_LINE, _LINE * -(-self.entries // (count * _LINE))) if count else _LINE
        size = max(size, self.entries) if by_tensor else size
        self.by_rank: list[list[Bucket]] = [[] for _ in range(group.size)]
        done = 0
        for scales, place in _stretches(trainable, weights, by_tensor):
            for start in range(place.start, place.stop, size):
                length = min(size, place.stop - start)
                owner = self.by_rank[(done + length // 2) * group.size // self.entries]
                owner.append(
                    Bucket(scales, slice(start, start + length), slice(done, done := done + length))
                )
        lengths = (sum(x.weights.stop - x.weights.start for x in own) for own in self.by_rank)
        self.borders = [0, *itertools.accumulate(lengths)]
        self.slice = slice(*self.borders[group.rank : group.rank + 2])
        first = self.slice.start
        self.own = [
            x._replace(gradients=slice(x.gradients.start - first, x.gradients.stop - first))
            for x in self.by_rank[group.rank]
        ]
        """This member's blocks. Their `gradients` count from the start of its slice."""
        self.publish = group.all_gather_slices(
            weights.flat, [[block.weights for block in own] for own in self.by_rank]
        )
        """Every member calls it when it has written the weights of its own blocks."""

    def zeros(self) -> Array:
        """As long as this member's slice, and aligned as that slice is."""
        skipped, dtype = self.slice.start % _LINE, self.weights.flat.dtype.name
        return aligned_zeros(skipped + self.slice.stop - self.slice.start, dtype)[skipped:]

    def joined(self, own: Array) -> Array:
        """All the members' slices, on member 0."""
        return np.concatenate(self.weights.group.gather_object(own) or [own[:0]])


def _stretches(
    trainable: Mapping[str, Scales], weights: Weights, by_tensor: bool
) -> list[tuple[Scales, slice]]:
    """Neighbouring tensors with equal scales, joined."""
    found: list[tuple[Scales, slice]] = []
    for path, scales in trainable.items():
        place = weights.places[path]
        is_apart = by_tensor and place.stop - place.start > _LARGEST_BLOCK
        if found and found[-1][0] == scales and found[-1][1].stop == place.start and not is_apart:
            place = slice(found.pop()[1].start, place.stop)
        found.append((scales, place))
    return found
