"""Which rows each training step takes."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray


class BatchOrder:
    """A step's rows depend on its number alone, so a run can replay or resume anywhere.

    With `last_batch="drop"` and fewer rows than a batch, `steps_per_epoch` is 0.
    """

    def __init__(
        self,
        rows: int,
        batch: int,
        *,
        shuffle: bool,
        last_batch: Literal["keep", "drop", "wrap"],
        seed: int,
    ) -> None:
        self.rows = rows
        self.batch = batch
        self.steps_per_epoch = rows // batch if last_batch == "drop" else -(-rows // batch)
        self._shuffle = shuffle
        self._wraps = last_batch == "wrap"
        self._seed = seed % 2**64
        self._lap = -1
        self._order = np.arange(rows, dtype=np.int64)
        self._order.flags.writeable = False

    def indices(self, step: int) -> NDArray[np.int64]:
        """The rows of `step`, which counts from 0 over all epochs. The result is read-only."""
        if not self._wraps:
            epoch, place = divmod(step, self.steps_per_epoch)
            start = place * self.batch
            return self._order_of(epoch)[start : start + self.batch]
        lap, start = divmod(step * self.batch, self.rows)
        end = start + self.batch
        if end <= self.rows:
            return self._order_of(lap)[start:end]
        parts = [
            self._order_of(lap + later)[max(start - passed, 0) : end - passed]
            for later, passed in enumerate(range(0, end, self.rows))
        ]
        return np.concatenate(parts)

    def _order_of(self, lap: int) -> NDArray[np.int64]:
        """The order of one pass through all the rows."""
        if self._shuffle and lap != self._lap:
            self._order = np.random.default_rng([self._seed, lap]).permutation(self.rows)
            self._order.flags.writeable = False
            self._lap = lap
        return self._order
