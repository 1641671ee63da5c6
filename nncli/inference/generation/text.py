"""Continuing a prompt."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from nncli.data.encoders import CategoryEncoder
from nncli.data.encoders.labels import class_indices
from nncli.data.series.examples import Series
from nncli.diagnostics import NncliError, Report, suggest
from nncli.inference.generation.causality import is_causal
from nncli.inference.generation.feedback import Feedback
from nncli.inference.generation.rollout import roll_out
from nncli.inference.generation.sampling import Sampling
from nncli.inference.generation.timeline import Cells, GeneratedSeries
from nncli.inference.saved_model import SavedModel
from nncli.sources.columns.column import Column, FileRows, RowOrigin
from nncli.sources.source import Source
from nncli.wording import counted, quoted


class _Prompt(Source):
    def __init__(self, column: str, tokens: Sequence[str]) -> None:
        super().__init__("the prompt", [column])
        self._tokens = np.array(tokens, object)
        self.origin = RowOrigin([FileRows(self.name, len(self._tokens))])

    def _read(self, name: str) -> Column:
        return Cells(name, self.origin, self._tokens)


def continue_text(
    saved: SavedModel, prompt: str, steps: int, sampling: Sampling, report: Report
) -> Iterator[str]:
    """The pieces that follow `prompt`. Faults in it are raised at once, not by the iterator."""
    feedback = Feedback.of(saved)
    encoders = [x.encoder for x in feedback.inputs if isinstance(x.encoder, CategoryEncoder)]
    (track, column), *others = feedback.read.items()
    if others or not encoders or encoders[0].shape:
        names = quoted(list(feedback.read.values())[:5])
        raise NncliError(
            f"the model continues {names}, which is no single text to prompt",
            help="give the rows so far with `--data FILE`",
        )
    labels = encoders[0].classes[0]
    is_by_word = any(len(label) > 1 for label in labels)
    tokens = prompt.split() if is_by_word else list(prompt)
    for encoder in encoders:
        _check_known(tokens, encoder, is_by_word)

    tokens = tokens or [next(label for label in ("\n", " ", *labels) if label in labels)]
    _check_length(saved, feedback, len(tokens), "word" if is_by_word else "character")
    rows = np.arange(len(tokens))
    series = Series(rows, rows < 0, rows[:1])
    timeline = GeneratedSeries(feedback, _Prompt(column, tokens), series, steps)

    def pieces() -> Iterator[str]:
        is_parted = is_by_word and bool(prompt[-1:].strip())
        for new in roll_out(saved, timeline, sampling, report):
            yield " " * is_parted + new[track].item()
            is_parted = is_by_word

    return pieces()


def _check_length(saved: SavedModel, feedback: Feedback, given: int, unit: str) -> None:
    """Refuse a short prompt if the prediction would depend on what fills the window."""
    least, depth = feedback.least_rows, feedback.depth
    if given >= depth:
        return
    if not (least < depth and is_causal(saved, feedback, max(given, least))):
        least, reason = depth, "reads its whole window for each prediction"
    elif given < least:
        reason = "predicts nothing from fewer"
    else:
        return
    raise NncliError(
        f"the prompt is too short: the model needs {counted(least, unit)}, as it {reason}",
        help="give a longer `--prompt`, or train a causal model with a target of `offset: 1`",
    )


def _check_known(tokens: Sequence[str], encoder: CategoryEncoder, is_by_word: bool) -> None:
    unseen = np.flatnonzero(class_indices(tokens, encoder.labels) < 0)
    if len(unseen) and not encoder.unknown:
        token, unit = tokens[unseen[0]], "word" if is_by_word else "character"
        known = suggest(token, encoder.labels) if is_by_word else repr("".join(encoder.labels))
        raise NncliError(
            f"{unit} {unseen[0] + 1:,} of the prompt, {token!r}, was never seen in training",
            help=known if is_by_word else f"use only these: {known[:300]}",
        )
