"""This module gives a language model's text for each row of a table of prompts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nncli.data.dataset import Given, InMemory
from nncli.data.encoders import LanguageEncoder
from nncli.data.encoders.base import map_checked
from nncli.data.reader import DatasetReader
from nncli.data.rows import Rows
from nncli.data.text.chat import Messages, parse_messages
from nncli.diagnostics import NncliError, Report
from nncli.inference.generation.generated_text import GeneratedText
from nncli.inference.generation.generator import GenerationOptions, TextGenerator
from nncli.inference.generation.language import language_field
from nncli.inference.outputs import with_kept_columns
from nncli.inference.own_splits import joined_folds, read_own_split
from nncli.inference.saved_model import SavedModel
from nncli.sources.formats.passages import PassageColumn
from nncli.sources.source import Source
from nncli.storage.result_files import Columns


def only_writes_text(saved: SavedModel) -> bool:
    """Tell whether a language model's logits are the recipe's only output."""
    return list(saved.model.objective.outputs) == [language_field(saved)]


def answer_rows(
    generator: TextGenerator,
    data: Given | None,
    split: str | None,
    keep: Sequence[str],
    options: GenerationOptions,
    report: Report,
) -> Columns:
    """Return the text for each row of `data` or of a split, and why it has ended."""
    predictor = generator.predictor
    name = language_field(predictor.saved) or ""
    encoder = predictor.saved.encoders[name]
    assert isinstance(encoder, LanguageEncoder)
    columns = [encoder.columns[0], *keep]
    if data is None:
        parts = read_own_split(predictor, split, report, columns)[1]
    else:
        parts = [(predictor, _read(predictor.saved, data, columns, report))]
    results = []
    for own, rows in parts:
        numbers, first = np.unique(rows.source_rows, return_index=True)  # of a row's examples
        writer = generator if own is predictor else TextGenerator(own)
        seed, texts = options.sampling(own.saved.recipe.seed).seed, []
        for number, at in zip(numbers.tolist(), first.tolist(), strict=True):
            cell = str(rows.kept[columns[0]][at])
            try:
                prompt = _unanswered(cell) if encoder.form == "chat" else cell
                texts.append(writer.generate(prompt, replace(options, seed=seed + number), report))
            except NncliError as error:
                cause, where = error.diagnostics[0], rows.describe(at)
                raise NncliError(f"{where}: {cause.message}", help=cause.help) from None
        found: Columns = {} if data is not None else {"row": numbers}
        written = _written(name, texts, report)
        kept = {column: rows.kept[column][first] for column in keep}
        results.append(found | with_kept_columns(kept, found | written))
    return joined_folds(results)


def _read(saved: SavedModel, data: Given, columns: Sequence[str], report: Report) -> Rows:
    """Return rows that only keep `columns`, of which the first has the prompts."""
    reader = DatasetReader(saved.data, (), saved.recipe.dtype, predicting=True, report=report)
    if isinstance(data, InMemory):
        from nncli.sources.formats.memory import MemorySource  # Arrow is slow to import

        source: Source = MemorySource(data.data, columns[:1], saved.data)
    else:
        source = reader.open(data, None, columns[:1])
    found = dict(zip(columns, map_checked(source.column, columns), strict=True))
    if isinstance(prompts := found[columns[0]], PassageColumn) or prompts.width != 1:
        advice = f"give a table, such as a .csv or .jsonl file, with a column `{columns[0]}`"
        raise NncliError(f"{source.name} does not hold one prompt in each row", help=advice)
    kept = {name: column.raw_text() for name, column in found.items()}
    return Rows({}, source.origin, np.arange(len(source)), kept=kept)


def _unanswered(cell: str) -> Messages:
    """Return a cell's conversation, without the answer that it may end in."""
    messages = list(parse_messages(cell))
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
    return messages


def _written(name: str, texts: Sequence[GeneratedText], report: Report) -> Columns:
    """Run the model for each text, and warn of those that are cut off."""
    written = np.array(["".join(text) for text in texts], str)
    reasons = f"{name}_finish_reason"
    if count := sum(text.warning is not None for text in texts):
        report.warn(
            f"{count:,} of {len(texts):,} texts are cut off, as `{reasons}` shows",
            help="`nncli generate --data FILE --steps N` allows more, up to the model's limit",
        )
    return {name: written, reasons: np.array([text.finish_reason for text in texts], str)}
