"""This module declares the options of each type of field. `FIELD_TYPES` lists the types."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection
from typing import Annotated, ClassVar, Literal, Self

from pydantic import model_validator

from nncli.diagnostics import Span
from nncli.recipe.options import (
    Bool,
    Count,
    ModelSource,
    Natural,
    Number,
    OneOrMany,
    OptionError,
    Options,
    Positive,
    Tagged,
    Text,
)

ClassCount = Annotated[int, Number(whole=True, at_least=1, at_most=10_000_000)]
Side = Annotated[int, Number(whole=True, at_least=1, at_most=16_384)]
RowCount = Annotated[int, Number(whole=True, at_least=1, at_most=10_000_000)]
MaskValue = int | str
"""What a mask holds for a class: an id, or a colour as `#rrggbb`."""


def trimmed(label: str) -> str:
    """Strip a label's outer spaces. A lone space or newline stays: it is a label in a .txt."""
    return label if len(label) == 1 else label.strip()


class FieldOptions(Options):
    """How columns become a tensor."""

    conflicts: ClassVar[tuple[tuple[str, str], ...]] = ()
    """The pairs of options that can't go together. `like` rules out those that fit the encoder."""

    column: Text | None = None
    """The column to read. Default: the field's name."""
    columns: OneOrMany[Text] | None = None
    """Several columns, which make one vector."""
    like: Text | None = None
    """Another field, whose classes, vocabulary, scaling or size this one shares."""
    window: RowCount | None = None
    """How many consecutive rows an example holds, along a new first axis."""
    offset: Annotated[int, Number(whole=True, at_least=-10_000_000, at_most=10_000_000)] = 0
    """Example i holds row i + `offset`, or the window that starts there."""
    pad: Bool = False
    """Make one example of each group: its last `window` rows, then zeros."""

    _has_aligned: bool = False

    @property
    def has_aligned(self) -> bool:
        """Whether another field is aligned with this one, which must then lose no position."""
        return self._has_aligned

    @property
    def list_separator(self) -> str | None:
        """What parts the elements in a text, if the field reads each cell as a list."""
        return None

    @property
    def most_columns(self) -> int | None:
        return None

    @property
    def end(self) -> int:
        """The offset of the row after the last that the field holds."""
        return self.offset + (self.window or 1)

    @property
    def reads_series(self) -> bool:
        """Whether an example reads rows other than its own."""
        return bool(self.window or self.offset)

    def named_columns(self, name: str) -> tuple[str, ...] | None:
        """Return the columns that the field `name` reads, or None if it takes all unused ones."""
        return self.columns or (name if self.column is None else self.column,)

    def column_span(self, index: int) -> Span:
        """Return where the recipe names the field's column at `index`."""
        if self.columns:
            return self.span("columns", index)
        return self.key_span() if self.column is None else self.span("column")

    def _refuse_empty_or_repeated(self, key: str) -> None:
        if not isinstance(entries := getattr(self, key), tuple):
            return
        if not entries:
            raise OptionError(f"`{key}` is empty", key, "list at least one, or remove it")
        entry, count = Counter(map(trimmed, entries)).most_common(1)[0]
        if count > 1:
            raise OptionError(f"`{key}` lists `{entry}` {count} times", key, "list it once")

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        if isinstance(classes := getattr(self, "classes", None), tuple):
            self._refuse_empty_or_repeated("classes")
            if not all(map(trimmed, classes)):
                advice = "see `data.blanks` for blanks"
                raise OptionError("a class can't be blank", "classes", advice)
        return self

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        self._refuse_empty_or_repeated("columns")
        for key, other in [("column", "columns"), *self.conflicts]:
            if all(getattr(self, each) not in (None, (), False, "none") for each in (key, other)):
                raise OptionError(f"`{other}` can't go with `{key}`", other, "remove one of them")
        if self.pad and not self.window:
            raise OptionError("`pad` needs `window`", "pad", "add the most rows to keep of a group")
        if self.most_columns and len(self.columns or ()) > self.most_columns:
            advice = "give each column a field of its own, or read them all as a `number`"
            most = "one column" if self.most_columns == 1 else "one column, or a pair"
            raise OptionError(f"this type of field reads {most}", "columns", advice)
        return self


class FeaturesOptions(FieldOptions):
    """A vector of many columns: numbers standardised, text one-hot, dates expanded."""

    conflicts = (
        *(("like", key) for key in ("categories", "normalize", "flags", "bins", "one_hot")),
        *((key, "exclude") for key in ("column", "columns")),
    )

    exclude: OneOrMany[Text] = ()
    """Columns to leave out, when the field takes all that no other field uses."""
    categories: OneOrMany[Text] = ()
    """Columns to read as text, even if they look like numbers or dates."""
    normalize: Literal["standard", "robust"] | None = None
    """`robust` scales by the quartiles, and squashes into -3..3. Default: `standard`."""
    flags: Bool = False
    """Give a number that is blank in some training rows a flag, and a blank text its own label."""
    bins: Annotated[int, Number(whole=True, at_least=1, at_most=1024)] | None = None
    """Also give `FIELD.quantiles`: where each number lies among this many bins, from 0 to 1."""
    one_hot: Natural | None = None
    """The most labels of a one-hot column. One with more is an index in `FIELD.labels` instead."""

    def named_columns(self, name: str) -> tuple[str, ...] | None:
        return None if self.column is None and not self.columns else super().named_columns(name)


class ElementOptions(FieldOptions):
    """A field that treats each element alike, and so can read lists of any length."""

    length: RowCount | Literal["auto"] | None = None
    """Read each cell as a list, padded to this length. `auto` is that of the longest."""
    aligned_with: Text | None = None
    """Read each cell as a list with one element for each word of this `tokens` field, or for
    each element of this field of lists."""
    separator: Text | None = None
    """What parts the elements of a list in a text. Default: `;`, or spaces for those of words."""

    _other: FieldOptions | None = None

    @property
    def follows_words(self) -> bool:
        return isinstance(self._other, TokensOptions)

    @property
    def list_separator(self) -> str | None:
        is_list = self.length or self.aligned_with is not None
        return (self.separator or (" " if self.follows_words else ";")) if is_list else None

    @property
    def list_length(self) -> int | None:
        """The length that lists are padded to, if the recipe states it."""
        length = getattr(self._other or self, "length", None)
        return length if isinstance(length, int) else None

    @model_validator(mode="after")
    def _check_lists(self) -> Self:
        if self.separator is not None and self.list_separator is None:
            raise OptionError("`separator` is for lists", "separator", "add `length: auto`")
        return self


_LIST_CONFLICTS = (
    *((x, y) for x in ("length", "aligned_with") for y in ("columns", "window", "offset")),
    ("aligned_with", "length"),
)


class NumberOptions(ElementOptions):
    """A scalar, an array column's row, or a vector of `columns`."""

    conflicts = (
        *(("like", key) for key in ("normalize", "log")),
        *((key, "shape") for key in ("length", "aligned_with")),
        *_LIST_CONFLICTS,
    )

    shape: OneOrMany[Count] | None = None
    """The shape to give each row's elements, in row-major order."""
    normalize: Literal["none", "standard", "minmax"] = "none"
    """Scale each element over the training rows: to mean 0 and deviation 1, or to 0..1."""
    log: Bool = False
    """Take the logarithm first: of 1 plus the value if a training row has 0."""


class CategoryOptions(ElementOptions):
    """A class index."""

    conflicts = (
        *(("like", key) for key in ("classes", "unknown", "blank")),
        ("classes", "blank"),
        *_LIST_CONFLICTS,
    )

    classes: ClassCount | tuple[Text, ...] | None = None
    """The labels in order, or N for the labels 0..N-1. Default: those of the training rows."""
    balance: Bool = False
    """Weight a target's loss by the inverse of each class's frequency."""
    unknown: Bool = False
    """Reserve a last class for labels that are not among the classes."""
    blank: Bool = False
    """Read a blank as a label of its own, `<blank>`."""


class MultiLabelOptions(FieldOptions):
    """Any number of labels, as a vector of 0 and 1: from a list, or from `columns` of flags."""

    conflicts = (
        *(("like", key) for key in ("classes", "unknown")),
        *(("columns", key) for key in ("classes", "unknown", "separator")),
    )

    classes: ClassCount | tuple[Text, ...] | None = None
    """The labels in order, or N for the labels 0..N-1. Default: those in the rows of `train`."""
    unknown: Bool = False
    """Reserve a last class for labels that are not among the classes."""
    separator: Text | None = None
    """What parts the labels in a text. Default: `;`."""

    @property
    def list_separator(self) -> str | None:
        return None if self.columns else self.separator or ";"


class TokensOptions(FieldOptions):
    """A text as `length` indices. Without a `tokenizer`, 0 is padding and 1 an unknown token."""

    conflicts = (
        ("like", "vocabulary"),
        *(("tokenizer", key) for key in ("like", "unit", "vocabulary")),
        *((key, other) for key in ("prompt", "chat") for other in ("column", "columns")),
        ("prompt", "chat"),
    )

    length: Annotated[int, Number(whole=True, at_least=1, at_most=1_000_000)] | None = None
    """How many tokens to keep. Default: enough for the longest text, up to 512."""
    unit: Literal["word", "char"] | None = None
    """`word` (the default) gives lower-case words and punctuation marks; `char` keeps case."""
    vocabulary: Annotated[int, Number(whole=True, at_least=3)] | None = None
    """The most indices to use, counting the two reserved ones. The rarest tokens go first."""
    tokenizer: ModelSource | None = None
    """A pretrained tokenizer: `hf://owner/name[@revision]`, or a folder. Two `columns` are a pair.
    As a target, the field is a language model's: each position predicts the next token."""
    prompt: Text | None = None
    """The column of a language model's prompts."""
    answer: Text | None = None
    """The column of the answers to `prompt`. Only they and their end token are scored."""
    separator: Text | None = None
    """The text between a prompt and its answer. Default: the chat template, or else a newline."""
    chat: Text | None = None
    """The column of conversations, as lists of `role` and `content`. Answers are scored."""

    @property
    def most_columns(self) -> int:
        return 2 if self.tokenizer else 1

    @property
    def list_separator(self) -> str | None:
        return " " if self.has_aligned else None

    @property
    def _column_keys(self) -> list[str]:
        return [key for key in ("prompt", "answer", "chat") if getattr(self, key) is not None]

    def named_columns(self, name: str) -> tuple[str, ...] | None:
        return tuple(getattr(self, key) for key in self._column_keys) or super().named_columns(name)

    def column_span(self, index: int) -> Span:
        keys = self._column_keys
        return self.span(keys[index]) if keys else super().column_span(index)

    @model_validator(mode="after")
    def _check_answers(self) -> Self:
        needs = {"prompt": "answer", "answer": "prompt", "separator": "prompt"}
        for key, other in [*needs.items(), *((key, "tokenizer") for key in self._column_keys)]:
            if getattr(self, key) is not None and not getattr(self, other):
                raise OptionError(f"`{key}` needs `{other}`", key, f"add `{other}`")
        if self.prompt is not None and self.prompt == self.answer:
            raise OptionError("`answer` is the column of `prompt`", "answer", "name another")
        return self


class _PictureOptions(FieldOptions):
    """A field that reads one picture a row."""

    size: Side | tuple[Side, Side] | None = None

    @property
    def most_columns(self) -> int:
        return 1

    @property
    def height_and_width(self) -> tuple[int, int] | None:
        return (self.size, self.size) if isinstance(self.size, int) else self.size


class ImageOptions(_PictureOptions):
    """An image as `[H, W, C]` in 0..1, from pixels or from an image file."""

    conflicts = (
        *((key, other) for key in ("like", "preprocessor") for other in ("size", "channels")),
        ("like", "preprocessor"),
    )

    size: Side | tuple[Side, Side] | None = None
    """N or `[H, W]`: resize to cover it, then crop the centre. Beside a `mask`, stretch to it.
    Default: the images' own."""
    channels: Literal[1, 3, 4] | None = None
    """Grey, RGB or RGBA. Default: those of a pixel array; for files, 1 if all are grey, else 3."""
    preprocessor: ModelSource | None = None
    """A pretrained model's resizing, crop and scaling: `hf://owner/name`, or a folder."""


class MaskOptions(_PictureOptions):
    """A class index for each pixel, as `[H, W]`, from an array or an image file."""

    conflicts = (
        *(("like", key) for key in ("classes", "ignore", "threshold")),
        ("threshold", "ignore"),
    )

    size: Side | tuple[Side, Side] | None = None
    """N or `[H, W]`. Default: that of the first `image` field, or else the masks' own."""
    classes: ClassCount | tuple[Text, ...] | dict[Text, Text] | None = None
    """Their number, their names, their ids or colours, or a mapping from names to those.
    Default: the ids or colours that the masks hold."""
    ignore: OneOrMany[Text] | None = None
    """The ids or colours that count in no loss or metric. Default: 255 among small ids, and
    negative ids."""
    threshold: Positive | None = None
    """Read two classes, of which the second has the pixels of at least this value."""

    _picture: str | None = None

    @property
    def aligned_with(self) -> str | None:
        """The `image` field of the masks' pictures."""
        return self._picture

    @property
    def class_names(self) -> tuple[str, ...]:
        if isinstance(self.classes, int):
            return tuple(map(str, range(self.classes)))
        return tuple(map(trimmed, self.classes or ()))

    @property
    def class_values(self) -> tuple[MaskValue, ...]:
        """Each class's id or colour, if the recipe states them."""
        stated = self.classes.values() if isinstance(self.classes, dict) else self.classes
        return () if stated is None or isinstance(stated, int) else _mask_values(stated)

    @property
    def ignored(self) -> tuple[MaskValue, ...] | None:
        return None if self.ignore is None else _mask_values(self.ignore)

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        values, advice = self.class_values, 'write an id as in 7, or a colour as in "#ff8000"'
        if isinstance(self.classes, dict) and not values:
            raise OptionError("each class needs an id or a colour", "classes", advice)
        if self.ignore and not self.ignored:
            raise OptionError("`ignore` takes ids and colours", "ignore", advice)
        for value, count in Counter([*values, *{*(self.ignored or ())}]).items():
            if count > 1:
                raise OptionError(f"`{value}` has two meanings", "classes", "list it once")
        if self.threshold and (values or len(self.class_names) not in (0, 2)):
            raise OptionError("`threshold` gives two classes", "classes", "list only two names")
        if self.reads_series:
            key = "window" if self.window else "offset"
            raise OptionError(f"a mask takes no `{key}`", key, "remove it")
        return self


def _mask_values(texts: Collection[str]) -> tuple[MaskValue, ...]:
    """Read ids and colours. If any text is neither, there are none."""
    if not all(re.fullmatch(r"-?[0-9]{1,9}|#[0-9a-fA-F]{6}", text) for text in texts):
        return ()
    return tuple(text.lower() if text.startswith("#") else int(text) for text in texts)


FIELD_TYPES: dict[str, type[FieldOptions]] = {
    "features": FeaturesOptions,
    "number": NumberOptions,
    "category": CategoryOptions,
    "labels": MultiLabelOptions,
    "tokens": TokensOptions,
    "image": ImageOptions,
    "mask": MaskOptions,
}

AnyField = Annotated[FieldOptions, Tagged(FIELD_TYPES)]
