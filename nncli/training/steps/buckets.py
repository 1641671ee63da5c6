"""This module splits the trainable elements into buckets, and assigns each bucket to a rank.

A kernel's rounding depends on where its arrays begin and end. The borders of buckets therefore
depend only on the number of shards, and the number of ranks only decides who updates which.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from nncli.engine.arena import aligned_zeros
from nncli.ir.types import Array, Shape
from nncli.runtime.weights import Weights
from nncli.training.updates import Scales

LARGEST_BUCKET = 1 << 15  # elements; NumPy's passes over one bucket stay in the cache
_CACHE_LINE = 16  # elements; no two ranks write to one cache line


class Bucket(NamedTuple):
    """A `Bucket` is a run of elements with equal scales, in the flat weights and gradients."""

    scales: Scales
    weights: slice
    gradients: slice
    matrix: Shape = ()
    """The rows and columns, if it is a whole matrix that Muon updates."""

    @property
    def size(self) -> int:
        return int(self.weights.stop - self.weights.start)


class ParameterBuckets:
    """`ParameterBuckets` gives each rank one contiguous slice of the flat gradient, in buckets.

    With `by_tensor`, each large tensor is one bucket, for kernels that several threads share. A
    thread then updates the part of a matrix that it has just multiplied. Each of `matrices` is a
    bucket of its own, since Muon needs all of it.
    """

    def __init__(
        self,
        trainable: Mapping[str, Scales],
        weights: Weights,
        shards: int,
        by_tensor: bool,
        matrices: Collection[str],
    ) -> None:
        self.weights, group = weights, weights.group
        self.size = sum(weights.tensors[path].size for path in trainable)
        """The number of elements in the flat gradient."""
        count = shards * -(-self.size // (shards * LARGEST_BUCKET))  # as many for every shard
        lines = -(-self.size // (count * _CACHE_LINE)) if count else 1
        longest = max(_CACHE_LINE * lines, self.size if by_tensor else 0)
        self.by_rank: list[list[Bucket]] = [[] for _ in range(group.size)]
        offset = 0
        for scales, span, matrix in _merged_spans(trainable, weights, by_tensor, matrices):
            length = math.prod(matrix) if matrix else longest
            for start in range(span.start, span.stop, length):
                size = min(length, span.stop - start)
                spans = slice(start, start + size), slice(offset, offset + size)
                bucket = Bucket(scales, *spans, matrix)
                self.by_rank[(offset + size // 2) * group.size // self.size].append(bucket)
                offset += size
        lengths = (sum(bucket.size for bucket in own) for own in self.by_rank)
        self.borders = list(itertools.accumulate(lengths, initial=0))
        self.slice = slice(*self.borders[group.rank : group.rank + 2])
        """This rank's slice of the flat gradient."""
        first = self.slice.start
        self.own = [
            x._replace(gradients=slice(x.gradients.start - first, x.gradients.stop - first))
            for x in self.by_rank[group.rank]
        ]
        """This rank's buckets, whose `gradients` count from the start of its slice."""
        self.all_gather_weights = group.all_gather_slices(
            weights.flat, [[bucket.weights for bucket in own] for own in self.by_rank]
        )
        """The function that every rank calls once it has updated its own buckets."""
        self.foreign_bytes = (self.size - (self.slice.stop - first)) * weights.flat.itemsize
        """The size of the weights that the other ranks update."""

    def zeros(self) -> Array:
        """Return zeros with the length and the alignment of this rank's slice."""
        skipped, length = self.slice.start % _CACHE_LINE, self.slice.stop - self.slice.start
        return aligned_zeros(skipped + length, self.weights.dtype)[skipped:]

    def gather(self, own: Array) -> Array:
        """Concatenate all ranks' slices on rank 0. Other ranks get an empty array."""
        return np.concatenate(self.weights.group.gather_object(own) or [own[:0]])


def pieces(arrays: Iterable[Array]) -> Iterator[Array]:
    """Cut flat arrays into views, so that NumPy's temporary arrays stay small."""
    for array in arrays:
        for start in range(0, len(array), LARGEST_BUCKET):
            yield array[start : start + LARGEST_BUCKET]


def _merged_spans(
    trainable: Mapping[str, Scales], weights: Weights, by_tensor: bool, matrices: Collection[str]
) -> list[tuple[Scales, slice, Shape]]:
    """Return the tensors' spans in the flat weights, merging neighbours with equal scales."""
    found: list[tuple[Scales, slice, Shape]] = []
    for path, scales in trainable.items():
        span, shape = weights.layout.slices[path], weights.tensors[path].value.shape
        matrix = (shape[0], math.prod(shape[1:])) if path in matrices else ()
        is_apart = matrix or (by_tensor and span.stop - span.start > LARGEST_BUCKET)
        follows = found and found[-1][1].stop == span.start and not found[-1][2]
        if follows and found[-1][0] == scales and not is_apart:
            span = slice(found.pop()[1].start, span.stop)
        found.append((scales, span, matrix))
    return found
