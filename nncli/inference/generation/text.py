"""This module continues a prompt, one character or word at a time."""

from collections.abc import Iterator, Sequence

import numpy as np

from nncli.data.encoders import CategoryEncoder
from nncli.data.encoders.label_index import LabelIndex
from nncli.data.rows import Rows
from nncli.data.series.examples import Series
from nncli.diagnostics import NncliError, Report, suggest
from nncli.inference.generation.decoders import CachedDecoder, WindowDecoder
from nncli.inference.generation.decoding_graph import decoding_graph
from nncli.inference.generation.feedback import Feedback
from nncli.inference.generation.generated_series import GeneratedSeries, ParsedColumn
from nncli.inference.generation.generated_text import Tokens
from nncli.inference.generation.rollout import decode, rollout
from nncli.inference.generation.sampling import Sampling
from nncli.inference.predictor import Predictor
from nncli.ir import ops
from nncli.ir.types import Array
from nncli.model.feeds import FeedKind, fed_inputs
from nncli.sources.columns.column import Column, FileRows, RowOrigin
from nncli.sources.source import Source
from nncli.wording import counted, quoted

_LENGTHS_TESTED = 16


class _Prompt(Source):
    """A `_Prompt` is a source of one column, with a row for each token."""

    def __init__(self, column: str, tokens: Sequence[str]) -> None:
        super().__init__("the prompt", [column])
        self._tokens = np.array(tokens, object)
        self.origin = RowOrigin([FileRows(self.name, len(self._tokens))])

    def _read(self, name: str) -> Column:
        return ParsedColumn(name, self.origin, self._tokens)


def continue_text(
    predictor: Predictor, prompt: str, steps: int, sampling: Sampling, report: Report
) -> tuple[int, Tokens]:
    """Return the number of the prompt's tokens, and those after it. A bad prompt raises at once."""
    feedback = Feedback(predictor.saved)
    encoders = [x.encoder for x in feedback.inputs if isinstance(x.encoder, CategoryEncoder)]
    (key, column), *others = feedback.read_columns.items()
    if others or not encoders or encoders[0].shape:
        names = quoted(list(feedback.read_columns.values())[:5])
        raise NncliError(
            f"the model continues {names}, which is not a single text to prompt",
            help="give the rows so far with `--data FILE`",
        )
    labels = encoders[0].classes[0]
    is_by_word = any(len(label) > 1 for label in labels)
    tokens = prompt.split() if is_by_word else list(prompt)
    for encoder in encoders:
        _check_known(tokens, encoder, is_by_word)

    tokens = tokens or [next(label for label in ("\n", " ", *labels) if label in labels)]
    _check_length(predictor, feedback, len(tokens), "word" if is_by_word else "character")
    if _reads_one_window(predictor, feedback):
        new = _decoded_labels(predictor, feedback, tokens, steps, sampling)
    else:
        rows = np.arange(len(tokens))
        series = Series(rows, rows < 0, rows[:1])
        generated = GeneratedSeries(feedback, _Prompt(column, tokens), series, steps)
        new = (x.cells[key].item() for x in rollout(predictor, generated, sampling, report))

    def pieces() -> Tokens:
        separator = " " if is_by_word and prompt[-1:].strip() else ""
        for step, label in enumerate(new, 1):
            yield separator + label, "steps" if step == steps else None
            separator = " " if is_by_word else ""

    return len(tokens), pieces()


def _reads_one_window(predictor: Predictor, feedback: Feedback) -> bool:
    """Tell whether the model maps one window of classes to the logits of the same classes."""
    (field, *_), (target, *others) = feedback.inputs, feedback.targets
    logits = predictor.saved.model.objective.targets[target.name].prediction
    return (
        not others
        and list(fed_inputs([logits], FeedKind.FIELD)) == [field.name]
        and field.options.window == feedback.context_rows
        and isinstance(target.encoder, CategoryEncoder)
        and field.encoder.encodes_as(target.encoder)
    )


def _decoded_labels(
    predictor: Predictor, feedback: Feedback, tokens: Sequence[str], steps: int, sampling: Sampling
) -> Iterator[str]:
    """Yield the labels that `rollout` would, with a cache until the text outgrows the window."""
    saved, (field,), (target,) = predictor.saved, feedback.inputs, feedback.targets
    encoder = field.encoder
    assert isinstance(encoder, CategoryEncoder)
    logits, context = saved.model.objective.targets[target.name].prediction, feedback.context_rows
    (window,) = fed_inputs([logits], FeedKind.FIELD).values()
    shift = feedback.first_offset - context - target.options.offset
    numbers = {label: number for number, label in enumerate(encoder.classes[0])}
    found = LabelIndex(encoder.classes[0]).find(tokens[-context:])
    ids = np.where(found < 0, len(numbers), found).tolist()  # the unknown class is the last

    def drawn(next_logits: Array, step: int) -> str:
        label: str = decode(target, next_logits[None], sampling, step, 0).item()
        ids[:] = [*ids, numbers[label]][-context:]
        return label

    cached = 0
    is_aligned = shift == -1 and logits.shape[:-1] == window.shape
    if len(ids) < context and is_aligned and (graph := decoding_graph(logits, window)):
        cached = min(steps, context - len(ids) + 1)
        decoder = CachedDecoder(saved, graph, cached)
        yield from (drawn(decoder.logits(ids), step) for step in range(cached))
    if cached < steps:  # every position moves, so nothing can be kept
        seed = sampling.seed % 2**63
        whole = WindowDecoder(saved, logits, window, None, runs=steps, seed=seed, shift=shift)
        yield from (drawn(whole.logits(ids, step), step) for step in range(cached, steps))


def _check_length(predictor: Predictor, feedback: Feedback, given: int, unit: str) -> None:
    """Refuse a short prompt if the prediction would depend on what fills the window."""
    needed, depth = feedback.min_rows, feedback.context_rows
    if given >= depth:
        return
    if not (needed < depth and _is_causal(predictor, feedback, max(given, needed))):
        needed, reason = depth, "reads its whole window for each prediction"
    elif given < needed:
        reason = "predicts nothing from fewer"
    else:
        return
    raise NncliError(
        f"the prompt is too short: the model needs {counted(needed, unit)}, as it {reason}",
        help="give a longer `--prompt`, or train a causal model with a target of `offset: 1`",
    )


def _check_known(tokens: Sequence[str], encoder: CategoryEncoder, is_by_word: bool) -> None:
    """Refuse a token that training never saw, unless the field has a class for unknown ones."""
    unseen = np.flatnonzero(LabelIndex(encoder.labels).find(tokens) < 0)
    if len(unseen) and not encoder.unknown:
        token, unit = tokens[unseen[0]], "word" if is_by_word else "character"
        known = suggest(token, encoder.labels) if is_by_word else repr("".join(encoder.labels))
        raise NncliError(
            f"{unit} {unseen[0] + 1:,} of the prompt, {token!r}, was never seen in training",
            help=known if is_by_word else f"use only these: {known[:300]}",
        )


def _is_causal(predictor: Predictor, feedback: Feedback, given: int) -> bool:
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
