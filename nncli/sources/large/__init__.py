"""This package keeps arrays that are too large for memory in files, and works on them in blocks.

The functions here return a NumPy array while the result is small, and else a `LargeArray`, which
answers NumPy's own operators and functions with the same values. So one piece of code serves every
size, provided that it makes arrays of all rows with `arange`, `full`, `repeat` or `collected`,
looks them up in a small table with `take`, and does not pass them to `np.asarray`.
"""

from nncli.sources.large import functions, sorting  # noqa: F401 (they fill the registry)
from nncli.sources.large.array import (
    Spool,
    arange,
    as_range,
    block_slices,
    blocks,
    collected,
    full,
    is_large,
    is_long,
    loaded,
    on_disk,
    rowwise,
    take,
    windows,
)
from nncli.sources.large.cache import cached, cached_for_files
from nncli.sources.large.functions import all_but, ranks_within, repeat

__all__ = [
    "Spool",
    "all_but",
    "arange",
    "as_range",
    "block_slices",
    "blocks",
    "cached",
    "cached_for_files",
    "collected",
    "full",
    "is_large",
    "is_long",
    "loaded",
    "on_disk",
    "ranks_within",
    "repeat",
    "rowwise",
    "take",
    "windows",
]
