"""This module encodes a `tokens` target that has a `tokenizer`: the data of a language model.

Beside the ids, `FIELD.next` has the id that follows each, and `FIELD.known` marks those to score.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, Self

import numpy as np

from nncli.data.encoders.base import FieldData
from nncli.data.encoders.pretrained_tokens import MAX_DEFAULT_LENGTH, TokenizerEncoder, texts_of
from nncli.data.text import chat
from nncli.data.text.chat import Example, Messages
from nncli.data.text.documents import Documents, of_passages, of_texts
from nncli.data.text.tokenizer import TextStream, Tokenizer
from nncli.data.text.tokenizer_files import read_tokenizer
from nncli.data.transforms import CutField, EncodedField
from nncli.diagnostics import NncliError
from nncli.recipe.field_options import TokensOptions
from nncli.recipe.field_spec import FieldSpec, TokenizerSpec
from nncli.sources import large
from nncli.sources.chunks import Array
from nncli.sources.columns.column import Column
from nncli.sources.formats.passages import PassageColumn
from nncli.unknown import UNKNOWN
from nncli.wording import counted

Located = list[tuple[int, Example]]
"""Examples, each with its row of the source."""
_Runs = tuple[Array, Array, Array, Array, Array]
"""Each example's row, the ids of all, each one's start and length, and which ids are scored."""

_LENGTH_STEP = 16  # a default length is a multiple of this, which fills the kernels' vectors


@dataclass(frozen=True)
class LanguageEncoder(TokenizerEncoder):
    """A `LanguageEncoder` makes examples of documents, of prompts with answers, or of chats."""

    type_name = "language"

    form: Literal["document", "answer", "chat"]
    end_ids: tuple[int, ...]
    """The ids at which generation stops. The first ends each training text."""
    separator: str | None = None
    """What stands between a prompt and its answer, if the chat template does not lay them out."""

    def encode_prompt(self, prompt: str | Messages) -> list[int]:
        """Return the ids from which the model writes on, laid out as in training."""
        tokenizer = self.tokenizer
        if isinstance(prompt, str) and self.form == "document":
            return [*tokenizer.start_ids, *tokenizer.ids(prompt)] or [self.end_ids[0]]
        if isinstance(prompt, str) and self.separator is not None:
            own = tokenizer.ids(prompt + self.separator, splits_special=True)
            return [*tokenizer.start_ids, *own] or [self.end_ids[0]]
        messages = chat.exchange(prompt) if isinstance(prompt, str) else prompt
        return tokenizer.escaped_ids(chat.render(tokenizer, messages, prompts=True))

    def stream(self, prompt: Sequence[int]) -> TextStream:
        """Return a decoder for the ids that follow those of `prompt`."""
        return TextStream(self.tokenizer, prompt if self.form == "document" else ())

    @classmethod
    def declare(cls, name: str, options: TokensOptions, scalar_cells: bool) -> FieldSpec:
        return _spec(name, options.length or UNKNOWN, UNKNOWN)

    @classmethod
    def blank_rows(cls, column: Column) -> Array | None:
        if isinstance(column, PassageColumn) or column.width != 1:
            return None
        return large.take(column.labels.is_blank, column.labels.codes())

    @classmethod
    def fit(cls, options: TokensOptions, data: FieldData) -> Self:
        assert options.tokenizer
        encoder = cls._laid_out(read_tokenizer(options.tokenizer), options, data)
        return replace(encoder, length=options.length or encoder._default_length(data))

    def share_with(self, options: TokensOptions, data: FieldData) -> Self:
        encoder = self._laid_out(self.tokenizer, options, data)
        return replace(encoder, length=options.length or self.length)

    @classmethod
    def _laid_out(cls, tokenizer: Tokenizer, options: TokensOptions, data: FieldData) -> Self:
        """Return an encoder that lacks only its length."""
        separator, ends = options.separator, tokenizer.end_ids
        if options.answer and separator is None and tokenizer.chat_template is None:
            separator = "\n"
        if options.chat or (options.answer and separator is None):
            ends = tuple(dict.fromkeys([chat.turn_end(tokenizer), *ends]))
        if not ends:
            advice = "set `eos_token` in its tokenizer_config.json"
            raise NncliError(f"the tokenizer of `{data.name}` has no end token", help=advice)
        if options.chat:
            return cls(data.names, 0, tokenizer, "chat", ends)
        form: Literal["answer", "document"] = "answer" if options.answer else "document"
        return cls(data.names, 0, tokenizer, form, ends, separator)

    def _default_length(self, data: FieldData) -> int:
        """Return room for the longest example of any split. Only a document may be cut."""
        splits = data.all_splits or [data]
        if self.form == "document":
            sizes = [int(self._documents(x).sizes.max(initial=0)) - 1 for x in splits]
        else:
            found = [(x, *located) for x in splits for located in self._examples(x)]
            sizes = [example.spans[-1][1] - 1 for *_, example in found]
        length = -(-max([1, *sizes]) // _LENGTH_STEP) * _LENGTH_STEP
        limit = self.tokenizer.limit or length
        if self.form == "document":
            return min(length, limit, MAX_DEFAULT_LENGTH)
        if over := [each for each, size in zip(found, sizes, strict=True) if size > limit]:
            split, row, _ = over[0]
            raise NncliError(
                f"`{data.name}` has {counted(len(over), 'example')} longer than the model's "
                f"{limit:,} tokens, such as {split.column.origin.describe(row)}",
                help="shorten them, or set `length`, which leaves out the answers beyond it",
            )
        return min(length, limit)

    def transform(self, data: FieldData) -> dict[str, EncodedField]:
        cut = partial(self._cut, data)
        return {data.name: CutField([], (self.length,), "int64", False, cut)}

    def _cut(self, whole: FieldData, rows: Array) -> tuple[Array, dict[str, EncodedField]]:
        """Return the row of each example that `rows` give, and the examples' tensors."""
        data, name = replace(whole, rows=rows), whole.name
        runs = self._pieces(data) if self.form == "document" else self._answers(data)
        sources, ids, starts, lengths, is_scored = runs
        if not len(sources):
            message = f"`{name}` has no text to learn or score in {counted(len(rows), 'row')}"
            raise NncliError(message, help="check which column it reads")
        if data.predicting and not np.array_equal(sources, rows):
            raise NncliError(
                f"a prediction needs one example of `{name}` in each row, "
                "but some are blank or longer than its `length`",
                help="`nncli evaluate` scores such rows",
            )
        return sources, {
            name: self._padded(ids, starts, lengths, self.tokenizer.pad_id),
            f"{name}.next": self._padded(ids, starts + 1, lengths, self.tokenizer.pad_id),
            f"{name}.known": self._padded(is_scored, starts + 1, lengths, 0),
            f"{name}.length": self._lengths(lengths),
        }

    def _examples(self, data: FieldData) -> Located:
        """Return the prompts with their answers, or the chats, at their full length."""
        if isinstance(data.column, PassageColumn):
            message = f"a .txt file has no answers for `{data.name}`"
            raise NncliError(message, help="give a table, such as a .jsonl file")
        cells = [texts_of(column, data.rows) for column in data.columns]
        for column in data.columns:
            if cell := column.find_label(column.labels.is_blank, data.rows):
                raise cell.error("is blank", "fill it in, or set `data.blanks: drop`")
        found: Located = []
        for row, *texts in zip(data.rows.tolist(), *cells, strict=True):
            try:
                found += [(row, example) for example in self._answered(*texts)]
            except NncliError as error:
                (cause,), where = error.diagnostics, data.column.origin.describe(row)
                raise NncliError(f"{where}: {cause.message}", help=cause.help) from None
        return found

    def _answered(self, *cells: str) -> Iterator[Example]:
        """Yield the examples of a conversation, or of a prompt and its answer."""
        if self.separator is None:
            read = chat.parse_messages if self.form == "chat" else chat.exchange
            yield from chat.examples(self.tokenizer, read(*cells), self.end_ids)
            return
        prompt = self.encode_prompt(cells[0])
        ids = [*prompt, *self.tokenizer.ids(cells[1], splits_special=True), self.end_ids[0]]
        yield Example(ids, [(len(prompt), len(ids))])

    def _documents(self, data: FieldData) -> Documents:
        """Return each row's text with its end token. A .txt file ends only where the file does."""
        if isinstance(column := data.column, PassageColumn):
            bare = replace(self.tokenizer)  # what it has cached is no part of a key
            return of_passages(column.labels.texts, column.runs(data.rows), bare, self.end_ids[0])
        return of_texts(partial(texts_of, column), data.rows, self.tokenizer, self.end_ids[0])

    def _pieces(self, data: FieldData) -> _Runs:
        """Cut documents into consecutive pieces, so that each token is scored once."""
        rows, sizes, ids = self._documents(data)
        counts, ends = -(-(sizes - 1) // self.length), sizes.cumsum()
        starts = large.repeat(ends - sizes, counts) + large.ranks_within(counts) * self.length
        lengths = np.minimum(large.repeat(ends - 1, counts) - starts, self.length)
        return large.repeat(rows, counts), ids, starts, lengths, large.full(len(ids), True)

    def _answers(self, data: FieldData) -> _Runs:
        found = self._fitting(self._examples(data), data)
        sizes = np.array([len(example.ids) for _, example in found], int)
        ids = np.concatenate([np.arange(0), *(x.ids for _, x in found)], dtype=np.int32)
        starts, is_scored = sizes.cumsum() - sizes, np.zeros(len(ids), bool)
        for first, (_, example) in zip(starts.tolist(), found, strict=True):
            for start, stop in example.spans:
                is_scored[first + start : first + stop] = True
        return np.array([row for row, _ in found]), ids, starts, sizes - 1, is_scored

    def _fitting(self, examples: Located, data: FieldData) -> Located:
        """Keep the answers that fit whole. Part of one would teach the model not to stop."""
        kept: Located = []
        lost: list[int] = []
        for row, (ids, spans) in examples:
            if fitting := [span for span in spans if span[1] <= self.length + 1]:
                kept.append((row, Example(ids[: fitting[-1][1]], fitting)))
            lost += [row] * (len(spans) - len(fitting))
        if lost:
            total = sum(len(example.spans) for _, example in examples)
            message = (
                f"`{data.name}` leaves out {len(lost):,} of {total:,} answers, which end beyond "
                f"its {self.length:,} tokens, such as in {data.column.origin.describe(lost[0])}"
            )
            longest = max(example.spans[-1][1] for _, example in examples) - 1
            advice = f"`--set data.fields.{data.name}.length={longest}` keeps them all"
            if not kept:
                raise NncliError(message, help=advice)
            data.warn(message, advice)
        return kept

    def spec(self, name: str) -> FieldSpec:
        spec = _spec(name, self.length, self.tokenizer.size)
        return replace(spec, pad_id=self.tokenizer.pad_id)


def _spec(name: str, length: int, size: int) -> TokenizerSpec:
    parts = (FieldSpec(f"{name}.next", "category", (length,), size),)
    return TokenizerSpec(
        name, "category", (length,), size, padded=True, parts=parts, predicts_next=True
    )
