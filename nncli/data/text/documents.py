"""This module tokenizes documents for a language model, a batch of text at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nncli.data.text.tokenizer import Tokenizer
from nncli.sources import large
from nncli.sources.chunks import Array
from nncli.sources.progress import advance

_BATCH = 256  # passages, or rows
_CONTEXT = 2  # passages


class Documents(NamedTuple):
    """`Documents` holds the ids of texts one after another, with each one's row and size."""

    rows: Array
    sizes: Array
    ids: Array


def of_texts(
    read: Callable[[Array], list[str]], rows: Array, tokenizer: Tokenizer, end: int
) -> Documents:
    """Tokenize the text that `read` gives for each row. Blank ones are left out."""
    spools = large.Spool(), large.Spool(), large.Spool()
    for batch in large.blocks(rows, 16 * _BATCH):
        texts = read(batch)
        encodings = tokenizer.encodings([x for x in texts if x.strip()], adds_special=False)
        ids = [np.array([*tokenizer.start_ids, *each.ids, end], np.int32) for each in encodings]
        filled = batch[np.array([bool(text.strip()) for text in texts], bool)]
        found = filled, np.array(list(map(len, ids)), int), np.concatenate([_ids(()), *ids])
        for spool, part in zip(spools, found, strict=True):
            spool.append(part)
    return Documents(*(spool.array() for spool in spools))


@large.cached
def of_passages(
    passages: Sequence[str], runs: Sequence[tuple[int, int, bool]], tokenizer: Tokenizer, end: int
) -> Documents:
    """Tokenize each run of passages as one text. A run has a start, a stop, and whether it ends."""
    ids, rows, sizes = large.Spool(), [], []
    ids.append(_ids(()))
    for start, stop, is_ended in runs:
        if any(passages[at].strip() for at in range(start, stop)):
            before = ids.rows
            ids.append(_ids(tokenizer.start_ids))
            for part in _running_ids(passages, start, stop, tokenizer):
                ids.append(_ids(part))
            ids.append(_ids([end] * is_ended))
            if ids.rows > before:
                rows.append(start)
                sizes.append(ids.rows - before)
    return Documents(np.array(rows, int), np.array(sizes, int), ids.array())


def _running_ids(
    passages: Sequence[str], start: int, stop: int, tokenizer: Tokenizer
) -> Iterator[list[int]]:
    """Yield in parts the ids that the joined passages have as a whole.

    A part ends only where the text that follows leaves its last tokens as they are. It is read
    after the passages before it, as a tokenizer may treat the start of a text differently.
    """

    def ids(first: int, last: int) -> list[int]:
        return tokenizer.ids("".join(passages[at] for at in range(first, min(last, stop))))

    def is_border(at: int) -> bool:
        before = ids(at - _CONTEXT, at)
        return ids(at - _CONTEXT, at + _CONTEXT)[: len(before)] == before

    first = start
    while first < stop:
        last = next(filter(is_border, range(first + _BATCH, stop)), stop)
        context = max(start, first - _CONTEXT)
        yield ids(context, last)[len(ids(context, first)) if first > start else 0 :]
        if (first := last) < stop and getattr(passages, "is_large", False):
            advance((first - start) / (stop - start))


def _ids(ids: Iterable[int]) -> Array:
    return np.array(ids, np.int32)
