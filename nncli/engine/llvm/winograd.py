"""This module has the kernel for all the transforms of Winograd's convolution.

Each axis lists its strides for the target, and then for the source.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from nncli.engine.llvm.control_flow import Dim, advanced, if_then, loop_range, vector_range
from nncli.engine.llvm.memory import Index, MemRef, Variable
from nncli.engine.llvm.vector import Vector, cast, multiply_add

_AHEAD = 128  # elements; the processor does not foresee so many streams


class Edge(NamedTuple):
    """An `Edge` says that the tiles along an axis start at `first`, and overhang its `size`."""

    first: int
    step: int
    size: int


def transform_tiles(
    target: MemRef,
    source: MemRef,
    matrix: Sequence[Sequence[float]],
    axes: Sequence[Dim],
    edges: Sequence[Sequence[Edge]],
    first: Index,
    count: Index,
) -> None:
    """Compute `matrix @ tile @ matrix.T` in each channel of `count` tiles, from the `first`.

    The `axes` are the rows, the tiles down and across, a tile's height and width, and the channels.
    An array that is an image has two `edges`, beyond which it reads as 0 and is not written.
    """
    rows, down, across, height, width, channels = axes
    reads, writes = range(len(matrix[0])), range(len(matrix))

    def element(array: int, i: int, j: int) -> Iterator[MemRef]:
        """Yield an element of the current tile, in a block that runs only if it is in the array."""
        places = zip(edges[array], (down, across), (y, x), (i, j), strict=False)
        checks = [each for place in places for each in _checks(*place)]
        for _ in if_then(functools.reduce(operator.and_, checks)) if checks else [None]:
            yield arrays[array] + (i * height.strides[array] + j * width.strides[array])

    for tile in loop_range(first + count, first):
        line = cast(tile, "int64") // across.extent
        row = line // down.extent
        y, x = line - row * down.extent, tile - line * across.extent
        arrays = advanced(advanced(advanced([target, source], rows, row), down, y), across, x)
        for span in vector_range(channels.extent):
            zero = cast(0, target.dtype).resized(span.count)
            columns = []
            for j in reads:
                column = [Variable(zero) for _ in reads]
                for i in reads:
                    for found in element(1, i, j):
                        column[i].value = found[span * channels.strides[1]]
                        found.prefetch(span.start + _AHEAD, 1)
                columns.append([_dot(each, [v.value for v in column]) for each in matrix])
            for i, j in product(writes, writes):
                result = _dot(matrix[j], [column[i] for column in columns])
                for found in element(0, i, j):
                    found[span * channels.strides[0]] = result
                    found.prefetch(span.start + _AHEAD, 1)


def _checks(edge: Edge, tiles: Dim, tile: Index, offset: int) -> Iterator[Vector]:
    """Yield the tests of whether an element is in the image, except those that all tiles pass."""
    start = edge.first + offset
    if start < 0:
        yield cast(tile * edge.step + start, "int64") >= 0
    if start + (tiles.extent - 1) * edge.step >= edge.size:
        yield cast(tile * edge.step + start, "int64") < edge.size


def _dot(factors: Sequence[float], vectors: Sequence[Vector]) -> Vector:
    """Return a sum of multiples of the vectors, without multiplying by 0 or 1."""
    terms = sorted((x for x in zip(factors, vectors, strict=True) if x[0]), key=lambda x: x[0] != 1)
    (factor, total), *others = terms
    total = total if factor == 1 else total * factor
    for factor, vector in others:
        total = total + vector if factor == 1 else multiply_add(vector, factor, total)
    return total
