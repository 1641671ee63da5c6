"""This module defines the primitives of a key-value cache, for graphs whose rows are new tokens.

A cache is `[positions, G, D]`, and all rows share it. Each row has the shape of one position, and
the rows' positions are consecutive.
"""

from __future__ import annotations

import numpy as np

from nncli.ir.graph import Primitive
from nncli.ir.types import Array, Type


class CacheUpdate(Primitive, name="cacheupdate"):
    """A `CacheUpdate` is a cache with each row's entry at the row's position.

    It works in place where its result overwrites the cache.
    """

    def infer(self, cache: Type, entries: Type, position: Type) -> Type:
        return cache

    def compute(self, out: Array, cache: Array, entries: Array, position: Array) -> None:
        if not np.may_share_memory(out, cache):
            np.copyto(out, cache)
        out[0, position] = entries[:, 0]


class CachedAttention(Primitive, name="cachedattention"):
    """A `CachedAttention` attends from each row's query to the caches, up to the row's position."""

    def infer(self, queries: Type, keys: Type, values: Type, position: Type) -> Type:
        return queries.resized(-1, values.shape[-1])

    def compute(self, out: Array, q: Array, k: Array, v: Array, position: Array) -> None:
        end, groups, width = position[-1] + 1, k.shape[-2], q.shape[-1]
        queries = q.reshape(len(q), groups, -1, width).transpose(1, 2, 0, 3)
        keys, values = (x[0, :end].swapaxes(0, 1)[:, None] for x in (k, v))
        scores = queries @ keys.mT * width**-0.5
        scores = np.where(np.arange(end) <= position[:, None], scores, -np.inf)
        powers = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = powers @ values / powers.sum(-1, keepdims=True)
        out[...] = mixed.transpose(2, 0, 1, 3).reshape(out.shape)
