"""Testing whether a model can continue a prompt that is shorter than its window."""

from __future__ import annotations

import numpy as np

from nncli.data.rows import Rows
from nncli.engine.threads import thread_limit
from nncli.inference.generation.feedback import Feedback
from nncli.inference.saved_model import SavedModel
from nncli.ir import ops
from nncli.ir.types import Array
from nncli.runtime.runner import Feeds, Runner, chunk_rows, chunks
from nncli.sources.columns.column import FileRows, RowOrigin

_MOST_LENGTHS = 16


def is_causal(saved: SavedModel, feedback: Feedback, given: int) -> bool:
    """Tell whether the logits after `given` or more tokens ignore the rest of the window.

    It runs the model on random texts, and again with all their later tokens changed.
    """
    (track,) = feedback.read
    field = next(target for target in feedback.targets if track in target.tracks)
    target, depth = saved.model.objective.targets[field.name], feedback.depth
    start, classes = feedback.ahead - depth, target.spec.classes or 1
    lengths = np.linspace(given, depth - 1, _MOST_LENGTHS).round().astype(int)
    random, count = np.random.default_rng(0), len(lengths)
    texts = random.integers(classes, size=(count, depth))
    others = (texts + random.integers(1, max(classes, 2), texts.shape)) % classes
    changed = np.where(np.arange(depth) < lengths[:, None], texts, others)

    values = [ops.for_each_row(target.prediction)]
    feeds = Feeds(saved.runtime(values, 2 * count), chunk_rows(values, count))
    runner = Runner(values, feeds)

    def next_logits(tokens: Array) -> Array:
        arrays = {}
        for each in feedback.inputs:
            window = tokens[:, each.options.offset - start : each.options.end - start]
            arrays[each.name] = np.ascontiguousarray(
                window if each.options.window else window[:, 0]
            )
        rows = Rows(arrays, RowOrigin([FileRows("a random text", count)]), np.arange(count))
        found = []
        for indices, first in chunks(count, feeds.capacity):
            runner.run(rows, indices, first)
            places = start + lengths[indices] - field.options.offset
            found.append(runner.results[0][np.arange(len(indices)), places])
        return np.concatenate(found)

    with thread_limit():
        return np.allclose(next_logits(texts), next_logits(changed), 1e-5, 1e-5, equal_nan=True)
