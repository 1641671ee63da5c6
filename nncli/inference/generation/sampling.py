"""This module draws a class from logits, with a temperature, top-k and top-p."""

import math
from dataclasses import dataclass

import numpy as np

from nncli.diagnostics import NncliError
from nncli.ir.types import Array

_BLOCK = 256  # classes; drawing a block first spares a running sum over all


@dataclass(frozen=True)
class Sampling:
    """`Sampling` holds the options for sampling. A temperature of 0 picks the likeliest class."""

    seed: int
    temperature: float
    top_k: int | None = None
    top_p: float = 1
    """A class is kept if the likelier ones hold less than this share of what top-k has left."""

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < math.inf:
            advice = "give 0 for the likeliest class, 1 for the model's own odds, or the like"
            raise NncliError(f"the temperature cannot be {self.temperature}", help=advice)
        if self.top_k is not None and self.top_k < 1:
            raise NncliError(f"top-k cannot be {self.top_k}", help="give 1 or more")
        if not 0 < self.top_p <= 1:
            raise NncliError(f"top-p cannot be {self.top_p}", help="give more than 0, and up to 1")

    def draw(self, logits: Array, *stream: int) -> Array:
        """Sample along the last axis by the Gumbel-max trick. Each `stream` has its own noise."""
        scores = logits.astype(np.float64)
        if self.top_k or self.top_p < 1:
            order = (-scores).argsort(-1, kind="stable")
            ranked = np.take_along_axis(scores, order, -1)
            ranked[..., self.top_k or len(order.T) :] = -np.inf
            if self.top_p < 1:
                totals = self._odds(ranked).cumsum(-1)
                ranked[..., 1:][totals[..., :-1] >= self.top_p * totals[..., -1:]] = -np.inf
            np.put_along_axis(scores, order, ranked, -1)
        noise = self._random(stream).gumbel(size=scores.shape)
        return np.asarray((scores + self.temperature * noise).argmax(-1))

    def draw_token(self, logits: Array, *stream: int) -> int:
        """Sample from one long vector, with no sorting and no noise for each class.

        For top-p, a draw that is too unlikely is repeated among the classes that are likelier.
        """
        if not self.temperature:
            return int(logits.argmax())
        if self.top_k and self.top_k < len(logits):
            best = np.flatnonzero(logits >= np.partition(logits, -self.top_k)[-self.top_k])
            return int(best[self.draw(logits[best], *stream)])
        odds, random = self._odds(logits), self._random(stream)
        most, starts = self.top_p * float(odds.sum()), np.arange(0, len(odds), _BLOCK)
        while True:
            start = starts[_drawn_index(np.add.reduceat(odds, starts), random)]
            token = int(start) + _drawn_index(odds[start : start + _BLOCK], random)
            if self.top_p == 1 or float((odds := odds * (odds > odds[token])).sum()) < most:
                return token

    def _odds(self, logits: Array) -> Array:
        """Return the probabilities along the last axis, as multiples of the greatest."""
        scale = 1 / min(max(self.temperature, 1e-30), 1e30)  # within the range of float32
        with np.errstate(all="ignore"):
            return np.asarray(np.exp((logits - logits.max(-1, keepdims=True)) * scale))

    def _random(self, stream: tuple[int, ...]) -> np.random.Generator:
        return np.random.default_rng([self.seed % 2**64, *stream])


def _drawn_index(odds: Array, random: np.random.Generator) -> int:
    totals = odds.cumsum(dtype=np.float64)
    return int(totals.searchsorted(random.random() * totals[-1], "right"))
