"""Sampling classes from logits, with a temperature and top-k."""

import math
from dataclasses import dataclass

import numpy as np

from nncli.diagnostics import NncliError
from nncli.ir.types import Array


@dataclass(frozen=True)
class Sampling:
    """`Sampling` holds the options for sampling. A temperature of 0 picks the likeliest class."""

    seed: int
    temperature: float
    top_k: int | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < math.inf:
            advice = "give 0 for the likeliest class, 1 for the model's own odds, or the like"
            raise NncliError(f"the temperature cannot be {self.temperature}", help=advice)
        if self.top_k is not None and self.top_k < 1:
            raise NncliError(f"top-k cannot be {self.top_k}", help="give 1 or more")

    def draw(self, logits: Array, *stream: int) -> Array:
        """Sample along the last axis by the Gumbel-max trick. Each `stream` has its own noise."""
        scores = logits.astype(np.float64)
        if self.top_k:
            rejected = (-scores).argsort(-1, kind="stable")[..., self.top_k :]
            np.put_along_axis(scores, rejected, -np.inf, -1)
        noise = np.random.default_rng([self.seed % 2**64, *stream]).gumbel(size=scores.shape)
        return np.asarray((scores + self.temperature * noise).argmax(-1))
