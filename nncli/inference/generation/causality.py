"""A test of whether a model is causal, and so can continue a prompt shorter than its window."""

import numpy as np

from nncli.data.rows import Rows
from nncli.inference.generation.feedback import Feedback
from nncli.inference.predictor import Predictor
from nncli.ir import ops
from nncli.ir.types import Array
from nncli.sources.columns.column import FileRows, RowOrigin

_LENGTHS_TESTED = 16


def is_causal(predictor: Predictor, feedback: Feedback, given: int) -> bool:
    """Tell whether the logits after `given` or more tokens ignore the rest of the window.

    The model runs on random texts, and again with all their later tokens changed.
    """
    (key,) = feedback.read_columns
    field = next(target for target in feedback.targets if key in target.column_names)
    target, context = predictor.saved.model.objective.targets[field.name], feedback.context_rows
    start, classes = feedback.first_offset - context, target.spec.classes or 1
    lengths = np.linspace(given, context - 1, _LENGTHS_TESTED).round().astype(int)
    random, count = np.random.default_rng(0), len(lengths)
    texts = random.integers(classes, size=(count, context))
    others = (texts + random.integers(1, max(classes, 2), texts.shape)) % classes
    changed = np.where(np.arange(context) < lengths[:, None], texts, others)

    values = (ops.for_each_row(target.prediction),)

    def next_logits(tokens: Array) -> Array:
        arrays = {}
        for each in feedback.inputs:
            window = tokens[:, each.options.offset - start : each.options.end - start]
            arrays[each.name] = (window if each.options.window else window[:, 0]).copy()
        rows = Rows(arrays, RowOrigin([FileRows("a random text", count)]), np.arange(count))
        (logits,) = predictor.compute(values, rows, calls=2)
        return np.asarray(logits[np.arange(count), start + lengths - field.options.offset])

    return np.allclose(next_logits(texts), next_logits(changed), 1e-5, 1e-5, equal_nan=True)
