"""This module chooses what a pretrained model reads of the data, and what it learns to give."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from nncli.diagnostics import NncliError
from nncli.drafting.base_model import BaseModelInfo
from nncli.drafting.profile import InitOptions, check_enough_rows
from nncli.drafting.subjects import subject_columns
from nncli.drafting.target import TargetColumn, profile_target
from nncli.sources.columns.column import Column
from nncli.sources.columns.image_column import SUFFIXES, ImageColumn
from nncli.sources.formats.characters import CharacterSource
from nncli.sources.formats.folder import FolderSource
from nncli.sources.source import Source
from nncli.wording import quoted

Form = Literal["texts", "pictures", "answer", "chat", "document"]
"""The first two predict a target. The others are the data of a language model."""

_SAMPLE_ROWS = 2000
_TEXT_WORDS = 3
_ROWS_PER_TEXT = 10  # texts that repeat more often are labels
_MOST_NAMES = 8
_MESSAGES = re.compile(r"(?s)\[\s*\{.*\b(role|from)\W{3,5}(user|human|assistant|gpt)\b")
_UNSPACED_WORD = re.compile(r"[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]{1,2}")
"""About a word of a script without spaces: Thai to Burmese, Khmer, Japanese or Chinese."""
_FOR_TEXTS = "try `--model hf://sentence-transformers/all-MiniLM-L6-v2`"
_FOR_PICTURES = "try `--model hf://facebook/dinov2-small`"
_FOR_WRITING = "try `--model hf://HuggingFaceTB/SmolLM2-135M-Instruct`"


@dataclass(frozen=True)
class TuningProfile:
    """A `TuningProfile` holds all that a draft says about the data for a pretrained model."""

    base: BaseModelInfo
    form: Form
    columns: list[str]
    """What the model reads: a text or a pair, a picture, a prompt and its answer, or a chat."""
    rows: int = 0
    blanks: int = 0
    """The number of further rows, which lack a target, a picture or a language model's text."""
    left_out: list[str] = field(default_factory=list)
    target: TargetColumn | None = None
    group: str | None = None
    """The column that marks subjects."""
    groups: int = 0
    notes: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        if self.target:
            return f"{self.target.task.capitalize()} of `{self.target.name}` from {self._inputs}"
        return f"LoRA on {self._inputs}"

    @property
    def _inputs(self) -> str:
        if self.form == "answer":
            return "the prompts in `{}` and their answers in `{}`".format(*self.columns)
        what = {"chat": "conversations", "document": "texts"}.get(self.form, self.form)
        return f"the {what} in {quoted(self.columns)}" if self.columns else "running text"

    @property
    def omission(self) -> str:
        """A sentence that names the columns that the model does not read."""
        names, more = self.left_out[:_MOST_NAMES], len(self.left_out) - _MOST_NAMES
        return f"Left out: {', '.join(names)}{f' and {more:,} more' if more > 0 else ''}."

    def summary(self) -> Iterator[str]:
        """Yield lines for the user: the task, the columns that it leaves out, and the plan."""
        sizes = [f"{self.rows:,} rows"] if self.rows else []
        if (target := self.target) and target.has_classes:
            sizes.append(target.classes)
        yield f"{self.title} ({', '.join(sizes)})." if sizes else f"{self.title}."
        if target and target.is_guess:
            other = "regression" if target.has_classes else "classification"
            yield f"For {other}, add `--task {other}`."
        if self.left_out:
            yield self.omission
        yield from self.notes


class _Cells(NamedTuple):
    """`_Cells` says what a sample of one column holds."""

    name: str
    kind: Literal["pictures", "chats", "texts", "labels", "other"]
    words: float = 0


def _examined(column: Column) -> _Cells:
    if isinstance(column, ImageColumn) or len(column.row_shape) > 1:
        return _Cells(column.name, "pictures")
    count = column.origin.count
    rows = np.arange(0, count, -(-count // _SAMPLE_ROWS))
    if column.row_shape or column.feature_kind(rows) != "text":
        return _Cells(column.name, "other")
    if not (texts := [text for text in map(str.strip, column.texts(rows)) if text]):
        return _Cells(column.name, "other")
    if sum(text.lower().endswith(SUFFIXES) for text in texts) > len(texts) / 2:
        return _Cells(column.name, "pictures")
    if _MESSAGES.match(texts[0]):  # those in another layout are then an error, and not prose
        return _Cells(column.name, "chats")
    words = sum(len(_UNSPACED_WORD.sub(" word ", text).split()) for text in texts)
    is_prose = words >= _TEXT_WORDS * len(texts) and len(set(texts)) * _ROWS_PER_TEXT > len(texts)
    return _Cells(column.name, "texts" if is_prose else "labels", words / len(rows))


def _running_text_profile(name: str, base: BaseModelInfo, options: InitOptions) -> TuningProfile:
    """Return the profile of a .txt file."""
    if not base.writes_text:
        raise base.unsuited(f"{name} is running text, for a language model", _FOR_WRITING)
    if options.target or options.task or options.exclude:
        advice = "leave out `--target`, `--task` and `--exclude`"
        raise NncliError(f"{name} is running text, and has no columns", help=advice)
    return TuningProfile(base, "document", [])


def profile_for_model(source: Source, base: BaseModelInfo, options: InitOptions) -> TuningProfile:
    """Choose the task and its columns, or raise an error if the model does not suit the data."""
    wanted = options.target
    if isinstance(source, CharacterSource):
        return _running_text_profile(source.name, base, options)
    if isinstance(source, FolderSource):
        if not base.takes_pictures:
            raise base.unsuited(f"{source.name} holds pictures", _FOR_PICTURES)
        if "label" not in source.names:
            advice = "put each class's pictures in a folder of its own"
            raise NncliError(f"the pictures in {source.name} have no classes", help=advice)
        names, wanted = ["image", "label"], wanted or "label"
    else:
        names = source.data_names()
    target = _examined(source.column(wanted)) if wanted else None
    skipped = {source.column(name).name for name in filter(None, [wanted, *options.exclude])}
    inputs = [_examined(source.column(name)) for name in names if name not in skipped]

    is_text = target is None or target.kind in ("chats", "texts", "labels")
    if base.writes_text and is_text and not options.task:
        profile = _language_profile(source, base, inputs, target)
    elif target is None:
        raise base.unsuited("there is no `--target` to predict", "name its column")
    elif (
        target.kind in ("chats", "texts") and not options.task and not _has_classes(source, wanted)
    ):
        raise base.unsuited(
            f"`{target.name}` holds free text, which only a language model writes",
            f"{_FOR_WRITING}, or name another `--target`",
        )
    else:
        profile = _predictor_profile(source, base, inputs, options, target.name)
    used = {*profile.columns, profile.group, target and target.name}
    return replace(profile, left_out=[name for name in names if name not in used])


def _has_classes(source: Source, name: str) -> bool:
    return len(source.column(name).labels.texts) <= len(source) / 2


def _text_columns(
    source: Source, base: BaseModelInfo, inputs: list[_Cells], most: int
) -> list[str]:
    """Return up to `most` columns of text, the wordiest, in the table's order."""
    found = [x for x in inputs if x.kind == "texts"]
    if not found:  # short texts will do, though an identifier beside other columns will not
        found = [x for x in inputs if x.kind == "labels" and (x.words > 1 or len(inputs) == 1)]
        most = 1
    if not found:
        has_pictures = any(x.kind == "pictures" for x in inputs)
        advice = _FOR_PICTURES if has_pictures else "for numbers and labels, leave out `--model`"
        raise base.unsuited(f"{source.name} has no column of texts to read", advice)
    wordiest = sorted(found, key=lambda x: -x.words)[:most]
    return [x.name for x in found if x in wordiest]


def _language_profile(
    source: Source, base: BaseModelInfo, inputs: list[_Cells], target: _Cells | None
) -> TuningProfile:
    form: Form
    notes: tuple[str, ...] = ()
    if chats := [x.name for x in ([target] if target else inputs) if x.kind == "chats"]:
        form, columns = "chat", chats[:1]
    elif target and any(x.kind != "other" for x in inputs):
        form, columns = "answer", [*_text_columns(source, base, inputs, 1), target.name]
        if _has_classes(source, target.name):
            notes = ("For a classifier in place of written answers, add `--task classification`.",)
    else:
        form, columns = "document", _text_columns(source, base, [target] if target else inputs, 2)
        if len(columns) > 1:
            advice = "name the answers with `--target`, or leave one out with `--exclude`"
            raise NncliError(f"{source.name} has texts in both {quoted(columns)}", help=advice)
    labels = [source.column(name).labels for name in columns]
    blanks = int(np.any([x.is_blank[x.codes()].ravel() for x in labels], axis=0).sum())
    check_enough_rows(source, columns[-1], len(source) - blanks)
    return TuningProfile(base, form, columns, len(source) - blanks, blanks, notes=notes)


def _predictor_profile(
    source: Source, base: BaseModelInfo, inputs: list[_Cells], options: InitOptions, name: str
) -> TuningProfile:
    target = profile_target(source.column(name), np.arange(len(source)), options.task)
    rows = target.rows
    if not base.takes_pictures:
        columns = _text_columns(source, base, inputs, 2)
    elif columns := [x.name for x in inputs if x.kind == "pictures"][:1]:
        if files := ImageColumn.of(source.column(columns[0])):
            rows = rows[~files.missing()[rows]]
    else:
        has_texts = any(x.kind == "texts" for x in inputs)
        advice = _FOR_TEXTS if has_texts else "give a folder of them, or a column of paths"
        raise base.unsuited(f"{source.name} has no column of pictures", advice)
    check_enough_rows(source, name, len(rows))
    form: Form = "pictures" if base.takes_pictures else "texts"
    profile = TuningProfile(base, form, columns, len(rows), len(source) - len(rows), target=target)

    others = [x.name for x in inputs if x.kind in ("labels", "other")] + [*options.exclude]
    if not (subjects := subject_columns(list(map(source.column, others)), target)):
        return profile
    group = subjects[0].name
    note = f"`{group}` marks subjects, so `group` keeps each in one split."
    count = len(source.column(group).labels.seen(rows))
    return replace(profile, group=group, groups=count, notes=(note,))
