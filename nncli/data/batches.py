"""`BatchOrder` chooses the rows of each training step, as a shuffling batch sampler does."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from nncli.data.splits.hashing import mix
from nncli.sources import large
from nncli.sources.chunks import Array

MOST_SHUFFLED = 1 << 27
"""More rows than this get a keyed permutation, which takes no memory, in place of a shuffle."""
_ROUNDS = 6


@dataclass
class BatchOrder:
    """A step's rows depend on its number alone, so a run can replay or resume anywhere.

    `last_batch` keeps or drops the short batch that ends an epoch, or fills it from the next pass
    through the rows. With "drop" and fewer rows than a batch, `steps_per_epoch` is 0.
    """

    rows: int
    batch: int
    shuffle: bool
    last_batch: Literal["keep", "drop", "wrap"]
    seed: int

    def __post_init__(self) -> None:
        full, rest = divmod(self.rows, self.batch)
        self.steps_per_epoch = full + 1 if rest and self.last_batch != "drop" else full
        self._epoch = -1
        self._order = _read_only(large.arange(self.rows))

    def indices(self, step: int) -> Array:
        """Return the rows of `step`, which counts from 0 over all epochs. Do not change them."""
        if self.last_batch != "wrap":
            epoch, number = divmod(step, self.steps_per_epoch)
            start = number * self.batch
            return self._rows(epoch, start, start + self.batch)
        epoch, start = divmod(step * self.batch, self.rows)
        end = start + self.batch
        if end <= self.rows:
            return self._rows(epoch, start, end)
        parts = [
            self._rows(epoch + later, max(start - passed, 0), end - passed)
            for later, passed in enumerate(range(0, end, self.rows))
        ]
        return np.concatenate(parts)

    def _rows(self, epoch: int, start: int, stop: int) -> Array:
        """Return a stretch of one pass through all the rows."""
        if self.shuffle and epoch != self._epoch:
            generator = np.random.default_rng([self.seed % 2**64, epoch])
            self._order, self._epoch = _read_only(permutation(generator, self.rows)), epoch
        return large.loaded(self._order, slice(start, stop))


def _read_only(order: Array) -> Array:
    if not large.is_large(order):
        order.flags.writeable = False
    return order


def permutation(generator: np.random.Generator, count: int) -> Array:
    """Do as `generator.permutation` for up to `MOST_SHUFFLED` rows. A long one is on disk."""
    if count > MOST_SHUFFLED:
        keys = generator.bit_generator.random_raw(_ROUNDS)
        return large.rowwise(partial(_permuted, keys, count), large.arange(count))
    if not large.is_long(count):
        return generator.permutation(count)
    generator.shuffle(order := np.arange(count, dtype=np.int32))
    return large.collected(block.astype(np.int64) for block in large.blocks(order))


def _permuted(keys: Array, count: int, indices: Array) -> Array:
    """Map the numbers below `count` onto themselves by a Feistel network, with cycle walking."""
    half = ((count - 1).bit_length() + 1) // 2
    values, pending = indices.astype(np.uint64), np.arange(len(indices))
    while len(pending):
        left, right = values[pending] >> half, values[pending] & (1 << half) - 1
        for key in keys:
            left, right = right, left ^ mix(right + key) >> 64 - half
        values[pending] = left << half | right
        pending = pending[values[pending] >= count]
    return values.astype(np.int64)
