"""This module declares the options of `data`: its sources, splits, series and table notation."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import PrivateAttr, model_validator

from nncli.diagnostics import suggest
from nncli.recipe.field_options import (
    FIELD_TYPES,
    AnyField,
    ElementOptions,
    FeaturesOptions,
    FieldOptions,
    ImageOptions,
    MaskOptions,
    NumberOptions,
    RowCount,
    TokensOptions,
)
from nncli.recipe.options import (
    Bool,
    Count,
    FilePath,
    Natural,
    NonNegative,
    Number,
    OptionError,
    Options,
    Text,
)
from nncli.recipe.options.core_schemas import ReadWith
from nncli.recipe.options.validators import Handler, Mismatch
from nncli.recipe.substitution import Names
from nncli.recipe.tree import Item

SPLITS = ("train", "valid", "test")
READING_KEYS = (
    *("encoding", "separator", "header", "quotes", "short_rows"),
    *("missing", "decimal", "date_format", "sheet"),
)
"""The keys that say how to read a table."""
RULES = 2
"""The version of the data rules that a new run uses.

The rules decide which rows and examples each split gets, and a few details of training. A run
stores its version as `data_rules` and keeps it, so that resuming or evaluating it after an upgrade
gives the same splits and results. No recipe can set it. Code reads it as `DataOptions.rules`, or
through a property that names one difference, such as `checks_time`.

Version 1 is that of runs saved in file format 1. Version 2 differs from it in these ways:

- Splits: `order` holds out the latest rows (`holds_out_latest`), group labels that differ only in
  spelling are one group, copies of a row stay in one split, and training rows among the held-out
  ones are an error (`checks_leaks`).
- Folds: ordered folds train only on earlier rows, all folds have the same labels, and no row is
  kept out of its fold.
- Series: periods such as `Q1 2010` sort as times, repeated times are an error, no window crosses a
  gap, and a model that can copy its target is an error (`checks_time`).
- Sources: stray quotes are escaped, extra header and total rows are found more strictly, an
  accounting `-` is not a blank, and folders named after splits are not classes.
- Training: batch statistics cover all shards, a `tokens` target must be able to end, outputs and
  losses are checked for what they mean, and a stage's ignored options are errors.
"""


class Download(Options):
    """A file that is downloaded once into the user's cache."""

    url: Text
    """An http or https address. Its last part names the file, and so gives its format."""
    sha256: Text
    """The file's SHA-256 hash, as `sha256sum` prints it."""

    @property
    def file_name(self) -> str:
        return PurePosixPath(urlsplit(self.url).path).name

    @model_validator(mode="after")
    def _check(self) -> Self:
        if urlsplit(self.url).scheme not in ("http", "https") or self.file_name in ("", ".."):
            example = "write it as in `https://example.org/table.csv`"
            raise OptionError("`url` must be the http or https address of a file", "url", example)
        if not re.fullmatch(r"[0-9a-fA-F]{64}", self.sha256):
            advice = "run `sha256sum` on a copy of the file"
            raise OptionError("`sha256` must be 64 hexadecimal digits", "sha256", advice)
        return self


def _read_column_files(item: Item, names: Names, validate: Handler) -> Any:
    """Refuse a mapping with a download's keys: `{url: ...}` is never a column named `url`."""
    entries = names.resolve(item).value
    if isinstance(entries, dict) and entries.keys() & Download.model_fields:
        raise Mismatch()
    return validate(item)


_ColumnFiles = Annotated[dict[Text, FilePath | Download], ReadWith(_read_column_files)]
SourceOption = FilePath | Download | _ColumnFiles


class SplitOptions(Options):
    """How to take the splits that have no source of their own from `train`."""

    valid: NonNegative = 0.0
    """The share of the rows that are for validation, or from 1 on their number."""
    test: NonNegative = 0.0
    """The share of the rows that are for the final test, or from 1 on their number."""
    train: Count | None = None
    """In order, the number of training rows. The rows after the test's are then unused."""
    by: Literal["random", "order"] | None = None
    """`random` is seeded and stratified. `order`, the default with `data.order`, sliding
    windows or `sfa`, takes train, valid and test in turn."""
    folds: Annotated[int, Number(whole=True, at_least=2)] | None = None
    """Cut the rows that are not for the test into this many folds, and train a member for each."""
    fold: Natural | None = None
    """Train for this fold alone: 0 to `folds` - 1, or 1 to `folds`, whose last is fold 0."""
    seed: Natural | None = None
    """The seed of a random split. Default: the recipe's."""
    look_back: Bool | None = None
    """Let the inputs of validation and test examples reach back into the rows before the split."""

    @property
    def member_folds(self) -> range:
        """The folds that each train a member of one model. Without any, one model is trained."""
        return range((self.folds or 0) if self.fold is None else 0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key, size in (("valid", self.valid), ("test", self.test)):
            if size > 1 and size % 1:
                advice = "give a share below 1, or a whole number of rows"
                raise OptionError(f"`{key}` cannot be {size:g}", key, advice)
        if self.valid % 1 + self.test % 1 >= 1:
            raise OptionError("`valid` and `test` leave no training rows", "test", "lower them")
        if self.folds is None:
            if self.fold is not None:
                raise OptionError("`fold` needs `folds`", "fold", "add the number of `folds`")
        elif self.valid:
            raise OptionError("`folds` takes the place of `valid`", "valid", "remove one of them")
        elif (self.fold or 0) > self.folds:
            advice = f"count from 0 to {self.folds - 1}"
            raise OptionError(f"there is no fold {self.fold} of {self.folds}", "fold", advice)
        return self


class DataOptions(Options):
    """Where the rows come from, and how their columns become tensors."""

    train: SourceOption
    """A table, a glob, an .npz, a .txt, a folder of images, or column names to their files."""
    valid: SourceOption | None = None
    """The source of the validation rows."""
    test: SourceOption | None = None
    """The source of the test rows."""
    split: SplitOptions = SplitOptions.model_construct()
    """How to take the missing splits from `train`."""
    fields: dict[Text, AnyField]
    """The tensors that the model sees, by name."""
    group: Text | None = None
    """The column that marks series or subjects. No window or random split cuts across one."""
    order: Text | None = None
    """The column to sort the rows by. The latest rows, or groups, are held out."""
    allow_leaks: Bool = False
    """Accept validation and test rows that the weights were trained on, despite false scores."""
    stride: RowCount = 1
    """The rows from the start of one training example to the start of the next."""
    evaluate_stride: RowCount | None = None
    """The same, in validation and test. Default: the target's window, else 1."""
    season: RowCount | None = None
    """The rows in a cycle, such as 12 months, for the report's seasonal naive forecast."""
    blanks: Literal["error", "drop", "mask", "mask_all"] = "error"
    """What a blank number or category does: stop, drop its row, or leave a target unscored.
    `mask_all` also lets `number` inputs have blanks, which `FIELD.known` marks."""
    encoding: Text = "utf-8"
    """The encoding of text files, such as `cp1252` or `utf-16`."""
    separator: Text | None = None
    """The character between cells. Default: the comma, semicolon, tab or bar that fits."""
    header: Bool | tuple[Text, ...] | None = None
    """For a file without a header row, its columns' names, or `false` for `column1` and so on.
    `true` accepts a header that looks like data."""
    quotes: Bool | None = None
    """`false` reads every `"` as text, so that each line is a row."""
    short_rows: Bool | None = None
    """Let a row leave out its last cells, which are then blank."""
    missing: Text | tuple[Text, ...] | None = None
    """The texts or numbers that stand for a blank in any column, such as `***` or -200."""
    decimal: Literal[".", ","] | None = None
    """The mark that starts a fraction. The other one may group thousands."""
    date_format: Text | None = None
    """How dates are written, where they don't show it themselves, as in `%d/%m/%Y`."""
    sheet: Text | None = None
    """The sheet of a workbook. Default: the one that has the recipe's columns."""

    _reads_time: bool = False
    _rules: int = RULES
    _originals: dict[str, str] = PrivateAttr(default_factory=dict)

    def named_columns(self) -> list[str]:
        """Return every column that the section names."""
        names = [name for name in (self.group, self.order) if name]
        for name, field in self.fields.items():
            names += field.named_columns(name) or ()
            if isinstance(field, FeaturesOptions):
                names += [*field.exclude, *field.categories]
        return names

    @property
    def markers(self) -> tuple[str, ...]:
        """The values of `missing`."""
        return (self.missing,) if isinstance(self.missing, str) else self.missing or ()

    def masks(self, name: str, is_target: bool) -> bool:
        """Return whether the field `name` may have blanks, which `NAME.known` then marks."""
        if is_target:
            return self.blanks in ("mask", "mask_all")
        return self.blanks == "mask_all" and isinstance(self.fields.get(name), NumberOptions)

    def sources(self) -> dict[str, SourceOption]:
        """Return the source of each split that has one of its own."""
        return {split: source for split in SPLITS if (source := getattr(self, split)) is not None}

    @property
    def split_names(self) -> list[str]:
        """The splits that have rows, from a source of their own or from `train`."""
        split = self.split
        is_taken = True, split.valid or split.folds, split.test
        return [x for x, taken in zip(SPLITS, is_taken, strict=True) if taken or getattr(self, x)]

    @property
    def has_masks(self) -> bool:
        return any(isinstance(field, MaskOptions) for field in self.fields.values())

    @property
    def is_padded(self) -> bool:
        """Whether an example is a whole group."""
        return any(field.pad for field in self.fields.values())

    @property
    def is_series(self) -> bool:
        """Whether it matters which row follows which."""
        strides = self.stride > 1 or (self.evaluate_stride or 1) > 1
        return strides or any(field.reads_series for field in self.fields.values())

    @property
    def tokenized_columns(self) -> list[str]:
        """The columns that a pretrained tokenizer reads."""
        fields = {k: x for k, x in self.fields.items() if isinstance(x, TokensOptions)}
        own = (x.named_columns(name) or () for name, x in fields.items() if x.tokenizer)
        return list(dict.fromkeys(column for columns in own for column in columns))

    @property
    def is_running_text(self) -> bool:
        """Whether a pretrained tokenizer reads a .txt file, whose rows are passages in order."""
        name = getattr(self.train, "file_name", None) or getattr(self.train, "name", "")
        is_text = ".txt" in PurePosixPath(str(name).lower()).suffixes[-2:] and not self.separator
        return is_text and bool(self.tokenized_columns)

    @property
    def reads_time(self) -> bool:
        """Whether the model depends on the order of rows, as `sfa` does."""
        return self._reads_time

    def in_time(self) -> Self:
        """Return these options for a model that reads time, whose split is in order by default."""
        options = self.with_split(by=self.split.by or "order")
        options._reads_time = True
        return options

    def with_split(self, **changes: object) -> Self:
        return self.model_copy(update={"split": self.split.model_copy(update=changes)})

    def with_field_options(self, added: Mapping[str, Mapping[str, str]]) -> Self:
        """Return these options with further ones in some fields."""
        fields = {name: x.model_copy(update=added.get(name)) for name, x in self.fields.items()}
        return self.model_copy(update={"fields": fields})._linked()

    def with_variants(self, originals: Mapping[str, str]) -> Self:
        """Add further encodings of some fields, which the members of an ensemble read.

        `originals` maps the name of each such variant to the field whose columns it reads.
        """
        fields = {name: self.fields[original] for name, original in originals.items()}
        options = self.model_copy(update={"fields": self.fields | fields})
        options._originals = dict(originals)
        return options

    def without_variants(self) -> Self:
        fields = {name: x for name, x in self.fields.items() if name not in self._originals}
        return self.model_copy(update={"fields": fields}).with_variants({})

    def original(self, name: str) -> str:
        """Return the field of which `name` is a variant, or else `name` itself."""
        return self._originals.get(name, name)

    @property
    def rules(self) -> int:
        """The version of the data rules in force. `RULES` describes the versions."""
        return self._rules

    def with_rules(self, rules: int) -> Self:
        """Return these options under the rules that a saved run began with."""
        options = self.model_copy()
        options._rules = rules
        return options

    @property
    def checks_time(self) -> bool:
        """Whether periods are read as times, and repeated times and gaps are looked for."""
        return self._rules > 1

    @property
    def checks_leaks(self) -> bool:
        """Whether training looks for its rows among those that are held out."""
        return self._rules > 1 and not self.allow_leaks

    @property
    def holds_out_latest(self) -> bool:
        """Whether `order` decides the split, as it does unless `split.by` says otherwise."""
        return self.order is not None and self.split.by is None and self._rules > 1

    @property
    def splits_in_order(self) -> bool:
        """Whether train, valid and test take consecutive rows, and not random ones."""
        if self.split.by:
            return self.split.by == "order"
        slides = (self.is_series and not self.is_padded) or self.is_running_text
        return slides or (self.holds_out_latest and self.group is None)

    @model_validator(mode="after")
    def _check_series(self) -> Self:
        split = self.split
        takes_rows = (split.valid and not self.valid) or (split.test and not self.test)
        is_random = (takes_rows or split.folds) and split.by == "random"
        if self.is_series and is_random and self.group is None:
            message = "a random split would scatter the rows that windows and offsets need in turn"
            advice = "split `by: order`, or name a `group` column, whose series are kept whole"
            raise OptionError(message, ("split", "by"), advice)
        if split.train and not self.splits_in_order:
            message = "`train` counts the first rows, but the split is random"
            raise OptionError(message, ("split", "train"), "remove it, or split `by: order`")
        padded = next((name for name, field in self.fields.items() if field.pad), None)
        if padded is None:
            return self
        if self.group is None:
            advice = "name the column that marks each sequence, as in `data.group: id`"
            raise OptionError("`pad` needs `data.group`", ("fields", padded, "pad"), advice)
        cause = f"`{padded}` has `pad`, so an example is a whole group"
        for key in ("stride", "evaluate_stride"):
            if getattr(self, key) not in (None, 1):
                raise OptionError(f"{cause} and takes no `{key}`", key, "remove one of them")
        if split.look_back:
            message = f"{cause} and cannot look back"
            raise OptionError(message, ("split", "look_back"), "remove one of them")
        for name, field in self.fields.items():
            if field.offset:
                message = f"{cause} and takes no `offset`"
                advice = "remove it: a field without a window takes the group's last row"
                raise OptionError(message, ("fields", name, "offset"), advice)
            if field.window and not field.pad:
                message = f"{cause}, but the window of `{name}` slides"
                raise OptionError(message, ("fields", name, "window"), "add `pad: true` to it")
        return self

    @model_validator(mode="after")
    def _check_sources(self) -> Self:
        for split, source in self.sources().items():
            if source == {}:
                raise OptionError(f"`{split}` names no file", split, "give the path of a table")
        if self.valid is not None and self.split.folds:
            message = "`folds` makes the validation split, but `valid` names one"
            raise OptionError(message, ("split", "folds"), "remove one of them")
        try:
            "".encode(self.encoding)
        except (LookupError, ValueError):
            advice = "common ones are `utf-8`, `cp1252`, `latin-1` and `utf-16`"
            raise OptionError(f"unknown encoding `{self.encoding}`", "encoding", advice) from None
        if self.separator is not None and not re.fullmatch(r"[\t !#-~]", self.separator):
            advice = 'write it in double quotes, as in ";", or "\\t" for a tab'
            raise OptionError("`separator` must be one ASCII character", "separator", advice)
        if isinstance(self.header, tuple) and not any(map(str.strip, self.header)):
            raise OptionError("`header` names no column", "header", "list them, or write `false`")
        if self.date_format is not None and "%" not in self.date_format:
            advice = 'write it as for `strptime`, as in "%d/%m/%Y %H:%M"'
            raise OptionError("`date_format` holds no `%` code", "date_format", advice)
        return self

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        if not self.fields:
            raise OptionError("`fields` is empty", "fields", "add one, as in `x: {type: features}`")
        for name, field in self.fields.items():
            if field.like is None:
                continue
            key = ("fields", name, "like")
            if (other := self.fields.get(field.like)) is None or other is field:
                others = [each for each in self.fields if each != name]
                message = f"`like` names `{field.like}`, which is not another field"
                raise OptionError(message, key, suggest(field.like, others))
            if type(other) is not type(field):
                kind = next(kind for kind, cls in FIELD_TYPES.items() if cls is type(field))
                message = f"`{name}` can't be like `{field.like}`, which is of another type"
                raise OptionError(message, key, f"name a `{kind}` field")
            if other.like is not None:
                message = f"`{field.like}` is itself like `{other.like}`"
                raise OptionError(message, key, "name a field that has no `like`")
        return self

    @model_validator(mode="after")
    def _link_aligned_fields(self) -> Self:
        return self._linked()

    def _linked(self) -> Self:
        """Tell each field what it is aligned with, and whether another is aligned with it."""
        pictures = {name: x for name, x in self.fields.items() if isinstance(x, ImageOptions)}
        for name, field in self.fields.items():
            if isinstance(field, ElementOptions) and field.aligned_with is not None:
                field._other = self._positions_of(
                    field.aligned_with, ("fields", name, "aligned_with")
                )
                field._other._has_aligned = True
            elif isinstance(field, MaskOptions):
                field._picture = next((k for k, x in pictures.items() if not x.reads_series), None)
                for picture in pictures.values():
                    picture._has_aligned = True
        return self

    def _positions_of(self, name: str, key: tuple[str, ...]) -> FieldOptions:
        """Return the field that `aligned_with` names, if it has words or elements to follow."""
        if (other := self.fields.get(name)) is None:
            raise OptionError(f"there is no field `{name}`", key, suggest(name, self.fields))
        is_text = isinstance(other, TokensOptions) and not (other.answer or other.chat)
        is_list = isinstance(other, ElementOptions) and other.length
        if not (is_text or is_list) or other.reads_series or len(other.columns or ()) > 1:
            advice = "name a `tokens` field of one text, or a `number` or `category` with `length`"
            raise OptionError(f"`{name}` has no words or elements to align with", key, advice)
        return other
