"""`BatchOrder` chooses the rows of each training step, as a shuffling batch sampler does."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from nncli.sources.chunks import Array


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
        self._order = np.arange(self.rows, dtype=np.int64)
        self._order.flags.writeable = False

    def indices(self, step: int) -> Array:
        """Return the rows of `step`, which counts from 0 over all epochs. Do not change them."""
        if self.last_batch != "wrap":
            epoch, number = divmod(step, self.steps_per_epoch)
            start = number * self.batch
            return self._permutation(epoch)[start : start + self.batch]
        epoch, start = divmod(step * self.batch, self.rows)
        end = start + self.batch
        if end <= self.rows:
            return self._permutation(epoch)[start:end]
        parts = [
            self._permutation(epoch + later)[max(start - passed, 0) : end - passed]
            for later, passed in enumerate(range(0, end, self.rows))
        ]
        return np.concatenate(parts)

    def _permutation(self, epoch: int) -> Array:
        """Return the order of one pass through all the rows."""
        if self.shuffle and epoch != self._epoch:
            self._order = np.random.default_rng([self.seed % 2**64, epoch]).permutation(self.rows)
            self._order.flags.writeable = False
            self._epoch = epoch
        return self._order
